"""Carries what a source has said into the present and the future."""

import math
from typing import NamedTuple

import numpy as np

from green_api.resources.grid_zone import ForecastSource
from green_scheduler.core.model.series import EMPTY, HOUR, Series, are_equal, between, is_empty, overlay
from green_scheduler.forecast.history import Track
from green_scheduler.forecast.learned import Forecaster

# A late source's newest actual value holds for so many of its steps more, and no longer than this.
_GRACE_STEPS = 8
MAX_GRACE_SECONDS = 2 * HOUR


class Projection(NamedTuple):
    series: Series = EMPTY  # for planning: the source's word, then what is learned, then what is held
    stated: Series = EMPTY  # by the source
    learned_until: float | None = None
    expires: float = math.inf

    def forecast_source(self, now: float) -> ForecastSource:
        if self._is_stated_beyond(now):
            return "SourceAndLearned" if self.learned_until else "Source"
        return "Learned" if self.learned_until else "None"

    def forecast_until(self, now: float) -> float | None:
        return self.learned_until or (float(self.stated.edges[-1]) if self._is_stated_beyond(now) else None)

    def _is_stated_beyond(self, now: float) -> bool:
        return not is_empty(self.stated) and bool(self.stated.edges[-2] > now)


class Projector:
    """One for each zone and quantity. A learned forecast never stands in for the present."""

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
    if is_empty(actual):
        return EMPTY
    start, end = actual.edges[-2:]
    grace = min(_GRACE_STEPS * (end - start), MAX_GRACE_SECONDS)
    return Series(np.array([end, end + grace]), actual.values[-1:])


def _next_multiple(step: float, origin: float, now: float) -> float:
    return origin + step * (math.floor((now - origin) / step) + 1)


def _coverage_changes(series: Series, now: float) -> float:
    """When the data next ends, or begins."""
    is_known = np.concatenate(([False], ~np.isnan(series.values), [False]))
    changes = series.edges[is_known[1:] != is_known[:-1]]
    return float(np.min(changes, where=changes > now, initial=np.inf))
