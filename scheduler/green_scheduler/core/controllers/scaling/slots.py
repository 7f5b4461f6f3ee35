"""The forecast up to a deadline, as the slots that a plan fills."""

from typing import Self

import numpy as np

from green_scheduler.core.model.arrays import Floats
from green_scheduler.core.model.series import Series, sample

# This many are the forecast's own steps. The rest are merged into as many again, and refined as they near.
_NEAR_SLOTS = 96


class Slots:
    def __init__(self, edges: Floats, intensities: Floats) -> None:
        self.edges = edges
        self.intensities = intensities
        self.seconds = np.diff(edges)
        self._areas = np.append(0, np.cumsum(self.seconds * intensities))

    @classmethod
    def of(cls, forecast: Series, start: float, end: float) -> Self:
        """Unknown time is not clean time: it counts as the worse of the known part and the whole series."""
        first, last = forecast.edges.searchsorted(start, "right"), forecast.edges.searchsorted(end)
        edges = np.concatenate(([start], forecast.edges[first:last], [end]))
        values = sample(forecast, edges[:-1])
        if (is_unknown := np.isnan(values)).any():
            spans = (start, end), (forecast.edges[0], forecast.edges[-1])
            values[is_unknown] = max(forecast.known_mean(*span)[0] for span in spans)
        slots = cls(edges, values)
        far = len(values) - _NEAR_SLOTS
        return slots.merged(-(-far // _NEAR_SLOTS), after=_NEAR_SLOTS) if far > _NEAR_SLOTS else slots

    def __len__(self) -> int:
        return len(self.seconds)

    def merged(self, count: int, after: int = 0) -> Self:
        """With every `count` slots as one."""
        kept = np.concatenate((np.arange(after), np.arange(after, len(self), count), [len(self)]))
        return type(self)(self.edges[kept], np.diff(self._areas[kept]) / np.diff(self.edges[kept]))

    def without_first(self) -> Self:
        return type(self)(self.edges[1:], self.intensities[1:])

    def exposures(self, moments: list[float]) -> Floats:
        """The intensity integrated from each of these moments to the next."""
        areas: Floats = np.interp(moments, self.edges, self._areas)
        return np.diff(areas)
