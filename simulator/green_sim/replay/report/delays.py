"""What our defaults would save if jobs could wait for less time, or for more."""

import math
from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

from green_api.resources.carbon_policy import CarbonPolicySpec
from green_sim.replay.compare import compare
from green_sim.replay.policies import Policy
from green_sim.replay.report.study import OURS, Study, savings_of

_HOURS = (0, 6, 12, 24, 48)
_MAX_JOBS = 3000


class Sweep(NamedTuple):
    saved_percent: dict[int, float]  # by the hours that a job may wait
    jobs: int  # that were replayed


def sweep(study: Study, advanced: Callable[[float], None]) -> Sweep:
    """Only with endless room is a sample fair: in a fleet it would leave the nodes emptier."""
    scenario = study.scenario
    is_endless = scenario.fleet.is_endless
    jobs = scenario.jobs[:: math.ceil(len(scenario.jobs) / _MAX_JOBS) if is_endless else 1]
    patient = replace(scenario, jobs=jobs, max_delay=max(_HOURS) * 3600)
    comparison = compare(patient, list(map(_limited_to, _HOURS)), advanced)
    # Longer waits stretch the period of idle power, so a fleet's savings are set against the study's total.
    whole = float(comparison.baseline.grams.sum()) if is_endless else study.baseline.total_carbon_grams
    saved = (sum(savings_of(result.figures).values()) for result in comparison.results)
    percents = (100 * grams / whole if whole else 0.0 for grams in saved)
    return Sweep(dict(zip(_HOURS, percents, strict=True)), len(jobs))


def _limited_to(hours: int) -> Policy:
    limit = f"{hours}h"
    return Policy(limit, OURS, CarbonPolicySpec.model_validate({"limits": {"maxDelay": limit}}))
