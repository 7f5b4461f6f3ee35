"""Replays one scenario under several policies, side by side."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from green_sim.replay import checks
from green_sim.replay.footprint import Grids
from green_sim.replay.machines import Machines, machines_of
from green_sim.replay.policies import BASELINE, BUILT_IN, Policy
from green_sim.replay.results import Figures, Outcome, figures_of, outcome_of
from green_sim.replay.scaler_policy import ScaledSchedule
from green_sim.replay.scenario import Scenario
from green_sim.replay.workers import play_all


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
    results: list[Result]
    span: tuple[float, float]  # over which idle power is counted: the same for all


def compare(
    scenario: Scenario, policies: Sequence[Policy], advanced: Callable[[float], None] = lambda share: None
) -> Comparison:
    """`advanced` is told of each further share of the work that is done."""
    machines = machines_of(scenario)
    checks.check(scenario, machines)
    runs = {BASELINE: BUILT_IN[BASELINE]} | {policy.name: policy for policy in policies if not policy.scaler}
    scalers = {policy.name: policy.scaler for policy in policies if policy.scaler}

    def advanced_one(share: float) -> None:
        advanced(share / (len(runs) + len(scalers)))

    played = play_all(scenario, machines, list(runs.values()), lambda share: advanced_one(share * len(runs)))
    schedules = dict(zip(runs, played, strict=True))
    for schedule in played:
        checks.check_all_start(scenario, schedule.starts)
    resized = {
        name: ScaledSchedule(name, scaler, scenario, machines, schedules[BASELINE], advanced_one)
        for name, scaler in scalers.items()
    }
    end = max([max(each.ends) for each in played] + [each.end for each in resized.values()])
    checks.check_overrun(machines, end)

    span, grids = (scenario.jobs[0].submit, end), Grids(machines)
    outcomes = {name: outcome_of(each, scenario, machines, grids, span) for name, each in schedules.items()}
    baseline = outcomes[BASELINE]

    def result_of(policy: Policy) -> Result:
        if run := resized.get(policy.name):
            own = run.outcome(grids, span)
            return Result(policy, run.figures(own, baseline, grids), own, run.notes())
        own = outcomes[policy.name]
        return Result(policy, figures_of(own, baseline, scenario, grids, policy.delay), own)

    return Comparison(scenario, machines, baseline, list(map(result_of, policies)), span)
