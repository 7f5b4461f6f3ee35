"""Resolves a pod's settings.

Each setting comes from the first of these that has it: the pod's annotations, its owners' from the nearest
up, its namespace's CarbonPolicy, the cluster's, and a default. The cluster policy's limits then cap it.
"""

import math
from collections.abc import Iterable, Mapping
from typing import Any, TypeVar, get_args

from green_api import names
from green_api.resources.carbon_policy import (
    KWH_PER_GIGABYTE,
    Accounting,
    CarbonPolicy,
    CarbonPolicySpec,
    Deferral,
    Limits,
    Network,
    Pinning,
    Power,
    Queue,
    QueueOrder,
)
from green_api.resources.grid_zone import GridZone
from green_api.resources.power_profile import PowerProfile
from green_api.times import parse_duration
from green_scheduler.core.cache.run_times import RunTimes, family_of
from green_scheduler.core.model import selectors
from green_scheduler.core.model.owner import Chain, is_batch
from green_scheduler.core.model.pod import Pod
from green_scheduler.core.model.selectors import Selector
from green_scheduler.core.model.settings import (
    RUNTIME_SECONDS,
    TEMPERATURE_WEIGHT,
    Data,
    DeferralPolicy,
    Settings,
    read_annotations,
)

T = TypeVar("T")

_HEADROOM_PERCENT = 20.0
_MIN_SAVING_PERCENT = 1.0
_MIN_SAVING_GRAMS = 0.1
_AGING_TIME = "4h"
_TEAM_LABEL = "team"
_NEXT_CLUSTER_AFTER = "5m"
_THRESHOLD_GRAMS_PER_KWH = 200.0
_MAX_RESOLVED = 4096
_NO_POLICY = CarbonPolicySpec()
_PINNINGS = get_args(Pinning)


class Policies:
    def __init__(
        self, own_namespace: str, run_times: RunTimes, *, is_rescue: bool = False, reports_only: bool = False
    ) -> None:
        self.is_rescue = is_rescue  # whether the engine stands in for a scheduler that is down
        self.reports_only = reports_only  # If so, all is under Observe, whatever any policy says.
        self.own_namespace = own_namespace
        self._run_times = run_times
        self.cluster_key = f"{own_namespace}/default"
        self._by_namespace: dict[str, list[tuple[Selector, CarbonPolicySpec]]] = {}
        self._cluster: list[tuple[Selector, CarbonPolicySpec]] = []
        self._limits = Limits()
        self._queue = Queue()
        self.team_label = _TEAM_LABEL
        self.is_paused = False
        self.order: QueueOrder = "Arrival"
        self._has_selectors = False
        self._resolved: dict[object, Settings] = {}

    def replace(self, policies: Iterable[CarbonPolicy], paused: bool = False) -> None:
        self.is_paused, self._has_selectors, self._resolved = paused, False, {}
        self._by_namespace, self._cluster, self._limits = {}, [], Limits()
        self.team_label, self._queue = _TEAM_LABEL, Queue()
        for policy in by_precedence(policies):
            entry = (selectors.label_selector(policy.spec.pod_selector), policy.spec)
            self._has_selectors |= bool(entry[0])
            if policy.metadata.key == self.cluster_key:
                self._cluster, self._limits = [entry], policy.spec.limits or Limits()
                self._queue = policy.spec.queue or Queue()
                self.team_label = (policy.spec.accounting or Accounting()).team_label or _TEAM_LABEL
            else:
                self._by_namespace.setdefault(policy.metadata.namespace, []).append(entry)
        # Every order but Arrival can hold a pod that has room, which a pause and Observe never do.
        observes_all = not self._limits.enforce_namespaces and any(
            spec.mode == "Observe" and not selector for selector, spec in self._cluster
        )
        self.order = "Arrival" if paused or observes_all or self.is_rescue else self._queue.order or "Arrival"

    @property
    def aging_seconds(self) -> float:
        return max(parse_duration(self._queue.aging_time or _AGING_TIME), 1)

    @property
    def next_cluster_after(self) -> float | None:
        """The seconds that nominated clusters have to admit. None unless we are MultiKueue's dispatcher."""
        dispatch = self._cluster_spec.dispatch
        return (
            None if dispatch is None else parse_duration(dispatch.next_cluster_after or _NEXT_CLUSTER_AFTER)
        )

    @property
    def kwh_per_gigabyte(self) -> float:
        return _first((self._cluster_spec.network or Network()).kwh_per_gigabyte, None, KWH_PER_GIGABYTE)

    @property
    def _cluster_spec(self) -> CarbonPolicySpec:
        return self._cluster[0][1] if self._cluster else _NO_POLICY

    @property
    def scalable_kinds(self) -> tuple[str, ...]:
        return self._limits.scalable_kinds or ()

    def may_observe(self, namespace: str) -> bool:
        """Whether some pod of this namespace could be under Observe."""
        own = any(spec.mode == "Observe" for _, spec in self._by_namespace.get(namespace, ()))
        return self.is_paused or own or self.cluster_observes(namespace)

    def cluster_observes(self, namespace: str) -> bool:
        """Whether the cluster's policy puts the pods that it selects in this namespace under Observe."""
        return self.reports_only or any(spec.mode == "Observe" for _, spec in self._cluster_modes(namespace))

    def observes(self, namespace: str, labels: Mapping[str, str]) -> bool:
        """Whether pods with these labels must be left alone, for a pause or under Observe.

        Either policy can ask for Observe, so a tenant's Enforce never overrules the cluster.
        """
        own = _selecting(self._by_namespace.get(namespace, []), labels)
        cluster = _selecting(self._cluster_modes(namespace), labels)
        return self.is_paused or self.reports_only or "Observe" in (own.mode, cluster.mode)

    def _cluster_modes(self, namespace: str) -> list[tuple[Selector, CarbonPolicySpec]]:
        """The cluster's policy, if its mode counts in this namespace."""
        return [] if namespace in (self._limits.enforce_namespaces or ()) else self._cluster

    def settings(self, pod: Pod, chain: Chain) -> Settings:
        """The pods of one workload get the same settings, so these are cached by all that decides them."""
        layers = [("the pod", pod.annotations)]
        layers += (
            (f"{ref.kind} {ref.name}", each.annotations) for ref, each in chain.owners if each.annotations
        )
        learned = self._run_times.usual_and_longest(family_of(pod, chain))
        key = (
            pod.namespace,
            tuple(pod.labels.items()) if self._has_selectors else (),
            tuple(tuple(written.items()) for _, written in layers),
            is_batch(pod.owner, "Job"),
            pod.shape.uses_gpu,
            chain.owners[0][1].replicas if chain.owners else (),
            learned,
        )
        if (settings := self._resolved.get(key)) is None:
            settings = self._resolve(pod, chain, layers, learned)
            if len(self._resolved) == _MAX_RESOLVED:
                self._resolved.clear()
            if not settings.complaints:  # a complaint names its object, which the key leaves out
                self._resolved[key] = settings
        return settings

    def _resolve(
        self,
        pod: Pod,
        chain: Chain,
        layers: list[tuple[str, dict[str, str]]],
        learned: tuple[float, float] | None,
    ) -> Settings:
        asked, complaints = read_annotations(layers)
        own = _selecting(self._by_namespace.get(pod.namespace, []), pod.labels)
        cluster = _selecting(self._cluster, pod.labels)
        pinning = asked.get(names.PINNING) or own.cores.pinning or cluster.cores.pinning or "Auto"
        observe = self.observes(pod.namespace, pod.labels)
        most_pinning = (
            "Never" if complaints or observe or self.is_rescue else self._limits.pinning or "Always"
        )
        stated = asked.get(names.RUNTIME)
        known = (stated, stated) if stated else learned
        placement = own.placement if own.placement.strategy else cluster.placement
        return Settings(
            observe=observe,
            paused=self.is_paused,
            deferral=self._deferral(asked, own.deferral, cluster.deferral, is_batch(pod.owner, "Job")),
            pinning=min(pinning, most_pinning, key=_PINNINGS.index),
            repinning=_first(own.cores.repinning, cluster.cores.repinning, True),
            temperature_weight=_first(
                own.cores.temperature_weight, cluster.cores.temperature_weight, TEMPERATURE_WEIGHT
            ),
            strategy=placement.strategy or "Emissions",
            weights=placement.weights,
            fastest_first=self.order == "MinMin",
            headroom_percent=_first(
                own.placement.headroom_percent, cluster.placement.headroom_percent, _HEADROOM_PERCENT
            ),
            runtime=known[0] if known else RUNTIME_SECONDS,
            longest_runtime=known[1] if known else None,
            workload_type=asked.get(names.WORKLOAD_TYPE, "gpu" if pod.shape.uses_gpu else "cpu"),
            latency_sensitive=asked.get(names.LATENCY_SENSITIVE, False),
            max_slowdown=None if complaints else self._max_slowdown(asked, own.power, cluster.power),
            do_not_evict=asked.get(names.DO_NOT_EVICT, False),
            safe_to_evict=asked.get(names.SAFE_TO_EVICT, False),
            architectures=asked.get(names.ARCHITECTURES, ()),
            default_architectures=_first(
                own.placement.default_architectures, cluster.placement.default_architectures, ("amd64",)
            ),
            replicas=chain.owners[0][1].replicas if chain.owners else (),
            complaints=tuple(complaints),
            data=Data(
                gigabytes=(gigabytes := asked.get(names.DATA_GIGABYTES, 0.0)),
                zone=asked.get(names.DATA_ZONE),
                copy_to_zone=asked.get(names.COPY_TO_ZONE),
                kwh=gigabytes * self.kwh_per_gigabyte,
            ),
        )

    def _max_slowdown(self, asked: dict[str, Any], own: Power, cluster: Power) -> float | None:
        """A latency-sensitive pod is slowed only if its own annotation allows it, and never by a policy."""
        granted = _first(own.max_slowdown_percent, cluster.max_slowdown_percent, 0.0)
        percent = asked.get(names.MAX_SLOWDOWN, 0.0 if asked.get(names.LATENCY_SENSITIVE) else granted)
        limit = self._limits.max_slowdown_percent
        return (percent if limit is None else min(percent, limit)) / 100 or None

    def _deferral(
        self, asked: dict[str, Any], own: Deferral, cluster: Deferral, is_job: bool
    ) -> DeferralPolicy | None:
        """How the pod may wait, if at all.

        A policy's own maxDelay applies only to Jobs, since CI runners and workflow engines fail a Pending
        pod.
        """
        max_delay, deadline = asked.get(names.MAX_DELAY), asked.get(names.DEADLINE)
        min_saving_grams = _MIN_SAVING_GRAMS if max_delay is None and deadline is None else 0.0
        if max_delay is None and is_job and (text := own.max_delay or cluster.max_delay):
            max_delay = "auto" if text.lower() == "auto" else parse_duration(text)
        if max_delay is None and deadline is None:
            return None
        limit, boot_time = self._limits.max_delay, own.node_boot_time or cluster.node_boot_time
        return DeferralPolicy(
            max_delay=max_delay,
            deadline=deadline,
            limit=parse_duration(limit) if limit else math.inf,
            strategy=own.strategy or cluster.strategy or "Plan",
            min_saving_percent=_first(
                own.min_saving_percent, cluster.min_saving_percent, _MIN_SAVING_PERCENT
            ),
            min_saving_grams=_first(own.min_saving_grams, cluster.min_saving_grams, min_saving_grams),
            threshold=_first(
                own.threshold_grams_per_kwh, cluster.threshold_grams_per_kwh, _THRESHOLD_GRAMS_PER_KWH
            ),
            boot_time=parse_duration(boot_time) if boot_time else None,
        )


def _selecting(
    policies: list[tuple[Selector, CarbonPolicySpec]], labels: Mapping[str, str]
) -> CarbonPolicySpec:
    return next((spec for selector, spec in policies if selectors.matches(selector, labels)), _NO_POLICY)


def _first(own: T | None, cluster: T | None, default: T) -> T:
    if own is not None:
        return own
    return default if cluster is None else cluster


R = TypeVar("R", CarbonPolicy, GridZone, PowerProfile)


def by_precedence(resources: Iterable[R]) -> list[R]:
    """The highest priority first, and then by name."""
    return sorted(resources, key=lambda resource: (-resource.spec.priority, resource.metadata.name))
