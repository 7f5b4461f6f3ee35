"""A pod's owners, reduced to what the rules read: who made them, and what they say about time.

Each kind of owner states its limits in fields of its own. A field is read on any kind that has it, unless its
name is too common to have one meaning. So a custom kind that follows the Job's `activeDeadlineSeconds` or the
CronJob's `schedule` is understood too.
"""

import math
import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from sys import intern
from typing import NamedTuple, Self

import msgspec

from green_api import names
from green_api.objects import kueue
from green_api.objects.meta import LabelSelector, Metadata, OwnerReference
from green_api.objects.workload import PodConditionPattern, Workload, WorkloadSpec
from green_api.times import moment, parse_go_duration
from green_scheduler.core.model.cron import Cron
from green_scheduler.core.model.reasons import NotDeferred, Reason
from green_scheduler.core.model.selectors import Selector, equal_to, label_selector

KUEUE_GATE = "kueue.x-k8s.io/admission"
# These start one run after another. So does any other kind that has a schedule.
_RECURRING = (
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
_KUEUE_MARKS = tuple(f"kueue.x-k8s.io/{name}" for name in ("queue-name", "managed", "podset", "workload"))
_ARGO_CD_MARKS = ("argocd.argoproj.io/tracking-id", "argocd.argoproj.io/sync-wave")
# Our prefix, and its likely misspellings, which must draw a complaint rather than be ignored.
_PREFIX = re.compile(r"green[-_.]?scheduler[.a-z0-9]*/", re.IGNORECASE)
_STAMP = re.compile(r"(-[0-9]{6,})+$")
_NONE: dict[str, str] = {}
_NO_SETTINGS = (
    names.PLANNED_START,
    names.KUEUE_PLAN,
    names.COMPARED_CLUSTERS,
    names.PROGRESS,
    names.CHECKPOINTS,
    names.OWNER_REPLICAS,
    names.SCALED_TO,
)


class TimeLimit(NamedTuple):
    """When an owner gives up on its run."""

    at: float
    field: str  # the name of the field that sets it
    is_for_start: bool = False  # the run need only have started by then


class Job(NamedTuple):
    family: str  # the name under which the durations of its runs are kept
    width: int  # how many pods run at once
    waves: int  # how many rounds of that many pods its completions take
    has_run: bool
    has_done_pods: bool  # some have succeeded, or failed for good, and will not be replaced
    has_ended: bool
    has_checkpoints: bool  # a new pod goes on from where the old one was
    survives_eviction: bool  # an evicted pod does not count as a failure

    @classmethod
    def of(cls, workload: Workload) -> Self:
        metadata, spec, status = workload.metadata, workload.spec, workload.status
        owner = metadata.controller
        width = max(min(spec.parallelism, spec.completions or spec.parallelism), 1)
        name = f"CronJob/{owner.name}" if owner and is_batch(owner, "CronJob") else f"Job/{stem(metadata)}"
        return cls(
            family=f"{metadata.namespace}/{name}",
            width=width,
            waves=max(math.ceil((spec.completions or width) / width), 1),
            has_run=status.succeeded > 0,  # a pod that is deleted while it waits counts as failed
            has_done_pods=status.succeeded > 0 or bool(status.failed_indexes),
            has_ended=any(c.type in ("Complete", "Failed") and c.status == "True" for c in status.conditions),
            has_checkpoints=any(
                each.annotations.get(names.CHECKPOINTS, "").lower() == "true"
                for each in (metadata, spec.template.metadata)
            ),
            survives_eviction=_ignores_disruption(spec),
        )


def _ignores_disruption(spec: WorkloadSpec) -> bool:
    """The first rule that matches decides. An earlier one may match the exit code of an evicted pod."""
    for rule in spec.pod_failure_policy.rules if spec.pod_failure_policy else ():
        if rule.action != "Ignore":
            return False
        if PodConditionPattern("DisruptionTarget") in (rule.on_pod_conditions or ()):
            return True
    return False


@dataclass(frozen=True, slots=True)
class Owner:
    uid: str
    created: float
    scheduled: float  # when its own owner's schedule meant it to run; else when it was created
    annotations: dict[str, str]
    owner: OwnerReference | None
    replicas: Selector  # selects its pods, if it is a kind whose pods are spread by default
    wanted: int  # how many replicas
    is_rolling_out: bool  # a Deployment has pods of an earlier template
    revision: str  # that which a StatefulSet gives to a new pod
    names_node: bool  # its template has a nodeName, so no scheduler places its pods
    exemption: Reason | None
    limits: tuple[TimeLimit, ...]
    job: Job | None
    cron: Cron | None
    stem: str
    has_admission_gate: bool  # whether our name is among its gates for Kueue

    @classmethod
    def of(cls, kind: str, workload: Workload) -> Self:
        metadata, spec, status = workload.metadata, workload.spec, workload.status
        created = moment(metadata.creation_timestamp) or 0.0
        # Anyone can write these annotations, so none of them may make the run's time later.
        stated = (moment(metadata.annotations.get(name)) for name in _SCHEDULED_AT)
        # A ScheduledSparkApplication owns its runs without marking itself as their controller.
        recurring = (each for each in metadata.owner_references if each.kind in _RECURRING)
        return cls(
            uid=metadata.uid,
            created=created,
            scheduled=min([created, *filter(None, stated)]),
            annotations=our_annotations(metadata.annotations),
            owner=metadata.controller or next(recurring, None),
            replicas=_replicas(kind, spec.selector),
            wanted=spec.replicas,
            is_rolling_out=kind == "Deployment" and status.updated_replicas < status.replicas,
            revision=status.update_revision,
            names_node=bool(spec.template.spec and spec.template.spec.node_name),
            exemption=_exemption(kind, workload),
            limits=_time_limits(kind, workload, created),
            job=Job.of(workload) if kind == "Job" else None,
            cron=_cron(kind, spec),
            stem=stem(metadata),
            has_admission_gate=has_admission_gate(metadata),
        )

    @property
    def is_queued(self) -> bool:
        """Whether it has Kueue's marks, and nothing else that keeps its pods from waiting."""
        return self.exemption is not None and self.exemption.code is NotDeferred.ADMITTED_BY_KUEUE

    @property
    def killed_at(self) -> float | None:
        return min((limit.at for limit in self.limits if not limit.is_for_start), default=None)


class Chain(NamedTuple):
    """A pod's owners from the nearest up, as far as they are known. `missing` is the first that is not."""

    owners: tuple[tuple[OwnerReference, Owner], ...]
    missing: OwnerReference | None = None
    wait_until: float | None = None  # set while the missing one may still turn up
    ask: bool = False  # whether it has yet to be asked for
    forbidden: str = ""  # its resource, if we lack the right to get it

    @property
    def references(self) -> list[OwnerReference]:
        return [reference for reference, _ in self.owners] + ([self.missing] if self.missing else [])

    @property
    def job(self) -> Job | None:
        return self.owners[0][1].job if self.owners and is_batch(self.owners[0][0], "Job") else None

    @property
    def recurring(self) -> tuple[OwnerReference, Owner] | None:
        """The nearest owner that starts one run after another, such as a CronJob."""
        return next((each for each in self.owners if each[1].cron or each[0].kind in _RECURRING), None)

    @property
    def run(self) -> "Chain":
        """The owners that belong to this one run: those below the recurring one, or else all."""
        if recurring := self.recurring:
            return Chain(self.owners[: self.owners.index(recurring)])
        return Chain(self.owners) if self.missing and self.missing.kind in _RECURRING else self


def is_batch(reference: OwnerReference | None, kind: str) -> bool:
    """Whether it is Kubernetes' own Job or CronJob. Other APIs, such as Volcano's, use the same names."""
    return reference is not None and reference.kind == kind and reference.api_version == "batch/v1"


def has_steps(reference: OwnerReference) -> bool:
    """Whether its pods do different work, one after another, as those of Argo and Tekton do."""
    return reference.kind == "Workflow" or reference.kind in _TEKTON


def is_custom(reference: OwnerReference) -> bool:
    return reference.api_version not in _BUILT_IN


def our_annotations(annotations: dict[str, str]) -> dict[str, str]:
    """Returns the annotations that are settings. Those that only record state must not cause a recheck."""
    ours = {
        intern(key): value
        for key, value in annotations.items()
        if _PREFIX.match(key) and key not in _NO_SETTINGS
    }
    return ours or _NONE


def stem(metadata: Metadata) -> str:
    """What the names of a workload's runs have in common: `report` for `report-29000000`."""
    return intern(metadata.generate_name.rstrip("-") or _STAMP.sub("", metadata.name))


def has_admission_gate(metadata: Metadata) -> bool:
    return kueue.GATED_BY in metadata.annotations and kueue.GATE in kueue.gates_in(metadata.annotations)


def exemption(metadata: Metadata) -> Reason | None:
    """Why the object's pods never wait. Kueue lets a pod exist, or lifts its gate, only on admission."""
    annotations, labels = metadata.annotations, metadata.labels
    if "helm.sh/hook" in annotations:
        return NotDeferred.HELM_HOOK()
    if "argocd.argoproj.io/hook" in annotations:
        return NotDeferred.ARGO_CD_HOOK()
    if annotations.get("cronjob.kubernetes.io/instantiate") == "manual":
        return NotDeferred.STARTED_BY_HAND()
    # The first try may have failed because its wait outlasted Airflow's timeout. So would every other.
    if "dag_id" in labels and labels.get("try_number", "1") not in ("0", "1"):
        return NotDeferred.AIRFLOW_RETRY()
    if kueue.MULTIKUEUE_ORIGIN in labels:
        return NotDeferred.WORKER_COPY()
    if any(mark in labels or mark in annotations for mark in _KUEUE_MARKS):
        return NotDeferred.ADMITTED_BY_KUEUE()
    return None


def _exemption(kind: str, workload: Workload) -> Reason | None:
    # A sleeping CronJob makes no new runs, but one that it has made already may go on waiting.
    if names.SCALED in workload.metadata.labels and kind != "CronJob":
        return NotDeferred.SCALED()
    if kind == "Pod" and workload.spec.node_name:  # A Spark driver would sit idle while its executors waited.
        return NotDeferred.OWNER_POD_STARTED()
    reason = exemption(workload.metadata)
    return reason or (NotDeferred.ARGO_CD_SYNC() if kind == "Job" and _holds_up_a_sync(workload) else None)


def _holds_up_a_sync(job: Workload) -> bool:
    """Argo CD starts a sync's next wave, and its last hooks, only once the Jobs before them have ended.

    So a policy must not delay such a Job, which may be a migration. Its author can still ask for a wait.
    """
    own = job.metadata.annotations
    both = own.keys() | job.spec.template.metadata.annotations.keys()
    is_synced = not job.metadata.controller and any(mark in own for mark in _ARGO_CD_MARKS)
    return is_synced and both.isdisjoint((names.MAX_DELAY, names.DEADLINE))


def _replicas(kind: str, selector: object) -> Selector:
    # A custom kind can have one of these names, and any selector.
    with suppress(msgspec.ValidationError):
        if kind == "ReplicationController":
            return equal_to(msgspec.convert(selector, dict[str, str]))
        if kind in ("ReplicaSet", "StatefulSet"):
            return label_selector(msgspec.convert(selector, LabelSelector))
    return ()


def _cron(kind: str, spec: WorkloadSpec) -> Cron | None:
    if not (schedules := spec.schedules or ((spec.schedule,) if spec.schedule or kind == "CronJob" else ())):
        return None
    overlaps = spec.concurrency_policy in ("Allow", "")
    return Cron(schedules[0], spec.time_zone or spec.timezone, overlaps, schedules[1:])


def _time_limits(kind: str, workload: Workload, created: float) -> tuple[TimeLimit, ...]:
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
