"""Which unit is tried next, and when a rejected one is worth trying again."""

import heapq
import math
from collections.abc import Callable, Hashable, Iterable
from dataclasses import dataclass, field
from itertools import count
from typing import NamedTuple

from green_scheduler.core.cluster.pod import Pod

# A unit that has waited for a cleaner hour counts as this old at its latest start, if it is not older.
_HEAD_START_SECONDS = 86_400


class Change(NamedTuple):
    """Something that happened, or is waited for. A wait ends at the same topic with at least its level."""

    topic: Hashable
    level: int = 0


@dataclass(eq=False, slots=True)
class Unit:
    """Pods that are placed together: one alone, or those of a gang that have no node yet."""

    key: Hashable
    pods: dict[Pod, None] = field(default_factory=dict)
    arrival: int = 0
    not_before: float = -math.inf
    due: float = math.inf  # the latest start of a unit that has waited for a cleaner hour
    waits: tuple[Change, ...] = ()
    ticket: int = field(default=0, repr=False)  # heap entries with another ticket are void


class Queue:
    """A unit is ready, or parked until a change or a time. A parked unit costs nothing."""

    def __init__(self, has_begun: Callable[[Hashable], bool]) -> None:
        self._has_begun = has_begun
        self._ready: list[tuple[int, bool, float, int, int, Unit]] = []
        self._timers: list[tuple[float, int, Unit]] = []
        self._waiting: dict[Hashable, dict[Unit, int]] = {}
        self._tickets = count(1)

    def push(self, unit: Unit) -> None:
        """Make it ready, or ready at its `not_before`."""
        self.remove(unit)
        unit.arrival = unit.arrival or unit.ticket
        if unit.not_before > -math.inf:
            heapq.heappush(self._timers, (unit.not_before, unit.ticket, unit))
        else:
            first, is_new = next(iter(unit.pods)), not self._has_begun(unit.key)
            heapq.heappush(
                self._ready,
                (
                    -first.shape.priority,
                    is_new,
                    min(unit.due - _HEAD_START_SECONDS, first.created),
                    unit.arrival,
                    unit.ticket,
                    unit,
                ),
            )

    def park(self, unit: Unit, waits: Iterable[Change], until: float | None = None) -> None:
        self.remove(unit)
        unit.waits = tuple(dict.fromkeys(waits))
        for topic, level in unit.waits:
            levels = self._waiting.setdefault(topic, {})
            levels[unit] = min(level, levels.get(unit, level))
        if until is not None:
            heapq.heappush(self._timers, (until, unit.ticket, unit))

    def remove(self, unit: Unit) -> None:
        unit.ticket = next(self._tickets)
        for topic in dict(unit.waits):
            del self._waiting[topic][unit]
            if not self._waiting[topic]:
                del self._waiting[topic]
        unit.waits = ()

    def announce(self, changes: Iterable[Change]) -> None:
        for topic, level in changes if self._waiting else ():
            if waiting := self._waiting.get(topic):
                for unit in [unit for unit, wanted in waiting.items() if wanted <= level]:
                    self.push(unit)

    def pop(self, now: float) -> Unit | None:
        """By priority; then a gang that is partly placed; then by age."""
        while self._timers and self._timers[0][0] <= now:
            _, ticket, unit = heapq.heappop(self._timers)
            if ticket == unit.ticket:
                unit.not_before = -math.inf
                self.push(unit)
        while self._ready:
            *_, ticket, unit = heapq.heappop(self._ready)
            if ticket == unit.ticket:
                return unit
        return None

    def next_wakeup(self) -> float | None:
        if self._ready:
            return -math.inf
        while self._timers and self._timers[0][1] != self._timers[0][2].ticket:
            heapq.heappop(self._timers)
        return self._timers[0][0] if self._timers else None
