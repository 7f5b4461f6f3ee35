"""Picks starts and zones on one Timeline, so that no hour is given more work than it has room for."""

import math
from collections import defaultdict
from collections.abc import Hashable, Iterable, Sequence
from typing import NamedTuple

import numpy as np

from green_scheduler.core.cache.occupancy import Occupancy
from green_scheduler.core.cache.timeline import Booking, Timeline
from green_scheduler.core.controllers.deferral.curve import Curve, Curves
from green_scheduler.core.controllers.deferral.inflow import ArrivalRate
from green_scheduler.core.controllers.deferral.options import Ask, Asks, Options
from green_scheduler.core.controllers.deferral.strategies import pick
from green_scheduler.core.controllers.deferral.venues import Site
from green_scheduler.core.energy.zones import Zones
from green_scheduler.core.model.arrays import Floats
from green_scheduler.core.model.placement import ExpectedSaving
from green_scheduler.core.model.reasons import NotDeferred, Reason

_STEPS = 128
_MAX_EDGES = 256
# Steps are this times a power of two, so that they meet the quarters of an hour and stay where they are.
_BASE_STEP_SECONDS = 225.0
# Units that come before the next revision have later limits.
_SPARE_HORIZON = 1.25


class Choice(NamedTuple):
    start: float
    because: Reason | None = None  # why it is to be released now
    booking: Booking | None = None
    is_displaced: bool = False  # whether its standing plan has no room
    site: Site | None = None
    cost: float = 0.0
    baseline: float = 0.0  # the cost of releasing it now

    def is_for(self, code: NotDeferred) -> bool:
        return self.because is not None and self.because.code is code

    def saving(self, ask: Ask) -> ExpectedSaving | None:
        if self.site is None:
            return None
        percent = 100 * (1 - self.cost / self.baseline) if self.baseline else 0.0
        grams = (self.baseline - self.cost) * ask.venue.cpus * ask.window.seconds / 3.6e6
        return ExpectedSaving(self.site.name, self.cost / self.site.watts_per_cpu, percent, grams)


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
        inflow: ArrivalRate,
    ) -> None:
        self.began = now
        self.horizon = now + (latest - now) * _SPARE_HORIZON
        self.timeline = Timeline(occupancy, _steps(zones, now, self.horizon), bookings)
        self.curves = Curves(zones, now)
        self._zones = zones
        self._crowd = crowd
        self._inflow = inflow

    def choose(self, asks: Sequence[Ask], now: float) -> list[Choice]:
        """Each as if the others kept their bookings. It books nothing."""
        groups: dict[Hashable, list[int]] = defaultdict(list)
        for position, ask in enumerate(asks):
            groups[ask.venue.sites, ask.venue.resources, ask.patience.manner].append(position)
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
            if may_refuse and not choice.is_for(NotDeferred.NO_ROOM) and timeline.is_overbooked(new):
                timeline.book(new, -1)
                if old:
                    timeline.book(old)
                return False
        return True

    def _choose(self, asks: list[Ask], now: float) -> list[Choice]:
        sites, columns = asks[0].venue.sites, Asks(asks, now)
        curves = {at: each for at, each in enumerate(self.curves.of(sites)) if each and each.until > now}
        if curves:
            choices = self._choices(columns, sites, curves)
        else:
            choices = [Choice(now, NotDeferred.NO_GRID_DATA() if sites else NotDeferred.NO_ZONE())] * len(
                asks
            )
        if all(self._zones.has_answered(name) for site in sites for name, _ in site.zones):
            return choices
        # We have only just started, or the zone has.
        return [
            Choice(min(ask.standing, ask.window.latest), booking=ask.booking) if ask.standing else choice
            for ask, choice in zip(asks, choices, strict=True)
        ]

    def _inflow_at(self, site: Site, resources: frozenset[str]) -> float:
        """As a share of the room that such work can have, in the scarcest of those resources."""
        if (pool := site.pool) is None:
            return 0.0
        used = pool.positions(resources)
        rates = self._inflow.rate(site.name, [pool.resources[each] for each in used], self.began)
        if not rates.any():  # Where nodes are added on demand, this spares us working out the pool's room.
            return 0.0
        return float((rates / np.maximum(self.timeline.lasting(pool)[used], 1)).max())

    def _choices(self, asks: Asks, sites: tuple[Site, ...], curves: dict[int, Curve]) -> list[Choice]:
        runs = {at: asks.runs(at, sites[at], self.timeline) for at in curves}
        inflows = {at: self._inflow_at(sites[at], asks.resources) for at in curves}
        parts = [
            asks.options(at, sites[at], runs[at], curves[at], self.timeline, self._crowd, inflows[at])
            for at in curves
        ]
        options = parts[0] if len(parts) == 1 else Options(*map(np.hstack, zip(*parts, strict=True)))
        picks = pick(asks, options)
        chosen = np.arange(len(picks.columns)), picks.columns
        starts, ats = options.starts[chosen].tolist(), options.sites[picks.columns].tolist()
        bookings: list[Booking | None] = [None] * len(ats)
        for at in curves:
            if (pool := sites[at].pool) and not asks.can_grow(sites[at]):
                seconds, sizes = runs[at].seconds.tolist(), runs[at].sizes.tolist()
                # One that can never fit will never be in the way.
                can_fit = ((runs[at].sizes - self.timeline.lasting(pool)).max(axis=1) <= 0.01).tolist()
                for row in (row for row, own in enumerate(ats) if own == at and can_fit[row]):
                    bookings[row] = Booking(pool, starts[row], seconds[row], sizes[row])
        is_displaced = (~(options.is_standing & options.has_room).max(axis=1)).tolist()
        figures = [sites[at] for at in ats], options.costs[chosen].tolist(), picks.baselines.tolist()
        return list(map(Choice, starts, picks.reasons, bookings, is_displaced, *figures))


def _steps(zones: Zones, now: float, horizon: float) -> Floats:
    """The edges of the forecasts, and even steps between them."""
    edges = [signal.intensity.edges for name in zones.nodes() if (signal := zones.signal(name))]
    span = max(min(horizon, max((each[-1] for each in edges), default=now)) - now, 1)
    ahead = [each[each.searchsorted(now, "right") : each.searchsorted(now + span)] for each in edges]
    marks = np.unique(np.concatenate([np.empty(0), *ahead]))
    step = _BASE_STEP_SECONDS * 2 ** math.ceil(math.log2(span / _STEPS / _BASE_STEP_SECONDS))
    even = np.arange(math.floor(now / step) + 1, (now + span) / step + 1) * step
    return np.unique(np.concatenate([[now], marks[:: len(marks) // _MAX_EDGES + 1], even]))
