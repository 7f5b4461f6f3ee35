"""The public cluster traces that come as CSV. Their times count from the start of the trace."""

from collections.abc import Iterator

from green_scheduler.grid.tables import TableError, read_cell
from green_sim.replay.inputs.reading import Format, Reading
from green_sim.replay.jobs import Job

_CPUS_PER_GPU = 4.0


def _alibaba(reading: Reading) -> Iterator[Job]:
    amounts, shared_gpus, unfinished = reading.amounts, 0, 0
    for line, (name, cpu, memory, gpus, created, deleted, scheduled, gpu_milli, phase) in reading.rows:
        if not scheduled:
            reading.skipped["never scheduled"] += 1
            continue
        began = read_cell(amounts.seconds, scheduled, "scheduled_time", line)
        ended = read_cell(amounts.seconds, deleted, "deletion_time", line)
        if ended < began:
            raise TableError(f"line {line}: the pod is deleted before it is scheduled")
        shared_gpus += 0 < read_cell(amounts.count, gpu_milli or "0", "gpu_milli", line) < 1000
        unfinished += phase == "Running"
        yield Job(
            name,
            reading.start + read_cell(amounts.seconds, created, "creation_time", line),
            ended - began,
            read_cell(amounts.count, cpu, "cpu_milli", line) / 1000,
            read_cell(amounts.count, memory, "memory_mib", line) * 2**20,
            read_cell(amounts.count, gpus, "num_gpu", line),
            line=line,
        )
    if shared_gpus:
        reading.notes.append(f"{shared_gpus:,} pods that ask for part of a GPU get a whole one")
    if unfinished:
        reading.notes.append(f"{unfinished:,} pods that are marked Running end at their deletion_time")


def _gaia(reading: Reading) -> Iterator[Job]:
    amounts = reading.amounts
    reading.notes.append("each CPU of a job is a pod")
    for number, (line, (arrival, length, cpus)) in enumerate(reading.rows, start=1):
        yield Job(
            f"job-{number}",
            reading.start + read_cell(amounts.seconds, arrival, "arrival_time", line),
            read_cell(amounts.seconds, length, "length", line),
            cpus=1.0,
            pods=read_cell(amounts.count, cpus, "cpus", line),
            line=line,
        )


def _philly(reading: Reading) -> Iterator[Job]:
    amounts = reading.amounts
    reading.notes.append(
        f"the trace has no CPUs: each GPU, or job with none, is a pod of {_CPUS_PER_GPU:g} CPUs"
    )
    reading.notes.append("the trace's deadlines are not used, since the original log has none")
    for line, (name, submit, duration, num_gpu, *_) in reading.rows:
        gpus = read_cell(amounts.count, num_gpu, "num_gpu", line)
        yield Job(
            name,
            reading.start + read_cell(amounts.seconds, submit, "submit_time", line),
            read_cell(amounts.seconds, duration, "duration", line),
            _CPUS_PER_GPU,
            gpus=min(gpus, 1),
            pods=max(gpus, 1),
            line=line,
        )


def _pollux(reading: Reading) -> Iterator[Job]:
    raise TableError("a Pollux workload does not say how long its jobs run, so it cannot be replayed")


_ALIBABA = ("name", "cpu_milli", "memory_mib", "num_gpu", "creation_time", "deletion_time", "scheduled_time")
_PHILLY = ("job_id", "submit_time", "duration", "num_gpu")

TRACES = (
    Format("Alibaba GPU trace", _alibaba, _ALIBABA, ("gpu_milli", "pod_phase")),
    Format("GAIA trace", _gaia, ("arrival_time", "length", "cpus"), is_in_seconds=False),
    Format("Philly trace (ElasticFlow)", _philly, (*_PHILLY, "real_duration", "ddl")),
    Format("Philly trace", _philly, _PHILLY, is_in_seconds=False),
    Format("Pollux workload", _pollux, ("name", "time", "application", "num_replicas")),
)
