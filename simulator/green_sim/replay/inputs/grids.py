"""Reads what a grid did, from our format or a publisher's."""

import re
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from green_scheduler.core.forecast.series import Series
from green_scheduler.core.forecast.signal import Signal
from green_scheduler.grid import intensity_csv
from green_scheduler.grid.tables import Header, TableError, possible_headers
from green_sim.replay.inputs.files import read_file

_NEARBY_ROWS = 5
# The only sign of WattTime is a column named after one of its regions, such as CAISO_NORTH.
_WATTTIME_REGION = "(caiso|ercot|isone|miso|nyiso|pjm|spp)[a-z]*|moer"


class _Format(NamedTuple):
    """Its columns, as patterns for the keys of a header."""

    time: str
    intensity: str
    renewable: str = "renewable"
    is_sampled: bool = True  # it has a row for every step, so a missing row is a gap
    is_marginal: bool = False
    zero_is_missing: bool = False


_FORMATS = {
    "ours": _Format("time", "intensity", is_sampled=False),
    "Electricity Maps": _Format(
        r"datetime\(utc\)", r"carbonintensity.*\((lca|lifecycle)\)", "renewable(energy)?percentage.*"
    ),
    "Electricity Maps, legacy": _Format("datetime", "carbonintensityavg", "poweroriginpercentrenewableavg"),
    "Let's Wait Awhile or DACF": _Format("(utc)?time", "carbonintensity"),
    # Its few zeros, between values near 150, are faults that every policy would pile its jobs onto.
    "NESO": _Format("from", "actual", zero_is_missing=True),
    "WattTime": _Format("time", _WATTTIME_REGION, is_marginal=True),
}


def read_grid(path: Path) -> Signal:
    return read_file(path, _signal)


def _signal(data: bytes) -> Signal:
    form, columns = _recognise(data)
    rows = intensity_csv.rows(data, columns)
    if form.zero_is_missing:
        rows = (row._replace(intensity=row.intensity or None) for row in rows)
    intensity, renewable = intensity_csv.series(rows)
    if form.is_sampled:
        intensity, renewable = _with_gaps(intensity), _with_gaps(renewable)
    return Signal(intensity, None if np.isnan(renewable.values).all() else renewable, form.is_marginal)


def _recognise(data: bytes) -> tuple[_Format, list[str]]:
    for header in possible_headers(data):
        if not header.lacks(("request_time", "forecast_time")):
            raise TableError(
                f"line {header.line}: this is a table of forecasts, and a replay needs what really happened; "
                "pass the file of actual values"
            )
        for form in _FORMATS.values():
            if (time := _column(header, form.time)) and (intensity := _column(header, form.intensity)):
                return form, [time, intensity, _column(header, form.renewable) or "renewable"]
    raise TableError(
        "found no header row with the columns time and intensity, nor that of an export from "
        "Electricity Maps, NESO, WattTime, DACF or Let's Wait Awhile"
    )


def _column(header: Header, pattern: str) -> str | None:
    found = list(dict.fromkeys(key for key in header.keys if re.fullmatch(pattern, key)))
    if len(found) > 1:
        raise TableError(f"line {header.line}: the column {found[0]} or {found[1]} may be meant; keep one")
    return found[0] if found else None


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
