"""Replays one scenario under several policies, side by side."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from green_sim.replay import checks
from green_sim.replay.footprint import Grids
from green_sim.replay.machines import Machines, machines_of
from green_sim.replay.policies import BASELINE, BUILT_IN, Policy
from green_sim.replay.results import Figures, Outcome, figures_of, outcome_of
from green_sim.replay.scenario import Scenario
from green_sim.replay.workers import play_all


@dataclass(frozen=True)
class Result:
    policy: Policy
    figures: Figures
    outcome: Outcome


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
    runs = {BASELINE: BUILT_IN[BASELINE]} | {policy.name: policy for policy in policies}
    schedules = dict(zip(runs, play_all(scenario, machines, list(runs.values()), advanced), strict=True))
    for schedule in schedules.values():
        if math.inf in schedule.starts:
            cause = "never starts: the nodes that are large enough are tainted, cordoned or take too few pods"
            raise checks.fault(scenario, scenario.jobs[schedule.starts.index(math.inf)], cause)
    span = scenario.jobs[0].submit, max(max(each.ends) for each in schedules.values())
    checks.check_overrun(machines, span[1])
    grids = Grids(machines)
    outcomes = {name: outcome_of(each, scenario, machines, grids, span) for name, each in schedules.items()}
    baseline = outcomes[BASELINE]
    results = [
        Result(
            each, figures_of(outcomes[each.name], baseline, scenario, grids, each.delay), outcomes[each.name]
        )
        for each in policies
    ]
    return Comparison(scenario, machines, baseline, results, span)
