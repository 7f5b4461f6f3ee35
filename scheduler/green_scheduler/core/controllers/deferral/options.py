"""The starts that are open to some waiting units, and what each would cost."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from green_scheduler.core.cache.timeline import Booking, Timeline
from green_scheduler.core.controllers.deferral import margins
from green_scheduler.core.controllers.deferral.curve import Curve
from green_scheduler.core.controllers.deferral.venues import EligibleSites, Site
from green_scheduler.core.controllers.deferral.windows import Window
from green_scheduler.core.model.arrays import Floats, Ints, Mask
from green_scheduler.core.model.requests import CPU
from green_scheduler.core.model.settings import DeferralPolicy


class Ask(NamedTuple):
    window: Window
    patience: DeferralPolicy
    venue: EligibleSites
    pods: int
    standing: float | None  # its planned start, if it has one
    booking: Booking | None
    is_inherited: bool  # whether that plan is an earlier process's, for which no room is booked yet
    first_baseline: float | None = None  # what starting at once would have cost when it was first planned


class Options(NamedTuple):
    """Arrays with a row for each unit and a column for each start. A cost is in milligrams per CPU-hour."""

    starts: Floats
    costs: Floats
    levels: Floats  # the intensity at that moment; for Drop, any later start has the window's lowest
    has_room: Mask  # and is within the unit's window
    is_safe: Mask  # it leaves a margin for queueing
    is_standing: Mask
    sites: Ints  # by column


class Runs(NamedTuple):
    """What each unit would take at one site."""

    sizes: Floats
    seconds: Floats


class Asks:
    """Units that share their sites, their strategy and the names of their resources, as columns."""

    def __init__(self, asks: Sequence[Ask], now: float) -> None:
        self.now = now
        self.patience = asks[0].patience
        self.resources = asks[0].venue.resources
        figures = [(*ask.window[:3], ask.pods, ask.standing or np.nan, ask.is_inherited) for ask in asks]
        self._latest, submitted, self._seconds, self._pods, self._standing, inherited = np.array(figures).T
        self.is_new: Mask = np.isnan(self._standing)
        self.is_inherited: Mask = inherited > 0
        self.is_all_boot_time: Mask = self._latest - (self.patience.boot_time or 0) <= now
        self._spans = self._latest - submitted
        self._slacks = np.array([ask.window.due for ask in asks]) - self._latest
        self._bulks = np.array([ask.venue.bulk for ask in asks])
        self._bookings = [ask.booking for ask in asks]
        self._asks = asks

    def saved_grams(self, starts: Floats, costs: Floats, baselines: Floats) -> Floats:
        """What each unit's whole wait saves if it ends at that start.

        What is left to save shrinks as a planned start comes near, which is no reason to give the plan up. So
        the saving counts from when the unit was first planned, unless it is to wait longer than was planned,
        by more than the second that a stored plan is rounded to.
        """
        firsts, cpus = np.array([(ask.first_baseline or 0, ask.venue.cpus) for ask in self._asks]).T
        baselines = np.where(starts < self._standing + 1, np.maximum(baselines, firsts), baselines)
        if CPU not in self.resources:  # Nothing says that such a pod is small.
            cpus = np.maximum(cpus, 1)
        grams: Floats = (baselines - costs) * cpus * self._pods * self._seconds / 3.6e6
        return grams

    def can_grow(self, site: Site) -> bool:
        return site.can_grow or self.patience.boot_time is not None

    def runs(self, position: int, site: Site, timeline: Timeline) -> Runs:
        """More pods than fit at once run in waves."""
        sizes, pods = self._pod_sizes(position), self._pods
        if site.pool is None or self.can_grow(site):
            return Runs(sizes * pods[:, None], self._seconds)
        seats = (timeline.lasting(site.pool) + 0.01) / np.maximum(sizes, 1e-9)
        pods = np.minimum(pods, np.maximum(np.floor(seats.min(axis=1)), 1))
        return Runs(sizes * pods[:, None], self._seconds * np.ceil(self._pods / pods))

    def _pod_sizes(self, position: int) -> Floats:
        return np.array([ask.venue.sizes[position] for ask in self._asks])

    def options(
        self,
        position: int,
        site: Site,
        runs: Runs,
        curve: Curve,
        timeline: Timeline,
        crowd: int,
        inflow: float,
    ) -> Options:
        """The first three starts are now, the best if there were always room, and the standing plan."""
        now, strategy, seconds = self.now, self.patience.strategy, runs.seconds[:, None]
        in_hand, shortages = margins.for_binding(self._spans, crowd), None
        if site.pool is None or self.can_grow(site):
            last = self._latest - margins.for_booting(self._spans, self.patience.boot_time)
        else:
            last = self._latest - margins.with_overrun(runs.seconds - self._seconds)  # for its further waves
            loads = timeline.load(site.pool, self.resources, last, self._spans)
            busy = margins.busy_share(loads, inflow, self._bulks)
            in_hand = np.maximum(in_hand, self._spans * busy)
            delays = timeline.packing_delays(site.pool, self._pod_sizes(position))
            in_hand = np.maximum(in_hand, margins.for_packing(self._spans, delays, self._slacks))
            shortages = timeline.shortages(site.pool, runs.sizes, self._bookings)
        safe = np.maximum(last - in_hand, now)
        if strategy == "Threshold":
            best = np.minimum(curve.first_below(now, self.patience.threshold), safe)
        else:
            safe = np.minimum(safe, curve.until)
            best = curve.cheapest(now, safe, runs.seconds)
        starts = np.fmax(np.array([0 * best, best, self._standing]).T, now)
        has_room = starts <= np.maximum(last, now)[:, None]
        if shortages is not None:
            steps = slice(*timeline.times.searchsorted((now, last.max()), "right"))
            exact = np.take_along_axis(shortages, timeline.times.searchsorted(starts, "right") - 1, axis=1)
            starts = np.hstack([starts, np.broadcast_to(timeline.times[steps], shortages[:, steps].shape)])
            has_room = starts <= np.maximum(last, now)[:, None]
            has_room &= starts + seconds <= np.hstack([exact, shortages[:, steps]])
        is_standing = np.zeros(has_room.shape, bool)
        is_standing[:, 2] = self._standing > now
        costs = curve.mean(starts, seconds) * site.watts_per_cpu
        levels = costs if strategy == "Plan" else curve.at(starts)
        if strategy == "Drop":
            levels = np.where(starts > now, curve.lowest(now, safe)[:, None], levels)
        sites = np.full(starts.shape[1], position)
        return Options(starts, costs, levels, has_room, starts <= safe[:, None], is_standing, sites)
