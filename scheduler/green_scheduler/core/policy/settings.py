"""A pod's settings: from its annotations, its owners', its namespace's policy, the cluster's, a default."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import TypeVar, get_args

from green_api import names
from green_api.resources.carbon_policy import CarbonPolicy, CarbonPolicySpec, Limits, Pinning
from green_api.resources.power_profile import WorkloadType
from green_scheduler.core.cluster import selectors
from green_scheduler.core.cluster.owners import Chain
from green_scheduler.core.cluster.pod import Pod
from green_scheduler.core.cluster.selectors import Selector
from green_scheduler.core.policy import annotations
from green_scheduler.core.policy.precedence import by_precedence

T = TypeVar("T")

TEMPERATURE_WEIGHT = 0.65
_HEADROOM_PERCENT = 20.0
_RUNTIME_SECONDS = 3600.0
_NO_POLICY = CarbonPolicySpec()


@dataclass(frozen=True, slots=True)
class Settings:
    pinning: Pinning
    temperature_weight: float
    headroom_percent: float
    runtime: float
    workload_type: WorkloadType
    latency_sensitive: bool
    architectures: tuple[str, ...]  # what its images run on; empty if it does not say
    default_architectures: tuple[str, ...]
    replicas: Selector  # selects the pods that it is a replica of; empty if there are none
    complaints: tuple[str, ...]  # one for each invalid annotation


class Policies:
    def __init__(self, own_namespace: str) -> None:
        self.cluster_key = f"{own_namespace}/default"
        self._by_namespace: dict[str, list[tuple[Selector, CarbonPolicySpec]]] = {}
        self._cluster: list[tuple[Selector, CarbonPolicySpec]] = []
        self._limits = Limits()

    def replace(self, policies: Iterable[CarbonPolicy]) -> None:
        self._by_namespace, self._cluster, self._limits = {}, [], Limits()
        for policy in by_precedence(policies):
            entry = (selectors.label_selector(policy.spec.pod_selector), policy.spec)
            if policy.metadata.key == self.cluster_key:
                self._cluster, self._limits = [entry], policy.spec.limits or Limits()
            else:
                self._by_namespace.setdefault(policy.metadata.namespace, []).append(entry)

    def settings(self, pod: Pod, chain: Chain) -> Settings:
        owners = ((f"{ref.kind} {ref.name}", owner.annotations) for ref, owner in chain.owners)
        asked, complaints = annotations.read([("the pod", pod.annotations), *owners])
        own = _selecting(self._by_namespace.get(pod.namespace, []), pod)
        cluster = _selecting(self._cluster, pod)
        pinning = asked.get(names.PINNING) or own.cores.pinning or cluster.cores.pinning or "Auto"
        most_pinning = "Never" if complaints else self._limits.pinning or "Always"
        return Settings(
            pinning=min(pinning, most_pinning, key=get_args(Pinning).index),
            temperature_weight=_first(
                own.cores.temperature_weight, cluster.cores.temperature_weight, TEMPERATURE_WEIGHT
            ),
            headroom_percent=_first(
                own.placement.headroom_percent, cluster.placement.headroom_percent, _HEADROOM_PERCENT
            ),
            runtime=asked.get(names.RUNTIME, _RUNTIME_SECONDS),
            workload_type=asked.get(names.WORKLOAD_TYPE, "cpu"),
            latency_sensitive=asked.get(names.LATENCY_SENSITIVE, False),
            architectures=asked.get(names.ARCHITECTURES, ()),
            default_architectures=_first(
                own.placement.default_architectures, cluster.placement.default_architectures, ("amd64",)
            ),
            replicas=chain.owners[0][1].replicas if chain.owners else (),
            complaints=tuple(complaints),
        )


def _selecting(policies: list[tuple[Selector, CarbonPolicySpec]], pod: Pod) -> CarbonPolicySpec:
    return next((spec for selector, spec in policies if selectors.matches(selector, pod.labels)), _NO_POLICY)


def _first(own: T | None, cluster: T | None, default: T) -> T:
    return own if own is not None else cluster if cluster is not None else default
