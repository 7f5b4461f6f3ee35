"""The Standard Workload Format of the Parallel Workloads Archive: 18 numbers a job, -1 for unknown.

Some sites, such as MetaCentrum, add fields of their own, and count time from 1970.
"""

import re
from collections.abc import Iterator
from itertools import islice, takewhile

from green_scheduler.grid.tables import TableError, lines, read_cell
from green_sim.replay.inputs.reading import Format, Reading
from green_sim.replay.jobs import Job

_FIELDS = 18
_TELLING_FIELDS = 8  # a line that begins with so many numbers is a job
_SINCE_1970 = re.compile(r"[4-9][0-9]{8}|[12][0-9]{9}")  # from 1982 on, which is more than any trace lasts
_MAX_TITLE_ROWS = 50
_NUMBER = re.compile(r"-?[0-9][0-9.,]*")
_UNKNOWN = re.compile(r"-1([.,]0*)?")
_STATUSES_OF_A_PART = ("2", "3", "4")


class SwfRows:
    def __init__(self, data: bytes) -> None:
        self._data = data
        self.has_more_fields = False
        head = islice(self._split(), _MAX_TITLE_ROWS)
        self.first_line = next((line for line, fields in head if _is_job(fields)), None)

    def __iter__(self) -> Iterator[tuple[int, list[str]]]:
        for line, fields in self._split():
            if line < (self.first_line or 0) and not _NUMBER.fullmatch(fields[0]):
                continue  # a title
            if len(fields) < _FIELDS:
                raise TableError(
                    f"line {line}: {len(fields)} fields, where the Standard Workload Format has {_FIELDS}"
                )
            self.has_more_fields |= len(fields) > _FIELDS
            yield line, fields[:_FIELDS]

    def _split(self) -> Iterator[tuple[int, list[str]]]:
        for line, text in enumerate(lines(self._data), start=1):
            if fields := text.partition(";")[0].split():
                yield line, fields


def _is_job(fields: list[str]) -> bool:
    """A row that is too short counts too, so that it is refused for that."""
    return len(fields) >= _TELLING_FIELDS and all(map(_NUMBER.fullmatch, fields[:_TELLING_FIELDS]))


def _jobs(reading: Reading) -> Iterator[Job]:
    amounts = reading.amounts
    reading.notes.append("each processor of a job is a pod of one CPU, with no memory request")
    zero = _first_midnight(reading)
    for line, (name, submit, _, run_time, allocated, _, _, requested, _, _, status, user, *_) in reading.rows:
        processors = requested if _UNKNOWN.fullmatch(allocated) else allocated
        if status in _STATUSES_OF_A_PART:
            reading.skipped["part of a job that has its own row"] += 1
        elif _UNKNOWN.fullmatch(submit):
            reading.skipped["no submit time"] += 1
        else:
            since_zero = str(int(submit) - zero) if _SINCE_1970.fullmatch(submit) else submit
            yield Job(
                name,
                reading.start + read_cell(amounts.seconds, since_zero, "submit time", line),
                read_cell(amounts.seconds, _or_zero(run_time), "run time", line),
                cpus=1.0,
                pods=read_cell(amounts.count, _or_zero(processors), "number of processors", line),
                namespace="default" if _UNKNOWN.fullmatch(user) else f"user-{user}",
                line=line,
            )


def _first_midnight(reading: Reading) -> int:
    """The zero of a log whose times count from 1970, so that its jobs keep their time of day. Else 0."""
    submits = (fields[1] for _, fields in reading.rows if not _UNKNOWN.fullmatch(fields[1]))
    first = min(map(int, takewhile(_SINCE_1970.fullmatch, submits)), default=0)
    return first - first % 86400


def _or_zero(field: str) -> str:
    """A log that has no end for a job may give it any negative run time, and not only -1."""
    return "0" if field.startswith("-") and _NUMBER.fullmatch(field) else field


SWF = Format("Standard Workload Format", _jobs, columns=())
