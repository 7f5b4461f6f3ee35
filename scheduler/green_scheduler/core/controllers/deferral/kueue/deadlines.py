"""Finds the gated runs whose deadline is in danger, because other work is filling their queue.

A plan reserves no quota. The planner moves a run, or releases it, once others hold the quota that it counted
on. But by then they may hold it until after the run's deadline. So a run with a deadline joins its queue
while it can still get in, which is when its quota would be gone at its latest start if:

- the *backlog* were admitted first. That is the work which queues because the quota is full. A run that has
  waited for us is older than most of it, and so goes first, but only if it has joined the queue.
- and one more run came that is like the largest of the long ones admitted while it waited.

Work that we have planned is no such danger, as the planner has found room for both.
"""

import math
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator

import numpy as np

from green_scheduler.core.cache.timeline import expected_ends
from green_scheduler.core.controllers.deferral.kueue import records
from green_scheduler.core.controllers.deferral.kueue.records import Entry
from green_scheduler.core.controllers.deferral.kueue.routes import Routes
from green_scheduler.core.framework.plugin import Plugin
from green_scheduler.core.model.deferral import Window
from green_scheduler.core.model.node import Floats
from green_scheduler.core.model.requests import Amounts

# A look goes over all the KueueWorkloads, so looks stay this far apart for each, and at least a second.
_REST_SECONDS_PER_WORKLOAD = 0.002
_MIN_REST_SECONDS = 1.0


class _Claimants:
    """The runs that hold one quota or are in its backlog, as arrays with a row for each."""

    def __init__(self, entries: Collection[Entry], limits: Amounts, now: float) -> None:
        self._limits = limits
        self._sizes = np.array([self._size(each.demand) for each in entries])
        self._ends = expected_ends(np.array([each.ends for each in entries]), now)
        self._seconds = np.array([_longest_seconds(each) for each in entries])
        self._is_backlog = np.array([each.workload.reserved_at is None for each in entries])
        self._unplanned_since = np.array(
            [0 if each.record and each.record.start else each.workload.reserved_at or 0 for each in entries]
        )

    def crowd_out(self, demand: Amounts, start: float, window: Window) -> bool:
        """A run of the backlog may get its quota just before the planned `start`."""
        sizes, size = self._sizes, self._size(demand)
        is_holding = ~self._is_backlog & (self._ends > window.due)
        backlog = (self._is_backlog & (start + self._seconds > window.due)) @ sizes
        one_more = sizes[is_holding & (self._unplanned_since >= window.submitted)].max(axis=0, initial=0)
        is_short = is_holding @ sizes + backlog + one_more + size > self._size(self._limits)
        return bool((is_short & (size > 0) & (backlog + one_more > 0)).any())

    def _size(self, amounts: Amounts) -> Floats:
        return np.array([amounts.get(name, 0) for name in self._limits], float)


def _longest_seconds(entry: Entry) -> float:
    """A run time that is only a guess must not cost another run its deadline, so it counts as endless."""
    pod_sets = entry.run.request.pod_sets if entry.run else ()
    is_known = all(each.shape.runs_to_completion and each.settings.longest_runtime for each in pod_sets)
    return entry.run.seconds if entry.run and is_known else math.inf


class DeadlineGuard(Plugin):
    def setup(self) -> None:
        self._routes = self.framework.get(Routes)
        self._is_stale, self._rested_at = False, -math.inf

    def note_change(self) -> None:
        self._is_stale = True

    def next_wakeup(self) -> float:
        return self._rested_at if self._is_stale else math.inf

    def endangered(self, held: Iterable[Entry], entries: Collection[Entry], now: float) -> Iterator[Entry]:
        """Those of the `held` runs that must join their queue now."""
        self._is_stale = False
        self._rested_at = now + max(_REST_SECONDS_PER_WORKLOAD * len(entries), _MIN_REST_SECONDS)
        urgent = [each for each in held if not each.is_lifted and each.window and each.window.due < math.inf]
        by_room = self._by_room(entries) if urgent else {}
        claimants: dict[str, _Claimants] = {}
        for entry in urgent:
            if not (entry.plan and entry.plan.start and entry.window) or records.is_held_by_others(
                entry.workload
            ):
                continue
            for room, limits in self._routes.limits_for(entry.workload, entry.demand).items():
                if room in by_room:
                    found = claimants[room] = claimants.get(room) or _Claimants(by_room[room], limits, now)
                    if found.crowd_out(entry.demand, entry.plan.start, entry.window):
                        yield entry
                        break

    def _by_room(self, entries: Iterable[Entry]) -> dict[str, list[Entry]]:
        found = defaultdict[str, list[Entry]](list)
        for entry in entries:
            if entry.run and (entry.workload.reserved_at or self._is_in_backlog(entry)):
                for room in self._routes.rooms_of(entry.workload):
                    found[room].append(entry)
        return found

    def _is_in_backlog(self, entry: Entry) -> bool:
        """Every new KueueWorkload lacks quota for a moment. That makes no backlog while there is room."""
        workload = entry.workload
        is_queued = not (workload.has_our_gate or entry.plan or records.is_held_by_others(workload))
        return is_queued and self._routes.has_room(workload, entry.demand) is False
