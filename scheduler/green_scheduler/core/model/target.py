"""A workload or an autoscaler that a scaler can resize, and the size that its owner wants.

We, the owner and other tools all write to the same field. A write of ours records the owner's size and our
own on the target. Any other value that appears in the field is taken as the owner's new size, with one
exception. Tools such as a night-time downscaler save the size that they find, change it, and restore it
later. If they found our size, they restore our size:

    who         writes   the owner wants   remembered
    the owner   10       10
    we          3        10
    the tool    0        0                 3 stands for 10
    the tool    3        10

So when someone replaces a size of ours, we remember what it stood for. That is a `Restore`.
"""

import math
import re
from collections.abc import Iterable, Mapping
from contextlib import suppress
from typing import Any, NamedTuple, Self

from green_api import names
from green_api.gpus import gpus_in
from green_api.objects.pod import Affinity, NodeAffinity, Pod
from green_api.objects.scalable import MetricValue, RetentionPolicy, Scalable
from green_api.quantities import nanos
from green_api.resources.carbon_aware_scaler import CarbonAwareScaler
from green_api.stored.scalers import Marks, Restore, parse_replicas
from green_api.times import moment
from green_scheduler.core.model import selectors
from green_scheduler.core.model.cron import Cron
from green_scheduler.core.model.devices import DeviceClaimUse, device_claims_of
from green_scheduler.core.model.requests import template_requests
from green_scheduler.core.model.selectors import NodeTerms, Selector
from green_scheduler.core.model.settings import read_annotations

DEPLOYMENT, STATEFUL_SET, JOB = "Deployment.apps", "StatefulSet.apps", "Job.batch"
AUTOSCALER, SCALED_OBJECT = "HorizontalPodAutoscaler.autoscaling", "ScaledObject.keda.sh"
CRON_JOB = "CronJob.batch"
WORKLOADS = (DEPLOYMENT, STATEFUL_SET, JOB)
_SLEEPERS = (DEPLOYMENT, STATEFUL_SET, CRON_JOB)
# At the size 0 these are suspended, and keep the number in their field. A CronJob has none, and counts as 1.
_SUSPENDABLE = (JOB, CRON_JOB, SCALED_OBJECT)

MAX_POOL_JOBS = 500
# How long a tool may take to restore what it changed. A target that it holds at 0 has no limit.
RESTORE_SECONDS = 7 * 86_400.0
_MAX_RESTORES = 2  # Even at the largest sizes, two fit the 63 characters of a label.
# A custom kind is resized through its `scale` subresource.
_SIZE_FIELDS = {
    DEPLOYMENT: "replicas",
    STATEFUL_SET: "replicas",
    JOB: "parallelism",
    AUTOSCALER: "maxReplicas",
    SCALED_OBJECT: "maxReplicaCount",
}
_KUEUE = "kueue.x-k8s.io/"
# These suspend and resume the Jobs that they own.
_SUSPENDING_OWNERS = ("JobSet", "AppWrapper")
_RESTORED_BY_VELERO = "velero.io/restore-name"
# kube-downscaler and its forks save a workload's replicas here, or an HPA's minimum.
_DOWNSCALER_SAVED = "downscaler/original-replicas"
# With the first, KEDA holds a workload at that many replicas. With the second, at those that it has.
_KEDA_PAUSED_REPLICAS, _KEDA_PAUSED = "autoscaling.keda.sh/paused-replicas", "autoscaling.keda.sh/paused"
# An HPA lets a metric exceed its target by this factor before it adds a pod.
_HPA_TOLERANCE = 1.1
_ENDING = ("Complete", "Failed", "SuccessCriteriaMet", "FailureTarget")
_PROGRESS = re.compile(r"([0-9.][-+0-9.e]{0,30}) *(%|/ *[0-9.]{1,30})?")


class Ref(NamedTuple):
    kind: str  # In the form Kind.group.
    namespace: str
    name: str

    @classmethod
    def of(cls, api_version: str | None, kind: str, namespace: str, name: str) -> Self:
        if api_version is None:
            built_in = (each for each in WORKLOADS if each.startswith(f"{kind}."))
            return cls(next(built_in, kind), namespace, name)
        return cls(f"{kind}.{api_version.rpartition('/')[0]}".rstrip("."), namespace, name)

    @property
    def key(self) -> str:
        return f"{self.namespace}/{self.name}"

    def __str__(self) -> str:
        return f"{self.kind.partition('.')[0]} {self.name}"


class Work(NamedTuple):
    """What a workload says of its work."""

    progress: float | None = None  # From 0 to 1.
    complaint: str = ""  # What is wrong with its annotation of progress.
    pods_left: int | None = None  # The completions that a Job still needs. It runs no more pods than these.
    has_ended: bool = False
    checkpoints: bool = False
    gpus: int = 0  # Of one pod, by its requests.
    device_claims: tuple[DeviceClaimUse, ...] = ()  # Of one pod.
    claimed_gpus: int | None = None  # The most that those can give it. Only an engine knows this.
    is_queued: bool = False  # Whether it is a Job that was created suspended, for a scaler to start.
    killed_at: float | None = None  # When its activeDeadlineSeconds run out. Infinity while it is suspended.
    deadline: float | None = None  # By a Job's annotation. One that is invalid counts as having passed.
    runtime: float | None = None  # Of one pod of a Job, by its annotation.

    @property
    def may_use_gpus(self) -> bool:
        return self.gpus > 0 or (bool(self.device_claims) and self.claimed_gpus != 0)


class Schedule(NamedTuple):
    """When a CronJob runs."""

    cron: Cron
    deadline: float  # How many seconds late a run may start.
    last_run: float  # When its last run was due, or else when it was created.


class Target(NamedTuple):
    ref: Ref
    uid: str
    version: str
    created: float
    labels: Mapping[str, str]
    replicas: int  # For a Job its parallelism, and for an autoscaler its maximum.
    is_suspended: bool
    is_paused: bool  # Whether it is suspended, and not by us.
    owner_replicas: int  # What its owner wants.
    restores: tuple[Restore, ...]
    marks: Marks
    downscaled_from: int  # The replicas that kube-downscaler has saved, or 0.
    is_managed_by_kueue: bool
    is_owned_by_keda: bool  # Whether it is the HPA of a ScaledObject, which we read but never write.
    is_paused_in_keda: bool  # Whether it is a ScaledObject that someone else has paused.
    controller: str  # The kind and name of the object that controls it, if any does.
    deletes_claims: bool  # Whether it is a StatefulSet that deletes the volumes of the pods that it loses.
    unready: int  # How many of its replicas are not ready.
    demand: int  # How many replicas an autoscaler's metrics call for, or 0 if that is unknown.
    floor: int  # The least that it can be set to.
    drives: Ref | None  # An autoscaler's workload.
    pods: Selector
    pod_labels: Mapping[str, str]
    nodes: NodeTerms
    work: Work
    schedule: Schedule | None

    @classmethod
    def of(cls, kind: str, seen: Scalable) -> Self:
        metadata, spec = seen.metadata, seen.spec
        replicas, floor = {
            JOB: (spec.parallelism, 0),
            CRON_JOB: (1, 0),
            AUTOSCALER: (spec.max_replicas, max(spec.min_replicas, 1)),
            SCALED_OBJECT: (spec.max_replica_count, max(spec.min_replica_count, 1)),
        }.get(kind, (spec.replicas, 0))
        # KEDA keeps its HPA in step with the ScaledObject, down to our labels and annotations.
        owner = metadata.controller
        is_owned_by_keda = kind == AUTOSCALER and owner is not None and owner.kind == "ScaledObject"
        marks = Marks() if is_owned_by_keda else Marks.of(metadata)
        owner_replicas, restores = _owner_size(kind, replicas, floor, marks)
        saved = parse_replicas(metadata.annotations.get(_DOWNSCALER_SAVED, "")) or 0
        is_managed_by_kueue = _is_managed_by_kueue(kind, seen)
        template = spec.job_template.spec.template if spec.job_template else spec.template
        named, pod = spec.scale_target_ref, template.spec
        keda = metadata.annotations if kind == SCALED_OBJECT else {}
        is_our_pause = keda.get(_KEDA_PAUSED_REPLICAS) == "0" and marks.sizes == (0,)
        is_frozen = keda.get(_KEDA_PAUSED, "false").lower() not in ("false", "f", "0")
        retention = spec.persistent_volume_claim_retention_policy or RetentionPolicy()
        required = ((pod.affinity or Affinity()).node_affinity or NodeAffinity()).required
        return cls(
            ref=Ref(kind, metadata.namespace, metadata.name),
            uid=metadata.uid,
            version=metadata.resource_version,
            created=moment(metadata.creation_timestamp) or 0.0,
            labels=metadata.labels,
            replicas=replicas,
            is_suspended=spec.suspend or is_our_pause,
            is_paused=spec.suspend and (is_managed_by_kueue or marks.sizes != (0,)),
            owner_replicas=owner_replicas,
            restores=restores,
            marks=marks,
            downscaled_from=0 if named else saved,
            is_managed_by_kueue=is_managed_by_kueue,
            is_owned_by_keda=is_owned_by_keda,
            is_paused_in_keda=is_frozen or (_KEDA_PAUSED_REPLICAS in keda and not is_our_pause),
            controller=f"{owner.kind[:63]} {owner.name[:253]}" if owner else "",
            deletes_claims=retention.when_scaled == "Delete",
            unready=max(spec.replicas - seen.status.ready_replicas, 0),
            demand=_demand(seen) if kind == AUTOSCALER else 0,
            floor=max(floor, saved) if kind == AUTOSCALER else floor,
            drives=Ref.of(named.api_version, named.kind, metadata.namespace, named.name) if named else None,
            pods=selectors.label_selector(spec.selector),
            pod_labels=template.metadata.labels,
            nodes=tuple(
                selectors.equal_to(pod.node_selector) + term for term in selectors.node_terms(required)
            ),
            work=_work(kind, seen),
            schedule=_schedule(seen) if kind == CRON_JOB else None,
        )

    @property
    def size(self) -> int:
        return 0 if self.is_suspended else self.replicas

    @property
    def why_never_asleep(self) -> tuple[str, str] | None:
        """The reason and the words, if the workload itself is such that no scaler may put it to sleep."""
        if self.deletes_claims:
            return "DeletesVolumes", "its whenScaled policy would delete its volumes"
        if self.controller:
            return "OwnedByController", f"it belongs to {self.controller}, which sets its size"
        if self.is_managed_by_kueue:
            return "ManagedByKueue", "Kueue admits it at the size that it has"
        return None

    @property
    def is_asleep(self) -> bool:
        """Whether its owner, or a tool, has stopped it or shrunk it for the night."""
        return not self.owner_replicas or self.owner_replicas < self.downscaled_from

    @property
    def owner_intent(self) -> object:
        """A value that changes whenever its owner asks for something else."""
        return self.uid, self.owner_replicas, self.is_paused, self.is_paused_in_keda, self.deletes_claims

    def following(self, before: "Target") -> Self:
        """Corrects the owner's size by the version before this one, which knows more than the marks.

        Others can remove our annotations or bring back old ones, as `kubectl rollout undo` does. They can
        also write twice before we record anything.
        """
        if self.replicas == before.replicas:
            return self._replace(owner_replicas=before.owner_replicas, restores=before.restores)
        marks = self.marks
        if marks.owner_replicas is not None and self.replicas in _replicas_set(self.ref.kind, marks):
            wanted = self.owner_replicas
            awaited = (r for r in before.restores if r.owner_replicas != wanted or r in marks.restores)
            return self._replace(restores=tuple(awaited))
        owner_replicas, restores = after_foreign_write(
            self.replicas, before.owner_replicas, [before.replicas], before.restores, self.floor
        )
        return self._replace(owner_replicas=owner_replicas, restores=restores)

    def started(self) -> Self:
        """For a Job that waits for a scaler: its owner wants it to run, so giving it back starts it."""
        return self._replace(is_paused=False)

    def marks_at(self, size: int | None) -> Marks:
        """Returns the marks that it should bear at this size. None gives it back to its owner."""
        if size is not None:
            return Marks(True, self.owner_replicas, (size,), self.restores)
        # Nothing of ours stays on it, unless someone has shrunk it and may restore a size of ours.
        return Marks(restores=tuple(each for each in self.restores if self.owner_replicas < each.size))

    def patch_for(self, size: int | None) -> dict[str, Any]:
        """Returns the merge patch that sets this size and our marks. It fails if the target has changed."""
        kind, metadata, spec = self.ref.kind, self.marks_at(size).as_patch(), dict[str, int]()
        # A field that need not change is left out, so that a default is not written into it.
        if (replicas := self.replicas_at(size)) != self.replicas:
            spec[_SIZE_FIELDS.get(kind, "replicas")] = replicas
        if kind in (JOB, CRON_JOB):
            spec["suspend"] = self.is_suspended_at(size)
        elif self.is_suspended_at(size) != self.is_suspended:
            metadata["annotations"][_KEDA_PAUSED_REPLICAS] = None if self.is_suspended else "0"
        return {"metadata": {"resourceVersion": self.version, **metadata}, "spec": spec}

    def replicas_at(self, size: int | None) -> int:
        """Returns what its field holds at this size. A Job at 0 is suspended, and keeps its parallelism."""
        return self.owner_replicas if size is None or self.is_suspended_at(size) else size

    def is_suspended_at(self, size: int | None) -> bool:
        return self.is_paused if size is None else size == 0 and self.ref.kind in _SUSPENDABLE

    def is_at(self, size: int | None) -> bool:
        """Whether it has this size and its marks already. None stands for its owner's size."""
        as_owned = self.replicas == self.owner_replicas and self.is_suspended == self.is_paused
        return (as_owned if size is None else self.size == size) and self.marks == self.marks_at(size)


def target_ref(scaler: CarbonAwareScaler) -> Ref | None:
    """Returns the workload that the scaler names, or None for a pool and for sleep."""
    named = scaler.spec.scale_target_ref
    return Ref.of(named.api_version, named.kind, scaler.metadata.namespace, named.name) if named else None


def workloads_of(scaler: CarbonAwareScaler, targets: Mapping[Ref, Target]) -> list[Target]:
    """Picks the scaler's workloads from the targets of its namespace. A pool's Jobs come oldest first."""
    if scaler.spec.sleep:
        chosen = selectors.label_selector(scaler.spec.sleep.selector)
        sleepers = (targets[ref] for ref in sorted(targets) if ref.kind in _SLEEPERS)
        return [each for each in sleepers if selectors.matches(chosen, each.labels)]
    if scaler.spec.pool is None:
        return [targets[ref]] if (ref := target_ref(scaler)) and ref in targets else []
    selector = selectors.label_selector(scaler.spec.pool.job_selector)

    def belongs(job: Target) -> bool:
        can_scale = job.ref.kind == JOB and not job.work.has_ended and not job.is_managed_by_kueue
        wants_to_run = job.owner_replicas > 0 and (job.work.is_queued or not job.is_paused)
        is_selected = selectors.matches(selector, job.labels) if selector else job.work.may_use_gpus
        return can_scale and wants_to_run and is_selected

    return sorted(filter(belongs, targets.values()), key=lambda job: (job.created, job.ref))


def jobs_to_start(scaler: CarbonAwareScaler, workloads: Iterable[Target]) -> list[Target]:
    """Returns the Jobs that were created suspended for this scaler to start. A ceiling starts none."""
    starts_jobs = scaler.spec.deadline or scaler.spec.pool
    return [job for job in workloads if starts_jobs and job.work.is_queued]


def after_foreign_write(
    replicas: int, owner_replicas: int, ours: Iterable[int], restores: tuple[Restore, ...], floor: int
) -> tuple[int, tuple[Restore, ...]]:
    """Returns the owner's size and the Restores to keep, once someone else has written `replicas`.

    Until then the owner wanted `owner_replicas`, and the field held one of `ours`. `floor` is an autoscaler's
    minimum after the write.
    """
    for position, restore in enumerate(restores):
        if restore.size == replicas:
            return restore.owner_replicas, restores[:position]
    # No restore is coming once the owner's size is back, or once the owner has overruled a tool that had
    # shrunk the target: py-kube-downscaler and kube-green both leave alone what has changed meanwhile.
    # But while the minimum stands above a size of ours, the tool that raised it may still restore both.
    kept = {
        size: meant
        for size, meant in restores
        if size < floor or (meant != replicas and not owner_replicas < size < replicas)
    }
    for size in ours:
        # Writing the owner's size is a GitOps sync, which nobody undoes, unless a raised minimum needed it.
        is_sync = replicas == owner_replicas and floor <= size
        # A 0 always means "stop", so it never stands for another size.
        if size not in (0, owner_replicas) and not is_sync:
            kept.pop(size, None)
            kept[size] = owner_replicas
    return replicas, tuple(Restore(*each) for each in kept.items())[-_MAX_RESTORES:]


def _replicas_set(kind: str, marks: Marks) -> list[int]:
    """The values that we may have written. For a Job we write no 0, but suspend it."""
    return [size for size in marks.sizes if size or kind not in _SUSPENDABLE]


def _owner_size(kind: str, replicas: int, floor: int, marks: Marks) -> tuple[int, tuple[Restore, ...]]:
    """Returns the owner's size and the Restores, by the marks alone."""
    ours = _replicas_set(kind, marks)
    if marks.owner_replicas is not None and replicas in ours:
        return marks.owner_replicas, marks.restores
    if marks.owner_replicas is not None and marks.is_labelled:
        return after_foreign_write(replicas, marks.owner_replicas, ours, marks.restores, floor)
    return after_foreign_write(replicas, 0, (), marks.restores, floor)


def _is_managed_by_kueue(kind: str, seen: Scalable) -> bool:
    """Kueue stops a Job whole when its size changes, and refuses to resize a StatefulSet.

    It admits a Deployment's pods one by one, so a Deployment can be scaled. A Job that Kueue manages by
    default, or through its owner, has no queue of its own, but Kueue marks its template on admission.
    """
    metadata, template = seen.metadata, seen.spec.template.metadata
    keys = (*metadata.labels, *metadata.annotations, *template.labels, *template.annotations)
    is_marked = any(key.startswith(_KUEUE) for key in (*keys, seen.spec.managed_by))
    return is_marked and kind not in (DEPLOYMENT, CRON_JOB)


def _is_queued(job: Scalable) -> bool:
    """Whether the Job was created suspended for a scaler to start, and not for another controller.

    A restore from a backup also creates a Job, but one that waited for us has our marks by then.
    """
    owner = job.metadata.controller
    return (
        job.spec.suspend
        and job.metadata.generation == 1
        and not _is_managed_by_kueue(JOB, job)
        and not (owner and owner.kind in _SUSPENDING_OWNERS)
        and (_RESTORED_BY_VELERO not in job.metadata.labels or names.SCALED in job.metadata.labels)
    )


def _demand(hpa: Scalable) -> int:
    """The fewest replicas at which every metric is within the HPA's tolerance of its target."""
    status = hpa.status
    pairs = zip(hpa.spec.metrics, status.current_metrics or (), strict=False)
    loads = [load for aim, now in pairs for load in _loads(aim.source.target, now.source.current)]
    if loads:
        return math.ceil(status.current_replicas * max(loads) / _HPA_TOLERANCE)
    # Without metrics there are only the conditions. An HPA also says TooManyReplicas while it merely
    # remembers a higher demand, and does not update that in a round in which it only applies a new maximum.
    reasons = {each.reason for each in status.conditions if each.status == "True"}
    is_limited = "TooManyReplicas" in reasons and not reasons & {"ScaleDownStabilized", "SucceededRescale"}
    return hpa.spec.max_replicas + 1 if is_limited else 0


def _loads(target: MetricValue, current: MetricValue) -> list[float]:
    """The current value over the target, in whichever of the three forms the target has."""
    pairs = (
        (target.average_utilization, current.average_utilization),
        (target.average_value, current.average_value),
        (target.value, current.value),
    )
    return [nanos(str(now)) / max(nanos(str(aim)), 1) for aim, now in pairs if aim and now is not None]


def _work(kind: str, seen: Scalable) -> Work:
    annotations, spec, done = seen.metadata.annotations, seen.spec, seen.status.succeeded
    work = Work(checkpoints=annotations.get(names.CHECKPOINTS, "").lower() == "true")
    if kind == JOB:
        # Without completions the first success ends a Job: no pod that we took away would come back.
        is_draining = spec.completions is None and done > 0
        work = work._replace(
            progress=min(done / spec.completions, 1) if spec.completions and spec.completions > 1 else None,
            pods_left=None if spec.completions is None else max(spec.completions - done, 0),
            has_ended=is_draining
            or any(c.type in _ENDING and c.status == "True" for c in seen.status.conditions),
            gpus=gpus_in(template_requests(spec.template.spec)),
            device_claims=device_claims_of(Pod(seen.metadata, spec.template.spec)),
            is_queued=_is_queued(seen),
            killed_at=_killed_at(seen),
        )
        work = _with_times(work, seen)
    if (text := annotations.get(names.PROGRESS)) is None:
        return work
    if (progress := parse_progress(text)) is None:
        return work._replace(complaint=progress_complaint(text))
    return work._replace(progress=progress)


def _with_times(work: Work, job: Scalable) -> Work:
    """Adds the Job's deadline and run time. As for its pods, the template's annotation wins."""
    written = job.metadata.annotations | job.spec.template.metadata.annotations
    times = {name: written[name] for name in (names.DEADLINE, names.RUNTIME) if name in written}
    values, _ = read_annotations([(JOB, times)])
    deadline = values.get(names.DEADLINE, -math.inf) if names.DEADLINE in times else None
    return work._replace(deadline=deadline, runtime=values.get(names.RUNTIME))


def _schedule(cron_job: Scalable) -> Schedule:
    spec, created = cron_job.spec, cron_job.metadata.creation_timestamp
    return Schedule(
        Cron(spec.schedule, spec.time_zone, overlaps=True),
        math.inf if spec.starting_deadline_seconds is None else spec.starting_deadline_seconds,
        moment(cron_job.status.last_schedule_time or created) or 0.0,
    )


def _killed_at(job: Scalable) -> float | None:
    """The Job controller counts activeDeadlineSeconds afresh each time that it resumes a Job."""
    if (allowed := job.spec.active_deadline_seconds) is None:
        return None
    was_suspended = any(each.type == "Suspended" and each.status == "True" for each in job.status.conditions)
    start = None if job.spec.suspend or was_suspended else moment(job.status.start_time)
    return start + allowed if start else math.inf


def progress_complaint(text: str) -> str:
    return f"{names.PROGRESS}: {text[:32]!r} is ignored (expected such as 0.25, 25% or 50/200)"


def parse_progress(text: str) -> float | None:
    """Returns the share of the work that is done, or None if the annotation is invalid."""
    if parts := _PROGRESS.fullmatch(text.strip().lower()):
        with suppress(ValueError, ZeroDivisionError):
            share = float(parts[1]) / (100 if parts[2] == "%" else float((parts[2] or "/1")[1:]))
            return share if 0 <= share <= 1 else None
    return None
