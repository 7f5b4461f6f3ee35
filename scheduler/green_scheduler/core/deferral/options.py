"""A waiting unit's options: for each of its venues, the best start if there were always room."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from green_scheduler.core.cluster.columns import Floats
from green_scheduler.core.cluster.timeline import Pool, Timeline
from green_scheduler.core.deferral import margins
from green_scheduler.core.deferral.curve import Curve
from green_scheduler.core.deferral.venues import Site, Venue
from green_scheduler.core.deferral.windows import Window
from green_scheduler.core.policy.settings import Patience
from green_scheduler.core.power.zones import Zones

# Drop looks for the lowest intensity, which is the cheapest run of an instant.
_INSTANT = 1.0


class Ask(NamedTuple):
    window: Window
    patience: Patience
    venues: list[Venue]
    pods: int
    cpus: float  # of one of them
    standing: float | None  # its planned start, if it has one


@dataclass(slots=True)
class Option:
    """Times are seconds from the timeline's origin. A cost is in milligrams per CPU-hour."""

    site: Site
    curve: Curve
    pool: Pool | None  # None where an autoscaler makes room
    need: Floats
    seconds: float
    last: float  # start
    safe: float  # the last that leaves a margin for queueing
    standing: float
    best: float = 0.0
    best_cost: float = 0.0
    cost_now: float = 0.0
    standing_cost: float = 0.0

    def cost(self, starts: Floats | float) -> Floats:
        return self.curve.mean(starts, self.seconds) * self.site.watts_per_cpu


class Options:
    def __init__(self, zones: Zones, timeline: Timeline, crowd: int, earlier: "Options | None") -> None:
        self._zones = zones
        self._timeline = timeline
        self._crowd = crowd
        self._curves: dict[tuple[Site, ...], list[Curve | None]] = {}
        self._by_weights: dict[tuple[tuple[str, float], ...], Curve] = {}
        # The share of each pool that waiting work will take. The last revision's stands in until all is seen.
        self._pressure: dict[Pool, float] = defaultdict(float)
        self._last_pressure: dict[Pool, float] = earlier._pressure if earlier else {}

    @property
    def data_ends(self) -> float:
        """When the first of the forecasts in use runs out."""
        return self._timeline.origin + min((each.until for each in self._by_weights.values()), default=np.inf)

    def of(self, asks: Sequence[Ask], first: float) -> list[list[Option]]:
        found: list[list[Option]] = []
        batches: dict[Curve, list[tuple[Option, float]]] = defaultdict(list)
        for ask in asks:
            found.append([])
            for venue, curve in zip(ask.venues, self._curves_of(ask.venues), strict=True):
                if curve and curve.until > first:
                    found[-1].append(option := self._option(ask, venue, curve, first))
                    is_drop = ask.patience.strategy == "Drop"
                    batches[curve].append((option, _INSTANT if is_drop else option.seconds))
        for curve, batch in batches.items():
            figures = [(each.safe, length, each.standing, each.site.watts_per_cpu) for each, length in batch]
            safe, seconds, standing, watts = np.array(figures).T
            best = curve.cheapest(first, np.minimum(safe, curve.until), seconds)
            costs = curve.mean(np.array([best, np.full_like(best, first), standing]), seconds) * watts
            for (option, _), row in zip(batch, np.vstack([best, costs]).T.tolist(), strict=True):
                option.best, option.best_cost, option.cost_now, option.standing_cost = row
        return found

    def _option(self, ask: Ask, venue: Venue, curve: Curve, first: float) -> Option:
        window, origin, pool = ask.window, self._timeline.origin, venue.site.pool
        span, last, seconds = window.latest - window.submitted, window.latest - origin, window.seconds
        need, load = venue.size, 0.0
        if pool is None or venue.site.can_grow or ask.patience.boot_time is not None:
            pool, last = None, last - margins.for_booting(span, ask.patience.boot_time)
        else:
            pods = ask.pods
            if pods > 1:
                # More pods than fit at once run in waves.
                used = need[:, 0] > 0
                pods = min(pods, max(int((self._timeline.lasting(pool)[used] / need[used, 0]).min()), 1))
                need, seconds = need * pods, seconds * -(-ask.pods // pods)
            self._pressure[pool] += venue.share * pods * seconds / (span + seconds) / len(ask.venues)
            pressure = max(self._pressure[pool], self._last_pressure.get(pool, 0))
            load = self._timeline.unplanned_load(pool) + pressure
        safe = max(last - margins.for_queueing(span, load, self._crowd), first)
        standing = first if ask.standing is None else max(ask.standing - origin, first)
        return Option(venue.site, curve, pool, need, seconds, max(last, first), safe, standing)

    def _curves_of(self, venues: list[Venue]) -> list[Curve | None]:
        sites = tuple(venue.site for venue in venues)
        if (curves := self._curves.get(sites)) is None:
            curves = self._curves[sites] = []
            origin = self._timeline.origin
            series = self._zones.comparable((name for site in sites for name, _ in site.zones), origin)
            for site in sites:
                known = tuple((name, weight) for name, weight in site.zones if name in series)
                if known and known not in self._by_weights:
                    total = sum(weight for _, weight in known)
                    parts = [(series[name], weight / total) for name, weight in known]
                    self._by_weights[known] = Curve(parts, origin)
                curves.append(self._by_weights.get(known))
        return curves
