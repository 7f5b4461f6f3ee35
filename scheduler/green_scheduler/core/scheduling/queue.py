"""Which unit is tried next, and when a rejected one is worth trying again."""

import heapq
import math
from collections.abc import Callable, Collection, Hashable, Iterable
from dataclasses import dataclass, field
from itertools import count
from typing import TYPE_CHECKING, Protocol

from green_api.resources.carbon_policy import QueueOrder
from green_scheduler.core.model.cluster_event import ClusterEvent
from green_scheduler.core.model.pod import Pod

if TYPE_CHECKING:
    from green_scheduler.core.scheduling.backlog import Backlog, Group, Rank
    from green_scheduler.core.scheduling.quick_fit import Demand, SearchScope

_POPS_PER_REVIEW = 8
_MIN_PUSHES_TO_SWEEP = 256
# A unit that has waited for a cleaner hour counts as this old at its latest start, if it is not older.
_HEAD_START_SECONDS = 86_400


@dataclass(eq=False, slots=True)
class QueuedPodGroup:
    """Pods that are placed together: one alone, or those of a gang that have no node yet."""

    key: Hashable
    pods: dict[Pod, None] = field(default_factory=dict)
    arrival: int = 0
    not_before: float = -math.inf
    due: float = math.inf  # the latest start of a unit that has waited for a cleaner hour
    setback: float = 0.0  # how much younger it counts
    topics: tuple[Hashable, ...] = ()  # those that it is parked on
    ticket: int = field(default=0, repr=False)  # heap entries with another ticket are void

    @property
    def first(self) -> Pod:
        return next(iter(self.pods))

    @property
    def birth(self) -> float:
        return min(self.due - _HEAD_START_SECONDS, self.first.created) + self.setback


class Ordering(Protocol):
    """Units of one priority go by the share of their group, and then by their weight. The least is first."""

    order: QueueOrder

    def choose(self, order: QueueOrder) -> None: ...
    def group(self, pod: Pod) -> str: ...
    def share(self, group: str) -> float: ...
    def weight(self, pods: Collection[Pod]) -> float: ...


# A unit's rank, a number that tells equal entries apart, the unit's ticket, the unit, and the group of the
# backlog that offered it, if any.
_Entry = tuple["Rank", int, int, QueuedPodGroup, "Group[QueuedPodGroup] | None"]


class SchedulingQueue:
    """A unit is ready, or parked until a change or a time. A parked unit costs nothing.

    A heap cannot drop an entry cheaply. So a unit that moves gets a new ticket, which makes its old entries
    void, and those are swept out whenever they may have become the majority.
    """

    def __init__(
        self, has_begun: Callable[[Hashable], bool], orders: Ordering, backlog: "Backlog[QueuedPodGroup]"
    ) -> None:
        self.orders = orders
        self.on_empty: Callable[[QueuedPodGroup], None] = lambda unit: None
        self.has_begun = has_begun
        self._backlog = backlog
        self._ready: dict[str, list[_Entry]] = {}  # by the order's group
        self._timers: list[tuple[float, int, QueuedPodGroup]] = []
        self._waiting: dict[Hashable, dict[QueuedPodGroup, None]] = {}  # by topic
        self._tickets = count(1)
        self._pushes_to_sweep = _MIN_PUSHES_TO_SWEEP
        self._pops = 0

    @property
    def has_ready_units(self) -> bool:
        return bool(self._ready)

    def push(self, unit: QueuedPodGroup) -> None:
        """Make it ready, or ready at its `not_before`."""
        self.remove(unit)
        unit.arrival = unit.arrival or unit.ticket
        if unit.not_before > -math.inf:
            self._set_timer(unit, unit.not_before)
        else:
            self._enter(unit, None)

    def reorder(self, order: QueueOrder) -> None:
        self.orders.choose(order)
        ready = [entry[3] for heap in self._ready.values() for entry in heap if _is_valid(entry)]
        self._ready = {}
        for unit in dict.fromkeys([*ready, *self._backlog]):
            self.push(unit)

    def park(self, unit: QueuedPodGroup, waits: Iterable[ClusterEvent], until: float | None = None) -> None:
        """For a unit that is not looking for room yet. Any of the changes makes it ready."""
        self.remove(unit)
        unit.topics = _topics(waits)
        for topic in unit.topics:
            self._waiting.setdefault(topic, {})[unit] = None
        if until is not None:
            self._set_timer(unit, until)

    def reject(
        self,
        unit: QueuedPodGroup,
        waits: Iterable[ClusterEvent],
        wanted: "tuple[SearchScope, Demand]",
        until: float | None,
        *,
        has_evicted: bool = False,
    ) -> None:
        """For a unit that fits nowhere. The backlog decides which of the changes are worth an attempt."""
        self.park(unit, (), until)
        if has_evicted:
            self._backlog.excuse()
        self._backlog.add(unit, self._rank(unit), _topics(waits), wanted, len(unit.pods))

    def remove(self, unit: QueuedPodGroup) -> None:
        unit.ticket = next(self._tickets)
        self._backlog.discard(unit)
        for topic in unit.topics:
            del self._waiting[topic][unit]
            if not self._waiting[topic]:
                del self._waiting[topic]
        unit.topics = ()
        if not unit.pods:
            self.on_empty(unit)

    def announce(self, changes: Iterable[ClusterEvent]) -> None:
        if not (self._waiting or self._backlog):
            return
        for topic, row in changes:
            self._backlog.note(topic, row)
            for unit in list(self._waiting.get(topic, ())):
                self.push(unit)

    def pop(self, now: float) -> QueuedPodGroup | None:
        """By priority; then a gang that is partly placed; then by the order; then by age."""
        if self._backlog.has_work:
            self._offer_candidates(now)
            self._offer_review(now)
        while self._timers and self._timers[0][0] <= now:
            _, ticket, unit = heapq.heappop(self._timers)
            if ticket == unit.ticket:
                unit.not_before = -math.inf
                self.push(unit)
        while self._ready:
            group = min(self._ready, key=self._standing) if len(self._ready) > 1 else next(iter(self._ready))
            entry = heapq.heappop(self._ready[group])
            if not self._ready[group]:
                del self._ready[group]
            *_, unit, offered_by = entry
            if not _is_valid(entry):
                continue
            if offered_by is None:
                return unit
            if self._backlog.take(unit, offered_by):
                self.remove(unit)
                unit.not_before = -math.inf
                return unit
            self._offer_candidates(now)  # a smaller unit of that group may fit in what is left
        return None

    def next_wakeup(self) -> float:
        if self._ready:
            return -math.inf
        while self._timers and self._timers[0][1] != self._timers[0][2].ticket:
            heapq.heappop(self._timers)
        return min(self._timers[0][0] if self._timers else math.inf, self._backlog.next_wakeup())

    def _offer_candidates(self, now: float) -> None:
        for unit, group in self._backlog.candidates(now):
            self._enter(unit, group)

    def _offer_review(self, now: float) -> None:
        """A review goes by its rank like any attempt, so while others are ready it gets only a few turns."""
        self._pops += 1
        if (not self._ready or self._pops % _POPS_PER_REVIEW == 0) and (
            unit := self._backlog.next_review(now)
        ):
            self._set_timer(unit, unit.not_before)

    def _rank(self, unit: QueuedPodGroup) -> "Rank":
        is_new = not self.has_begun(unit.key)
        return -unit.first.shape.priority, is_new, self.orders.weight(unit.pods), unit.birth, unit.arrival

    def _enter(self, unit: QueuedPodGroup, offered_by: "Group[QueuedPodGroup] | None") -> None:
        entry = self._rank(unit), next(self._tickets), unit.ticket, unit, offered_by
        heapq.heappush(self._ready.setdefault(self.orders.group(unit.first), []), entry)
        self._sweep_if_due()

    def _set_timer(self, unit: QueuedPodGroup, time: float) -> None:
        heapq.heappush(self._timers, (time, unit.ticket, unit))
        self._sweep_if_due()

    def _sweep_if_due(self) -> None:
        self._pushes_to_sweep -= 1
        if self._pushes_to_sweep:
            return
        # A sorted list is a heap.
        self._timers = sorted({timer for timer in self._timers if timer[1] == timer[2].ticket})
        heaps = {group: sorted(filter(_is_valid, heap)) for group, heap in self._ready.items()}
        self._ready = {group: heap for group, heap in heaps.items() if heap}
        self._pushes_to_sweep = _MIN_PUSHES_TO_SWEEP + len(self._timers) + sum(map(len, heaps.values()))

    def _standing(self, group: str) -> tuple[float, ...]:
        priority, is_new, _, birth, arrival = self._ready[group][0][0]
        return priority, is_new, self.orders.share(group), birth, arrival


def _is_valid(entry: _Entry) -> bool:
    _, _, ticket, unit, offered_by = entry
    return ticket == unit.ticket and (offered_by is None or offered_by.offers(unit))


def _topics(waits: Iterable[ClusterEvent]) -> tuple[Hashable, ...]:
    return tuple(dict.fromkeys(wait.topic for wait in waits))
