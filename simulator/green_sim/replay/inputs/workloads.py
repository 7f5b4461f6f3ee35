"""Opens a replay's files, gzipped or not: grids, prices, and jobs in a format that is told by its content."""

import gzip
import io
import re
import zlib
from collections import Counter
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from operator import attrgetter
from pathlib import Path
from typing import NamedTuple

import numpy as np

from green_api.errors import SetupError
from green_api.money import DEFAULT_CURRENCY
from green_api.resources.grid_zone import GridColumns
from green_scheduler.core.model.series import Signal
from green_scheduler.grid import intensity_csv, tables
from green_scheduler.grid.cells import Numbers
from green_scheduler.grid.price_csv import PriceTable
from green_scheduler.grid.tables import Decoded, Table, TableError, decode, possible_headers
from green_sim.replay.inputs.job_format import NAMED, NAMED_RELATIVE, OURS, Amounts, JobFormat, JobRows
from green_sim.replay.inputs.traces import SWF, TRACES, SwfRows
from green_sim.replay.scenario import FilePrices, Job

MAX_BYTES = 256 * 2**20
MAX_ROWS = 2_000_000
_LINES_ABOVE_THE_ROWS = 100
_CHUNK_BYTES = 2**20
_GZIP = b"\x1f\x8b"
_OFFICE_OR_ZIP = (b"PK\x03\x04", b"\xd0\xcf\x11\xe0")


def read_grid(path: Path, columns: GridColumns | None = None) -> Signal:
    """Reads a grid's intensities from a CSV in any format that `intensity_csv` knows."""
    with open_text(path) as (text, _):
        advice = "name them with --grid-columns time=HEADING,intensity=HEADING"
        form = intensity_csv.detect_format(text, columns, advice)
        intensity, renewable = intensity_csv.to_series(intensity_csv.read_rows(text, form), form)
    return Signal(intensity, None if np.isnan(renewable.values).all() else renewable, form.is_marginal)


def read_prices(path: Path, currency: str | None) -> FilePrices:
    """Reads a zone's prices of electricity. With no `currency` they are in the file's, or else in USD."""
    with open_text(path) as (text, _):
        table = PriceTable(text, None, currency, "head the two columns time and price")
        return FilePrices(table.to_series(table.rows()), table.currency or DEFAULT_CURRENCY)


@contextmanager
def open_text(path: Path, max_rows: int = MAX_ROWS) -> Iterator[Decoded]:
    """Gives a file's text. An error in reading it, or in parsing it in the block, comes to name the file."""
    try:
        with path.open("rb") as file:
            is_gzip = file.peek().startswith(_GZIP)
            decoded = decode(_read_within_limits(gzip.GzipFile(fileobj=file) if is_gzip else file, max_rows))
        if "\0" in decoded.text[:_CHUNK_BYTES]:
            raise TableError("this is a binary file, not text; save it as CSV in UTF-8")
        yield decoded
    except TableError as error:
        raise SetupError(f"{path}{',' if str(error).startswith('line ') else ':'} {error}") from None
    except (gzip.BadGzipFile, EOFError, zlib.error):
        raise SetupError(f"{path}: the gzip file is damaged or cut short") from None
    except IsADirectoryError:
        raise SetupError(f"{path}: this is a folder; name a file in it") from None
    except OSError as error:
        raise SetupError(f"{path}: cannot be read: {error.strerror}") from None


def _read_within_limits(file: io.BufferedIOBase, max_rows: int) -> bytes:
    """Reads in chunks, so that a small gzip file cannot unpack to more than fits in memory."""
    data, lines = io.BytesIO(), 0
    while chunk := file.read(_CHUNK_BYTES):
        if not data.tell() and chunk.startswith(_OFFICE_OR_ZIP):
            raise TableError("this is a spreadsheet or a zip archive; save or unpack it as CSV")
        data.write(chunk)
        line_ends = chunk.count(b"\n") or chunk.count(b"\r")
        if not line_ends and len(chunk) == _CHUNK_BYTES:
            raise TableError(f"line {lines + 1}: longer than the limit of 1 MiB")
        if (lines := lines + line_ends) > max_rows + _LINES_ABOVE_THE_ROWS:
            raise TableError(f"more than the limit of {max_rows:,} rows; take a shorter period")
        if data.tell() > MAX_BYTES:
            raise TableError(f"more than the limit of {MAX_BYTES >> 20} MiB unpacked; take a shorter period")
    if not data.tell():
        raise TableError("the file is empty")
    return data.getvalue()


_UNIT_SECONDS = {"s": 1.0, "m": 60.0, "h": 3600.0}
TOTALS = ("total", "totals", "sum", "grand total")
_TEXT_COLUMNS = ("name", "namespace", "job_id", "data_zone")
_PLAIN_NUMBER = re.compile(r"[0-9.,' ]+")
SINCE_THE_START = re.compile(r"[0-9]{1,7}([.,][0-9]*)?")  # a plain number that is too small to be a date


class Workload(NamedTuple):
    jobs: list[Job]  # in order of submission
    skipped: dict[str, int]  # how many rows were left out, by reason
    format: str
    is_dated: bool  # if not, its times count from the start that was given
    notes: list[str]  # what was assumed


def read_workload(
    path: Path, *, time_unit: str | None = None, start: float, columns: Mapping[str, str] = {}
) -> Workload:
    """Reads a workload file. `columns` maps names of our format's columns to this file's headings."""
    if time_unit is not None and time_unit not in _UNIT_SECONDS:
        raise SetupError(f"the time unit {time_unit!r} is not s, m or h")
    with open_text(path) as file:
        return _workload(file, time_unit, start, columns)


def _workload(file: Decoded, time_unit: str | None, start: float, columns: Mapping[str, str]) -> Workload:
    form, rows = _named_format(file.text, columns, time_unit) if columns else _detect_format(file.text)
    numbers = Numbers(_numeric_cells(form, rows), rows.header.delimiter if isinstance(rows, Table) else " ")
    amounts = Amounts(numbers.read, _unit_seconds(form, time_unit))
    source = JobRows(rows, amounts, start, Counter(), [], tables.is_local_time(columns.get("submit", "")))
    jobs = sorted(_real_jobs(form, source), key=attrgetter("submit"))
    if isinstance(rows, Table):
        source.skipped.update(rows.skipped.values())
        if form.columns == OURS.columns and rows.unread_columns:
            source.notes.append(
                f"these columns are not read: {', '.join(map(repr, rows.unread_columns))[:200]}"
            )
    elif rows.has_more_fields:
        source.notes.append("the fields after the 18th are not read")
    if not jobs:
        left_out = "".join(f"; left out {count:,}: {reason}" for reason, count in source.skipped.items())
        raise TableError(f"there is no job{left_out}")
    if not file.encoding.startswith("utf") and not all(job.name.isascii() for job in jobs):
        source.notes.append("the file is not UTF-8, so its names are read as Windows-1252")
    return Workload(jobs, dict(source.skipped), form.name, form.is_dated, source.notes)


def _detect_format(text: str) -> tuple[JobFormat, Table | SwfRows]:
    near_miss = ""
    for header in possible_headers(text):
        for form in (OURS, *TRACES):
            if not header.lacks(form.columns):
                return form, Table(text, form.columns, form.optional, has_names=True)
        if len(lacking := header.lacks(OURS.columns)) <= 2 and not near_miss:
            near_miss = f"line {header.line}: the header has no column {' or '.join(lacking)}"
    if (rows := SwfRows(text)).first_line:
        return SWF, rows
    cause = near_miss or (
        "found no header row with the columns name, submit, duration and cpus, and this is not the "
        "Standard Workload Format or an Alibaba, GAIA or Philly trace"
    )
    raise TableError(f"{cause}; name the columns with --workload-columns name=HEADING,submit=HEADING,...")


def _named_format(text: str, named: Mapping[str, str], time_unit: str | None) -> tuple[JobFormat, Table]:
    """Finds the columns that the user named, and refuses one whose heading shows another unit than ours."""
    columns, optional = ([named.get(name, name) for name in each] for each in (OURS.columns, OURS.optional))
    table = Table(text, columns, optional, has_names=True)
    if lacking := table.header.lacks(list(named.values())):
        raise TableError(f"line {table.header.line}: the header has no column {lacking[0]}")
    # A heading such as `mem_mb` would otherwise be read as bytes without a word.
    check_unit = table.header.check_unit
    check_unit(named.get("cpus", ""), tables.OTHER_CPU_UNIT, "whole CPUs")
    check_unit(named.get("memory", ""), tables.OTHER_SIZE_UNIT, "bytes")
    first_submit = next((cells[1] for _, cells in table), "")
    is_relative = SINCE_THE_START.fullmatch(first_submit)
    unit, ours = time_unit or "s", (*OURS.columns, *OURS.optional)
    for name in named.keys() & {"duration", "max_delay", *(("submit", "deadline") if is_relative else ())}:
        first = next(filter(None, (cells[ours.index(name)] for _, cells in table)), "")
        if _PLAIN_NUMBER.fullmatch(first):  # `01:30:00` and `90m` say their own unit
            advice = f"the unit {unit}; pass --time-unit s|m|h, or convert the column"
            check_unit(named[name], tables.OTHER_TIME_UNIT[unit], advice)
    return NAMED_RELATIVE if is_relative else NAMED, table


def _unit_seconds(form: JobFormat, time_unit: str | None) -> float:
    """Returns how many seconds a plain number in a column of times stands for."""
    if form.is_in_seconds and form is not NAMED and time_unit not in (None, "s"):
        raise TableError(f"the {form.name} is always in seconds; leave out --time-unit")
    if not form.is_in_seconds and time_unit is None:
        raise TableError(f"a {form.name} does not say what unit its times are in; pass --time-unit s|m|h")
    return _UNIT_SECONDS[time_unit or "s"]


def _numeric_cells(form: JobFormat, rows: Table | SwfRows) -> Iterator[str]:
    """Yields the cells that can show the file's decimal mark. A job named `1.5` shows nothing."""
    skip = {index for index, name in enumerate((*form.columns, *form.optional)) if name in _TEXT_COLUMNS}
    return (cell for _, cells in rows for index, cell in enumerate(cells) if index not in skip)


def _real_jobs(form: JobFormat, source: JobRows) -> Iterator[Job]:
    """Yields the format's jobs, less the rows that describe no work. Those are counted as skipped."""
    for job in form.read(source):
        if not (job.duration and job.pods):
            source.skipped["no processors" if job.duration else "no run time"] += 1
        elif not form.is_dated and job.name.lower() in TOTALS:  # Its sums parse like a job's times.
            source.skipped["a row of totals"] += 1
        else:
            yield job
