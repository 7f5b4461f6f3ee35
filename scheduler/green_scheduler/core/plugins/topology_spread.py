"""Topology spread constraints: DoNotSchedule filters, and ScheduleAnyway scores, as do the default ones."""

import math
from collections.abc import Iterable, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np

from green_scheduler.core.framework.cycle_state import CycleState, awaiting
from green_scheduler.core.framework.plugin import Filter, ScorePlugin, Veto
from green_scheduler.core.model.node import Floats, Ints, Mask
from green_scheduler.core.model.pod import Pod
from green_scheduler.core.model.selectors import (
    ANYWHERE,
    HOSTNAME,
    ZONE,
    PodQuery,
    Requirement,
    Spread,
    matches,
)
from green_scheduler.core.model.settings import Settings

_REASON = "node(s) didn't match pod topology spread constraints"


class Domains(NamedTuple):
    of_row: Ints
    pods: Floats  # by domain
    counted: Ints  # the domains that have a node which counts


class TopologySpread(Filter, ScorePlugin):
    """It waits for pods to come and leave, and relies on `PodAffinity` to announce those events."""

    weight = 2

    def is_eased_by_neighbours(self, pod: Pod) -> bool:
        return bool(pod.shape.hard_spreads)

    def vetoes(self, state: CycleState, pod: Pod, settings: Settings) -> Iterable[Veto]:
        spreads = pod.shape.hard_spreads
        for spread in spreads:
            query = spread.pods(pod.namespace, pod.labels)
            domains = self._domains(pod, spread, spreads)
            fewest = domains.pods[domains.counted].min() if len(domains.counted) >= spread.min_domains else 0
            skew = domains.pods + matches(query.selector, pod.labels) - fewest
            excess = (skew - spread.max_skew)[domains.of_row]
            waits = awaiting("come", query) + awaiting("left", query)
            yield Veto(domains.of_row == 0, f"{_REASON} (missing required label)")
            yield Veto(excess > 0, _REASON, waits, partial(self._holding, excess, query, pod))

    def score(self, state: CycleState, pod: Pod, settings: Settings, nodes: Mask) -> Floats | None:
        own = pod.shape.soft_spreads
        spreads = own if own or pod.shape.hard_spreads else self._defaults(pod, settings)
        # Only a pod's own constraints insist on their labels.
        keyed = nodes & self._with_keys(own) if own else nodes
        if not spreads or not keyed.any():
            return None
        crowding = np.zeros(len(nodes))
        for spread in spreads:
            domains = self._domains(pod, spread, own)
            choices = np.count_nonzero(np.bincount(domains.of_row[keyed]))
            by_domain = domains.pods * math.log(choices + 2) + spread.max_skew - 1
            by_domain[0] = 0
            crowding += by_domain[domains.of_row]
        crowding = np.floor(crowding + 0.5)
        least, most = crowding[keyed].min(), crowding[keyed].max()
        return np.where(keyed, np.floor(100 * (most + least - crowding) / most) if most else 100.0, 0.0)

    def _defaults(self, pod: Pod, settings: Settings) -> tuple[Spread, ...]:
        services = self.cache.services.selecting(pod.namespace, pod.labels)
        selector = tuple(sorted(set(settings.replicas).union(*services.values())))
        return (Spread(HOSTNAME, 3, selector), Spread(ZONE, 5, selector)) if selector else ()

    def _holding(self, excess: Floats, query: PodQuery, pod: Pod) -> Mask:
        return self.cache.pod_counts.evictable(((query, 1),), pod) >= excess

    def _with_keys(self, spreads: Sequence[Spread]) -> Mask:
        return self.cluster.matching(tuple(Requirement(spread.topology, "Exists") for spread in spreads))

    def _domains(self, pod: Pod, spread: Spread, keyed: Sequence[Spread]) -> Domains:
        """Count the pods by domain, on the nodes that its policies admit and that have all `keyed` labels."""
        label, shape = self.cluster.label(spread.topology), pod.shape
        terms = shape.required_nodes if spread.honours_affinity else ANYWHERE
        tolerations = shape.tolerations if spread.honours_taints else None

        def counting() -> tuple[Mask, Ints]:
            nodes = self._with_keys(keyed) & self.cluster.matching_any(terms)
            if spread.honours_taints:
                nodes &= ~self.cache.taints.untolerated(shape)
            return nodes, np.flatnonzero(np.bincount(label.codes[nodes]))

        keys = tuple(each.topology for each in keyed)
        nodes, counted = self.cluster.remember(
            ("domains", spread.topology, keys, terms, tolerations), counting
        )
        query = spread.pods(pod.namespace, pod.labels)
        # To kube-scheduler, an empty selector here counts no pod.
        counts_pods = query.selector and len(counted) and label.code_of
        on_node = self.cache.pod_counts.tally(query).counts() * nodes if counts_pods else np.zeros(len(nodes))
        pods = np.bincount(label.codes, on_node, label.code_count).astype(np.float64, copy=False)
        return Domains(label.codes, pods, counted)
