"""Refuses a replay that would be meaningless: before it starts, where that can be known."""

import math

import numpy as np

from green_api.errors import SetupError
from green_api.times import format_time
from green_scheduler.core.model.selectors import matches
from green_sim.replay.jobs import Job
from green_sim.replay.machines import Machines
from green_sim.replay.scenario import Scenario

# A few missing rows hold the value before them. More would be making up a grid.
MAX_GAP_SECONDS = 72 * 3600.0


def check(scenario: Scenario, machines: Machines) -> None:
    if not scenario.jobs:
        raise SetupError(f"{scenario.source}: there is no job")
    if len({signal.marginal for signal in scenario.grids.values()}) > 1:
        raise SetupError("some of the grids are marginal and some average, and those cannot be compared")
    _check_cover(scenario, machines)
    first_of_each_kind = {
        (job.cpus, job.memory, job.gpus, job.pods, job.node_selector): job for job in reversed(scenario.jobs)
    }
    for job in first_of_each_kind.values():
        _check_fit(job, scenario, machines)


def check_all_start(scenario: Scenario, starts: list[float]) -> None:
    if math.inf in starts:
        cause = "never starts: the nodes that are large enough are tainted, cordoned or take too few pods"
        raise fault(scenario, scenario.jobs[starts.index(math.inf)], cause)


def check_overrun(machines: Machines, end: float) -> None:
    """Known only afterwards: jobs that queue for room may run on after the data."""
    for zone, series in machines.intensities.items():
        if end > series.edges[-1] + MAX_GAP_SECONDS:
            raise SetupError(
                f"the grid {zone} does not cover the workload: it ends at {format_time(series.edges[-1])}, "
                f"but jobs that queue for room run until {format_time(end)}"
            )


def fault(scenario: Scenario, job: Job, cause: str) -> SetupError:
    line = f", line {job.line}" if job.line else ""
    return SetupError(f"{scenario.source}{line}: the job {job.name[:60]!r} {cause}")


def _check_cover(scenario: Scenario, machines: Machines) -> None:
    first, last = scenario.jobs[0], max(scenario.jobs, key=lambda job: job.submit + job.duration)
    for zone, series in machines.intensities.items():
        known = (~np.isnan(series.values)).nonzero()[0]
        begins, ends = series.edges[known], series.edges[known + 1]
        span = f"the grid {zone} covers only {format_time(begins[0])} to {format_time(ends[-1])}"
        if first.submit < begins[0]:
            raise fault(scenario, first, f"is submitted at {format_time(first.submit)}, but {span}")
        if (end := last.submit + last.duration) > ends[-1]:
            raise fault(scenario, last, f"runs until {format_time(end)}, but {span}")
        is_wide = (begins[1:] - ends[:-1] > MAX_GAP_SECONDS) & (begins[1:] > first.submit) & (ends[:-1] < end)
        if is_wide.any():
            gap = f"{format_time(ends[is_wide.argmax()])} to {format_time(begins[is_wide.argmax() + 1])}"
            raise SetupError(f"the grid {zone} does not cover the workload: it has no data from {gap}")


def _check_fit(job: Job, scenario: Scenario, machines: Machines) -> None:
    sizes = (machines.cpus, max(job.cpus, 1e-3)), (machines.memory, job.memory), (machines.gpus, job.gpus)
    seats = np.min([np.floor(held / asked + 1e-9) for held, asked in sizes if asked], axis=0)
    if job.node_selector:
        selected = [matches(job.node_selector, node.metadata.labels) for node, _ in scenario.fleet.nodes]
        if not any(selected):
            raise fault(scenario, job, "has a node_selector that no Node of a --fleet matches")
        seats = seats[selected]
    if not scenario.fleet.is_endless and np.sum(seats) < job.pods:
        size = f"{job.cpus:g} CPUs, {job.memory / 2**30:g} GiB and {job.gpus} GPUs"
        if np.any(seats):
            raise fault(scenario, job, f"needs {job.pods} pods of {size}, more than the fleet holds")
        raise fault(scenario, job, f"fits no node: it needs {size}")
