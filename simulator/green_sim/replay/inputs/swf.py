"""The Standard Workload Format of the Parallel Workloads Archive: 18 numbers a job, -1 for unknown."""

import re
from collections.abc import Iterator
from itertools import islice

from green_scheduler.grid.tables import TableError, lines, read_cell
from green_sim.replay.inputs.reading import Format, Reading
from green_sim.replay.jobs import Job

_FIELDS = 18
_MOST_TITLE_ROWS = 50
_NUMBER = re.compile(r"-?[0-9][0-9.,]*")
_UNKNOWN = re.compile(r"-1([.,]0*)?")
_STATUSES_OF_A_PART = ("2", "3", "4")


class SwfRows:
    def __init__(self, data: bytes) -> None:
        self._data = data
        head = islice(self._split(), _MOST_TITLE_ROWS)
        self.first_line = next((line for line, fields in head if _is_job(fields)), None)

    def __iter__(self) -> Iterator[tuple[int, list[str]]]:
        for line, fields in self._split():
            is_title = line < (self.first_line or 0) and not _NUMBER.fullmatch(fields[0])
            if len(fields) != _FIELDS and not is_title:
                raise TableError(f"line {line}: {len(fields)} fields, where the format has {_FIELDS}")
            if not is_title:
                yield line, fields

    def _split(self) -> Iterator[tuple[int, list[str]]]:
        for line, text in enumerate(lines(self._data), start=1):
            if fields := text.partition(";")[0].split():
                yield line, fields


def _is_job(fields: list[str]) -> bool:
    return len(fields) == _FIELDS and all(map(_NUMBER.fullmatch, fields))


def _jobs(reading: Reading) -> Iterator[Job]:
    amounts = reading.amounts
    reading.notes.append("each processor of a job is a pod of one CPU, with no memory request")
    for line, (name, submit, _, run_time, allocated, _, _, requested, _, _, status, user, *_) in reading.rows:
        processors = requested if _UNKNOWN.fullmatch(allocated) else allocated
        if status in _STATUSES_OF_A_PART:
            reading.skipped["part of a job that has its own row"] += 1
        elif _UNKNOWN.fullmatch(submit):
            reading.skipped["no submit time"] += 1
        else:
            yield Job(
                name,
                reading.start + read_cell(amounts.seconds, submit, "submit time", line),
                read_cell(amounts.seconds, _or_zero(run_time), "run time", line),
                cpus=1.0,
                pods=read_cell(amounts.count, _or_zero(processors), "number of processors", line),
                namespace="default" if _UNKNOWN.fullmatch(user) else f"user-{user}",
                line=line,
            )


def _or_zero(field: str) -> str:
    return "0" if _UNKNOWN.fullmatch(field) else field


SWF = Format("Standard Workload Format", _jobs, columns=())
