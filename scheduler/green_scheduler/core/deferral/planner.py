"""Picks starts and zones on one Timeline, so that no hour is given more work than it has room for."""

import math
from collections import defaultdict
from collections.abc import Hashable, Iterable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from green_scheduler.core.cluster.columns import Floats
from green_scheduler.core.cluster.occupancy import Occupancy
from green_scheduler.core.cluster.timeline import Booking, Timeline
from green_scheduler.core.deferral.curve import Curves
from green_scheduler.core.deferral.options import Ask, Asks, Options, Runs
from green_scheduler.core.deferral.strategies import NO_ROOM, pick
from green_scheduler.core.deferral.timing import Saving
from green_scheduler.core.power.zones import Zones

NO_ZONE = "no GridZone covers its nodes"

_STEPS = 128
_MOST_EDGES = 256
# Steps are this times a power of two, so that they meet the quarters of an hour and stay where they are.
_BASE_STEP_SECONDS = 225.0
# Units that come before the next revision have later limits.
_SPARE_HORIZON = 1.25


class Choice(NamedTuple):
    start: float
    because: str = ""  # why it is to be released now
    saving: Saving | None = None
    booking: Booking | None = None
    is_displaced: bool = False  # whether its standing plan has no room


class Planner:
    """One revision of the plan: it holds for the forecasts and the cluster as they were when it began."""

    def __init__(
        self,
        zones: Zones,
        occupancy: Occupancy,
        bookings: Iterable[Booking],
        now: float,
        latest: float,
        crowd: int,
    ) -> None:
        self.began = now
        self.horizon = now + (latest - now) * _SPARE_HORIZON
        self.timeline = Timeline(occupancy, _steps(zones, now, self.horizon), bookings)
        self.curves = Curves(zones, now)
        self._zones = zones
        self._crowd = crowd

    def choose(self, asks: Sequence[Ask], now: float) -> list[Choice]:
        """Each as if the others kept their bookings. It books nothing."""
        groups: dict[Hashable, list[int]] = defaultdict(list)
        for position, ask in enumerate(asks):
            groups[ask.venue.sites, ask.patience.manner].append(position)
        choices: dict[int, Choice] = {}
        for positions in groups.values():
            choices.update(zip(positions, self._choose([asks[each] for each in positions], now), strict=True))
        return [choices[position] for position in range(len(asks))]

    def rebook(self, ask: Ask, choice: Choice, *, may_refuse: bool) -> bool:
        """False if bookings that were made since it was chosen have changed the matter."""
        old, new, timeline = ask.booking, choice.booking, self.timeline
        if may_refuse and old and choice.is_displaced and not timeline.is_overbooked(old):
            return False
        if old:
            timeline.book(old, -1)
        if new:
            timeline.book(new)
            if may_refuse and choice.because != NO_ROOM and timeline.is_overbooked(new):
                timeline.book(new, -1)
                if old:
                    timeline.book(old)
                return False
        return True

    def _choose(self, asks: list[Ask], now: float) -> Iterator[Choice]:
        sites, columns = asks[0].venue.sites, Asks(asks, now)
        curves = {at: each for at, each in enumerate(self.curves.of(sites)) if each and each.until > now}
        has_all_data = all(self._zones.has_answered(name) for site in sites for name, _ in site.zones)
        if curves:
            runs = {at: columns.runs(at, sites[at], self.timeline) for at in curves}
            parts = [
                columns.options(at, sites[at], runs[at], curves[at], self.timeline, self._crowd)
                for at in curves
            ]
            choices = self._choices(asks, columns, Options(*map(np.hstack, zip(*parts, strict=True))), runs)
        else:
            because = "no grid data covers the present" if sites else NO_ZONE
            choices = (Choice(now, because) for _ in asks)
        for ask, choice in zip(asks, choices, strict=True):
            if ask.standing and not has_all_data:  # we have only just started
                yield Choice(min(ask.standing, ask.window.latest), booking=ask.booking)
            else:
                yield choice

    def _choices(
        self, asks: list[Ask], columns: Asks, options: Options, runs: dict[int, Runs]
    ) -> Iterator[Choice]:
        picks, sites = pick(columns, options), asks[0].venue.sites
        chosen = np.arange(len(asks)), picks.columns
        is_displaced = ~(options.is_standing & options.has_room).any(axis=1)
        taken = {at: (each.seconds.tolist(), each.sizes.tolist()) for at, each in runs.items()}
        figures = options.starts[chosen], options.costs[chosen], picks.baselines, options.sites[picks.columns]
        rows = zip(*(each.tolist() for each in (*figures, picks.reasons, is_displaced)), strict=True)
        for row, (start, cost, baseline, at, because, displaced) in enumerate(rows):
            ask, site, booking = asks[row], sites[at], None
            if site.pool and not columns.can_grow(site):
                booking = Booking(site.pool, start, taken[at][0][row], taken[at][1][row])
                if because == NO_ROOM and (self.timeline.lasting(site.pool) + 0.01 < booking.size).any():
                    booking = None  # it will never be in the way
            percent = 100 * (1 - cost / baseline) if baseline else 0.0
            grams = (baseline - cost) * ask.cpus * ask.window.seconds / 3.6e6
            saving = Saving(site.name, cost / site.watts_per_cpu, percent, grams)
            yield Choice(start, because, saving, booking, displaced)


def _steps(zones: Zones, now: float, horizon: float) -> Floats:
    """The edges of the forecasts, and even steps between them."""
    edges = [signal.intensity.edges for name in zones.nodes() if (signal := zones.signal(name))]
    span = max(min(horizon, max((each[-1] for each in edges), default=now)) - now, 1)
    ahead = [each[each.searchsorted(now, "right") : each.searchsorted(now + span)] for each in edges]
    marks = np.unique(np.concatenate([np.empty(0), *ahead]))
    step = _BASE_STEP_SECONDS * 2 ** math.ceil(math.log2(span / _STEPS / _BASE_STEP_SECONDS))
    even = np.arange(math.floor(now / step) + 1, (now + span) / step + 1) * step
    return np.unique(np.concatenate([[now], marks[:: len(marks) // _MOST_EDGES + 1], even]))
