"""A forecast learned from a zone's own history: its usual day, plus the present departure from it."""

import math

import numpy as np

from green_scheduler.core.model.arrays import Floats
from green_scheduler.core.model.series import HOUR, Series
from green_scheduler.forecast.departures import DAY, WEEK, DepartureModel
from green_scheduler.forecast.hourly import bridged, hourly_means, without_spikes

# In hours.
_REACH = 3 * DAY
_MIN_HISTORY = 20
_RECENT = 6 * WEEK
_TRAINING = 52 * WEEK

_FADING_DAYS = 10


class Forecaster:
    """One for each zone and quantity. It keeps its model only to save time: nothing needs storing."""

    def __init__(self) -> None:
        self._model = DepartureModel()
        self._cutoff = 0
        self._checksum = math.nan

    def extend(self, known: Series, now: float) -> Series:
        """`known`, followed by learned steps that end on the hour, to 72 hours past `now`.

        It is `known` itself if that reaches so far, misses `now`, or has under about a day of readings.
        """
        end = float(known.edges[-1])
        if known.at(now) is None or end >= now + _REACH * HOUR:
            return known
        present_hour, end_hour = int(now // HOUR), math.ceil(end / HOUR)
        recent = hourly_means(known, end_hour - _RECENT, end_hour)
        past = recent[: _RECENT - (end_hour - present_hour)]
        if np.count_nonzero(~np.isnan(past)) < _MIN_HISTORY:
            return known

        self._refit_if_due(known, past, present_hour)
        last_hour = math.ceil(now / HOUR) + _REACH
        recent = without_spikes(recent)
        values = np.append(bridged(recent)[-1], self._predict(recent, end_hour, last_hour - end_hour))
        edges = np.arange(end_hour, last_hour + 1) * HOUR
        new = edges > end  # the first step only completes an hour that `known` has begun
        return Series(np.append(known.edges, edges[new]), np.append(known.values, values[new]))

    def _refit_if_due(self, known: Series, past: Floats, present_hour: int) -> None:
        """Training ends on a calendar boundary, so that it does not matter when the process started."""
        first_midnight = int(known.edges[0] // HOUR) // DAY * DAY
        hours_since_cutoff = present_hour % (DAY if present_hour - first_midnight < _RECENT else WEEK)
        cutoff = present_hour - hours_since_cutoff
        # The sum of the last week changes when history is restored or corrected after the fit.
        checksum = float(np.nansum(past[-WEEK - hours_since_cutoff :][:WEEK]))
        if cutoff == self._cutoff and math.isclose(checksum, self._checksum):
            return
        start = max(first_midnight - DAY, cutoff - _TRAINING)  # a day early, so that it is never empty
        hours = without_spikes(hourly_means(known, start, cutoff))
        levels = np.log1p(hours / _scale(hours))
        self._model = DepartureModel.fit(levels - _usual(levels)[:-DAY], cutoff)
        self._cutoff, self._checksum = cutoff, checksum

    def _predict(self, recent: Floats, end_hour: int, hours: int) -> Floats:
        scale = _scale(recent)
        levels = np.log1p(recent / scale)
        usual = bridged(_usual(levels))
        departures = self._model.predict(levels - usual[:-DAY], end_hour, hours)
        ahead = np.minimum(np.resize(usual[-DAY:], hours) + departures, np.nanmax(levels))
        values: Floats = scale * np.expm1(ahead)
        # Staying within what was seen keeps a share under 100%, and a flat series flat.
        return values.clip(np.nanmin(recent), np.nanmax(recent))


def _scale(hours: Floats) -> float:
    """Levels are `log(1 + value / scale)`: changes count in proportion, and yet zero is a value."""
    positive = hours[hours > 0]
    return float(positive.mean()) if len(positive) else 1


def _usual(levels: Floats) -> Floats:
    """For each hour and those of one more day, the fading mean of the same hour on the days before it."""
    days = levels.reshape(-1, DAY)
    seen = ~np.isnan(days)
    weights = seen * np.exp(np.arange(len(days)) / _FADING_DAYS)[:, None]
    totals = weights.cumsum(axis=0)
    means = (weights * np.where(seen, days, 0)).cumsum(axis=0) / np.where(totals > 0, totals, np.nan)
    return np.append(np.full(DAY, np.nan), means)
