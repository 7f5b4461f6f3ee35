"""How wrong a zone's forecasts have been."""

import math
from typing import NamedTuple

import numpy as np

from green_scheduler.core.model.series import DAY, EMPTY, Series, between, is_empty, overlay, sample, step_end

_HALF_LIFE_SECONDS = 7 * DAY
_MAX_WAIT_FOR_ACTUALS = 3 * DAY
# An error has no percentage of nothing.
_MIN_GRAMS_PER_KWH = 1.0


class Accuracy(NamedTuple):
    """The forecast for the next day is put on record, and compared with the actual values as they come."""

    on_record: Series = EMPTY
    error_seconds: float = 0.0  # relative errors, each times how long it held
    seconds: float = 0.0

    @property
    def percent(self) -> float | None:
        """The mean absolute percentage error, in which the last weeks count most."""
        return 100 * self.error_seconds / self.seconds if self.seconds else None

    def expecting(self, outlook: Series, now: float) -> "Accuracy":
        """A forecast on record stays there until it has run out, however it is revised."""
        if self.on_record.edges[-1] > now:
            return self
        coming = between(outlook, step_end(outlook, now), now + DAY)
        unjudged = between(self.on_record, start=now - _MAX_WAIT_FOR_ACTUALS)
        return self._replace(on_record=overlay(coming, unjudged))

    def judged(self, actual: Series, now: float) -> "Accuracy":
        until = min(now, float(actual.edges[-1]))
        due = between(self.on_record, end=until)
        if is_empty(due):
            return self
        edges = np.union1d(due.edges, between(actual, due.edges[0], until).edges)
        expected, came = sample(due, edges[:-1]), sample(actual, edges[:-1])
        counts = (came >= _MIN_GRAMS_PER_KWH) & ~np.isnan(expected)
        seconds, errors = np.diff(edges)[counts], np.abs(expected[counts] / came[counts] - 1)
        fading = math.exp2(-seconds.sum() / _HALF_LIFE_SECONDS)
        return Accuracy(
            between(self.on_record, start=until),
            self.error_seconds * fading + float(errors @ seconds),
            self.seconds * fading + float(seconds.sum()),
        )
