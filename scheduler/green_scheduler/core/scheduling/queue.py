"""Which group is tried next, and when a rejected one is worth trying again."""

import heapq
import math
from collections import Counter, defaultdict
from collections.abc import Hashable, Iterable, Sequence
from itertools import count

from green_api.resources.carbon_policy import QueueOrder
from green_scheduler.core.cache.cluster import Cluster, Index
from green_scheduler.core.cache.columns import Counters
from green_scheduler.core.framework.cycle_state import ClusterEvent, QueuedPodGroup
from green_scheduler.core.framework.plugin import Plugin
from green_scheduler.core.model.events import Configured
from green_scheduler.core.model.node import Node
from green_scheduler.core.model.pod import Pod
from green_scheduler.core.model.requests import PODS, Amounts
from green_scheduler.core.plugins.backfill import RunLimits
from green_scheduler.core.scheduling.backlog import Backlog, Bucket, QuickFit, Rank
from green_scheduler.core.scheduling.gangs import Gangs


class Shares(Index):
    """Each namespace's share of the cluster, for Dominant Resource Fairness (Ghodsi et al., 2011).

    It goes by the requests of every scheduler's pods, and counts them only while the order is DRF.
    """

    def __init__(self, cluster: Cluster) -> None:
        super().__init__(cluster)
        self._is_followed = False
        self._allocatable: dict[int, Amounts] = {}
        self._total = Counter[str]()
        self._held: dict[str, Counter[str]] = defaultdict(Counter)
        self._dominant: dict[str, float] = {}

    def follow(self, is_followed: bool) -> None:
        self._is_followed = is_followed
        self._held.clear()
        self._dominant.clear()
        for pods in self.cluster.pods if is_followed else ():
            for pod in pods.values():
                self.count(pod, 1)

    def node_changed(self, row: int, node: Node | None) -> None:
        self._total -= Counter(self._allocatable.pop(row, {}))  # which drops a name that comes to 0
        if node:
            self._allocatable[row] = node.allocatable
            self._total.update(node.allocatable)
        self._dominant.clear()

    def count(self, pod: Pod, change: int) -> None:
        if self._is_followed:
            held = self._held[pod.namespace]
            held.update({name: change * amount for name, amount in pod.shape.requests.items()})
            self._dominant.pop(pod.namespace, None)
            if not held[PODS]:
                del self._held[pod.namespace]

    def dominant(self, namespace: str) -> float:
        """The namespace's largest share of any one resource. The number of pods does not count as one."""
        if (held := self._held.get(namespace)) is None:
            return 0.0
        if namespace not in self._dominant:
            shared = (name for name in held if name != PODS and self._total[name])
            self._dominant[namespace] = max((held[name] / self._total[name] for name in shared), default=0.0)
        return self._dominant[namespace]


_POPS_PER_REVIEW = 8
_MIN_PUSHES_TO_SWEEP = 256

# A group's rank, a number that tells equal entries apart, the group's ticket, the group, and the bucket of
# the backlog that offered it, if any.
_HeapEntry = tuple[Rank, int, int, QueuedPodGroup, Bucket | None]


class SchedulingQueue(Plugin):
    """A group is ready, or parked until a cluster event or a time, or in the backlog if it fits nowhere.

    A heap cannot drop an entry cheaply. So a group that moves gets a new ticket, which makes its old entries
    void, and those are swept out whenever they may have become the majority.
    """

    def setup(self) -> None:
        self.framework.on(Configured, self._configured)
        self.framework.add_waiter(self)
        self._order: QueueOrder = "Arrival"
        self._limits = self.framework.get(RunLimits)
        self._shares = Shares(self.cluster)
        self._gangs = self.framework.get(Gangs)
        self._quick_fit = self.framework.get(QuickFit)
        self._backlog = Backlog(self._quick_fit)
        self._ready: dict[str, list[_HeapEntry]] = {}  # by tenant; one heap unless the order is DRF
        self._timers: list[tuple[float, int, QueuedPodGroup]] = []
        self._waiting = Counters[Hashable, QueuedPodGroup]()  # by topic
        self._tickets = count(1)
        self._pushes_to_sweep = _MIN_PUSHES_TO_SWEEP
        self._pops = 0

    @property
    def has_ready_groups(self) -> bool:
        return bool(self._ready)

    def push(self, group: QueuedPodGroup, not_before: float = -math.inf) -> None:
        """Makes the group ready, at once or when its backoff ends."""
        group.not_before = max(group.not_before, not_before)
        self.remove(group)
        group.arrival = group.arrival or group.ticket
        if group.not_before > -math.inf:
            self._set_timer(group, group.not_before)
        else:
            self._enter(group, None)

    def _configured(self, _: Configured) -> None:
        if self._order == self.cache.policies.order:
            return
        self._order = self.cache.policies.order
        self._shares.follow(self._order == "DRF")
        ready = [entry[3] for heap in self._ready.values() for entry in heap if _is_valid(entry)]
        self._ready = {}
        for group in dict.fromkeys([*ready, *self._backlog]):
            self.push(group)

    def park(self, group: QueuedPodGroup, waits: Iterable[ClusterEvent], until: float | None = None) -> None:
        """Parks a group that was not admitted. Any of the events makes it ready, and so does that time."""
        self.remove(group)
        group.topics = _topics(waits)
        for topic in group.topics:
            self._waiting.add(topic, group, 1)
        if until is not None:
            self._set_timer(group, until)

    def reject(self, group: QueuedPodGroup, waits: Iterable[ClusterEvent], needed: int, until: float) -> None:
        """Parks a group that fits nowhere. The backlog decides which of the events are worth an attempt."""
        self.park(group, (), until if until < math.inf else None)
        wanted = self._quick_fit.wanted_by(group.pods, needed)
        self._backlog.add(group, self._rank(group), _topics(waits), wanted, len(group.pods))

    def note_eviction(self) -> None:
        """The attempt under way has evicted pods, so the backlog must not count it as a miss."""
        self._backlog.count_no_miss()

    def remove(self, group: QueuedPodGroup) -> None:
        group.ticket = next(self._tickets)
        self._backlog.discard(group)
        for topic in group.topics:
            self._waiting.add(topic, group, -1)
        group.topics = ()

    @property
    def is_waiting(self) -> bool:
        return bool(self._waiting or self._backlog)

    def wake(self, events: Sequence[ClusterEvent]) -> None:
        for topic, row in events:
            if type(topic) is QueuedPodGroup:  # from `Framework.activate`
                self.push(topic)
            self._backlog.note(topic, row)
            for group in list(self._waiting.get(topic, ())):
                self.push(group)

    def pop(self, now: float) -> QueuedPodGroup | None:
        """The next group: by priority, then a partly placed gang, then by the queue's order, then by age."""
        if self._backlog.has_work:
            self._offer_candidates(now)
            self._offer_review(now)
        while self._timers and self._timers[0][0] <= now:
            _, ticket, group = heapq.heappop(self._timers)
            if ticket == group.ticket:
                group.not_before = -math.inf
                self.push(group)
        while self._ready:
            tenant = min(self._ready, key=self._standing) if len(self._ready) > 1 else next(iter(self._ready))
            entry = heapq.heappop(self._ready[tenant])
            if not self._ready[tenant]:
                del self._ready[tenant]
            *_, group, offered_by = entry
            if not _is_valid(entry):
                continue
            if offered_by is None:
                return group
            if self._backlog.take(group, offered_by):
                self.remove(group)
                group.not_before = -math.inf
                return group
            self._offer_candidates(now)  # a smaller group of that bucket may fit in what is left
        return None

    def next_wakeup(self) -> float:
        if self._ready:
            return -math.inf
        while self._timers and self._timers[0][1] != self._timers[0][2].ticket:
            heapq.heappop(self._timers)
        return min(self._timers[0][0] if self._timers else math.inf, self._backlog.next_wakeup())

    def _offer_candidates(self, now: float) -> None:
        for group, bucket in self._backlog.candidates(now):
            self._enter(group, bucket)

    def _offer_review(self, now: float) -> None:
        """A review goes by its rank like any attempt, so while others are ready it gets only a few turns."""
        self._pops += 1
        if (not self._ready or self._pops % _POPS_PER_REVIEW == 0) and (
            group := self._backlog.next_review(now)
        ):
            self._set_timer(group, group.not_before)

    def _rank(self, group: QueuedPodGroup) -> Rank:
        is_new = group.key not in self._gangs.placed
        return -group.first.shape.priority, is_new, self._weight(group), group.birth, group.arrival

    def _weight(self, group: QueuedPodGroup) -> float:
        """What the orders that go by size compare. The least is first."""
        if self._order not in ("SJF", "LJF", "MinMin"):
            return 0.0
        cpus = sum(pod.shape.nominal_cpu for pod in group.pods)
        if self._order == "MinMin":
            return cpus * self._limits.likely_seconds(group.first)
        return cpus if self._order == "SJF" else -cpus

    def _enter(self, group: QueuedPodGroup, offered_by: Bucket | None) -> None:
        entry = self._rank(group), next(self._tickets), group.ticket, group, offered_by
        tenant = group.first.namespace if self._order == "DRF" else ""
        heapq.heappush(self._ready.setdefault(tenant, []), entry)
        self._sweep_if_due()

    def _set_timer(self, group: QueuedPodGroup, time: float) -> None:
        heapq.heappush(self._timers, (time, group.ticket, group))
        self._sweep_if_due()

    def _sweep_if_due(self) -> None:
        self._pushes_to_sweep -= 1
        if self._pushes_to_sweep:
            return
        # A sorted list is a heap.
        self._timers = sorted({timer for timer in self._timers if timer[1] == timer[2].ticket})
        heaps = {tenant: sorted(filter(_is_valid, heap)) for tenant, heap in self._ready.items()}
        self._ready = {tenant: heap for tenant, heap in heaps.items() if heap}
        self._pushes_to_sweep = _MIN_PUSHES_TO_SWEEP + len(self._timers) + sum(map(len, heaps.values()))

    def _standing(self, tenant: str) -> tuple[float, ...]:
        """Under DRF, the rank of the tenant's first group, with the tenant's share in place of a weight."""
        priority, is_new, _, birth, arrival = self._ready[tenant][0][0]
        return priority, is_new, self._shares.dominant(tenant), birth, arrival


def _is_valid(entry: _HeapEntry) -> bool:
    _, _, ticket, group, offered_by = entry
    return ticket == group.ticket and (offered_by is None or offered_by.offers(group))


def _topics(waits: Iterable[ClusterEvent]) -> tuple[Hashable, ...]:
    return tuple(dict.fromkeys(wait.topic for wait in waits))
