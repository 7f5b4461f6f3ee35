"""Turns the answers of a zone's source into the signal on which the engine plans."""

import math
from typing import NamedTuple

import numpy as np

from green_api.resources.grid_zone import ForecastSource, Source
from green_scheduler.core.model.series import (
    EMPTY,
    HOUR,
    Series,
    Signal,
    are_equal,
    between,
    is_empty,
    known_seconds,
    overlay,
)
from green_scheduler.forecast.history import Answer, Track, ZoneMemory
from green_scheduler.forecast.learned import Forecaster

# When a source is late, its newest actual value is held for this many more steps, or two hours at most.
_GRACE_STEPS = 8
MAX_GRACE_SECONDS = 2 * HOUR


class Projection(NamedTuple):
    """One quantity of a zone, carried on from the source's data into the present and the future."""

    series: Series = EMPTY  # to plan on: the source's data, then the learned forecast, then a held value
    stated: Series = EMPTY  # the source's data alone
    learned_until: float | None = None
    expires: float = math.inf  # when it must be computed again, even if no new answer has come

    def forecast_source(self, now: float) -> ForecastSource:
        if self._is_stated_beyond(now):
            return "SourceAndLearned" if self.learned_until else "Source"
        return "Learned" if self.learned_until else "None"

    def forecast_until(self, now: float) -> float | None:
        return self.learned_until or (float(self.stated.edges[-1]) if self._is_stated_beyond(now) else None)

    def _is_stated_beyond(self, now: float) -> bool:
        return not is_empty(self.stated) and bool(self.stated.edges[-2] > now)


class _Projector:
    """Computes the projection of one quantity, and caches it until the data changes or it expires.

    A learned forecast only continues data that covers the present; it never stands in for the present. With
    `may_lag`, the last actual value does, for a while, since providers publish late.
    """

    def __init__(self, may_lag: bool) -> None:
        self._may_lag = may_lag
        self._forecaster = Forecaster()
        self._last = Projection(expires=-math.inf)
        self._held = EMPTY

    def project(self, track: Track, now: float) -> Projection:
        stated = track.known
        held = _held(track.actual) if self._may_lag else EMPTY
        is_same = are_equal(stated, self._last.stated) and are_equal(held, self._held)
        if now >= self._last.expires or not is_same:
            self._last, self._held = self._project(stated, held, now), held
        return self._last

    def _project(self, stated: Series, held: Series, now: float) -> Projection:
        known = stated
        if stated.at(now) is None and held.at(now) is not None:
            step = (held.edges[1] - held.edges[0]) / _GRACE_STEPS
            known = overlay(stated, between(held, end=_next_multiple(step, held.edges[0], now)))
        extended = known if known.at(now) is None else self._forecaster.extend(known, now)
        end = float(extended.edges[-1])
        expires = min(_coverage_changes(known, now), now + HOUR)
        return Projection(overlay(extended, held), stated, end if end > known.edges[-1] else None, expires)


def _held(actual: Series) -> Series:
    """Returns the newest actual value as one step, which lasts for the grace period after its own end."""
    if is_empty(actual):
        return EMPTY
    start, end = actual.edges[-2:]
    grace = min(_GRACE_STEPS * (end - start), MAX_GRACE_SECONDS)
    return Series(np.array([end, end + grace]), actual.values[-1:])


def _next_multiple(step: float, origin: float, now: float) -> float:
    return origin + step * (math.floor((now - origin) / step) + 1)


def _coverage_changes(series: Series, now: float) -> float:
    """Returns the next time at which the data ends or begins."""
    is_known = np.concatenate(([False], ~np.isnan(series.values), [False]))
    changes = series.edges[is_known[1:] != is_known[:-1]]
    return float(np.min(changes, where=changes > now, initial=np.inf))


class ZoneForecast(NamedTuple):
    """A zone's data and forecast as of one moment. It must be updated when it expires."""

    memory: ZoneMemory
    marginal: bool = False
    intensity: Projection = Projection()
    renewable: Projection = Projection()
    history_seconds: float = 0.0

    @property
    def signal(self) -> Signal | None:
        intensity, renewable = self.intensity.series, self.renewable.series
        if is_empty(intensity):
            return None
        return Signal(intensity, None if is_empty(renewable) else renewable, self.marginal)

    @property
    def expires(self) -> float:
        return min(self.intensity.expires, self.renewable.expires)

    def has_same_signal(self, other: "ZoneForecast") -> bool:
        return (
            self.marginal == other.marginal
            and are_equal(self.intensity.series, other.intensity.series)
            and are_equal(self.renewable.series, other.renewable.series)
        )


class ZoneForecaster:
    """Keeps one zone's memory, and makes its forecast. It has no clock, and does no I/O."""

    def __init__(self, source: Source, memory: ZoneMemory) -> None:
        self._source = source
        self._memory = memory
        may_lag = source.config_map is None
        self._intensity, self._renewable = _Projector(may_lag), _Projector(may_lag)

    def update(self, now: float, answer: Answer | None = None) -> ZoneForecast:
        """Merges the new answer into the history, if there is one, and returns the forecast as of `now`."""
        meaning, history, accuracy = self._memory
        if answer:
            if self._source.fixed:  # A fixed intensity has no history, and needs no forecast.
                return ZoneForecast(self._memory, intensity=Projection(answer.intensity.actual))
            history = history.merged(answer, now)
            accuracy = accuracy.with_actuals(history.intensity.actual, now)
        intensity = self._intensity.project(history.intensity, now)
        renewable = self._renewable.project(history.renewable, now)
        if until := intensity.forecast_until(now):
            accuracy = accuracy.with_forecast(between(intensity.series, now, until), now)
        self._memory = ZoneMemory(meaning, history, accuracy)
        history_seconds = float(known_seconds(between(intensity.stated, end=now)).sum())
        return ZoneForecast(self._memory, self._source.is_marginal, intensity, renewable, history_seconds)
