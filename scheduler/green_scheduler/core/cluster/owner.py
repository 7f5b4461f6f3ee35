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
from green_scheduler.core.cluster.selectors import Selector, equal_to, label_selector
from green_scheduler.core.deferral.cron import Cron
from green_scheduler.core.deferral.exemptions import exemption

_SCHEDULED_AT = "batch.kubernetes.io/cronjob-scheduled-timestamp"
_STAMP = re.compile(r"(-[0-9]{6,})+$")
_NONE: dict[str, str] = {}
_NO_SETTINGS = (names.PLANNED_START, names.PROGRESS, names.CHECKPOINTS, names.OWNER_REPLICAS, names.SCALED_TO)
_SCALED = "a CarbonAwareScaler chooses when it runs"


def our_annotations(annotations: dict[str, str]) -> dict[str, str]:
    """Without the planned start and the scalers', whose writing is no news."""
    ours = {
        intern(key): value
        for key, value in annotations.items()
        if key.startswith(names.PREFIX) and key not in _NO_SETTINGS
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
    scheduled: float  # when its CronJob meant it to run
    has_run: bool
    has_ended: bool

    @classmethod
    def of(cls, workload: Workload) -> Self:
        metadata, spec, status = workload.metadata, workload.spec, workload.status
        owner = metadata.controller
        width = max(min(spec.parallelism, spec.completions or spec.parallelism), 1)
        name = f"CronJob/{owner.name}" if owner and is_batch(owner, "CronJob") else f"Job/{stem(metadata)}"
        created = moment(metadata.creation_timestamp) or 0.0
        return cls(
            family=f"{metadata.namespace}/{name}",
            width=width,
            waves=max(math.ceil((spec.completions or width) / width), 1),
            scheduled=min(moment(metadata.annotations.get(_SCHEDULED_AT)) or created, created),
            has_run=status.succeeded > 0,  # a pod that is deleted while it waits counts as failed
            has_ended=any(c.type in ("Complete", "Failed") and c.status == "True" for c in status.conditions),
        )


@dataclass(frozen=True, slots=True)
class Owner:
    uid: str
    created: float
    annotations: dict[str, str]
    owner: OwnerReference | None
    replicas: Selector  # selects its pods, if it is a kind whose pods are spread by default
    exemption: str | None
    killed_at: float | None  # by its activeDeadlineSeconds
    job: Job | None
    cron: Cron | None

    @classmethod
    def of(cls, kind: str, workload: Workload) -> Self:
        metadata, spec = workload.metadata, workload.spec
        created, allowed = moment(metadata.creation_timestamp) or 0.0, spec.active_deadline_seconds
        cron = Cron(spec.schedule, spec.time_zone, overlaps=spec.concurrency_policy == "Allow")
        return cls(
            uid=metadata.uid,
            created=created,
            annotations=our_annotations(metadata.annotations),
            owner=metadata.controller,
            replicas=_replicas(kind, spec.selector),
            exemption=_SCALED if names.SCALED in metadata.labels else exemption(metadata),
            killed_at=None if allowed is None else (moment(workload.status.start_time) or created) + allowed,
            job=Job.of(workload) if kind == "Job" else None,
            cron=cron if kind == "CronJob" else None,
        )


def _replicas(kind: str, selector: object) -> Selector:
    # A custom kind can have one of these names, and any selector.
    with suppress(msgspec.ValidationError):
        if kind == "ReplicationController":
            return equal_to(msgspec.convert(selector, dict[str, str]))
        if kind in ("ReplicaSet", "StatefulSet"):
            return label_selector(msgspec.convert(selector, LabelSelector))
    return ()
