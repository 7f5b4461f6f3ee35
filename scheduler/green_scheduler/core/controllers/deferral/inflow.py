"""How fast work that may wait keeps coming. More is expected at that rate, and will need room too."""

import math
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from green_scheduler.core.cache.timeline import Booking
from green_scheduler.core.model.arrays import Floats

# Time is cut into slices of this part of a window, of which so many are remembered.
_SLICE = 1 / 16
_SLICES = 48
_MIN_SLICES = 3


@dataclass
class _Arrivals:
    began: float
    slice_seconds: float
    # Amounts times seconds, by slice and then by resource.
    work: dict[int, dict[str, float]] = field(default_factory=dict)

    def slice_at(self, now: float) -> int:
        return int((now - self.began) // self.slice_seconds)

    def add(self, booking: Booking, now: float) -> None:
        if (at := self.slice_at(now)) not in self.work:
            self.work = {each: kept for each, kept in self.work.items() if each > at - _SLICES}
        work = self.work.setdefault(at, {})
        for name, amount in zip(booking.pool.resources, booking.size, strict=True):
            work[name] = work.get(name, 0) + amount * booking.seconds

    def rate(self, resources: Sequence[str], now: float) -> Floats:
        """The fullest slice is left out: one burst promises no more."""
        at = self.slice_at(now)
        slices = [work for each, work in self.work.items() if each > at - _SLICES]
        if len(slices) < _MIN_SLICES:
            return np.zeros(len(resources))
        recent = np.array([[work.get(name, 0) for work in slices] for name in resources])
        seconds = min(max(at, _MIN_SLICES), _SLICES - 1) * self.slice_seconds
        rate: Floats = (recent.sum(axis=1) - recent.max(axis=1)) / seconds
        return rate


class ArrivalRate:
    """By the site's name, since its pool is a new one whenever a node changes.

    Windows of very different lengths are counted apart, each on its own scale of time.
    """

    def __init__(self) -> None:
        self._arrivals: dict[str, dict[int, _Arrivals]] = defaultdict(dict)

    def add(self, site: str, booking: Booking, span: float, now: float) -> None:
        by_scale, scale = self._arrivals[site], round(math.log(span, 4))
        arrivals = by_scale.get(scale)
        if arrivals is None or arrivals.slice_at(now) > max(arrivals.work) + _SLICES:
            arrivals = by_scale[scale] = _Arrivals(now, span * _SLICE)
        arrivals.add(booking, now)

    def rate(self, site: str, resources: Sequence[str], now: float) -> Floats:
        """How much of each of those resources it would keep busy."""
        rates = (each.rate(resources, now) for each in self._arrivals[site].values())
        return sum(rates, np.zeros(len(resources)))
