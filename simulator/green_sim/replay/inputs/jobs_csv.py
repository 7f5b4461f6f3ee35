"""Reads and writes our own workload format, a CSV with one job in each row."""

import csv
import re
import sys
from collections.abc import Callable, Iterator, Sequence
from functools import lru_cache
from typing import TextIO

from green_api.times import format_time
from green_scheduler.core.model.selectors import Requirement, Selector
from green_scheduler.grid.cells import Times
from green_scheduler.grid.tables import TableError, read_cell
from green_sim.replay.inputs.job_format import JobFormat, JobRows
from green_sim.replay.scenario import Job

_COLUMNS = ("name", "submit", "duration", "cpus")
_OPTIONAL = ("memory", "gpus", "pods", "namespace", "max_delay", "deadline", "node_selector")
_REQUIREMENT = re.compile(r"(?P<key>[-\w./]+)(\s*==?\s*(?P<one>[-\w.]+)|\s+in\s*\((?P<several>[-\w., ]+)\))")
# A spreadsheet runs a cell that begins like this as a formula, unless an apostrophe is put before it.
_FORMULA = re.compile(r"'*[=+\-@\s]")


def write_workload(jobs: Sequence[Job], file: TextIO) -> None:
    """Writes jobs so that they read back the same, to the microsecond. Open the file with `newline=""`."""
    writer = csv.writer(file)
    width = None if any(job.node_selector for job in jobs) else -1  # The last column is rarely needed.
    writer.writerow((*_COLUMNS, *_OPTIONAL)[:width])
    for job in jobs:
        sizes = _format_number(job.duration), _format_number(job.cpus), job.memory, job.gpus, job.pods
        max_delay = "" if job.max_delay is None else _format_number(job.max_delay)
        deadline = "" if job.deadline is None else format_time(job.deadline, "auto")
        limits = max_delay, deadline, _format_selector(job.node_selector)
        cells = as_text(job.name), format_time(job.submit, "auto"), *sizes, as_text(job.namespace), *limits
        writer.writerow(cells[:width])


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
    column = (time for _, cells in source.rows for time in (cells[1], cells[-2]))
    return _jobs(source, Times(column, is_local=source.is_local_time).read)


def _relative_jobs(source: JobRows) -> Iterator[Job]:
    return _jobs(source, lambda text: source.start + source.amounts.seconds(text))


def _jobs(source: JobRows, read_time: Callable[[str], float]) -> Iterator[Job]:
    amounts = source.amounts
    for line, cells in source.rows:
        name, submit, duration, cpus, memory, gpus, pods, namespace, max_delay, deadline, selector = cells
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
        )
        if job.deadline is not None and job.deadline < job.submit:
            raise TableError(f"line {line}: the deadline {deadline[:40]!r} is before the job is submitted")
        yield job


OURS = JobFormat("green-scheduler CSV", _dated_jobs, _COLUMNS, _OPTIONAL, is_dated=True)
# A table whose columns the user names is read as ours is, but its times may count from its own start.
NAMED = OURS._replace(name="table with named columns")
NAMED_RELATIVE = JobFormat(
    "table with relative times", _relative_jobs, _COLUMNS, _OPTIONAL, is_in_seconds=False
)
