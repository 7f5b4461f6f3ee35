"""Anything that can own a pod. A field that its kind lacks keeps its default."""

from typing import Any

import msgspec
from msgspec import field

from green_api.objects.meta import Condition, Metadata, Part


class PodTemplate(Part):
    metadata: Metadata = field(default_factory=Metadata)


class JobTemplate(Part):
    metadata: Metadata = field(default_factory=Metadata)
    spec: "WorkloadSpec | None" = None


class WorkloadSpec(Part):
    selector: Any = None  # its form depends on the kind
    template: PodTemplate = field(default_factory=PodTemplate)
    active_deadline_seconds: int | None = None
    parallelism: int = 1
    completions: int | None = None
    schedule: str = ""
    time_zone: str | None = None
    concurrency_policy: str = "Allow"
    job_template: JobTemplate | None = None


class WorkloadStatus(Part):
    start_time: str | None = None
    completion_time: str | None = None
    succeeded: int = 0
    conditions: tuple[Condition, ...] = ()


class Workload(Part):
    metadata: Metadata
    spec: WorkloadSpec = field(default_factory=WorkloadSpec)
    status: WorkloadStatus = field(default_factory=WorkloadStatus)


class _Unfamiliar(Part):
    metadata: Metadata


def decode(reply: bytes) -> Workload:
    """A custom kind may give any of these names another form. Only its metadata is then read."""
    try:
        return msgspec.json.decode(reply, type=Workload)
    except msgspec.ValidationError:
        return Workload(msgspec.json.decode(reply, type=_Unfamiliar).metadata)
