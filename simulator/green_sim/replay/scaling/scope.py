"""Which of a scenario's jobs a scaler takes. The others run as in the baseline."""

import math
from collections import Counter
from dataclasses import dataclass

from green_api.errors import SetupError
from green_api.resources.carbon_aware_scaler import CarbonAwareScalerSpec
from green_api.times import parse_time
from green_scheduler.core.controllers.scaling.profile import Point, Profile
from green_sim.replay.footprint import Placed
from green_sim.replay.jobs import Job
from green_sim.replay.machines import Machines
from green_sim.replay.scenario import Scenario

MAX_JOBS = 10_000


@dataclass(frozen=True)
class Scope:
    nodes: dict[int, int]  # by each job that it takes, the job's first node in the baseline
    finish_by: dict[int, float]
    left_alone: Counter[str]  # by reason


def stated_profile(spec: CarbonAwareScalerSpec) -> Profile | None:
    points = spec.deadline.profile if spec.deadline else ()
    return Profile(Point(each.replicas, each.throughput, each.watts) for each in points) if points else None


def scope_of(spec: CarbonAwareScalerSpec, scenario: Scenario, machines: Machines, baseline: Placed) -> Scope:
    """The jobs with its target's name, or if there is none, each job as if it were the target."""
    target = spec.scale_target_ref.name if spec.scale_target_ref else None
    is_named = any(job.name == target for job in scenario.jobs)
    zone = spec.grid_zone if len(machines.intensities) > 1 else None
    if zone and zone not in machines.intensities:
        raise SetupError(f"its gridZone {zone} is none of {', '.join(machines.intensities)}")
    firsts = baseline.nodes[baseline.jobs.searchsorted(range(len(scenario.jobs)))].tolist()
    scope = Scope({}, {}, Counter())
    for number, (job, node) in enumerate(zip(scenario.jobs, firsts, strict=True)):
        finish_by, reason = _finish_by(spec, job, scenario), _misfit(spec, job)
        if is_named and job.name != target:
            reason = "not its target"
        elif zone and machines.zones[node] != zone:
            reason = "in another zone"
        elif not (is_named or spec.pool) and scenario.delay_of(job) == 0:
            reason = "may not wait"
        elif spec.deadline and finish_by == math.inf:
            reason = "submitted after finishBy, with no delay or deadline"
        if reason:
            scope.left_alone[reason] += 1
        else:
            scope.nodes[number], scope.finish_by[number] = node, finish_by
    _check(spec, scope, machines)
    return scope


def _finish_by(spec: CarbonAwareScalerSpec, job: Job, scenario: Scenario) -> float:
    limits = [scenario.latest_start(job, None) + job.duration, job.deadline or math.inf]
    if spec.deadline and (stated := parse_time(spec.deadline.finish_by)) > job.submit:
        limits.append(stated)
    return min(limits)


def _misfit(spec: CarbonAwareScalerSpec, job: Job) -> str | None:
    if spec.pool and not 0 < job.gpus * job.pods <= spec.pool.gpus:
        return "larger than the pool" if job.gpus else "no GPU"
    # The pods past a profile do no work, so taking them away would look like a saving.
    if spec.deadline and spec.deadline.profile and job.pods > spec.deadline.profile[-1].replicas:
        return "more pods than the profile has"
    return None


def _check(spec: CarbonAwareScalerSpec, scope: Scope, machines: Machines) -> None:
    if not scope.nodes:
        raise SetupError(f"it would scale no job ({spell_reasons(scope.left_alone)})")
    if len(scope.nodes) > MAX_JOBS:
        raise SetupError(f"it would scale {len(scope.nodes):,} jobs, and the limit is {MAX_JOBS:,}")
    if spec.pool and len(zones := {machines.zones[node] for node in scope.nodes.values()}) > 1:
        raise SetupError(f"the pool's jobs run in {', '.join(sorted(zones))}; set gridZone")


def spell_reasons(reasons: Counter[str]) -> str:
    return "; ".join(f"{reason}: {count:,}" for reason, count in reasons.most_common())
