"""Lays a year of runs over the grid data that there is."""

from collections.abc import Iterable
from typing import NamedTuple, Self

import numpy as np

from green_api.errors import SetupError
from green_scheduler.core.model.arrays import Floats
from green_scheduler.core.model.series import DAY, Series
from green_sim.replay.checks import MAX_GAP_SECONDS
from kubectl_green.estimate.schedule import YEAR

_WEEK = 7 * DAY
_FEWEST_DAYS = 3


class Span(NamedTuple):
    """The time in which runs are replayed. The data before it is for the forecast to learn from."""

    known_from: float
    start: float
    end: float

    @classmethod
    def of(cls, grids: Iterable[Series]) -> Self:
        starts, ends = zip(*map(_longest_stretch, grids), strict=True)
        first, end = max(starts), min(ends)
        if (days := max(end - first, 0) / DAY) < _FEWEST_DAYS:
            raise SetupError(
                f"the grid data covers {days:.1f} days in every zone, and an estimate needs {_FEWEST_DAYS}; "
                "pass --grid or --source with more"
            )
        learning = min(max(days // 4 * DAY, DAY), _WEEK)
        return cls(first, max(first + learning, end - YEAR), end)

    def laid(self, submits: Floats) -> Floats:
        """Moved into the span by whole weeks, or by whole days if it is shorter than one."""
        step = _WEEK if self.end - self.start >= _WEEK else DAY
        moved = self.start + (submits - self.start) % ((self.end - self.start) // step * step)
        return np.where((self.start <= submits) & (submits < self.end), submits, moved)


def _longest_stretch(series: Series) -> tuple[float, float]:
    """Without a gap that is too wide to replay."""
    known = np.flatnonzero(~np.isnan(series.values))
    begins, ends = series.edges[known], series.edges[known + 1]
    gaps = np.flatnonzero(begins[1:] - ends[:-1] > MAX_GAP_SECONDS)
    begins, ends = begins[np.append(0, gaps + 1)], ends[np.append(gaps, -1)]
    longest = (ends - begins).argmax()
    return float(begins[longest]), float(ends[longest])
