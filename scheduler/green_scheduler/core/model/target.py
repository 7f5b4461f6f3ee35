"""Something whose size a scaler can move, and what its owner wants of it."""

import math
import re
from contextlib import suppress
from typing import NamedTuple, Self

from green_api import names
from green_api.gpus import gpus_in
from green_api.objects.pod import Affinity, NodeAffinity
from green_api.objects.scalable import MetricValue, Scalable
from green_api.quantities import nanos
from green_api.times import moment
from green_scheduler.core.controllers.scaling.ownership import Record, Restore, after_write, count
from green_scheduler.core.model import selectors
from green_scheduler.core.model.requests import template_requests
from green_scheduler.core.model.selectors import NodeTerms, Selector

DEPLOYMENT, STATEFUL_SET, JOB = "Deployment.apps", "StatefulSet.apps", "Job.batch"
AUTOSCALER, SCALED_OBJECT = "HorizontalPodAutoscaler.autoscaling", "ScaledObject.keda.sh"
WORKLOADS = (DEPLOYMENT, STATEFUL_SET, JOB)

_KUEUE = "kueue.x-k8s.io/"
# These suspend and resume the Jobs that they own.
_SUSPENDING_OWNERS = ("JobSet", "AppWrapper")
_RESTORED_BY_VELERO = "velero.io/restore-name"
# kube-downscaler and its forks save a workload's replicas here, or an HPA's minimum.
_DOWNSCALER_SAVED = "downscaler/original-replicas"
# An HPA lets a metric exceed its target by this factor before it adds a pod.
_HPA_TOLERANCE = 1.1
_ENDING = ("Complete", "Failed", "SuccessCriteriaMet", "FailureTarget")
_PROGRESS = re.compile(r"([0-9.][-+0-9.e]{0,30}) *(%|/ *[0-9.]{1,30})?")


class Ref(NamedTuple):
    kind: str  # as Kind.group
    namespace: str
    name: str

    @classmethod
    def of(cls, api_version: str | None, kind: str, namespace: str, name: str) -> Self:
        if api_version is None:
            return cls(
                next((each for each in WORKLOADS if each.startswith(f"{kind}.")), kind), namespace, name
            )
        return cls(f"{kind}.{api_version.rpartition('/')[0]}".rstrip("."), namespace, name)

    @property
    def key(self) -> str:
        return f"{self.namespace}/{self.name}"

    def __str__(self) -> str:
        return f"{self.kind.partition('.')[0]} {self.name}"


class Work(NamedTuple):
    """What a workload says of its work."""

    progress: float | None = None  # from 0 to 1
    complaint: str = ""
    pods_left: int | None = None  # a Job runs no more than these
    has_ended: bool = False
    checkpoints: bool = False
    gpus: int = 0  # of one pod
    is_queued: bool = False  # a Job that was created suspended, so that a scaler may start it
    killed_at: float | None = None  # by its activeDeadlineSeconds; infinity while that clock stands


class Target(NamedTuple):
    ref: Ref
    uid: str
    version: str
    created: float
    labels: dict[str, str]
    replicas: int  # a Job's parallelism, or an autoscaler's maximum
    is_suspended: bool
    is_paused: bool  # suspended, and not by us
    owners: int  # the replicas that its owner wants
    restores: tuple[Restore, ...]
    record: Record
    downscaled_from: int  # what kube-downscaler has saved of its replicas, or 0
    is_kueues: bool  # Kueue admits it at one size
    is_kedas: bool  # the HPA of a ScaledObject, which we read but never write
    unready: int  # how many of its replicas are not ready
    demand: int  # how many replicas an autoscaler's metrics call for, or 0 if that is unknown
    floor: int  # the least that it can be set to
    drives: Ref | None
    pods: Selector
    pod_labels: dict[str, str]
    nodes: NodeTerms
    work: Work

    @classmethod
    def of(cls, kind: str, seen: Scalable) -> Self:
        metadata, spec = seen.metadata, seen.spec
        replicas, floor = {
            JOB: (spec.parallelism, 0),
            AUTOSCALER: (spec.max_replicas, max(spec.min_replicas, 1)),
            SCALED_OBJECT: (spec.max_replica_count, max(spec.min_replica_count, 1)),
        }.get(kind, (spec.replicas, 0))
        # KEDA keeps its HPA in step with the ScaledObject, down to our labels and annotations.
        owner = metadata.controller
        is_kedas = kind == AUTOSCALER and owner is not None and owner.kind == "ScaledObject"
        record = Record() if is_kedas else Record.of(metadata)
        owners, restores = _owners(kind, replicas, floor, record)
        saved = count(metadata.annotations.get(_DOWNSCALER_SAVED, "")) or 0
        is_kueues = _is_kueues(kind, seen)
        named, pod = spec.scale_target_ref, spec.template.spec
        required = ((pod.affinity or Affinity()).node_affinity or NodeAffinity()).required
        return cls(
            ref=Ref(kind, metadata.namespace, metadata.name),
            uid=metadata.uid,
            version=metadata.resource_version,
            created=moment(metadata.creation_timestamp) or 0.0,
            labels=metadata.labels,
            replicas=replicas,
            is_suspended=spec.suspend,
            is_paused=spec.suspend and (is_kueues or record.sizes != (0,)),
            owners=owners,
            restores=restores,
            record=record,
            downscaled_from=0 if named else saved,
            is_kueues=is_kueues,
            is_kedas=is_kedas,
            unready=max(spec.replicas - seen.status.ready_replicas, 0),
            demand=_demand(seen) if kind == AUTOSCALER else 0,
            floor=max(floor, saved) if kind == AUTOSCALER else floor,
            drives=Ref.of(named.api_version, named.kind, metadata.namespace, named.name) if named else None,
            pods=selectors.label_selector(spec.selector),
            pod_labels=spec.template.metadata.labels,
            nodes=tuple(
                selectors.equal_to(pod.node_selector) + term for term in selectors.node_terms(required)
            ),
            work=_work(kind, seen),
        )

    @property
    def size(self) -> int:
        return 0 if self.is_suspended else self.replicas

    @property
    def is_asleep(self) -> bool:
        """Whether its owner, or a tool, has stopped it or shrunk it for the night."""
        return not self.owners or self.owners < self.downscaled_from

    @property
    def wish(self) -> object:
        """What its owner wants of it."""
        return self.uid, self.owners, self.is_paused

    def following(self, before: "Target") -> Self:
        """Corrects the owner's size by the version before this one, which knows more than the record.

        Others can remove our annotations or bring back old ones, as `kubectl rollout undo` does. They can
        also write twice before we record anything.
        """
        if self.replicas == before.replicas:
            return self._replace(owners=before.owners, restores=before.restores)
        if self.record.owners is not None and self.replicas in _replicas_set(self.ref.kind, self.record):
            awaited = (r for r in before.restores if r.owners != self.owners or r in self.record.restores)
            return self._replace(restores=tuple(awaited))
        owners, restores = after_write(
            self.replicas, before.owners, [before.replicas], before.restores, self.floor
        )
        return self._replace(owners=owners, restores=restores)

    def started(self) -> Self:
        """For a Job that waits for a scaler: its owner wants it to run, so giving it back starts it."""
        return self._replace(is_paused=False)

    def record_at(self, size: int | None) -> Record:
        """What it should bear at this size. None gives it back to its owner."""
        if size is not None:
            return Record(True, self.owners, (size,), self.restores)
        # Nothing of ours stays on it, unless someone has shrunk it and may restore a size of ours.
        return Record(restores=tuple(each for each in self.restores if self.owners < each.size))

    def stands_at(self, size: int | None) -> bool:
        """Whether there is nothing to write. None is as its owner wants it."""
        as_owned = self.replicas == self.owners and self.is_suspended == self.is_paused
        return (as_owned if size is None else self.size == size) and self.record == self.record_at(size)


def _replicas_set(kind: str, record: Record) -> list[int]:
    """The values that we may have written. For a Job we write no 0, but suspend it."""
    return [size for size in record.sizes if size or kind != JOB]


def _owners(kind: str, replicas: int, floor: int, record: Record) -> tuple[int, tuple[Restore, ...]]:
    """Returns the owner's size and the Restores, by the record alone."""
    ours = _replicas_set(kind, record)
    if record.owners is not None and replicas in ours:
        return record.owners, record.restores
    if record.owners is not None and record.is_labelled:
        return after_write(replicas, record.owners, ours, record.restores, floor)
    return after_write(replicas, 0, (), record.restores, floor)


def _is_kueues(kind: str, seen: Scalable) -> bool:
    """Kueue stops a Job whole when its size changes, and refuses to resize a StatefulSet.

    It admits a Deployment's pods one by one, so a Deployment can be scaled. A Job that Kueue manages by
    default, or through its owner, has no queue of its own, but Kueue marks its template on admission.
    """
    metadata, template = seen.metadata, seen.spec.template.metadata
    keys = (*metadata.labels, *metadata.annotations, *template.labels, *template.annotations)
    return kind != DEPLOYMENT and any(key.startswith(_KUEUE) for key in (*keys, seen.spec.managed_by))


def _is_queued(job: Scalable) -> bool:
    """A restore from a backup also creates a Job, but one that waited for us has our marks by then."""
    owner = job.metadata.controller
    return (
        job.spec.suspend
        and job.metadata.generation == 1
        and not _is_kueues(JOB, job)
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
            is_queued=_is_queued(seen),
            killed_at=_killed_at(seen),
        )
    if (text := annotations.get(names.PROGRESS)) is None:
        return work
    if (progress := _progress(text)) is None:
        complaint = f"{names.PROGRESS}: {text[:32]!r} is ignored (expected such as 0.25, 25% or 50/200)"
        return work._replace(complaint=complaint)
    return work._replace(progress=progress)


def _killed_at(job: Scalable) -> float | None:
    """The clock starts afresh when the Job controller resumes it."""
    if (allowed := job.spec.active_deadline_seconds) is None:
        return None
    was_suspended = any(each.type == "Suspended" and each.status == "True" for each in job.status.conditions)
    start = None if job.spec.suspend or was_suspended else moment(job.status.start_time)
    return start + allowed if start else math.inf


def _progress(text: str) -> float | None:
    if parts := _PROGRESS.fullmatch(text.strip().lower()):
        with suppress(ValueError, ZeroDivisionError):
            share = float(parts[1]) / (100 if parts[2] == "%" else float((parts[2] or "/1")[1:]))
            return share if 0 <= share <= 1 else None
    return None
