"""Replays one scenario under several policies, and refuses one whose figures would be meaningless."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from green_api.errors import SetupError
from green_api.times import format_time
from green_scheduler.core.model.node import Floats
from green_scheduler.core.model.selectors import matches
from green_scheduler.core.model.series import Series
from green_sim.replay.node_power import NEW_NODE_SECONDS, REMOVAL_SECONDS, PowerLog
from green_sim.replay.policies import BASELINE, BUILT_IN, Policy
from green_sim.replay.results import Figures, Grids, Outcome, figures_of, outcome_of
from green_sim.replay.run import Schedule
from green_sim.replay.scaler_policy import ScaledSchedule
from green_sim.replay.scenario import Job, Machines, Scenario, machines_of
from green_sim.replay.workers import play_all

# A gap in the grid data holds the value before it. Holding it for longer than this would be making up a grid.
MAX_GAP_SECONDS = 72 * 3600.0


@dataclass(frozen=True)
class Result:
    policy: Policy
    figures: Figures
    outcome: Outcome
    notes: Sequence[str] = ()


@dataclass(frozen=True)
class Comparison:
    scenario: Scenario
    machines: Machines
    baseline: Outcome
    baseline_schedule: Schedule
    results: list[Result]
    span: tuple[float, float]  # Idle power is counted over this period, which is the same for all policies.


def compare(
    scenario: Scenario,
    policies: Sequence[Policy],
    advanced: Callable[[float], None] = lambda share: None,
    baseline_schedule: Schedule | None = None,
) -> Comparison:
    """`advanced` is told of each further share that is done.

    The baseline is replayed too, unless its schedule is given from a comparison of the same jobs and fleet.
    """
    if resized_requests := [each.name for each in policies if each.rightsizes]:
        raise SetupError(f"{resized_requests[0]} right-sizes services, and so needs --usage FILE")
    if sleeping := [each.name for each in policies if each.sleep]:
        raise SetupError(f"{sleeping[0]} puts services to sleep, and so needs --usage FILE")
    machines = machines_of(scenario)
    _check_scenario(scenario, machines)
    if scenario.fleet.is_endless and (pooled := [each.name for each in policies if each.pools]):
        raise SetupError(f"{pooled[0]} switches nodes off, and so needs some; add --fleet FILE")
    runs = {BASELINE: BUILT_IN[BASELINE]} | {policy.name: policy for policy in policies if not policy.scaler}
    schedules = {BASELINE: baseline_schedule} if baseline_schedule else {}
    runs = {name: policy for name, policy in runs.items() if name not in schedules}
    scalers = {policy.name: policy.scaler for policy in policies if policy.scaler}

    def advanced_one(share: float) -> None:
        advanced(share / (len(runs) + len(scalers)))

    played = play_all(scenario, machines, list(runs.values()), lambda share: advanced_one(share * len(runs)))
    schedules |= zip(runs, played, strict=True)
    for schedule in played:
        _check_all_start(scenario, schedule.starts)
    resized = {
        name: ScaledSchedule(name, scaler, scenario, machines, schedules[BASELINE], advanced_one)
        for name, scaler in scalers.items()
    }
    end = max([max(each.ends) for each in schedules.values()] + [each.end for each in resized.values()])
    check_overrun(machines, end)

    span, grids = (scenario.jobs[0].submit, end), Grids(machines)
    outcomes = {name: outcome_of(each, scenario, machines, grids, span) for name, each in schedules.items()}
    baseline = outcomes[BASELINE]

    def result_of(policy: Policy) -> Result:
        if run := resized.get(policy.name):
            own = run.outcome(grids, span)
            return Result(policy, run.figures(own, baseline, grids), own, run.notes())
        own, notes = outcomes[policy.name], list(pool_notes(policy, schedules[policy.name].power, machines))
        return Result(policy, figures_of(own, baseline, scenario, grids, policy.delay), own, notes)

    return Comparison(scenario, machines, baseline, schedules[BASELINE], list(map(result_of, policies)), span)


def pool_notes(policy: Policy, power: PowerLog, machines: Machines) -> Iterator[str]:
    if policy.pools and not power.pooled:
        yield f"under {policy.name} no node is switched off, since it only observes, or selects no node"
    elif any(pool.spec.power is None for pool in policy.pools):
        boot = policy.spec.deferral.node_boot_time or f"{NEW_NODE_SECONDS / 60:g}m"
        yield (
            f"{policy.name} has no `power`, so an autoscaler is simulated. It removes a node that has been "
            f"left empty for {REMOVAL_SECONDS / 60:g}m, and adds it again in {boot} for a pending pod"
        )
    if machines.powers_down[power.pooled].any():
        yield (
            f"the fleet's `whenEmpty: PowerDown` switches nodes at once and for free, also in the baseline, "
            f"but not in the pools of {policy.name}. Take it out to see what {policy.name} saves"
        )


def _check_scenario(scenario: Scenario, machines: Machines) -> None:
    if not scenario.jobs:
        raise SetupError(f"{scenario.source}: there is no job")
    check_cover(scenario, machines)
    first_of_each_kind = {
        (job.cpus, job.memory, job.gpus, job.pods, job.node_selector): job for job in reversed(scenario.jobs)
    }
    for job in first_of_each_kind.values():
        _check_fit(job, scenario, machines)


def _check_all_start(scenario: Scenario, starts: list[float]) -> None:
    if math.inf in starts:
        cause = "never starts: the nodes that are large enough are tainted, cordoned or take too few pods"
        raise job_error(scenario, scenario.jobs[starts.index(math.inf)], cause)


def check_overrun(machines: Machines, end: float) -> None:
    """Jobs that queue for room may run on after the grid data, which is known only after the replay."""
    for zone, series in machines.intensities.items():
        if end > series.edges[-1] + MAX_GAP_SECONDS:
            raise SetupError(
                f"the grid {zone} does not cover the workload: it ends at {format_time(series.edges[-1])}, "
                f"but jobs that queue for room run until {format_time(end)}"
            )


def job_error(scenario: Scenario, job: Job, cause: str) -> SetupError:
    line = f", line {job.line}" if job.line else ""
    return SetupError(f"{scenario.source}{line}: the job {job.name[:60]!r} {cause}")


def check_cover(scenario: Scenario, machines: Machines) -> None:
    first, last = scenario.jobs[0], max(scenario.jobs, key=lambda job: job.submit + job.duration)
    for zone, series in machines.intensities.items():
        begins, ends = _known_steps(series)
        span = f"the grid {zone} covers only {format_time(begins[0])} to {format_time(ends[-1])}"
        if first.submit < begins[0]:
            raise job_error(scenario, first, f"is submitted at {format_time(first.submit)}, but {span}")
        if (end := last.submit + last.duration) > ends[-1]:
            raise job_error(scenario, last, f"runs until {format_time(end)}, but {span}")
    check_grids(scenario, machines, first.submit, last.submit + last.duration)


def _known_steps(series: Series) -> tuple[Floats, Floats]:
    """Returns when each step with a value begins, and when it ends."""
    known = (~np.isnan(series.values)).nonzero()[0]
    return series.edges[known], series.edges[known + 1]


def check_grids(scenario: Scenario, machines: Machines, start: float, end: float) -> None:
    """Refuses grids by which that period cannot be priced."""
    if len({signal.marginal for signal in scenario.grids.values()}) > 1:
        raise SetupError("some of the grids are marginal and some average, and those cannot be compared")
    for zone, series in machines.intensities.items():
        begins, ends = _known_steps(series)
        if start < begins[0] or end > ends[-1]:
            raise SetupError(
                f"{scenario.source} runs from {format_time(start)} to {format_time(end)}, but the grid "
                f"{zone} covers only {format_time(begins[0])} to {format_time(ends[-1])}; "
                "--start moves the trace"
            )
        is_wide = (begins[1:] - ends[:-1] > MAX_GAP_SECONDS) & (begins[1:] > start) & (ends[:-1] < end)
        if is_wide.any():
            gap = f"{format_time(ends[is_wide.argmax()])} to {format_time(begins[is_wide.argmax() + 1])}"
            raise SetupError(f"the grid {zone} does not cover the workload: it has no data from {gap}")


def _check_fit(job: Job, scenario: Scenario, machines: Machines) -> None:
    sizes = (machines.cpus, max(job.cpus, 1e-3)), (machines.memory, job.memory), (machines.gpus, job.gpus)
    seats = np.min([np.floor(held / asked + 1e-9) for held, asked in sizes if asked], axis=0)
    if job.node_selector:
        selected = [matches(job.node_selector, node.metadata.labels) for node, _ in scenario.fleet.nodes]
        if not any(selected):
            raise job_error(scenario, job, "has a node_selector that no Node of a --fleet matches")
        seats = seats[selected]
    if not scenario.fleet.is_endless and np.sum(seats) < job.pods:
        size = f"{job.cpus:g} CPUs, {job.memory / 2**30:g} GiB and {job.gpus} GPUs"
        if np.any(seats):
            raise job_error(scenario, job, f"needs {job.pods} pods of {size}, more than the fleet holds")
        raise job_error(scenario, job, f"fits no node: it needs {size}")
