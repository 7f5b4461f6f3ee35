"""Turns the points in a provider's reply into a series, and rejects them all if one cannot be true."""

import time
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from green_api.resources.grid_zone import MAX_GRAMS_PER_KWH
from green_api.times import parse_time
from green_scheduler.core.model.series import DAY, EMPTY, HOUR, Series, of_spans
from green_scheduler.grid.source import SourceError

_MAX_POINTS = 5000
_EARLIEST = parse_time("2000-01-01")
_FURTHEST_AHEAD_SECONDS = 31 * DAY


class Unit(NamedTuple):
    name: str
    maximum: float


INTENSITY = Unit("g/kWh", MAX_GRAMS_PER_KWH)
SHARE = Unit("percent", 100)


def parse_times(texts: Sequence[str]) -> list[float]:
    _check_count(texts)
    try:
        return [parse_time(text) for text in texts]
    except (ValueError, OverflowError):
        raise SourceError("Unreadable", "the data has a time that is not in RFC 3339") from None


def to_series(
    starts: Sequence[float],
    values: Sequence[float | None],
    unit: Unit,
    seconds: Sequence[float] | float | None = None,
) -> Series:
    """Returns the points as a series, in which a value of None is a gap. Raises SourceError.

    Each point holds for its `seconds`. Without those it holds until the next point, but for an hour at most.
    """
    _check_count(starts)
    if len(starts) != len(values):
        raise SourceError("Unreadable", f"the data has {len(starts)} times for {len(values)} values")
    if not starts:
        return EMPTY
    times, order = np.unique(np.array(starts, np.float64), return_index=True)
    numbers = np.array(values, np.float64)[order]
    if len(wrong := numbers[(numbers < 0) | (numbers > unit.maximum)]):
        raise _implausible(f"the value {wrong[0]:g}, which is not between 0 and {unit.maximum:g} {unit.name}")
    if times[0] < _EARLIEST or times[-1] > time.time() + _FURTHEST_AHEAD_SECONDS:
        raise _implausible("a time before the year 2000, or over a month from now")
    if seconds is None:
        steps = np.minimum(np.diff(times), HOUR)
        lengths = np.append(steps, steps[-1] if len(steps) else HOUR)
    else:
        lengths = np.broadcast_to(np.array(seconds, np.float64), len(starts))[order]
    if not np.all((lengths >= 0.1) & (lengths <= DAY)):
        raise _implausible("a point that lasts for no time, or for over a day")
    return of_spans(times, times + lengths, numbers)


def _check_count(points: Sequence[object]) -> None:
    if len(points) > _MAX_POINTS:
        raise SourceError("Oversized", f"the data has {len(points)} points, and we take {_MAX_POINTS}")


def _implausible(what: str) -> SourceError:
    return SourceError("Implausible", f"the data has {what}")
