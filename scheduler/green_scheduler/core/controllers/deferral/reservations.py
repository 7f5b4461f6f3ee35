"""Saves room for a large pod that could miss its latest start while smaller ones take what comes free."""

import math
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from green_scheduler.core.cache.occupancy import Occupancy
from green_scheduler.core.controllers.deferral.venues import SiteFinder
from green_scheduler.core.controllers.deferral.windows import Window
from green_scheduler.core.framework.cycle_state import BlockedNodes, CycleState
from green_scheduler.core.framework.reservations import Reservation, Reservations
from green_scheduler.core.model.arrays import Mask
from green_scheduler.core.model.pod import Pod
from green_scheduler.core.model.settings import Settings

_MOST = 16
_MAX_NODES = 0.5  # of those that suit the pod
_LARGE = 1 / 3  # of a node
# Saving begins once the room would be whole only in this last part of the pod's window.
_LAST_PART = 0.75
_LOOKS_PER_WINDOW = 16
# Saved room stands idle, which a long queue cannot afford. These are its lengths, as shares of its windows,
# from which none is saved for a pod that will be late anyway, and from which none is saved at all.
_CROWDED = 0.25
_OVERLOADED = 1.0
_SETBACK_WINDOWS = 3
# Work is counted in whole millionths, so that the backlog has no rounding errors to build up.
_PARTS = 10**6


_SAVING_ROOM = "node(s) were saving room for a pod that must start soon"


@dataclass(eq=False)
class _SavedRoom(Reservation):
    """Room for one pod on one node. It keeps out only pods that can still wait themselves."""

    pod: Pod
    row: int
    ready_at: float  # when the room is expected to be complete
    latest_start: Callable[[Pod], float]

    def __post_init__(self) -> None:
        self.holder, self.priority = self.pod, self.pod.shape.priority

    def blocked(self, state: CycleState) -> BlockedNodes | None:
        if state.now >= self.latest_start(state.group.first) or all(
            pod.shape.runs_to_completion
            and state.now + (settings.longest_runtime or math.inf) <= self.ready_at
            for pod, _, settings in state.members
        ):
            return None
        return BlockedNodes([self.row], _SAVING_ROOM, self.pod.shape.requests)


class DeadlineReservations:
    """One a node. Unlike a nomination it is not written on the pod, so an autoscaler still adds a node."""

    def __init__(
        self,
        held: Reservations,
        occupancy: Occupancy,
        venues: SiteFinder,
        latest_start: Callable[[Pod], float],
    ) -> None:
        self._held = held
        self._occupancy = occupancy
        self._venues = venues
        self._latest_start = latest_start
        self._saved: dict[Pod, _SavedRoom] = {}
        # For each pod that waits for room, its requests spread over its window. The backlog is their sum.
        self._work: dict[Pod, Counter[str]] = {}
        self._backlog = Counter[str]()

    def review(self, pod: Pod, settings: Settings, window: Window, now: float) -> float | None:
        """For a pod that fits nowhere. Returns when it should be looked at again."""
        savings, span = self._saved, window.latest - window.submitted
        again = now + max(max(span, now - window.submitted) / _LOOKS_PER_WINDOW, 1)
        if pod not in self._work:
            share = round(_PARTS * window.seconds / span)
            self._work[pod] = Counter({name: amount * share for name, amount in pod.shape.requests.items()})
            self._backlog += self._work[pod]
        if self._venues.of(pod, settings).bulk < _LARGE:  # a small one gets its turn by its age
            self._drop(pod)
            return None
        nodes = self._venues.suitable(pod, settings)
        crowd = self._crowd(pod, nodes)
        if crowd > (_CROWDED if now > window.latest else _OVERLOADED):
            self._drop(pod)
            return again
        if pod not in savings and len(savings) >= min(_MOST, math.ceil(np.count_nonzero(nodes) * _MAX_NODES)):
            return again
        nodes[[saving.row for holder, saving in savings.items() if holder is not pod]] = False
        times = self._occupancy.room_at(pod, nodes, now)
        saving = _SavedRoom(pod, row := int(times.argmin()), times.item(row), self._latest_start)
        # With room now, something other than room is in its way.
        is_needed = pod in savings or saving.ready_at >= window.latest - span * _LAST_PART
        is_of_use = crowd <= _CROWDED or saving.ready_at <= window.latest
        if not (is_needed and is_of_use and now < saving.ready_at < math.inf):
            self._drop(pod)
        elif pod in savings and savings[pod].row == saving.row:
            savings[pod].ready_at = saving.ready_at
        else:
            self._drop(pod)
            savings[pod] = saving
            self._held.hold(saving)
        return again

    def setback(self, pod: Pod, settings: Settings, window: Window, now: float) -> float:
        """In a long queue a pod that is late already lets those go first that can still be on time."""
        is_crowded = now > window.latest and self._crowd(pod, self._venues.suitable(pod, settings)) > _CROWDED
        return (window.latest - window.submitted) * _SETBACK_WINDOWS if is_crowded else 0.0

    def leave(self, pod: Pod) -> None:
        """It has a node, or is gone."""
        if (work := self._work.pop(pod, None)) is not None:
            self._backlog -= work
            self._drop(pod)

    def _crowd(self, pod: Pod, nodes: Mask) -> float:
        """The part of their windows that the others would take here, in the pod's scarcest resource."""
        own = self._work[pod]
        capacity = self._occupancy.capacities(nodes.nonzero()[0], own).sum(axis=0)
        others = np.array([(self._backlog[name] - own[name]) / _PARTS for name in own])
        return float((others / np.maximum(capacity, 1)).max())

    def _drop(self, pod: Pod) -> None:
        if saved := self._saved.pop(pod, None):
            self._held.release(saved)
