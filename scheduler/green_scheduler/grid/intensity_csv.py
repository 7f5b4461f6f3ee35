"""Our grid format: a CSV with the columns `time`, `intensity` (g/kWh) and optionally `renewable` (%)."""

from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from green_api.resources.grid_source import MAX_GRAMS_PER_KWH
from green_scheduler.core.forecast.series import Series
from green_scheduler.grid import cells
from green_scheduler.grid.tables import Table, TableError, read_cell

COLUMNS = ("time", "intensity", "renewable")

_GAPS = ("", "-", "na", "n/a", "#n/a", "nan", "null", "none")


class Row(NamedTuple):
    time: float
    line: int
    intensity: float | None  # None for a gap
    renewable: float | None


def rows(data: bytes, columns: Sequence[str] = COLUMNS) -> Iterator[Row]:
    """Lazy, so that a caller can share its thread while it reads a long file."""
    table = Table(data, columns[:2], optional=columns[2:])
    times = cells.Times(time for _, (time, _, _) in table)
    for line, (time, intensity, renewable) in table:
        yield Row(
            read_cell(times.read, time, "time", line),
            line,
            read_cell(_intensity, intensity, "intensity", line),
            read_cell(_share, renewable, "renewable share", line),
        )


def series(unsorted: Iterable[Row]) -> tuple[Series, Series]:
    """The intensity, and the renewable share, which may be all gaps."""
    by_time: dict[float, Row] = {}
    for row in sorted(unsorted):
        first = by_time.setdefault(row.time, row)
        if (first.intensity, first.renewable) != (row.intensity, row.renewable):
            raise TableError(f"line {row.line}: the same time as line {first.line}, with another value")
    if all(row.intensity is None for row in by_time.values()):
        raise TableError("no row has an intensity")
    times = list(by_time)
    return (
        Series.of_rows(times, [row.intensity for row in by_time.values()]),
        Series.of_rows(times, [row.renewable for row in by_time.values()]),
    )


def _intensity(text: str) -> float | None:
    return _amount(text, MAX_GRAMS_PER_KWH, "g/kWh")


def _share(text: str) -> float | None:
    return _amount(text.removesuffix("%").rstrip(), 100, "percent")


def _amount(text: str, most: float, unit: str) -> float | None:
    if text.lower() in _GAPS:
        return None
    if not 0 <= (value := cells.number(text)) <= most:
        raise ValueError(f"is not between 0 and {most} {unit}")
    return value
