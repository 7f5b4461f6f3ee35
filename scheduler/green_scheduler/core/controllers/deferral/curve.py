"""What a run would cost at each start, from the forecast."""

from collections.abc import Sequence

import numpy as np

from green_scheduler.core.controllers.deferral.venues import Site
from green_scheduler.core.energy.zones import Zones
from green_scheduler.core.model.arrays import Floats
from green_scheduler.core.model.series import Series

# Costs this close are equal, and the earlier start wins.
TIE = 1 + 1e-6

_FAR_SECONDS = 1e10
# A longer forecast is searched at wider steps beyond this many, and in full as its time comes closer.
_MAX_EXACT_STEPS = 512


class Curve:
    """The mean intensity of some zones, by their weights.

    Time beyond the forecast, or after a gap in it, is not clean time: it counts as the dirtiest step.
    """

    def __init__(self, parts: Sequence[tuple[Series, float]], origin: float) -> None:
        ahead = [series.edges[series.edges.searchsorted(origin, "right") :] for series, _ in parts]
        edges = np.append(origin, np.unique(np.concatenate(ahead)))
        values = np.sum([weight * _values_from(series, edges) for series, weight in parts], axis=0)
        known = int(np.isnan(values).argmax())
        self.edges: Floats = edges[: known + 1]
        self.values: Floats = values[:known]
        self.until = float(self.edges[-1])
        self._knots = np.append(self.edges, self.until + _FAR_SECONDS)
        rates = np.append(self.values, self.values.max(initial=0))
        self._areas = np.append(0, np.cumsum(rates * np.diff(self._knots)))

    def mean(self, starts: Floats | float, seconds: Floats | float) -> Floats:
        return (self._area(starts + seconds) - self._area(starts)) / seconds

    def at(self, moments: Floats) -> Floats:
        """Infinite beyond the forecast."""
        return np.append(self.values, np.inf)[self.edges.searchsorted(moments, "right") - 1]

    def steps(self, horizon: float) -> Floats:
        """The edges up to the horizon, or if they are many an even sample of the later ones."""
        edges = self.edges[: self.edges.searchsorted(horizon, "right")]
        if len(edges) <= _MAX_EXACT_STEPS:
            return edges
        later = edges[_MAX_EXACT_STEPS :: len(edges) // _MAX_EXACT_STEPS + 1]
        return np.append(edges[:_MAX_EXACT_STEPS], later)

    def cheapest(self, first: float, lasts: Floats, seconds: Floats) -> Floats:
        """For each run, the earliest start with the lowest mean.

        The mean is linear between the starts at which the run begins or ends on an edge, so only those count.
        """
        last, length = lasts[:, None], seconds[:, None]
        begins, ends = self.steps(lasts.max()), self.steps((lasts + seconds).max())
        starts = np.concatenate([last, begins + 0 * last, ends - length], axis=1)
        starts = np.maximum(np.minimum(starts, last, out=starts), first, out=starts)
        areas = self._area(starts + length) - self._area(starts)
        is_best = areas <= areas.min(axis=1, keepdims=True) * TIE + (TIE - 1)
        best: Floats = np.where(is_best, starts, np.inf).min(axis=1)
        return best

    def lowest(self, first: float, lasts: Floats) -> Floats:
        """The lowest intensity from the first moment to each of the last."""
        edges = np.append(first, self.edges[self.edges > first])
        return np.minimum.accumulate(self.at(edges))[
            edges.searchsorted(np.maximum(lasts, first), "right") - 1
        ]

    def first_below(self, first: float, level: float) -> float:
        """When the intensity is next at or below the level. Infinity if the forecast shows no such time."""
        low = (self.values <= level) & (self.edges[1:] > first)
        return max(float(self.edges[low.argmax()]), first) if low.any() else np.inf

    def _area(self, moments: Floats | float) -> Floats:
        return np.asarray(np.interp(moments, self._knots, self._areas))


class Curves:
    """The curve of each site, from one moment on."""

    def __init__(self, zones: Zones, origin: float) -> None:
        self._zones = zones
        self._origin = origin
        self._by_sites: dict[tuple[Site, ...], list[Curve | None]] = {}
        self._by_weights: dict[tuple[tuple[str, float], ...], Curve] = {}

    @property
    def until(self) -> float:
        """When the first of those in use runs out."""
        return min((curve.until for curve in self._by_weights.values()), default=np.inf)

    def of(self, sites: tuple[Site, ...]) -> list[Curve | None]:
        """None for a site with no data that can be compared with the others'."""
        if (curves := self._by_sites.get(sites)) is None:
            curves = self._by_sites[sites] = []
            series = self._zones.comparable((name for site in sites for name, _ in site.zones), self._origin)
            for site in sites:
                known = tuple((name, weight) for name, weight in site.zones if name in series)
                if known and known not in self._by_weights:
                    total = sum(weight for _, weight in known)
                    parts = [(series[name], weight / total) for name, weight in known]
                    self._by_weights[known] = Curve(parts, self._origin)
                curves.append(self._by_weights.get(known))
        return curves


def _values_from(series: Series, moments: Floats) -> Floats:
    """NaN outside the series."""
    steps = series.edges.searchsorted(moments, "right") - 1
    inside = (steps >= 0) & (steps < len(series.values))
    return np.where(inside, series.values[steps.clip(0, len(series.values) - 1)], np.nan)
