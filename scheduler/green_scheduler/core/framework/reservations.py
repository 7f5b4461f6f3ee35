"""Holds a preemptor's room on its node while the victims leave."""

import math
from collections.abc import Iterable, Iterator

from msgspec.structs import replace

from green_scheduler.core.cache.cluster import Cluster
from green_scheduler.core.framework.framework import Filters
from green_scheduler.core.model.pod import Pod
from green_scheduler.core.scheduling.queue import SchedulingQueue

# A victim that is not seen to terminate within this time is taken not to have been evicted.
EVICTION_SECONDS = 30.0


class Nominations:
    """A stand-in for the pod sits in the node's row, where every rule sees it at no further cost."""

    def __init__(self, cluster: Cluster, filters: Filters, queue: SchedulingQueue) -> None:
        self._cluster = cluster
        self._filters = filters
        self._queue = queue
        self._stand_ins: dict[Pod, Pod] = {}
        self._nodes: dict[Pod, str] = {}  # a stand-in forgets its row while a trial lifts it
        self._by_priority: dict[int, dict[Pod, None]] = {}
        self._evicted_at: dict[str, float] = {}  # by UID, the oldest first

    def __bool__(self) -> bool:
        return bool(self._stand_ins)

    def node_of(self, pod: Pod) -> str:
        return self._nodes.get(pod, "")

    def nominate(self, pod: Pod, node: str) -> None:
        self.clear(pod)
        self._nodes[pod] = node
        stand_in = self._stand_ins[pod] = replace(
            pod, uid=f"for {pod.uid}", gang=None, cpus="", claim_plans=()
        )
        self._by_priority.setdefault(pod.shape.priority, {})[stand_in] = None
        self._cluster.place(stand_in, self._cluster.row(node))

    def clear(self, pod: Pod) -> None:
        if stand_in := self._stand_ins.pop(pod, None):
            row = stand_in.row
            del self._nodes[pod]
            del self._by_priority[priority := stand_in.shape.priority][stand_in]
            if not self._by_priority[priority]:
                del self._by_priority[priority]
            self._cluster.remove(stand_in)
            self._queue.announce(self._filters.freed(stand_in, row))

    def stand_ins(self, below_priority: float = math.inf, of: Iterable[Pod] = ()) -> Iterator[Pod]:
        """Those of lower priority, and those of the given pods."""
        yield from (self._stand_ins[pod] for pod in of if pod in self._stand_ins)
        for priority, stand_ins in self._by_priority.items():
            if priority < below_priority:
                yield from stand_ins

    def evict(self, victim: Pod, now: float) -> bool:
        """Note an eviction. False if the victim is leaving already."""
        while self._evicted_at and next(iter(self._evicted_at.values())) + EVICTION_SECONDS <= now:
            del self._evicted_at[next(iter(self._evicted_at))]
        if self._is_leaving(victim, now):
            return False
        self._evicted_at[victim.uid] = now
        return True

    def forget_eviction(self, victim: Pod) -> None:
        self._evicted_at.pop(victim.uid, None)

    def awaits_victims(self, pod: Pod, row: int, now: float) -> bool:
        neighbours = self._cluster.pods[row].values()
        return any(
            each.shape.priority < pod.shape.priority and self._is_leaving(each, now) for each in neighbours
        )

    def _is_leaving(self, pod: Pod, now: float) -> bool:
        return pod.terminating or now < self._evicted_at.get(pod.uid, -math.inf) + EVICTION_SECONDS
