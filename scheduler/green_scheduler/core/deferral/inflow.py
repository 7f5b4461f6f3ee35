"""How fast work that may wait keeps coming. More is expected at that rate, and will need room too."""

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


class Inflow:
    """By the site's name, since its pool is a new one whenever a node changes."""

    def __init__(self) -> None:
        self._arrivals: dict[str, _Arrivals] = {}

    def add(self, site: str, booking: Booking, span: float, now: float) -> None:
        arrivals = self._arrivals.get(site)
        if arrivals is None or arrivals.slice_at(now) > max(arrivals.work) + _SLICES:
            arrivals = self._arrivals[site] = _Arrivals(now, span * _SLICE)
        if (at := arrivals.slice_at(now)) not in arrivals.work:
            arrivals.work = {each: work for each, work in arrivals.work.items() if each > at - _SLICES}
        arrivals.work[at] = arrivals.work.get(at, 0) + np.array(booking.size) * booking.seconds

    def rate(self, site: str, now: float) -> Floats | None:
        """The size that it would keep busy. The fullest slice is left out: one burst promises no more."""
        if (arrivals := self._arrivals.get(site)) is None:
            return None
        at = arrivals.slice_at(now)
        recent = np.array([work for each, work in arrivals.work.items() if each > at - _SLICES])
        if len(recent) < _LEAST_SLICES:
            return None
        seconds = min(max(at, _LEAST_SLICES), _SLICES - 1) * arrivals.slice_seconds
        rate: Floats = (recent.sum(axis=0) - recent.max(axis=0)) / seconds
        return rate
