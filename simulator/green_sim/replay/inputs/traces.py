"""Reads the public cluster traces: Alibaba, GAIA, Philly and the Standard Workload Format (SWF).

Their times count from the start of the trace.
"""

import re
from collections.abc import Iterator
from itertools import islice, takewhile

from green_scheduler.grid.tables import TableError, lines, read_cell
from green_sim.replay.inputs.job_format import JobFormat, JobRows
from green_sim.replay.scenario import Job

_CPUS_PER_GPU = 4.0

# These describe the Standard Workload Format.
_FIELDS = 18
_MIN_NUMERIC_FIELDS = 8  # a line that begins with so many numbers is a job
_SINCE_1970 = re.compile(r"[4-9][0-9]{8}|[12][0-9]{9}")  # 12 years and up: a date, as no trace is so long
_MAX_TITLE_ROWS = 50
_NUMBER = re.compile(r"-?[0-9][0-9.,]*")
_UNKNOWN = re.compile(r"-1([.,]0*)?")
_STATUSES_OF_A_PART = ("2", "3", "4")


def _alibaba(source: JobRows) -> Iterator[Job]:
    amounts, shared_gpus, unfinished = source.amounts, 0, 0
    for line, (name, cpu, memory, gpus, created, deleted, scheduled, gpu_milli, phase) in source.rows:
        if not scheduled:
            source.skipped["never scheduled"] += 1
            continue
        began = read_cell(amounts.seconds, scheduled, "scheduled_time", line)
        ended = read_cell(amounts.seconds, deleted, "deletion_time", line)
        if ended < began:
            raise TableError(f"line {line}: the pod is deleted before it is scheduled")
        shared_gpus += 0 < read_cell(amounts.count, gpu_milli or "0", "gpu_milli", line) < 1000
        unfinished += phase == "Running"
        yield Job(
            name,
            source.start + read_cell(amounts.seconds, created, "creation_time", line),
            ended - began,
            read_cell(amounts.count, cpu, "cpu_milli", line) / 1000,
            read_cell(amounts.count, memory, "memory_mib", line) * 2**20,
            read_cell(amounts.count, gpus, "num_gpu", line),
            line=line,
        )
    if shared_gpus:
        source.notes.append(f"{shared_gpus:,} pods that ask for part of a GPU get a whole one")
    if unfinished:
        source.notes.append(f"{unfinished:,} pods that are marked Running end at their deletion_time")


def _gaia(source: JobRows) -> Iterator[Job]:
    amounts = source.amounts
    source.notes.append("each CPU of a job is a pod")
    for number, (line, (arrival, length, cpus)) in enumerate(source.rows, start=1):
        yield Job(
            f"job-{number}",
            source.start + read_cell(amounts.seconds, arrival, "arrival_time", line),
            read_cell(amounts.seconds, length, "length", line),
            cpus=1.0,
            pods=read_cell(amounts.count, cpus, "cpus", line),
            line=line,
        )


def _philly(source: JobRows) -> Iterator[Job]:
    amounts = source.amounts
    source.notes.append(
        f"the trace has no CPUs: each GPU, or job with none, is a pod of {_CPUS_PER_GPU:g} CPUs"
    )
    source.notes.append("the trace's deadlines are not used, since the original log has none")
    for line, (name, submit, duration, num_gpu, *_) in source.rows:
        gpus = read_cell(amounts.count, num_gpu, "num_gpu", line)
        yield Job(
            name,
            source.start + read_cell(amounts.seconds, submit, "submit_time", line),
            read_cell(amounts.seconds, duration, "duration", line),
            _CPUS_PER_GPU,
            gpus=min(gpus, 1),
            pods=max(gpus, 1),
            line=line,
        )


def _pollux(source: JobRows) -> Iterator[Job]:
    raise TableError("a Pollux workload does not say how long its jobs run, so it cannot be replayed")


_ALIBABA = ("name", "cpu_milli", "memory_mib", "num_gpu", "creation_time", "deletion_time", "scheduled_time")
_PHILLY = ("job_id", "submit_time", "duration", "num_gpu")

TRACES = (
    JobFormat("Alibaba GPU trace", _alibaba, _ALIBABA, ("gpu_milli", "pod_phase")),
    JobFormat("GAIA trace", _gaia, ("arrival_time", "length", "cpus"), is_in_seconds=False),
    JobFormat("Philly trace (ElasticFlow)", _philly, (*_PHILLY, "real_duration", "ddl")),
    JobFormat("Philly trace", _philly, _PHILLY, is_in_seconds=False),
    JobFormat("Pollux workload", _pollux, ("name", "time", "application", "num_replicas")),
)


class SwfRows:
    """The rows of a file in the Parallel Workloads Archive's format: 18 numbers a job, with -1 for unknown.

    A semicolon begins a comment. Some sites, such as MetaCentrum, add fields of their own.
    """

    def __init__(self, text: str) -> None:
        self._text = text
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
        for line, text in enumerate(lines(self._text), start=1):
            if fields := text.partition(";")[0].split():
                yield line, fields


def _is_job(fields: list[str]) -> bool:
    """Whether a row begins like a job. One that is too short counts too, so that the error can say so."""
    return len(fields) >= _MIN_NUMERIC_FIELDS and all(map(_NUMBER.fullmatch, fields[:_MIN_NUMERIC_FIELDS]))


def _swf(source: JobRows) -> Iterator[Job]:
    amounts = source.amounts
    source.notes.append("each processor of a job is a pod of one CPU, with no memory request")
    zero = _first_midnight(source)
    for line, (name, submit, _, run_time, allocated, _, _, requested, _, _, status, user, *_) in source.rows:
        processors = requested if _UNKNOWN.fullmatch(allocated) else allocated
        if status in _STATUSES_OF_A_PART:
            source.skipped["part of a job that has its own row"] += 1
        elif _UNKNOWN.fullmatch(submit):
            source.skipped["no submit time"] += 1
        else:
            since_zero = str(int(submit) - zero) if _SINCE_1970.fullmatch(submit) else submit
            yield Job(
                name,
                source.start + read_cell(amounts.seconds, since_zero, "submit time", line),
                read_cell(amounts.seconds, _or_zero(run_time), "run time", line),
                cpus=1.0,
                pods=read_cell(amounts.count, _or_zero(processors), "number of processors", line),
                namespace="default" if _UNKNOWN.fullmatch(user) else f"user-{user}",
                line=line,
            )


def _first_midnight(source: JobRows) -> int:
    """Returns the midnight before the first job if the log's times count from 1970, and otherwise 0.

    Counting from that midnight lets the jobs keep their time of day.
    """
    submits = (fields[1] for _, fields in source.rows if not _UNKNOWN.fullmatch(fields[1]))
    first = min(map(int, takewhile(_SINCE_1970.fullmatch, submits)), default=0)
    return first - first % 86400


def _or_zero(field: str) -> str:
    """Reads a negative value as 0. Some logs give an unfinished job any negative run time, not only -1."""
    return "0" if field.startswith("-") and _NUMBER.fullmatch(field) else field


SWF = JobFormat("Standard Workload Format", _swf, columns=())
