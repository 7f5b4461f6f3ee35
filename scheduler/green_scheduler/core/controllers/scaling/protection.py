"""Protects a workload that others depend on: one behind a Service, or under a PodDisruptionBudget.

A scaler's mode says which size it wants. For such a workload that size is only a goal:

- It is approached in steps, so that trouble shows while most of the pods are still there.
- No step breaks a disruption budget. Kubernetes checks a budget only on eviction, not on scaling.
- Behind a Service, the ceiling is lifted while the workload is saturated or unready.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

from green_api.stored.scalers import ProtectionState, ScaleDownStep
from green_scheduler.core.cache.cache import Budget, Cache
from green_scheduler.core.controllers.scaling.review import Recommendation
from green_scheduler.core.model.decisions import CEILING_LIFTED, DISRUPTION_BUDGET, STEPPING_DOWN
from green_scheduler.core.model.pod import Pod
from green_scheduler.core.model.target import Target

# A step removes at most a quarter of the pods, rounded up: 12, 9, 6, 4, 3. Between steps there is time for
# an HPA, which looks every 15 s, to apply one and to measure its effect.
_STEP_SHARE = 0.25
_STEP_SECONDS = 30.0
# A pod may be unready for this long, as it is when it starts, before the ceiling is lifted.
_UNREADY_SECONDS = 10.0
# After a lift the workload must be healthy for this long. That doubles whenever the ceiling is to blame.
_FIRST_CALM_SECONDS, _MAX_CALM_SECONDS = 60.0, 3600.0


class Dependents(NamedTuple):
    """What depends on one workload."""

    service: str | None
    budgets: list[Budget]
    is_draining: bool  # Whether one of its pods is on a cordoned node.


def dependents_of(cache: Cache, workload: Target, pods: Sequence[Pod]) -> Dependents:
    """A pod can have labels that its template lacks, and a custom kind shows us no template."""
    namespace, samples = workload.ref.namespace, [workload.pod_labels, *(pod.labels for pod in pods[:1])]
    services = [key for labels in samples for key in cache.services.selecting(namespace, labels)]
    keys = {key for labels in samples for key in cache.disruption_budgets.selecting(namespace, labels)}
    budgets = [cache.disruption_budgets.by_key[key] for key in sorted(keys)]
    nodes = (cache.cluster.nodes[pod.row] for pod in pods if budgets)
    service = min(services).partition("/")[2] if services else None
    return Dependents(service, budgets, any(node and node.cordoned for node in nodes))


def protect(
    state: ProtectionState,
    wanted: Recommendation,
    workload: Target,
    target: Target,
    dependents: Dependents,
    now: float,
) -> Recommendation:
    """Changes the size to one that is safe now. `target` is the workload, or its autoscaler."""
    goal = wanted.sizes[target.ref]
    if dependents.service and goal < target.owner_replicas and _is_lifted(state, goal, workload, target, now):
        size, reason = max(target.replicas, target.owner_replicas), CEILING_LIFTED
        message = (
            f"The ceiling is lifted, because {workload.ref} serves the Service {dependents.service} and"
            f" was {state.lifted_for}. It returns after {state.calm_seconds:.0f} s without trouble."
        )
    else:
        size, reason, message = _approach(state, goal, workload, target, dependents, now)
    if not reason:
        return wanted
    sizes = {} if size == target.owner_replicas else {target.ref: size}
    return wanted._replace(reason=reason, message=message, sizes=sizes, next_change=None)


def _is_lifted(state: ProtectionState, goal: int, workload: Target, target: Target, now: float) -> bool:
    state.unready_since = (state.unready_since or now) if workload.unready else None
    trouble = ""
    if target.demand > goal:
        trouble = f"saturated: its autoscaler needed more than {goal} replicas"
    elif state.unready_since and now >= state.unready_since + _UNREADY_SECONDS:
        trouble = f"unready: {workload.unready} of its {workload.replicas} pods were not ready"
    if trouble and not state.lifted_for:
        factor = 2 if target.replicas < target.owner_replicas else 1
        state.calm_seconds = min(max(state.calm_seconds * factor, _FIRST_CALM_SECONDS), _MAX_CALM_SECONDS)
        state.lifted_for, state.step = trouble, None
    state.calm_since = (state.calm_since or now) if state.lifted_for and not trouble else None
    if state.calm_since and now >= state.calm_since + state.calm_seconds:
        state.lifted_for, state.calm_since = "", None
    return bool(state.lifted_for)


def _approach(
    state: ProtectionState, goal: int, workload: Target, target: Target, dependents: Dependents, now: float
) -> tuple[int, str, str]:
    """Returns a size with its reason and message. The reason is empty once the goal is reached."""
    size, reason, message = goal, "", ""
    # An autoscaler's maximum can fall at once to the replicas that run, since that removes no pod.
    running = min(workload.replicas, target.replicas)
    if state.step and running <= state.step.end < state.step.start:
        # The step is done. If the pods come back, as in a pause, it must not be taken again at once.
        state.step = ScaleDownStep(now, state.step.end, state.step.end)
    if goal < running:
        size, reason = _step_down(state, goal, running, workload, dependents, now), STEPPING_DOWN
        message = f"Stepping {workload.ref} down to {goal} replicas."
        message += f" It stays at {size} for now." * (size > goal)
    for budget in dependents.budgets:
        # A budget with nothing to spare would block a node's drain for as long as the grid is dirty.
        status = budget.status
        of_others = max(status.current_healthy - (workload.replicas - workload.unready), 0)
        needed = min(status.desired_healthy - of_others + dependents.is_draining, target.owner_replicas)
        is_stopped_by_it = goal < size == running and not status.disruptions_allowed and needed >= size
        if needed > size or is_stopped_by_it:
            size, reason = needed, DISRUPTION_BUDGET
            message = (
                f"Keeping {size} replicas of {workload.ref} rather than {goal},"
                f" for the PodDisruptionBudget {budget.name}."
            )
    return size, reason, message


def _step_down(
    state: ProtectionState, goal: int, running: int, workload: Target, dependents: Dependents, now: float
) -> int:
    if state.step and state.step.at <= now < state.step.at + _STEP_SECONDS:
        # If someone has added pods since, the last step is no longer a small one.
        return max(min(state.step.end, running), goal) if running <= state.step.start else running
    if running < workload.replicas or (dependents.service and workload.unready):
        return running  # The autoscaler has yet to apply the last step, or pods are missing already.
    # Workloads that share a budget take turns, since its status takes a moment to show a step.
    spare = [
        0 if each.stepped_at <= now < each.stepped_at + _STEP_SECONDS else each.status.disruptions_allowed
        for each in dependents.budgets
    ]
    spare = [each - dependents.is_draining for each in spare]
    if (removed := min(running - goal, math.ceil(running * _STEP_SHARE), *spare)) <= 0:
        return running
    state.step = ScaleDownStep(now, running, running - removed)
    for budget in dependents.budgets:
        budget.stepped_at = now
    return state.step.end
