"""A pod's owner as the rules see it."""

import math
import re
from contextlib import suppress
from dataclasses import dataclass
from sys import intern
from typing import NamedTuple, Self

import msgspec

from green_api import names
from green_api.objects.meta import LabelSelector, Metadata, OwnerReference
from green_api.objects.workload import Workload
from green_api.times import moment
from green_scheduler.core.model import owner_kinds
from green_scheduler.core.model.cron import Cron
from green_scheduler.core.model.owner_kinds import RECURRING, TimeLimit
from green_scheduler.core.model.reasons import NotDeferred, Reason
from green_scheduler.core.model.selectors import Selector, equal_to, label_selector

KUEUE_GATE = "kueue.x-k8s.io/admission"

_KUEUE_MARKS = tuple(f"kueue.x-k8s.io/{name}" for name in ("queue-name", "managed", "podset", "workload"))


def exemption(metadata: Metadata) -> Reason | None:
    """Why the object's pods never wait. Kueue lets a pod exist, or lifts its gate, only on admission."""
    annotations, labels = metadata.annotations, metadata.labels
    if "helm.sh/hook" in annotations:
        return NotDeferred.HELM_HOOK()
    if "argocd.argoproj.io/hook" in annotations:
        return NotDeferred.ARGO_CD_HOOK()
    if annotations.get("cronjob.kubernetes.io/instantiate") == "manual":
        return NotDeferred.STARTED_BY_HAND()
    if any(mark in labels or mark in annotations for mark in _KUEUE_MARKS):
        return NotDeferred.ADMITTED_BY_KUEUE()
    return None


# Our prefix, and its likely misspellings, which must draw a complaint rather than be ignored.
_PREFIX = re.compile(r"green[-_.]?scheduler[.a-z0-9]*/", re.IGNORECASE)
_STAMP = re.compile(r"(-[0-9]{6,})+$")
_NONE: dict[str, str] = {}
_NO_SETTINGS = (names.PLANNED_START, names.PROGRESS, names.CHECKPOINTS, names.OWNER_REPLICAS, names.SCALED_TO)


def our_annotations(annotations: dict[str, str]) -> dict[str, str]:
    """Without the planned start and the scalers', whose writing is no news."""
    ours = {
        intern(key): value
        for key, value in annotations.items()
        if _PREFIX.match(key) and key not in _NO_SETTINGS
    }
    return ours or _NONE


def stem(metadata: Metadata) -> str:
    """What the names of its runs have in common."""
    return intern(metadata.generate_name.rstrip("-") or _STAMP.sub("", metadata.name))


def is_batch(reference: OwnerReference | None, kind: str) -> bool:
    """Other APIs have kinds of the same names."""
    return reference is not None and reference.kind == kind and reference.api_version == "batch/v1"


class Job(NamedTuple):
    family: str  # the same for all runs of one thing
    width: int  # how many pods run at once
    waves: int  # and how many times over
    has_run: bool
    has_done_pods: bool  # some have succeeded, or failed for good, and will not be replaced
    has_ended: bool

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
        )


@dataclass(frozen=True, slots=True)
class Owner:
    uid: str
    created: float
    scheduled: float  # when its own owner's schedule meant it to run; else when it was created
    annotations: dict[str, str]
    owner: OwnerReference | None
    replicas: Selector  # selects its pods, if it is a kind whose pods are spread by default
    exemption: Reason | None
    limits: tuple[TimeLimit, ...]
    job: Job | None
    cron: Cron | None

    @classmethod
    def of(cls, kind: str, workload: Workload) -> Self:
        metadata, spec = workload.metadata, workload.spec
        created = moment(metadata.creation_timestamp) or 0.0
        return cls(
            uid=metadata.uid,
            created=created,
            scheduled=owner_kinds.scheduled_at(metadata, created),
            annotations=our_annotations(metadata.annotations),
            owner=owner_kinds.parent_of(metadata),
            replicas=_replicas(kind, spec.selector),
            exemption=_exemption(kind, workload),
            limits=owner_kinds.time_limits(kind, workload, created),
            job=Job.of(workload) if kind == "Job" else None,
            cron=owner_kinds.cron_of(kind, spec),
        )

    @property
    def killed_at(self) -> float | None:
        return min((limit.at for limit in self.limits if not limit.is_for_start), default=None)


def _exemption(kind: str, workload: Workload) -> Reason | None:
    if names.SCALED in workload.metadata.labels:
        return NotDeferred.SCALED()
    if kind == "Pod" and workload.spec.node_name:  # A Spark driver would sit idle while its executors waited.
        return NotDeferred.OWNER_POD_STARTED()
    return exemption(workload.metadata)


def _replicas(kind: str, selector: object) -> Selector:
    # A custom kind can have one of these names, and any selector.
    with suppress(msgspec.ValidationError):
        if kind == "ReplicationController":
            return equal_to(msgspec.convert(selector, dict[str, str]))
        if kind in ("ReplicaSet", "StatefulSet"):
            return label_selector(msgspec.convert(selector, LabelSelector))
    return ()


class Chain(NamedTuple):
    """The owners from the nearest up, as far as they are known."""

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
        return next((each for each in self.owners if each[1].cron or each[0].kind in RECURRING), None)

    @property
    def run(self) -> "Chain":
        """The owners that belong to this one run: those below the recurring one, or else all."""
        if recurring := self.recurring:
            return Chain(self.owners[: self.owners.index(recurring)])
        return Chain(self.owners) if self.missing and self.missing.kind in RECURRING else self
