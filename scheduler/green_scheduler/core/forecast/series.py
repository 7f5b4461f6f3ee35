"""A zone's carbon intensity as steps in time."""

import math
from collections.abc import Sequence
from typing import Self

import numpy as np

from green_scheduler.core.cluster.columns import Floats

_LONE_ROW_SECONDS = 3600.0
_FOR_EVER = 1e11
_ROUNDING_SECONDS = 1e-4


class Series:
    """`values[i]` holds from `edges[i]` to `edges[i + 1]`, in g/kWh. NaN is a gap."""

    def __init__(self, edges: Floats, values: Floats) -> None:
        self.edges = edges
        self.values = values
        known = np.diff(edges) * ~np.isnan(values)
        self._seconds = np.append(0, np.cumsum(known))
        self._area = np.append(0, np.cumsum(known * np.nan_to_num(values)))

    @classmethod
    def constant(cls, value: float) -> Self:
        return cls(np.array([0, _FOR_EVER]), np.array([value], np.float64))

    @classmethod
    def of_rows(cls, times: Sequence[float], values: Sequence[float | None]) -> Self:
        """Rows in order of time. Each holds until the next, and the last for one more step."""
        step = times[-1] - times[-2] if len(times) > 1 else _LONE_ROW_SECONDS
        return cls(np.append(times, times[-1] + step), np.array(values, np.float64))

    def at(self, moment: float) -> float | None:
        step = self._step(moment)
        value = float(self.values[step]) if 0 <= step < len(self.values) else math.nan
        return None if math.isnan(value) else value

    def since(self, moment: float) -> float:
        """When the step that covers this moment began."""
        return float(self.edges[self._step(moment)])

    def mean(self, start: float, seconds: float) -> float | None:
        """The mean over a run, or None if nothing is known of its start.

        Unknown time is not clean time: it counts as the worse of the run's known part and the whole series.
        """
        first = self.at(start)
        if first is None or len(self.values) == 1:
            return first
        ends = (start, start + seconds)
        known = float(np.ptp(np.interp(ends, self.edges, self._seconds)))
        area = float(np.ptp(np.interp(ends, self.edges, self._area)))
        unknown_level = max(area / known if known else first, float(self._area[-1] / self._seconds[-1]))
        return (area + (seconds - known) * unknown_level) / seconds

    def known_mean(self, start: float, end: float) -> tuple[float, float]:
        """The mean over the part of this time that has data, or zero; and that part's share."""
        step = self._step(start)
        if 0 <= step < len(self.values) and end <= self.edges[step + 1]:
            return (0.0, 0.0) if math.isnan(value := self.values.item(step)) else (value, 1.0)
        seconds, areas = (np.interp((start, end), self.edges, each) for each in (self._seconds, self._area))
        known = float(seconds[1] - seconds[0])
        if known < _ROUNDING_SECONDS:
            return 0.0, 0.0
        share = 1.0 if known > end - start - _ROUNDING_SECONDS else known / (end - start)
        return float(areas[1] - areas[0]) / known, share

    def _step(self, moment: float) -> int:
        return int(np.searchsorted(self.edges, moment, side="right")) - 1
