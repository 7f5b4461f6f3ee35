"""What every format of workload file shares, and our own format, which is a CSV with one job in each row."""

import csv
import re
import sys
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import lru_cache
from typing import NamedTuple, TextIO

from green_api.quantities import NANO, nanos
from green_api.times import format_time, parse_duration
from green_scheduler.core.model.selectors import Requirement, Selector
from green_scheduler.grid.cells import Times
from green_scheduler.grid.tables import TableError, read_cell
from green_sim.replay.scenario import Job

_YEAR = 365.25 * 86400
_MAX_YEARS = 10
_MAX_CPUS = 100_000
_MAX_COUNT = 1_000_000
_MAX_BYTES = 2**50
_MAX_GIGABYTES = 10**9
_WITH_MARK = re.compile(r"(?<![0-9])[0-9]+[.,][0-9.,]*")
_CLOCK = re.compile(r"(?:([0-9]{1,4})-)?([0-9]{1,5}):([0-5][0-9]):([0-5][0-9](?:\.[0-9]+)?)")

Rows = Iterable[tuple[int, Sequence[str]]]


class Amounts:
    """Reads a job's durations and sizes from cells, and refuses values that no job could have.

    `seconds`, `cpus`, `memory` and `count` cache their results, since a column has few different values.
    """

    def __init__(self, number: Callable[[str], float], unit_seconds: float) -> None:
        self._number = number
        self._unit_seconds = unit_seconds
        cached = lru_cache(maxsize=2**14)
        self.seconds = cached(self._seconds)
        self.cpus = cached(self._cpus)
        self.memory = cached(self._memory)
        self.count = cached(self._count)

    def _seconds(self, text: str) -> float:
        """Reads `1h30m`, Slurm's `2-01:30:00`, or a plain number in the file's unit of time."""
        if text[-1:].isalpha():
            plain = self._with_plain_numbers(text)
            try:
                seconds = parse_duration(plain)
            except ValueError:
                raise ValueError("is not seconds or a duration such as 1h30m") from None
        elif clock := _CLOCK.fullmatch(text):
            days, hours, minutes, rest = map(float, clock.groups("0"))
            seconds = ((days * 24 + hours) * 60 + minutes) * 60 + rest
        else:
            seconds = self._number(text) * self._unit_seconds
        return _within(seconds, _MAX_YEARS * _YEAR, f"{_MAX_YEARS} years")

    def _cpus(self, text: str) -> float:
        cpus = self._number(text[:-1].rstrip()) / 1000 if text.endswith("m") else self._number(text)
        return _within(cpus, _MAX_CPUS, f"{_MAX_CPUS:,}")

    def _memory(self, text: str) -> int:
        if text.endswith("m"):
            raise ValueError("is in thousandths of a byte; write Mi or M")
        if not text[-1:].isalpha():
            size = self._number(text)
        else:
            plain = self._with_plain_numbers(text)
            try:
                size = nanos(plain.replace(" ", "").removesuffix("B")) / NANO
            except ValueError:
                raise ValueError("is not bytes or a quantity such as 512Mi") from None
        return round(_within(size, _MAX_BYTES, "1Pi"))

    def gigabytes(self, text: str) -> float:
        return _within(self._number(text), _MAX_GIGABYTES, f"{_MAX_GIGABYTES:,}")

    def _count(self, text: str) -> int:
        if not (count := _within(self._number(text), _MAX_COUNT, f"{_MAX_COUNT:,}")).is_integer():
            raise ValueError("is not a whole number")
        return int(count)

    def _with_plain_numbers(self, text: str) -> str:
        """Rewrites the numbers before units with decimal points: in a German file, `1.500s` is 25 minutes."""
        return _WITH_MARK.sub(lambda found: f"{self._number(found[0]):.9f}", text)


def _within(value: float, maximum: float, maximum_text: str) -> float:
    if not 0 <= value <= maximum:
        raise ValueError(f"is not between 0 and {maximum_text}")
    return value


class JobRows(NamedTuple):
    """What a format's reader is given: the rows, and where to record what it leaves out or assumes."""

    rows: Rows  # each with its line number; they can be iterated over more than once
    amounts: Amounts
    start: float  # the time from which relative times count
    skipped: Counter[str]  # how many rows were left out, by reason
    notes: list[str]
    is_local_time: bool = False  # the heading of the submit times names a zone other than UTC


class JobFormat(NamedTuple):
    """One format of workload file. A file is in this format if its header has all the `columns`."""

    name: str
    read: Callable[[JobRows], Iterator[Job]]
    columns: tuple[str, ...]
    optional: tuple[str, ...] = ()
    is_in_seconds: bool = True  # if not, its files differ in their unit of time, and the user must give it
    is_dated: bool = False  # if not, its times count from the start of the trace


_COLUMNS = ("name", "submit", "duration", "cpus")
_OPTIONAL = ("memory", "gpus", "pods", "namespace", "max_delay", "deadline")
_RARE = (
    "node_selector",
    "data_gigabytes",
    "data_zone",
)  # These are written only as far as some job needs them.
_REQUIREMENT = re.compile(r"(?P<key>[-\w./]+)(\s*==?\s*(?P<one>[-\w.]+)|\s+in\s*\((?P<several>[-\w., ]+)\))")
# A spreadsheet runs a cell that begins like this as a formula, unless an apostrophe is put before it.
_FORMULA = re.compile(r"'*[=+\-@\s]")


def write_workload(jobs: Sequence[Job], file: TextIO) -> None:
    """Writes jobs so that they read back the same, to the microsecond. Open the file with `newline=""`."""
    writer = csv.writer(file)
    width = -len(_RARE)
    if any(job.data_gigabytes or job.data_zone for job in jobs):
        width = len((*_COLUMNS, *_OPTIONAL, *_RARE))
    elif any(job.node_selector for job in jobs):
        width += 1
    writer.writerow((*_COLUMNS, *_OPTIONAL, *_RARE)[:width])
    for job in jobs:
        sizes = _format_number(job.duration), _format_number(job.cpus), job.memory, job.gpus, job.pods
        max_delay = "" if job.max_delay is None else _format_number(job.max_delay)
        deadline = "" if job.deadline is None else format_time(job.deadline, "auto")
        limits = max_delay, deadline, _format_selector(job.node_selector)
        cells = as_text(job.name), format_time(job.submit, "auto"), *sizes, as_text(job.namespace), *limits
        writer.writerow((*cells, _format_number(job.data_gigabytes), job.data_zone or "")[:width])


def as_text(name: str) -> str:
    """Escapes a name for a CSV cell, so that a spreadsheet will not run it as a formula."""
    return f"'{name}" if _FORMULA.match(name) else name


def _from_text(cell: str) -> str:
    """Undoes `as_text`."""
    return cell[1:] if cell.startswith("'") and _FORMULA.match(cell) else cell


def _format_number(number: float) -> str:
    return str(number).removesuffix(".0")


def _format_selector(selector: Selector) -> str:
    return ",".join(f"{each.key} in ({','.join(each.values)})" for each in selector)


@lru_cache(maxsize=4096)
def _parse_selector(text: str) -> Selector:
    """Parses a label selector in kubectl's syntax, of which only `=` and `in` are supported."""
    parts = [_REQUIREMENT.fullmatch(part.strip()) for part in re.split(r",(?![^(]*\))", text)]
    if not all(parts):
        raise ValueError("is not like pool=batch or zone in (a,b)")
    return tuple(
        Requirement(part["key"], "In", tuple(map(str.strip, (part["one"] or part["several"]).split(","))))
        for part in filter(None, parts)
    )


def _dated_jobs(source: JobRows) -> Iterator[Job]:
    column = (time for _, cells in source.rows for time in (cells[1], cells[-1 - len(_RARE)]))
    return _jobs(source, Times(column, is_local=source.is_local_time).read)


def _relative_jobs(source: JobRows) -> Iterator[Job]:
    return _jobs(source, lambda text: source.start + source.amounts.seconds(text))


def _jobs(source: JobRows, read_time: Callable[[str], float]) -> Iterator[Job]:
    amounts = source.amounts
    for line, cells in source.rows:
        name, submit, duration, cpus, memory, gpus, pods, namespace, max_delay, deadline, *rare = cells
        selector, gigabytes, data_zone = rare
        job = Job(
            _from_text(name),
            read_cell(read_time, submit, "submit time", line),
            read_cell(amounts.seconds, duration, "duration", line),
            read_cell(amounts.cpus, cpus, "cpus", line),
            read_cell(amounts.memory, memory, "memory", line) if memory else 0,
            read_cell(amounts.count, gpus, "gpus", line) if gpus else 0,
            read_cell(amounts.count, pods, "pods", line) if pods else 1,
            sys.intern(_from_text(namespace)) if namespace else "default",
            read_cell(amounts.seconds, max_delay, "max_delay", line) if max_delay else None,
            read_cell(read_time, deadline, "deadline", line) if deadline else None,
            line,
            read_cell(_parse_selector, selector, "node_selector", line) if selector else (),
            read_cell(amounts.gigabytes, gigabytes, "data_gigabytes", line) if gigabytes else 0.0,
            data_zone or None,
        )
        if job.deadline is not None and job.deadline < job.submit:
            raise TableError(f"line {line}: the deadline {deadline[:40]!r} is before the job is submitted")
        yield job


OURS = JobFormat("green-scheduler CSV", _dated_jobs, _COLUMNS, (*_OPTIONAL, *_RARE), is_dated=True)
# A table whose columns the user names is read as ours is, but its times may count from its own start.
NAMED = OURS._replace(name="table with named columns")
NAMED_RELATIVE = JobFormat(
    "table with relative times", _relative_jobs, _COLUMNS, OURS.optional, is_in_seconds=False
)
