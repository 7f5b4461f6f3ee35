"""Our workload format, read and written."""

import csv
import re
import sys
from collections.abc import Iterable, Iterator
from typing import TextIO

from green_api.times import spell_time
from green_scheduler.grid.cells import Times
from green_scheduler.grid.tables import TableError, read_cell
from green_sim.replay.inputs.reading import Format, Reading
from green_sim.replay.jobs import Job

_COLUMNS = ("name", "submit", "duration", "cpus")
_OPTIONAL = ("memory", "gpus", "pods", "namespace", "max_delay", "deadline")
# A spreadsheet runs a cell that begins so, unless an apostrophe comes first.
_FORMULA = re.compile(r"'*[=+\-@\s]")


def write_workload(jobs: Iterable[Job], file: TextIO) -> None:
    """Times are kept to the microsecond. Open the file with `newline=""`."""
    writer = csv.writer(file)
    writer.writerow((*_COLUMNS, *_OPTIONAL))
    for job in jobs:
        sizes = _plain(job.duration), _plain(job.cpus), job.memory, job.gpus, job.pods
        max_delay = "" if job.max_delay is None else _plain(job.max_delay)
        deadline = "" if job.deadline is None else _moment(job.deadline)
        writer.writerow(
            (as_text(job.name), _moment(job.submit), *sizes, as_text(job.namespace), max_delay, deadline)
        )


def as_text(name: str) -> str:
    """A name for a CSV cell that a spreadsheet will not run."""
    return f"'{name}" if _FORMULA.match(name) else name


def _from_text(cell: str) -> str:
    return cell[1:] if cell.startswith("'") and _FORMULA.match(cell) else cell


def _plain(number: float) -> str:
    return str(number).removesuffix(".0")


def _moment(moment: float) -> str:
    return spell_time(moment, "auto")


def _jobs(reading: Reading) -> Iterator[Job]:
    amounts = reading.amounts
    times = Times(time for _, cells in reading.rows for time in (cells[1], cells[-1]))
    for line, cells in reading.rows:
        name, submit, duration, cpus, memory, gpus, pods, namespace, max_delay, deadline = cells
        job = Job(
            _from_text(name),
            read_cell(times.read, submit, "submit time", line),
            read_cell(amounts.seconds, duration, "duration", line),
            read_cell(amounts.cpus, cpus, "cpus", line),
            read_cell(amounts.memory, memory, "memory", line) if memory else 0,
            read_cell(amounts.count, gpus, "gpus", line) if gpus else 0,
            read_cell(amounts.count, pods, "pods", line) if pods else 1,
            sys.intern(_from_text(namespace)) if namespace else "default",
            read_cell(amounts.seconds, max_delay, "max_delay", line) if max_delay else None,
            read_cell(times.read, deadline, "deadline", line) if deadline else None,
            line,
        )
        if job.deadline is not None and job.deadline < job.submit:
            raise TableError(f"line {line}: the deadline {deadline[:40]!r} is before the job is submitted")
        yield job


OURS = Format("green-scheduler CSV", _jobs, _COLUMNS, _OPTIONAL, is_dated=True)
