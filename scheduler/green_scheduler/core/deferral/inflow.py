"""How fast work that may wait keeps coming. More is expected at that rate, and will need room too."""

import math
from collections import defaultdict
from dataclasses import dataclass, field

import numpy as np

from green_scheduler.core.cluster.columns import Floats
from green_scheduler.core.cluster.timeline import Booking

# Time is cut into slices of this part of a window, of which so many are remembered.
_SLICE = 1 / 16
_SLICES = 48
_LEAST_SLICES = 3


@dataclass
class _Arrivals:
    began: float
    slice_seconds: float
    work: dict[int, Floats] = field(default_factory=dict)  # size times seconds, by slice

    def slice_at(self, now: float) -> int:
        return int((now - self.began) // self.slice_seconds)

    def add(self, work: Floats, now: float) -> None:
        if (at := self.slice_at(now)) not in self.work:
            self.work = {each: kept for each, kept in self.work.items() if each > at - _SLICES}
        self.work[at] = self.work.get(at, 0) + work

    def rate(self, now: float) -> Floats | None:
        """The fullest slice is left out: one burst promises no more."""
        at = self.slice_at(now)
        recent = np.array([work for each, work in self.work.items() if each > at - _SLICES])
        if len(recent) < _LEAST_SLICES:
            return None
        seconds = min(max(at, _LEAST_SLICES), _SLICES - 1) * self.slice_seconds
        rate: Floats = (recent.sum(axis=0) - recent.max(axis=0)) / seconds
        return rate


class Inflow:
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
        arrivals.add(np.array(booking.size) * booking.seconds, now)

    def rate(self, site: str, now: float) -> Floats | None:
        """The size that it would keep busy."""
        rates = [rate for each in self._arrivals[site].values() if (rate := each.rate(now)) is not None]
        return np.sum(rates, axis=0) if rates else None
