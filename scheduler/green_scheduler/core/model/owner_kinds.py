"""What the common kinds of owner say about time, each in its own fields.

A field is read on any kind that has it, unless its name is too common to have one meaning. So a custom kind
that follows the Job's `activeDeadlineSeconds` or the CronJob's `schedule` is understood too.
"""

from collections.abc import Iterator
from contextlib import suppress
from typing import NamedTuple

from green_api.objects.meta import Metadata, OwnerReference
from green_api.objects.workload import Workload, WorkloadSpec
from green_api.times import moment, parse_go_duration
from green_scheduler.core.model.cron import Cron

# These start one run after another. So does any other kind that has a schedule.
RECURRING = (
    "CronJob",
    "CronWorkflow",
    "RayCronJob",
    "ScaledJob",
    "ScheduledSparkApplication",
    "ScheduledWorkflow",
)
# The groups of the custom kinds that the chart lets us read.
READABLE_GROUPS = (
    "argoproj.io",
    "jobset.x-k8s.io",
    "keda.sh",
    "kubeflow.org",
    "ray.io",
    "spark.apache.org",
    "sparkoperator.k8s.io",
    "tekton.dev",
    "trainer.kubeflow.org",
)

_BUILT_IN = ("v1", "apps/v1", "batch/v1")
_TEKTON = ("CustomRun", "PipelineRun", "TaskRun")
_TEKTON_DEFAULT_TIMEOUT = "1h"
_SCHEDULED_AT = (
    "batch.kubernetes.io/cronjob-scheduled-timestamp",
    "workflows.argoproj.io/scheduled-time",
    "ray.io/cronjob-scheduled-timestamp",
)


class TimeLimit(NamedTuple):
    """When an owner gives up on its run."""

    at: float
    field: str  # that sets it
    is_for_start: bool = False  # the run need only have started by then


def is_custom(reference: OwnerReference) -> bool:
    return reference.api_version not in _BUILT_IN


def parent_of(metadata: Metadata) -> OwnerReference | None:
    """Its controller. A ScheduledSparkApplication owns its runs without marking itself as one."""
    return metadata.controller or next((r for r in metadata.owner_references if r.kind in RECURRING), None)


def scheduled_at(metadata: Metadata, created: float) -> float:
    """When its schedule meant it to run. Anyone can write these annotations, so none may make it later."""
    stated = (moment(metadata.annotations.get(name)) for name in _SCHEDULED_AT)
    return min([created, *filter(None, stated)])


def cron_of(kind: str, spec: WorkloadSpec) -> Cron | None:
    if not (schedules := spec.schedules or ((spec.schedule,) if spec.schedule or kind == "CronJob" else ())):
        return None
    overlaps = spec.concurrency_policy in ("Allow", "")
    return Cron(schedules[0], spec.time_zone or spec.timezone, overlaps, schedules[1:])


def time_limits(kind: str, workload: Workload, created: float) -> tuple[TimeLimit, ...]:
    """Each counts from when the owner's controller took it up, whether or not a pod has started."""
    spec, status = workload.spec, workload.status
    began = moment(status.start_time or status.started_at) or created
    # Argo merges a Workflow that has a workflowTemplateRef with that template, and keeps the result here.
    merged = status.stored_workflow_template_spec or spec
    limits = [
        TimeLimit(began + each.active_deadline_seconds, "activeDeadlineSeconds")
        for each in (spec, merged, spec.run_policy)
        if each and each.active_deadline_seconds is not None
    ]
    if spec.pre_running_deadline_seconds is not None:
        limits.append(TimeLimit(began + spec.pre_running_deadline_seconds, "preRunningDeadlineSeconds", True))
    # Any of a Workflow's templates may be the one that its first pod comes from.
    for template in (*merged.templates, merged.template_defaults, *status.stored_templates.values()):
        if template and template.pending_timeout:
            limits.append(TimeLimit(began + _seconds(template.pending_timeout), "pendingTimeout", True))
    if kind in _TEKTON:
        limits += (TimeLimit(began + seconds, field) for field, seconds in _tekton_timeouts(spec))
    return tuple(dict.fromkeys(limits))


def _tekton_timeouts(spec: WorkloadSpec) -> Iterator[tuple[str, float]]:
    """A timeout of zero is none. A pipeline's tasks must leave its `finally` tasks their time."""
    timeouts = spec.timeouts
    whole = spec.timeout or (timeouts and timeouts.pipeline) or _TEKTON_DEFAULT_TIMEOUT
    if seconds := _seconds(whole):
        kept = _seconds(timeouts.final) if timeouts and timeouts.final else 0
        yield "timeouts.pipeline" if timeouts else "timeout", seconds - max(kept, 0)
    if timeouts and timeouts.tasks and (seconds := _seconds(timeouts.tasks)):
        yield "timeouts.tasks", seconds


def _seconds(timeout: str) -> float:
    """Argo also takes a plain number. A timeout that cannot be read counts as one that has passed."""
    with suppress(ValueError):
        return parse_go_duration(f"{timeout}s" if timeout.isdecimal() else timeout)
    return -1.0
