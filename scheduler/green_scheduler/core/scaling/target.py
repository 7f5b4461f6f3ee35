"""Something whose size a scaler can move, and what its owner wants of it."""

import math
import re
from contextlib import suppress
from typing import NamedTuple, Self

from green_api import names
from green_api.objects.pod import Affinity, NodeAffinity
from green_api.objects.scalable import Scalable
from green_api.times import moment
from green_scheduler.core.cluster import requests, selectors
from green_scheduler.core.cluster.requests import gpus_in
from green_scheduler.core.cluster.selectors import NodeTerms, Selector

DEPLOYMENT, STATEFUL_SET, JOB = "Deployment.apps", "StatefulSet.apps", "Job.batch"
AUTOSCALER, SCALED_OBJECT = "HorizontalPodAutoscaler.autoscaling", "ScaledObject.keda.sh"
WORKLOADS = (DEPLOYMENT, STATEFUL_SET, JOB)
KUEUE_LABEL = "kueue.x-k8s.io/queue-name"

_ENDING = ("Complete", "Failed", "SuccessCriteriaMet", "FailureTarget")
_COUNT = re.compile(r"[0-9]{1,9}")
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
    is_queued: bool = False  # a Job that was made suspended, not for Kueue, and has not been touched since
    killed_at: float | None = None  # by its activeDeadlineSeconds; infinity while that clock stands


class Target(NamedTuple):
    ref: Ref
    uid: str
    version: str
    created: float
    labels: dict[str, str]
    replicas: int  # a Job's parallelism, or an autoscaler's maximum
    is_suspended: bool
    owners: int  # the replicas that its owner wants
    recorded: tuple[int | None, int | None]  # its annotations: the owner's replicas, and our size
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
        # While a change takes two writes, the annotation holds the size before and after it.
        ours = _counts(metadata.annotations.get(names.SCALED_TO, ""))
        owners = next(iter(_counts(metadata.annotations.get(names.OWNER_REPLICAS, ""))), None)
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
            owners=owners if owners is not None and replicas in ours else replicas,
            recorded=(owners, ours[0] if len(ours) == 1 else None),
            floor=floor,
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
    def is_marked(self) -> bool:
        return self.recorded != (None, None) or names.SCALED in self.labels

    @property
    def is_paused(self) -> bool:
        """Suspended, and not by us."""
        return self.is_suspended and self.recorded[1] != 0

    @property
    def wish(self) -> object:
        """What its owner wants of it."""
        return self.uid, self.owners, self.is_paused

    def stands_at(self, size: int | None) -> bool:
        """None is as its owner wants it, with nothing of ours on it."""
        if size is None:
            return not self.is_marked and self.replicas == self.owners
        return self.size == size and self.recorded == (self.owners, size) and names.SCALED in self.labels


def _counts(text: str) -> list[int]:
    return [int(part) for part in text.split(",", 2) if _COUNT.fullmatch(part)]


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
            gpus=gpus_in(_requests(seen)),
            is_queued=spec.suspend
            and seen.metadata.generation == 1
            and KUEUE_LABEL not in seen.metadata.labels,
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


def _requests(seen: Scalable) -> requests.Amounts:
    """In a template, a limit has not yet become the request."""
    total: dict[str, int] = {}
    for container in seen.spec.template.spec.containers:
        for name, amount in requests.amounts(
            container.resources.limits | container.resources.requests
        ).items():
            total[name] = total.get(name, 0) + amount
    return total


def _progress(text: str) -> float | None:
    if parts := _PROGRESS.fullmatch(text.strip().lower()):
        with suppress(ValueError, ZeroDivisionError):
            share = float(parts[1]) / (100 if parts[2] == "%" else float((parts[2] or "/1")[1:]))
            return share if 0 <= share <= 1 else None
    return None
