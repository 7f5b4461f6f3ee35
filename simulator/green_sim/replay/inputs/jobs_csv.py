"""Our workload format, read and written."""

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
from green_sim.replay.inputs.reading import Format, Reading
from green_sim.replay.jobs import Job

_COLUMNS = ("name", "submit", "duration", "cpus")
_OPTIONAL = ("memory", "gpus", "pods", "namespace", "max_delay", "deadline", "node_selector")
_REQUIREMENT = re.compile(r"(?P<key>[-\w./]+)(\s*==?\s*(?P<one>[-\w.]+)|\s+in\s*\((?P<several>[-\w., ]+)\))")
# A spreadsheet runs a cell that begins so, unless an apostrophe comes first.
_FORMULA = re.compile(r"'*[=+\-@\s]")


def write_workload(jobs: Sequence[Job], file: TextIO) -> None:
    """Times are kept to the microsecond. Open the file with `newline=""`."""
    writer = csv.writer(file)
    width = None if any(job.node_selector for job in jobs) else -1  # The last column is rarely needed.
    writer.writerow((*_COLUMNS, *_OPTIONAL)[:width])
    for job in jobs:
        sizes = _plain(job.duration), _plain(job.cpus), job.memory, job.gpus, job.pods
        max_delay = "" if job.max_delay is None else _plain(job.max_delay)
        deadline = "" if job.deadline is None else _moment(job.deadline)
        limits = max_delay, deadline, _spelled(job.node_selector)
        cells = as_text(job.name), _moment(job.submit), *sizes, as_text(job.namespace), *limits
        writer.writerow(cells[:width])


def as_text(name: str) -> str:
    """A name for a CSV cell that a spreadsheet will not run."""
    return f"'{name}" if _FORMULA.match(name) else name


def _from_text(cell: str) -> str:
    return cell[1:] if cell.startswith("'") and _FORMULA.match(cell) else cell


def _plain(number: float) -> str:
    return str(number).removesuffix(".0")


def _moment(moment: float) -> str:
    return format_time(moment, "auto")


def _spelled(selector: Selector) -> str:
    return ",".join(f"{each.key} in ({','.join(each.values)})" for each in selector)


@lru_cache(maxsize=4096)
def _selector(text: str) -> Selector:
    """As kubectl spells one, but with only `=` and `in`."""
    parts = [_REQUIREMENT.fullmatch(part.strip()) for part in re.split(r",(?![^(]*\))", text)]
    if not all(parts):
        raise ValueError("is not like pool=batch or zone in (a,b)")
    return tuple(
        Requirement(part["key"], "In", tuple(map(str.strip, (part["one"] or part["several"]).split(","))))
        for part in filter(None, parts)
    )


def _dated_jobs(reading: Reading) -> Iterator[Job]:
    column = (time for _, cells in reading.rows for time in (cells[1], cells[-2]))
    return _jobs(reading, Times(column, is_local=reading.is_local_time).read)


def _relative_jobs(reading: Reading) -> Iterator[Job]:
    return _jobs(reading, lambda text: reading.start + reading.amounts.seconds(text))


def _jobs(reading: Reading, read_time: Callable[[str], float]) -> Iterator[Job]:
    amounts = reading.amounts
    for line, cells in reading.rows:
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
            read_cell(_selector, selector, "node_selector", line) if selector else (),
        )
        if job.deadline is not None and job.deadline < job.submit:
            raise TableError(f"line {line}: the deadline {deadline[:40]!r} is before the job is submitted")
        yield job


OURS = Format("green-scheduler CSV", _dated_jobs, _COLUMNS, _OPTIONAL, is_dated=True)
# A table whose columns the user names is read as ours is, but its times may count from its own start.
NAMED = OURS._replace(name="table with named columns")
NAMED_RELATIVE = Format("table with relative times", _relative_jobs, _COLUMNS, _OPTIONAL, is_in_seconds=False)
