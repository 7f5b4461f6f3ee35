"""Spreads the runs of a comparison over the machine's CPUs. The results do not depend on how many it has."""

import multiprocessing
import os
import pickle
import signal
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import lru_cache, partial
from itertools import groupby
from multiprocessing.sharedctypes import Synchronized

from green_sim.replay.policies import BASELINE, BUILT_IN, Policy
from green_sim.replay.run import PolicyRun, Schedule
from green_sim.replay.scenario import Job, Machines, Scenario

# With endless room no job is in another's way, so each stretch of this length is a run of its own.
_STRETCH_SECONDS = 14 * 86_400
_WORTH_A_PROCESS = 3000  # It takes this many jobs to pay for a worker's start.
_MAX_PROCESSES = 8

_Task = tuple[list[Job], Policy]
_counter: "Synchronized[int]"  # In a worker, how many jobs all the workers have submitted.
# All of a worker's tasks get the very same grids this way, so they share their forecasts.
_load_once = lru_cache(maxsize=1)(pickle.loads)


def play_all(
    scenario: Scenario, machines: Machines, policies: Sequence[Policy], advanced: Callable[[float], None]
) -> list[Schedule]:
    """Returns a schedule for each policy. `advanced` is told of each further share that is done."""
    stretches = [scenario.jobs]
    if scenario.fleet.is_endless:
        stretches = [
            list(jobs) for _, jobs in groupby(scenario.jobs, lambda job: job.submit // _STRETCH_SECONDS)
        ]
    played = [each for each in policies if not _is_trivial(each, scenario)]
    tasks = [(jobs, policy) for jobs in stretches for policy in played]
    work = len(played) * len(scenario.jobs)

    def submitted(jobs: int) -> None:
        advanced(jobs / work)

    if (processes := min(os.cpu_count() or 1, len(tasks), work // _WORTH_A_PROCESS, _MAX_PROCESSES)) > 1:
        parts = _in_parallel(replace(scenario, jobs=[]), machines, tasks, processes, submitted)
    else:
        parts = [_play(scenario, machines, task, submitted) for task in tasks]
    schedules = (_joined(parts[first :: len(played)]) for first in range(len(played)))
    return [_at_once(scenario) if _is_trivial(each, scenario) else next(schedules) for each in policies]


def _play(scenario: Scenario, machines: Machines, task: _Task, submitted: Callable[[int], None]) -> Schedule:
    jobs, policy = task
    return PolicyRun(replace(scenario, jobs=jobs), machines, policy).play(submitted)


def _in_parallel(
    scenario: Scenario,
    machines: Machines,
    tasks: list[_Task],
    processes: int,
    submitted: Callable[[int], None],
) -> list[Schedule]:
    context = multiprocessing.get_context("spawn")
    counter, reported = context.Value("q", 0), 0
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    # The workers inherit this mask, so Ctrl-C cannot reach one even as it starts. The parent ends them.
    mask = signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGINT})
    try:
        pool = context.Pool(processes, _start_worker, [counter])
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, mask)
    with pool:
        schedules = pool.map_async(
            partial(_play_in_worker, pickle.dumps((scenario, machines))), tasks, chunksize=1
        )
        while not schedules.ready():
            schedules.wait(0.2)
            news = counter.value - reported
            submitted(news)
            reported += news
        return schedules.get()


def _start_worker(counter: "Synchronized[int]") -> None:
    global _counter
    _counter = counter


def _play_in_worker(setting: bytes, task: _Task) -> Schedule:
    def submitted(jobs: int) -> None:
        with _counter.get_lock():
            _counter.value += jobs

    scenario, machines = _load_once(setting)
    return _play(scenario, machines, task, submitted)


def _is_trivial(policy: Policy, scenario: Scenario) -> bool:
    """With one endless node and no waiting, there is nothing to decide."""
    return policy is BUILT_IN[BASELINE] and scenario.fleet.is_endless and len(scenario.fleet.nodes) == 1


def _at_once(scenario: Scenario) -> Schedule:
    jobs = scenario.jobs
    ends = [job.submit + job.duration for job in jobs]
    return Schedule([job.submit for job in jobs], ends, list(range(len(jobs))), [0] * len(jobs))


def _joined(parts: list[Schedule]) -> Schedule:
    if len(parts) == 1:  # as it always is with a fleet, which alone has more to it than its jobs
        return parts[0]
    whole = Schedule([], [])
    for part in parts:
        before = len(whole.starts)
        whole.jobs += (number + before for number in part.jobs)
        whole.nodes += part.nodes
        whole.starts += part.starts
        whole.ends += part.ends
    return whole
