"""What a zone's source has said so far, within a bound."""

import math
from typing import NamedTuple, Self

import numpy as np

from green_scheduler.core.model.series import (
    DAY,
    EMPTY,
    HOUR,
    Series,
    begun,
    between,
    hourly,
    is_empty,
    overlay,
)

_KEPT_SECONDS = 400 * DAY
# The recent past keeps the source's own steps. What is older, or more, becomes hourly means.
_RECENT_SECONDS = 7 * DAY
MAX_RECENT_STEPS = 2500
# So do further steps of the future, since planning a pod takes time for each step.
MAX_FORECAST_STEPS = 5000


class Track(NamedTuple):
    """One quantity over time. A forecast stands until an actual value takes its place."""

    actual: Series = EMPTY
    forecast: Series = EMPTY

    @classmethod
    def of_estimates(cls, series: Series, now: float) -> Self:
        """For a source that does not tell the two apart: its word on a step that has begun is actual."""
        return cls(begun(series, now), series)

    @property
    def known(self) -> Series:
        return overlay(self.actual, self.forecast)


class Answer(NamedTuple):
    """What a source says at one time."""

    intensity: Track
    renewable: Track = Track()
    # A file is the whole truth about this span, gaps included, and withdraws the last one's future.
    replaces: tuple[float, float] | None = None
    caveat: str = ""


class History(NamedTuple):
    intensity: Track = Track()
    renewable: Track = Track()

    def merged(self, answer: Answer, now: float) -> "History":
        return History(
            _merged(self.intensity, answer.intensity, answer.replaces, now),
            _merged(self.renewable, answer.renewable, answer.replaces, now),
        )


def _merged(old: Track, new: Track, replaced: tuple[float, float] | None, now: float) -> Track:
    if replaced:
        old = Track(*(_without(between(layer, end=math.floor(now)), *replaced) for layer in old))
    superseded_from = math.inf if is_empty(new.forecast) else new.forecast.edges[0]
    actual = overlay(begun(new.actual, now), old.actual)
    forecast = overlay(new.forecast, between(old.forecast, end=superseded_from))
    return _bounded(Track(actual, forecast), now)


def _without(series: Series, start: float, end: float) -> Series:
    return overlay(between(series, end=start), between(series, start=end))


def _bounded(track: Track, now: float) -> Track:
    hour = now - now % HOUR  # so that a repeated answer changes nothing
    first, last = hour - _KEPT_SECONDS, hour + _KEPT_SECONDS
    edges = np.union1d(track.actual.edges, track.forecast.edges)
    past = edges[edges <= now]
    older = past[: max(int(np.searchsorted(past, hour - _RECENT_SECONDS)), len(past) - MAX_RECENT_STEPS)]
    recent_from = float(np.max(older, initial=first))
    means = hourly(between(track.known, first, recent_from))
    actual, forecast = (between(layer, recent_from, last) for layer in track)
    if len(beyond := forecast.edges[forecast.edges > now][MAX_FORECAST_STEPS:]):
        forecast = overlay(between(forecast, end=beyond[0]), hourly(between(forecast, start=beyond[0])))
    return Track(overlay(actual, means), forecast)
