"""Anything that can own a pod. A field that its kind lacks keeps its default."""

from contextlib import suppress
from typing import Any, TypeVar

import msgspec
from msgspec import field

from green_api.objects.meta import Condition, Metadata, Part

P = TypeVar("P", bound=Part)


class TemplateSpec(Part):
    node_name: str = ""


class PodTemplate(Part):
    metadata: Metadata = field(default_factory=Metadata)
    spec: TemplateSpec | None = None


class JobTemplate(Part):
    metadata: Metadata = field(default_factory=Metadata)
    spec: "WorkloadSpec | None" = None


class ArgoTemplate(Part):
    pending_timeout: str = ""


class KubeflowRunPolicy(Part):
    active_deadline_seconds: int | None = None


class TektonTimeouts(Part):
    pipeline: str = ""
    tasks: str = ""
    final: str = field(default="", name="finally")


class PodConditionPattern(Part):
    type: str = ""
    status: str = "True"


class FailureRule(Part):
    action: str = ""
    on_pod_conditions: tuple[PodConditionPattern, ...] | None = None


class PodFailurePolicy(Part):
    rules: tuple[FailureRule, ...] = ()


class WorkloadSpec(Part):
    selector: Any = None  # its form depends on the kind
    template: PodTemplate = field(default_factory=PodTemplate)
    replicas: int = 1
    pod_failure_policy: PodFailurePolicy | None = None
    active_deadline_seconds: int | None = None
    parallelism: int = 1
    completions: int | None = None
    schedule: str = ""
    time_zone: str | None = None
    concurrency_policy: str = "Allow"
    job_template: JobTemplate | None = None
    node_name: str = ""  # of a Pod, such as a Spark driver, that owns others
    # Argo
    schedules: tuple[str, ...] = ()
    timezone: str | None = None
    templates: tuple[ArgoTemplate, ...] = ()
    template_defaults: ArgoTemplate | None = None
    # Kubeflow
    run_policy: KubeflowRunPolicy | None = None
    # Ray
    pre_running_deadline_seconds: int | None = None
    # Tekton
    timeout: str = ""
    timeouts: TektonTimeouts | None = None


class WorkloadStatus(Part):
    start_time: str | None = None
    completion_time: str | None = None
    replicas: int = 0
    updated_replicas: int = 0
    update_revision: str = ""
    succeeded: int = 0
    failed_indexes: str = ""
    conditions: tuple[Condition, ...] = ()
    # Argo
    started_at: str | None = None
    stored_workflow_template_spec: WorkloadSpec | None = None
    stored_templates: dict[str, ArgoTemplate] = {}


class Workload(Part):
    metadata: Metadata
    spec: WorkloadSpec = field(default_factory=WorkloadSpec)
    status: WorkloadStatus = field(default_factory=WorkloadStatus)


class _Unfamiliar(Part):
    metadata: Metadata
    spec: Any = None
    status: Any = None


def decode(reply: bytes) -> Workload:
    """A custom kind may give one of these names another form. That must not hide its deadline from us."""
    try:
        return msgspec.json.decode(reply, type=Workload)
    except msgspec.ValidationError:
        found = msgspec.json.decode(reply, type=_Unfamiliar)
        return Workload(
            found.metadata, _familiar(found.spec, WorkloadSpec), _familiar(found.status, WorkloadStatus)
        )


def _familiar(fields: object, model: type[P]) -> P:
    """Only those of the fields that have the form that we expect."""
    kept = {}
    for name, value in fields.items() if isinstance(fields, dict) else ():
        with suppress(msgspec.ValidationError):
            msgspec.convert({name: value}, model, strict=False)
            kept[name] = value
    return msgspec.convert(kept, model, strict=False)
