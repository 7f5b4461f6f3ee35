"""Picks starts and zones on one Timeline, so that no hour is given more work than it has room for."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from green_scheduler.core.cluster.columns import Floats
from green_scheduler.core.cluster.occupancy import Occupancy
from green_scheduler.core.cluster.timeline import Pool, Timeline
from green_scheduler.core.deferral.options import Ask, Option, Options
from green_scheduler.core.deferral.strategies import NO_ROOM, STRATEGIES, Slot, soonest_room
from green_scheduler.core.deferral.timing import Saving
from green_scheduler.core.power.zones import Zones

_STEPS = 256
# Steps are this times a power of two, so that they meet the quarters of an hour and stay where they are.
_BASE_STEP_SECONDS = 225.0
# Units that come before the next revision have later limits.
_SPARE_HORIZON = 1.25


class Choice(NamedTuple):
    start: float
    because: str = ""  # why it is to be released now
    saving: Saving | None = None
    slot: Slot | None = None  # the room that it takes
    overfull: tuple[Pool, ...] = ()  # where it found none


class Planner:
    """One revision of the plan: it holds for the forecasts and the cluster as they were at `now`."""

    def __init__(
        self,
        zones: Zones,
        occupancy: Occupancy,
        now: float,
        latest: float,
        crowd: int,
        earlier: "Planner | None",
    ) -> None:
        self.began = now
        self.horizon = now + (latest - now) * _SPARE_HORIZON
        self._zones = zones
        self._timeline = Timeline(occupancy, now, _steps(zones, now, self.horizon))
        self.options: Options = Options(zones, self._timeline, crowd, earlier.options if earlier else None)

    def choose(self, asks: Sequence[Ask], now: float, *, take_room: bool = True) -> list[Choice]:
        """In order: each takes its room before the next one looks."""
        first, choices = now - self._timeline.origin, []
        for ask, options in zip(asks, self.options.of(asks, first), strict=True):
            choices.append(choice := self._choose(ask, options, now))
            if take_room and choice.slot:
                self._book(choice.slot, 1)
        return choices

    def make_way(self, asks: Sequence[Ask], now: float) -> None:
        """For units that were released, and will take the first room that comes free."""
        first = now - self._timeline.origin
        for options in self.options.of(asks, first):
            for option in options:
                option.last = math.inf
            if slot := soonest_room(options, self._timeline, first):
                self._book(slot, 1)

    def give_back(self, slot: Slot) -> None:
        self._book(slot, -1)

    def _book(self, slot: Slot, sign: int) -> None:
        if pool := (option := slot.option).pool:
            self._timeline.book(pool, option.need if sign > 0 else -option.need, slot.start, option.seconds)

    def _choose(self, ask: Ask, options: list[Option], now: float) -> Choice:
        zones = (name for venue in ask.venues for name, _ in venue.site.zones)
        if ask.standing and not all(map(self._zones.has_answered, zones)):
            return Choice(min(ask.standing, ask.window.latest))  # we have only just started
        if not options:
            return Choice(
                now, "no grid data covers the present" if ask.venues else "no GridZone covers its nodes"
            )
        origin = self._timeline.origin
        slot, baseline, because = STRATEGIES[ask.patience.strategy](
            ask, options, self._timeline, now - origin
        )
        if because == NO_ROOM:
            return Choice(now, because, overfull=tuple(self._crowded_by_plans(options)))
        if because:
            return Choice(now, because, slot=slot)
        site = slot.option.site
        saving = Saving(
            zones=site.name,
            grams_per_kwh=slot.cost / site.watts_per_cpu,
            percent=100 * (1 - slot.cost / baseline) if baseline else 0.0,
            grams=(baseline - slot.cost) * ask.cpus * ask.window.seconds / 3.6e6,
        )
        return Choice(round(origin + slot.start, 3), "", saving, slot)

    def _crowded_by_plans(self, options: list[Option]) -> list[Pool]:
        """Not the pools that would have no room for it anyway."""
        return [
            each.pool
            for each in options
            if each.pool and (self._timeline.lasting(each.pool) >= each.need.T).all()
        ]


def _steps(zones: Zones, now: float, horizon: float) -> Floats:
    """The edges of the forecasts, and even steps between them."""
    edges = [signal.intensity.edges for name in zones.nodes() if (signal := zones.signal(name))]
    span = max(min(horizon, max((each[-1] for each in edges), default=now)) - now, 1)
    ahead = [each[each.searchsorted(now, "right") : each.searchsorted(now + span)] for each in edges]
    marks = np.unique(np.concatenate([np.empty(0), *ahead]))
    step = _BASE_STEP_SECONDS * 2 ** math.ceil(math.log2(span / _STEPS / _BASE_STEP_SECONDS))
    even = np.arange(math.floor(now / step) + 1, (now + span) / step + 1) * step
    steps: Floats = np.unique(np.concatenate([[now], marks[:: len(marks) // _STEPS + 1], even])) - now
    return steps
