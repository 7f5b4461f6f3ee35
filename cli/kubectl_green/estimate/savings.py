"""Replays a plan, and scales what each workload saved to a year."""

from collections import defaultdict
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from green_sim.replay.compare import compare
from green_sim.replay.policies import BUILT_IN
from kubectl_green.estimate.fleet import size_of
from kubectl_green.estimate.plan import Plan
from kubectl_green.estimate.sample import Sample
from kubectl_green.estimate.work import Name


class Saving(NamedTuple):
    """Of the runs that may wait. Carbon is for a year, and times are in seconds."""

    default_kg: float
    saved_kg: float
    mean_delay: float
    longest_delay: float


class Row(NamedTuple):
    name: Name
    runs: int  # in a year
    runtime: float
    timed_by: str
    is_annotated: bool
    because: str  # what limits its delay, or why it was not replayed
    saving: Saving | None


def rows_of(plan: Plan, advanced: Callable[[float], None]) -> list[Row]:
    """The largest saving first."""
    savings = _savings(plan, advanced) if plan.scenario.jobs else {}
    rows = [_row(each, savings.get(each.work.name), plan) for each in plan.samples]
    return sorted(rows, key=lambda row: (-row.saving.saved_kg if row.saving else np.inf, row.name))


def _savings(plan: Plan, advanced: Callable[[float], None]) -> dict[Name, Saving]:
    comparison = compare(plan.scenario, [BUILT_IN["green"]], advanced)
    default, green = comparison.baseline, comparison.results[0].outcome
    numbers = defaultdict(list)
    for number, job in enumerate(plan.scenario.jobs):
        numbers[job.namespace, job.name].append(number)
    savings = {}
    for each in plan.samples:
        if own := numbers[each.work.name.namespace, str(each.work.name)]:
            before, after = (
                float(outcome.grams[own].sum()) * each.weight / 1000 for outcome in (default, green)
            )
            delays = (green.starts[own] - default.starts[own]).clip(0)
            savings[each.work.name] = Saving(
                before, before - after, float(delays.mean()), float(delays.max())
            )
    return savings


def _row(sample: Sample, saving: Saving | None, plan: Plan) -> Row:
    work, verdict = sample.work, sample.verdict
    because = verdict.because
    if verdict.delay and not saving:
        if not len(work.submits):
            because = "it does not run in this year"
        elif plan.rooms and not plan.rooms.seats(size_of(verdict.shape)):
            because = "it fits in the free room of no present node"
        else:
            because = "the grid data covers none of its runs that may wait"
    return Row(
        work.name, len(work.submits), verdict.seconds, verdict.timed_by, verdict.is_annotated, because, saving
    )
