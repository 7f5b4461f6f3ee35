"""Replays one scenario under several policies, side by side."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from green_sim.replay import checks
from green_sim.replay.footprint import Grids
from green_sim.replay.machines import Machines, machines_of
from green_sim.replay.policies import BASELINE, BUILT_IN, Policy
from green_sim.replay.results import Figures, Outcome, figures_of, outcome_of
from green_sim.replay.scaling.scaled import scaled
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
    part = 1 / (len(runs) + len(scalers))
    played = play_all(
        scenario, machines, list(runs.values()), lambda share: advanced(share * len(runs) * part)
    )
    schedules = dict(zip(runs, played, strict=True))
    for schedule in schedules.values():
        if math.inf in schedule.starts:
            cause = "never starts: the nodes that are large enough are tainted, cordoned or take too few pods"
            raise checks.fault(scenario, scenario.jobs[schedule.starts.index(math.inf)], cause)
    grids = Grids(machines)
    resized = {
        name: scaled(
            name, scaler, scenario, machines, schedules[BASELINE], lambda share: advanced(share * part)
        )
        for name, scaler in scalers.items()
    }
    ends = [max(each.ends) for each in schedules.values()] + [each.end for each in resized.values()]
    span = scenario.jobs[0].submit, max(ends)
    checks.check_overrun(machines, span[1])
    outcomes = {name: outcome_of(each, scenario, machines, grids, span) for name, each in schedules.items()}
    baseline = outcomes[BASELINE]
    results = []
    for policy in policies:
        if run := resized.get(policy.name):
            own = run.outcome(machines, grids, span)
            results.append(
                Result(
                    policy, run.figures(own, baseline, scenario, grids), own, run.notes(scenario, machines)
                )
            )
        else:
            own = outcomes[policy.name]
            results.append(Result(policy, figures_of(own, baseline, scenario, grids, policy.delay), own))
    return Comparison(scenario, machines, baseline, results, span)
