"""Spreads the runs of a comparison over the machine's CPUs. The results do not depend on how many it has."""

import contextlib
import multiprocessing
import os
import signal
from collections.abc import Callable, Generator, Sequence
from dataclasses import replace
from itertools import groupby
from multiprocessing.sharedctypes import Synchronized

from green_sim.replay.machines import Machines
from green_sim.replay.policies import BASELINE, BUILT_IN, Policy
from green_sim.replay.run import PolicyRun, Schedule
from green_sim.replay.scenario import Scenario

# With endless room no job is in another's way, so each of these stretches is a run of its own.
_STRETCH_SECONDS = 14 * 86_400
_WORTH_A_PROCESS = 3000  # jobs
_MAX_PROCESSES = 8

_Task = tuple[Scenario, Machines, Policy]
_jobs_done: "Synchronized[int]"  # in a worker


def play_all(
    scenario: Scenario, machines: Machines, policies: Sequence[Policy], advanced: Callable[[float], None]
) -> list[Schedule]:
    """A schedule for each policy."""
    stretches = [scenario]
    if scenario.fleet.is_endless:
        groups = groupby(scenario.jobs, key=lambda job: job.submit // _STRETCH_SECONDS)
        stretches = [replace(scenario, jobs=list(jobs)) for _, jobs in groups]
    played = [each for each in policies if not _is_trivial(each, scenario)]
    tasks = [(stretch, machines, each) for each in played for stretch in stretches]
    work = len(played) * len(scenario.jobs)
    processes = min(os.cpu_count() or 1, len(tasks), work // _WORTH_A_PROCESS, _MAX_PROCESSES)
    if processes > 1:
        parts = _in_parallel(tasks, processes, lambda jobs: advanced(jobs / work))
    else:
        parts = (PolicyRun(*task).play(lambda jobs: advanced(jobs / work)) for task in tasks)
    with contextlib.closing(parts):
        return [
            _at_once(scenario) if _is_trivial(each, scenario) else _joined([next(parts) for _ in stretches])
            for each in policies
        ]


def _in_parallel(
    tasks: list[_Task], processes: int, advanced: Callable[[int], None]
) -> Generator[Schedule, None, None]:
    context = multiprocessing.get_context("spawn")
    done, reported = context.Value("q", 0), 0
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    # The workers inherit this, so Ctrl-C cannot reach one even as it starts. The parent ends them.
    mask = signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGINT})
    try:
        pool = context.Pool(processes, _start_worker, [done])
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, mask)
    with pool:
        schedules = pool.imap(_play, tasks)
        for _ in tasks:
            schedule = None
            while schedule is None:
                with contextlib.suppress(multiprocessing.TimeoutError):
                    schedule = schedules.next(timeout=0.2)
                news = done.value - reported
                advanced(news)
                reported += news
            yield schedule


def _start_worker(done: "Synchronized[int]") -> None:
    global _jobs_done
    _jobs_done = done


def _play(task: _Task) -> Schedule:
    def count(jobs: int) -> None:
        with _jobs_done.get_lock():
            _jobs_done.value += jobs

    return PolicyRun(*task).play(count)


def _is_trivial(policy: Policy, scenario: Scenario) -> bool:
    """With one endless node and no waiting, there is nothing to decide."""
    return policy is BUILT_IN[BASELINE] and scenario.fleet.is_endless and len(scenario.fleet.nodes) == 1


def _at_once(scenario: Scenario) -> Schedule:
    jobs = scenario.jobs
    ends = [job.submit + job.duration for job in jobs]
    return Schedule([job.submit for job in jobs], ends, list(range(len(jobs))), [0] * len(jobs))


def _joined(parts: list[Schedule]) -> Schedule:
    whole = Schedule([], [])
    for part in parts:
        before = len(whole.starts)
        whole.jobs += (number + before for number in part.jobs)
        whole.nodes += part.nodes
        whole.starts += part.starts
        whole.ends += part.ends
    return whole
