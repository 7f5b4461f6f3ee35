"""Chooses the node, and the pods to evict from it, as kube-scheduler does."""

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from green_api.times import parse_time
from green_scheduler.core.cache.cluster import Trial
from green_scheduler.core.framework.cycle_state import CycleState, Member, pod_left
from green_scheduler.core.framework.framework import Framework
from green_scheduler.core.framework.plugin import Filter, FilterResult, Plugin
from green_scheduler.core.model.decisions import EVICTION_SECONDS, Preempt
from green_scheduler.core.model.events import EvictionFailed
from green_scheduler.core.model.node import Mask
from green_scheduler.core.model.pod import Pod
from green_scheduler.core.plugins.architecture import on_default_architectures
from green_scheduler.core.plugins.node_resources import NodeResourcesFit
from green_scheduler.core.plugins.pools import ClosedNodes

# kube-scheduler compares at least this many nodes, picked at random. We pick the most promising.
_NODES_COMPARED = 100
# A search holds up other pods, so its effort is bounded. Looking at one possible victim costs 1, and so does
# running the filters over _NODES_PER_EFFORT nodes. Past _MAX_EFFORT a search takes the best that it has
# found. If it has found nothing, it goes on until _MAX_VAIN_EFFORT.
_MAX_EFFORT = 12_000
_MAX_VAIN_EFFORT = 50_000
_NODES_PER_EFFORT = 128
_SYSTEM_CRITICAL = 2_000_000_000
# A node may fail to wake, which no event announces. So a pod that waits for one looks again this often.
_WAKE_RETRY_SECONDS = 30.0


class Eviction(NamedTuple):
    row: int
    victims: tuple[Pod, ...]  # the most important first
    budgets_broken: int


class Evictions(Plugin):
    """Evicts victims, and knows which pods are already on their way out."""

    def setup(self) -> None:
        self.framework.on(EvictionFailed, self._failed)
        self._evicted_at: dict[str, float] = {}  # by UID, the oldest first

    def evict(self, eviction: Eviction, preemptor: Pod, now: float) -> None:
        while self._evicted_at and next(iter(self._evicted_at.values())) + EVICTION_SECONDS <= now:
            del self._evicted_at[next(iter(self._evicted_at))]
        for victim in eviction.victims:
            if not self._is_leaving(victim, now):
                self._evicted_at[victim.uid] = now
                node = self.cluster.names[eviction.row]
                self.framework.decide(Preempt(victim.snapshot(), preemptor.snapshot(), node))

    def are_under_way(self, preemptor: Pod, row: int, now: float) -> bool:
        """Whether a pod of lower priority is leaving that node."""
        priority, neighbours = preemptor.shape.priority, self.cluster.pods[row].values()
        return any(each.shape.priority < priority and self._is_leaving(each, now) for each in neighbours)

    def _is_leaving(self, pod: Pod, now: float) -> bool:
        return pod.terminating or now < self._evicted_at.get(pod.uid, -math.inf) + EVICTION_SECONDS

    def _failed(self, event: EvictionFailed) -> None:
        """The preemptor looks again at once, and prefers other victims. A repeated failure is no news."""
        if (pod := self.cache.pod(*event)) and pod.bound and not pod.eviction_failed:
            pod.eviction_failed = True
            self._evicted_at.pop(pod.uid, None)
            self.framework.announce([pod_left(pod.row)])


class Preemption:
    """The searches for one group, which share one allowance of effort."""

    def __init__(self, framework: Framework, state: CycleState) -> None:
        self._framework = framework
        self._state = state
        self._cluster, self._capacity = framework.cache.cluster, framework.cache.capacity
        self._effort = 0

    def find(self, member: Member, result: FilterResult) -> Eviction | None:
        """The least harmful eviction that lets the pod in, on a default architecture if there is one."""
        pod, _, settings = member
        may_preempt = pod.shape.preempts and not self._framework.cache.policies.is_rescue
        if not may_preempt or not self._capacity.priorities_below(pod.shape.priority):
            return None
        candidates = result.relievable()
        safe = on_default_architectures(self._cluster, pod.shape, settings, candidates)
        objections = [
            (rule, veto.nodes.copy())
            for rule, veto in result.vetoes
            if not isinstance(rule, NodeResourcesFit)
        ]
        best = self._best(member, safe, objections) or self._best(member, candidates & ~safe, objections)
        if best and self._can_wait_for_a_node(pod, result, best):
            self._state.retry_at = self._state.now + _WAKE_RETRY_SECONDS
            return None
        return best

    def _can_wait_for_a_node(self, pod: Pod, result: FilterResult, eviction: Eviction) -> bool:
        """Whether the pod fits a node that consolidation has closed, and will bring back for it.

        No workload is to be lost because we switched a node off. But a critical pod does not wait for a boot,
        and pods of negative priority are there to be evicted, often as placeholders for just this case.
        """
        pools = self._framework.cache.pools
        nodes = pools.wakeable() | pools.yielded
        if pod.shape.priority >= _SYSTEM_CRITICAL or eviction.victims[0].shape.priority < 0:
            nodes &= ~pools.asleep
        for rule, veto in result.vetoes:
            if not isinstance(rule, ClosedNodes):
                nodes &= ~veto.nodes
        return bool(nodes.any())

    def _best(self, member: Member, nodes: Mask, objections: list[tuple[Filter, Mask]]) -> Eviction | None:
        give_up_at = self._effort + _MAX_VAIN_EFFORT
        found: list[Eviction] = []
        within_budgets = False
        for row in self._most_promising_first(member.pod, nodes):
            rules = {rule for rule, rejected in objections if rejected[row]}
            if eviction := self._least_eviction(member, row, rules):
                found.append(eviction)
                within_budgets |= not eviction.budgets_broken
            compared_enough = within_budgets and len(found) >= _NODES_COMPARED
            if compared_enough or self._effort > (_MAX_EFFORT if found else give_up_at):
                break
        return min(found, key=lambda each: (*_harm(each), self._cluster.names[each.row]), default=None)

    def _most_promising_first(self, pod: Pod, nodes: Mask) -> Iterator[int]:
        """The nodes, starting with those where evicting only the lowest priorities would make enough room."""
        capacity, left = self._capacity, nodes.copy()
        for priority in capacity.priorities_below(pod.shape.priority):
            rows = np.flatnonzero(left & capacity.has_room(pod.shape.plain_requests, priority + 1))
            left[rows] = False
            yield from rows[np.argsort(self._cluster.name_order()[rows])].tolist()

    def _least_eviction(self, member: Member, row: int, objecting: set[Filter]) -> Eviction | None:
        """Takes every pod of lower priority off the node, and puts back as many as can stay."""
        pod, free = member.pod, self._capacity.free
        lower = [each for each in self._cluster.pods[row].values() if _may_evict(pod, each)]
        lower.sort(key=_importance)
        self._effort += len(lower)
        protected = dict.fromkeys(self._framework.cache.disruption_budgets.violating(lower))
        spare = {
            name: int(free(name)[row]) + sum(each.shape.requests.get(name, 0) for each in lower) - amount
            for name, amount in pod.shape.plain_requests.items()
        }
        if min(spare.values()) < 0:  # Members of its own gang, which it never evicts, hold the rest.
            return None
        # Resources are checked by plain sums. For any other filter that objects, or that a victim's absence
        # could turn against the pod, the pods must really be moved on trial.
        rules = objecting.union(self._framework.eased_by_neighbours(pod))
        victims = []
        with Trial(self._cluster) as trial:
            for each in lower if rules else ():
                trial.lift(each)
            if not self._passes(member, row, rules):
                return None
            for each in (*protected, *(each for each in lower if each not in protected)):
                after = {name: amount - each.shape.requests.get(name, 0) for name, amount in spare.items()}
                has_room = min(after.values()) >= 0
                if has_room and (not rules or self._can_stay(each, member, row, rules, trial)):
                    spare = after
                else:
                    victims.append(each)
        broken = sum(victim in protected for victim in victims)
        return Eviction(row, tuple(sorted(victims, key=_importance)), broken) if victims else None

    def _can_stay(self, neighbour: Pod, member: Member, row: int, rules: set[Filter], trial: Trial) -> bool:
        """Puts the neighbour back on the node, and leaves it there unless a filter then objects."""
        trial.place(neighbour, row)
        if not (passes := self._passes(member, row, rules)):
            trial.undo()
        return passes

    def _passes(self, member: Member, row: int, rules: set[Filter]) -> bool:
        pod, _, settings = member
        self._effort += self._cluster.table.size // _NODES_PER_EFFORT if rules else 0
        return not rules or bool(self._framework.filter(pod, settings, rules, self._state).feasible[row])


def _may_evict(pod: Pod, other: Pod) -> bool:
    return other.shape.priority < pod.shape.priority and not (pod.gang and other.gang == pod.gang)


def _importance(pod: Pod) -> tuple[int, str, str]:
    """The highest priority first, then the longest running. Timestamps sort as text, before a tilde."""
    return -pod.shape.priority, pod.started or "~", pod.key


def _harm(eviction: Eviction) -> tuple[float, ...]:
    """kube-scheduler's order for choosing among nodes. The least harm wins."""
    first, priorities = eviction.victims[0], [victim.shape.priority for victim in eviction.victims]
    return (
        eviction.budgets_broken,
        priorities[0],
        sum(priority + 2**31 for priority in priorities),  # shifted, so that a further victim always adds
        len(priorities),
        -parse_time(first.started) if first.started else -np.inf,
    )
