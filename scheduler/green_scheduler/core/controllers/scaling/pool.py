"""The `pool` mode: GREEN's two queues, over the jobs that share some GPUs.

Call `share` whenever a job comes or goes, and at the answer's `review_at`. Hand it the last answer's
`memory`. Between quanta it only hands out free GPUs, so calling it more often preempts nothing.
"""

import statistics
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from msgspec import Struct
from msgspec.structs import replace

from green_scheduler.core.controllers.scaling.standing import Member, Standing
from green_scheduler.core.model.series import DAY, Series

# A job that has had no turn for this many quanta goes first.
_PATIENCE = 48
# These stand in until anything is known. Footprints then rank as GPU time does.
_TYPICAL_WATTS_PER_GPU = 300.0
_TYPICAL_INTENSITY = 400.0


@dataclass(frozen=True)
class Pool:
    gpus: int
    quantum: float = 1800.0
    shifting: float = 2.0  # GREEN's mu; at 1, a job's power does not move it in time


class Memory(Struct, frozen=True):
    seen: float
    quantum_ends: float
    intensity: float = _TYPICAL_INTENSITY  # the last that was known
    standings: dict[str, Standing] = {}


@dataclass(frozen=True)
class Shares:
    replicas: dict[str, int]  # by job, in the order of the queues; 0 is suspended
    oversized: list[str]  # these can never fit, so they are left at their own size
    memory: Memory

    @property
    def review_at(self) -> float:
        return self.memory.quantum_ends


def share(
    pool: Pool, jobs: Sequence[Member], intensity: Series | None, now: float, memory: Memory | None
) -> Shares:
    memory = memory or Memory(now, now)
    oversized = {job.name: job.size for job in jobs if job.size * job.gpus_per_pod > pool.gpus}
    jobs = [job for job in jobs if job.name not in oversized]
    mean, known_share = intensity.known_mean(memory.seen, now) if intensity else (0.0, 0.0)
    lately = mean if known_share else memory.intensity
    standings = {job.name: _standing(job, memory, now) for job in jobs}
    known = [each.watts_per_gpu for each in standings.values() if each.watts_per_gpu]
    typical = statistics.fmean(known) if known else _TYPICAL_WATTS_PER_GPU
    is_due, powers = now >= memory.quantum_ends, {}
    for job in jobs:
        standing = standings[job.name]
        watts_per_pod = (standing.watts_per_gpu or typical) * job.gpus_per_pod
        standing = standing.after(max(now - memory.seen, 0), watts_per_pod * standing.replicas, lately)
        if is_due and standing.seconds >= pool.quantum / 2:
            standing = standing.after_turn(job, now)
        standings[job.name], powers[job.name] = standing, watts_per_pod * standing.size
    shifts = _shifts(powers, pool.shifting, _is_clean(intensity, now))
    starved_since = now - _PATIENCE * pool.quantum

    def rank(job: Member) -> tuple[float, bool, float, float, str]:
        own = standings[job.name]
        priority = own.footprint / own.degradation * shifts[job.name]
        return min(own.served, starved_since), not own.is_new, priority, job.submitted, job.name

    replicas = _hand_out(pool.gpus, sorted(jobs, key=rank), standings, is_due, starved_since)
    standings = {job.name: standings[job.name].given(replicas[job.name], job) for job in jobs}
    quantum_ends = now + pool.quantum if is_due else min(memory.quantum_ends, now + pool.quantum)
    return Shares(replicas | oversized, list(oversized), Memory(now, quantum_ends, lately, standings))


def _standing(job: Member, memory: Memory, now: float) -> Standing:
    standing = memory.standings.get(job.name) or Standing(job.size, served=now)
    size = max(min(standing.size, job.largest), job.size)
    gpus = job.replicas * job.gpus_per_pod
    watts = job.watts / gpus if job.watts and gpus else standing.watts_per_gpu
    return replace(standing, size=size, watts_per_gpu=watts)


def _is_clean(intensity: Series | None, now: float) -> bool | None:
    """Whether the grid is at or below its average of the last day."""
    if intensity is None or (current := intensity.at(now)) is None:
        return None
    average, known_share = intensity.known_mean(now - DAY, now)
    return current <= average * (1 + 1e-9) or not known_share


def _shifts(powers: Mapping[str, float], most: float, is_clean: bool | None) -> dict[str, float]:
    """Below 1 for the hungrier half while the grid is clean, and for the other half while it is not."""
    if is_clean is None or len(set(powers.values())) < 2:
        return dict.fromkeys(powers, 1.0)
    low, median, high = min(powers.values()), statistics.median(powers.values()), max(powers.values())
    return {
        name: ((watts - low) / (high - low) * (most - 1) + 1) ** (-1 if (watts > median) == is_clean else 1)
        for name, watts in powers.items()
    }


def _hand_out(
    gpus: int, queue: list[Member], standings: Mapping[str, Standing], is_due: bool, starved_since: float
) -> dict[str, int]:
    # After a pause, or once the pool is made smaller, the Jobs hold too much to wait for the next quantum.
    is_due |= sum(job.replicas * job.gpus_per_pod for job in queue if standings[job.name].replicas) > gpus

    def keeps_its_gpus(job: Member) -> bool:
        # One that arrives running has had no share yet, and need not wait for the quantum to lose it.
        return not job.checkpoints or (not is_due and standings[job.name].replicas > 0)

    replicas = {job.name: job.replicas if keeps_its_gpus(job) else 0 for job in queue}
    free = gpus - sum(replicas[job.name] * job.gpus_per_pod for job in queue)
    is_draining = False
    for job in queue:
        if replicas[job.name] or (is_draining and not job.checkpoints):
            continue
        standing = standings[job.name]
        size = min(standing.size, free // job.gpus_per_pod) if job.gpus_per_pod else standing.size
        if size >= job.size:
            replicas[job.name] = size
            free -= size * job.gpus_per_pod
        elif standing.served < starved_since:
            # Until it fits, GPUs go only to jobs that can be made to give them back.
            is_draining = True
    return replicas
