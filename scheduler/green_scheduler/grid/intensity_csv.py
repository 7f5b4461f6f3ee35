"""Reads a CSV with a time, an intensity (g/kWh) and optionally a renewable share (%) in each row."""

import re
from collections.abc import Iterable, Iterator
from functools import partial
from typing import NamedTuple

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from green_api.resources.grid_source import MAX_GRAMS_PER_KWH
from green_scheduler.core.model.series import Series
from green_scheduler.grid.cells import Numbers, Times
from green_scheduler.grid.csv_formats import OURS, Format
from green_scheduler.grid.tables import Table, TableError, is_local_time, read_cell

_NEARBY_ROWS = 5
_ROWS_TO_JUDGE_UNIT = 12
_GRAMS = re.compile(r"(?<![a-z])g(rams)?(co|[^a-z]).{0,20}kwh", re.IGNORECASE)
_GAPS = ("", "-", "na", "n/a", "#n/a", "nan", "null", "none")


class Row(NamedTuple):
    time: float
    line: int
    intensity: float | None  # None for a gap
    renewable: float | None


def rows(data: bytes, form: Format = OURS) -> Iterator[Row]:
    """Lazy, so that a caller can share its thread while it reads a long file."""
    table = Table(data, (form.time, form.intensity), optional=[form.renewable] if form.renewable else [])
    times = Times((cells[0] for _, cells in table), is_local=is_local_time(form.time))
    amounts = (cell for _, cells in table for cell in cells[1:])
    numbers = Numbers(amounts, table.header.delimiter, below_ten_thousand=True)
    read_intensity, read_share = partial(_intensity, numbers), partial(_share, numbers)
    for line, (time, intensity, *share) in table:
        moment = read_cell(times.read, time, "time", line)
        grams = read_cell(read_intensity, intensity, "intensity", line)
        yield Row(
            moment,
            line,
            None if form.zero_is_missing and not grams else grams,
            read_cell(read_share, share[0], "renewable share", line) if share else None,
        )


def series(unsorted: Iterable[Row], form: Format = OURS) -> tuple[Series, Series]:
    """The intensity, and the renewable share, which may be all gaps."""
    by_time: dict[float, Row] = {}
    for row in sorted(unsorted):
        first = by_time.setdefault(row.time, row)
        if (first.intensity, first.renewable) != (row.intensity, row.renewable):
            raise TableError(f"line {row.line}: the same time as line {first.line}, with another value")
    if all(row.intensity is None for row in by_time.values()):
        raise TableError("no row has an intensity")
    _check_is_in_grams([row.intensity for row in by_time.values() if row.intensity], form.intensity)
    times = list(by_time)
    intensity = Series.of_rows(times, [row.intensity for row in by_time.values()])
    renewable = Series.of_rows(times, [row.renewable for row in by_time.values()])
    return (_with_gaps(intensity), _with_gaps(renewable)) if form.is_sampled else (intensity, renewable)


def _check_is_in_grams(intensities: list[float], heading: str) -> None:
    """Many publish kg/kWh, or t/MWh, which is the same. Hardly any grid stays below one gram."""
    if len(intensities) >= _ROWS_TO_JUDGE_UNIT and max(intensities) < 1 and not _GRAMS.search(heading):
        raise TableError(
            "every intensity is below 1, so they seem to be in kg/kWh; multiply them by 1,000, "
            "or if they are grams, put g/kWh in the heading and name that column"
        )


def _intensity(numbers: Numbers, text: str) -> float | None:
    return _amount(numbers, text, MAX_GRAMS_PER_KWH, "g/kWh")


def _share(numbers: Numbers, text: str) -> float | None:
    return _amount(numbers, text.removesuffix("%").rstrip(), 100, "percent")


def _amount(numbers: Numbers, text: str, most: float, unit: str) -> float | None:
    if text.lower() in _GAPS:
        return None
    if not 0 <= (value := numbers.read(text)) <= most:
        raise ValueError(f"is not between 0 and {most} {unit}")
    return value


def _with_gaps(series: Series) -> Series:
    """Each row holds for the step of the rows before or after it, since a file may change its step."""
    if len(series.values) == 1:
        return series
    times = series.edges[:-1]
    spans = np.diff(times)
    padded = np.pad(spans, _NEARBY_ROWS, constant_values=np.quantile(spans, 0.5, method="lower"))
    usual = np.median(sliding_window_view(padded, _NEARBY_ROWS), axis=1)
    steps = np.maximum(usual[: len(spans)], usual[_NEARBY_ROWS + 1 :])
    holes = np.flatnonzero(spans > 1.5 * steps)
    edges = np.append(times, times[-1] + min(spans[-1], steps[-1]))
    return Series(
        np.insert(edges, holes + 1, times[holes] + steps[holes]), np.insert(series.values, holes + 1, np.nan)
    )
