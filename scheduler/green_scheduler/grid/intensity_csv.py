"""Our grid format: a CSV with the columns `time` and `intensity`, in g/kWh."""

import math
from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple

from green_api.resources.grid_zone import MAX_GRAMS_PER_KWH
from green_scheduler.core.forecast.series import Series
from green_scheduler.grid import cells
from green_scheduler.grid.tables import Table, TableError

_GAPS = ("", "-", "na", "n/a", "#n/a", "nan", "null", "none")


class Row(NamedTuple):
    time: float
    line: int
    intensity: float  # NaN for a gap


def rows(data: bytes) -> Iterator[Row]:
    """Lazy, so that a caller can share its thread while it reads a long file."""
    table = Table(data, ("time", "intensity"))
    times = cells.Times(time for _, (time, _) in table)
    for line, (time, intensity) in table:
        yield Row(
            _read(times.read, time, "time", line), line, _read(_intensity, intensity, "intensity", line)
        )


def series(unsorted: Iterable[Row]) -> Series:
    by_time: dict[float, Row] = {}
    for row in sorted(unsorted):
        first = by_time.setdefault(row.time, row)
        if first.intensity != row.intensity and not (
            math.isnan(first.intensity) and math.isnan(row.intensity)
        ):
            raise TableError(f"line {row.line}: the same time as line {first.line}, with another intensity")
    if all(math.isnan(row.intensity) for row in by_time.values()):
        raise TableError("no row has an intensity")
    return Series.of_rows(list(by_time), [row.intensity for row in by_time.values()])


def _intensity(text: str) -> float:
    if text.lower() in _GAPS:
        return math.nan
    if not 0 <= (value := cells.number(text)) <= MAX_GRAMS_PER_KWH:
        raise ValueError(f"is not between 0 and {MAX_GRAMS_PER_KWH} g/kWh")
    return value


def _read(parse: Callable[[str], float], text: str, column: str, line: int) -> float:
    try:
        return parse(text)
    except ValueError as error:
        raise TableError(f"line {line}: the {column} {text[:40]!r} {error}") from None
