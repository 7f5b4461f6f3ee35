"""Pod affinity and anti-affinity, required and preferred: the pod's own, and that of the placed pods."""

from collections.abc import Iterable
from functools import partial, reduce
from operator import add
from typing import NamedTuple

import numpy as np

from green_scheduler.core.cache.affinity_terms import AffinityTermIndex, Match
from green_scheduler.core.cache.pod_counts import WeightedQueries, in_own_domain
from green_scheduler.core.framework.cycle_state import (
    NAMESPACE_CHANGED,
    ClusterEvent,
    CycleState,
    announcing,
    awaiting,
)
from green_scheduler.core.framework.plugin import Filter, ScorePlugin, Veto, percent_of_highest
from green_scheduler.core.model.node import Floats, Ints, Mask
from green_scheduler.core.model.pod import Pod
from green_scheduler.core.model.selectors import PodQuery
from green_scheduler.core.model.settings import Settings

_OWN_REASON = "node(s) didn't match pod anti-affinity rules"
_OTHERS_REASON = "node(s) didn't satisfy existing pods anti-affinity rules"
# A pod that more terms than this repel waits not for each term, but for any repelling pod of their namespace.
_FEW_TERMS = 8


class _Repulsion(NamedTuple):
    """What the terms of one namespace's pods do to a pod."""

    nodes: Mask
    waits: tuple[ClusterEvent, ...]
    matches: list[Match]


class PodAffinity(Filter):
    def setup(self) -> None:
        self._pod_counts = pod_counts = self.cache.pod_counts
        self._repelling = AffinityTermIndex(pod_counts, self._repulsion)  # numbered by their pod's priority

    def count(self, pod: Pod, change: int) -> None:
        if terms := pod.shape.anti_affinity:
            self._repelling.count(pod, [(term, pod.shape.priority) for term in terms], change)

    def vetoes(self, state: CycleState, pod: Pod, settings: Settings) -> Iterable[Veto]:
        if pod.shape.affinity:
            yield self._affinity(pod)
        if pod.shape.anti_affinity:
            yield from self._anti_affinity(pod)
        for nodes, waits, matches in self._repelling.selecting(pod):
            yield Veto(nodes, _OTHERS_REASON, waits, partial(self._holding_all_repelling, matches, pod))

    def is_eased_by_neighbours(self, pod: Pod) -> bool:
        return bool(pod.shape.affinity)

    def _anti_affinity(self, pod: Pod) -> Iterable[Veto]:
        terms = ((term, 1) for term in pod.shape.anti_affinity)
        for topology, queries in self._pod_counts.by_topology(terms).items():
            if tally := self._pod_counts.weighted_tally(queries):
                waits = tuple(wait for query, _ in queries for wait in awaiting("left", query))
                relief = partial(self._holding_all_repelled, topology, queries, pod)
                yield Veto(self._near(topology, tally.counts()), _OWN_REASON, waits, relief)

    def _repulsion(self, matches: list[Match], namespace: str) -> _Repulsion:
        nodes = reduce(np.logical_or, (self._near(match.topology, match.holders) for match in matches))
        terms = [term for match in matches for term in match.terms]
        waits = map(ClusterEvent, terms) if len(terms) <= _FEW_TERMS else [_repeller_left(namespace)]
        return _Repulsion(nodes, (NAMESPACE_CHANGED, *waits), matches)

    def _affinity(self, pod: Pod) -> Veto:
        """Vetoes a node unless, in its domain of each term, some pod matches all the terms."""
        terms = pod.shape.affinity
        wanted = PodQuery(
            tuple(requirement for term in terms for requirement in term.pods.selector),
            tuple(scope for term in terms for scope in term.pods.scopes),
        )
        tally = self._pod_counts.tally(wanted)
        near = [self._near(term.topology, tally.counts()) for term in terms]
        # Someone has to be first, or pods that attract each other could never start.
        is_first = not any(each.any() for each in near) and self._pod_counts.selects(wanted, pod)
        apart = self.cluster.table.mask()
        for term, accompanied in zip(terms, near, strict=True):
            apart |= (self.cluster.label(term.topology).codes == 0) if is_first else ~accompanied
        waits = awaiting("come", wanted) + awaiting("left", wanted)
        return Veto(apart, "node(s) didn't match pod affinity rules", waits, eviction_may_cause=True)

    def _near(self, topology: str, counts: Ints) -> Mask:
        return in_own_domain(self.cluster, topology, counts) > 0

    def _holding_all_repelled(self, topology: str, queries: WeightedQueries, pod: Pod) -> Mask:
        """The nodes that hold all the pods in the way in their domain, since victims come from one node."""
        in_the_way = in_own_domain(self.cluster, topology, self._pod_counts.weighted_tally(queries).counts())
        return self._pod_counts.evictable(queries, pod) >= in_the_way

    def _holding_all_repelling(self, matches: list[Match], pod: Pod) -> Mask:
        """The same for the placed pods whose own anti-affinity keeps this one away."""
        nodes = self.cluster.table.mask(True)
        for topology, priority, _, holders in matches:
            evictable = holders if priority < pod.shape.priority else 0
            nodes &= evictable >= in_own_domain(self.cluster, topology, holders)
        return nodes

    def pod_left(self, pod: Pod, row: int) -> Iterable[ClusterEvent]:
        yield from announcing("left", pod)
        if terms := pod.shape.anti_affinity:
            yield from (_repeller_left(pod.namespace), *map(ClusterEvent, terms))

    def pod_joined(self, pod: Pod) -> Iterable[ClusterEvent]:
        return announcing("come", pod)


def _repeller_left(namespace: str) -> ClusterEvent:
    return ClusterEvent(("repeller left", namespace))


# A placed pod's required affinity draws the pods that it selects, a little.
_REQUIRED_AFFINITY_WEIGHT = 1


class PreferredPodAffinity(ScorePlugin):
    weight = 2

    def setup(self) -> None:
        self._pod_counts = pod_counts = self.cache.pod_counts
        self._held = AffinityTermIndex(pod_counts, self._pull)  # numbered by their weight

    def count(self, pod: Pod, change: int) -> None:
        shape = pod.shape
        if shape.preferred_pods or shape.affinity:
            required = ((term, _REQUIRED_AFFINITY_WEIGHT) for term in shape.affinity)
            self._held.count(pod, [*shape.preferred_pods, *required], change)

    def score(self, state: CycleState, pod: Pod, settings: Settings, nodes: Mask) -> Floats | None:
        pulls = self._held.selecting(pod)
        if pod.shape.preferred_pods:
            for topology, queries in self._pod_counts.by_topology(pod.shape.preferred_pods).items():
                counts = self._pod_counts.weighted_tally(queries).counts()
                pulls.append(in_own_domain(self.cluster, topology, counts))
        if not pulls:
            return None
        total = reduce(add, pulls)
        return percent_of_highest(total - total.min(where=nodes, initial=np.inf), nodes)

    def _pull(self, matches: list[Match], _namespace: str) -> Floats:
        pulls = (each.number * in_own_domain(self.cluster, each.topology, each.holders) for each in matches)
        total: Floats = reduce(add, pulls)
        return total
