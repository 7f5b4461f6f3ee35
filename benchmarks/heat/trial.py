"""One fixed amount of work on one machine, with the engine choosing its CPUs or not."""

from statistics import fmean
from typing import NamedTuple, Protocol

from green_api import cpusets, names
from green_scheduler.core.model.decisions import Repin
from tests.scheduler.builders import batch_pod, node, policy
from tests.scheduler.world import START, World

NODE = "bench"
CORES = {
    "unpinned": {"pinning": "Never"},
    "pinned": {"repinning": False},
    "repinned": {},
}
_POLL_SECONDS = 2
_WARM_UP_SHARE = 0.2  # of the run, left out of the range, which would otherwise start from idle


class Sample(NamedTuple):
    """The counters run from any start. What the machine cannot tell is NaN."""

    seconds: float
    celsius: float  # of the hottest core
    rpm: float
    throttles: float
    joules: float


class Rig(Protocol):
    """A machine with single-threaded jobs, numbered from 0, that start with the first `advance`."""

    running: set[int]

    def pin(self, job: int, cpus: frozenset[int]) -> None: ...
    def advance(self) -> None: ...
    def sample(self) -> Sample: ...
    def reading(self): ...


class Result(NamedTuple):
    mean: float
    peak: float
    range: float
    rpm: float
    throttles: float
    kilojoules: float
    seconds: float
    moves: float


HEADING = (
    "| | Mean °C | Peak °C | Range °C | Fan rpm | Throttles | Energy kJ | Time s | Moves |\n"
    + "|---" * 9
    + "|"
)
_DIGITS = (1, 1, 1, 0, 0, 2, 1, 1)


def row(name, results):
    """The mean of several runs."""
    means = map(fmean, zip(*results, strict=True))
    cells = (
        f"{mean:.{digits}f}".replace("nan", "unknown") for mean, digits in zip(means, _DIGITS, strict=True)
    )
    return f"| {name} | {' | '.join(cells)} |"


def run(rig: Rig, cores) -> Result:
    """`cores` is that part of a CarbonPolicy."""
    reading, samples = rig.reading(), [rig.sample()]
    jobs = {job: batch_pod(f"job-{job}") for job in sorted(rig.running)}
    world = World(node(NODE, str(len(reading.cpus))), policy(cores=cores), reading, *jobs.values())
    while rig.running:
        for job in rig.running:
            if cpus := jobs[job]["metadata"]["annotations"][names.CPUS]:
                rig.pin(job, cpusets.parse(cpus))
        rig.advance()
        samples.append(rig.sample())
        for job in jobs.keys() - rig.running:
            world.delete(jobs.pop(job)["metadata"]["name"])
        if (now := START + samples[-1].seconds - samples[0].seconds) >= world.now + _POLL_SECONDS:
            world.now = now
            world.add(rig.reading())
    return _result(samples, moves=len(world.all(Repin)))


def _result(samples, moves):
    first, *during = samples
    celsius, last = [sample.celsius for sample in during], during[-1]
    warm = celsius[int(len(celsius) * _WARM_UP_SHARE) :]
    return Result(
        mean=fmean(celsius),
        peak=max(celsius),
        range=max(warm) - min(warm),
        rpm=fmean(sample.rpm for sample in during),
        throttles=last.throttles - first.throttles,
        kilojoules=(last.joules - first.joules) / 1000,
        seconds=last.seconds - first.seconds,
        moves=moves,
    )
