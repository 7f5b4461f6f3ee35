"""Kinds of which we read a field or two."""

from typing import Any

from msgspec import field

from green_api.objects.meta import LabelSelector, Metadata, Part


class WorkloadSpec(Part):
    selector: Any = None  # its form depends on the kind


class Workload(Part):
    """Anything that can own a pod."""

    metadata: Metadata
    spec: WorkloadSpec = field(default_factory=WorkloadSpec)


class ConfigMap(Part):
    metadata: Metadata
    data: dict[str, str] = {}
    binary_data: dict[str, bytes] = {}


class Namespace(Part):
    metadata: Metadata


class ServiceSpec(Part):
    selector: dict[str, str] = {}


class Service(Part):
    metadata: Metadata
    spec: ServiceSpec = field(default_factory=ServiceSpec)


class BudgetSpec(Part):
    selector: LabelSelector | None = None


class BudgetStatus(Part):
    disruptions_allowed: int = 0
    disrupted_pods: dict[str, str] = {}


class PodDisruptionBudget(Part):
    metadata: Metadata
    spec: BudgetSpec = field(default_factory=BudgetSpec)
    status: BudgetStatus = field(default_factory=BudgetStatus)


class PodGroupSpec(Part):
    min_member: int = 1


class PodGroup(Part):
    """The kind of scheduler-plugins."""

    metadata: Metadata
    spec: PodGroupSpec = field(default_factory=PodGroupSpec)


class VolcanoPodGroup(PodGroup):
    pass


class Outcome(Part):
    phase: str = ""
    reason: str = ""
    message: str = ""


class EndedPod(Part):
    """A pod that has succeeded or failed, and takes no room."""

    metadata: Metadata
    status: Outcome = field(default_factory=Outcome)
