"""CarbonPolicy. Nothing here has a default, so that what one policy leaves out comes from the next."""

from typing import Annotated, Literal

from pydantic import Field

from green_api.kube import kinds
from green_api.resources.common import (
    AGE,
    READY,
    READY_MESSAGE,
    Column,
    ConfigurationStatus,
    LabelSelector,
    Model,
    Priority,
    Resource,
)

Pinning = Literal["Never", "Auto", "Always"]
Architecture = Literal["amd64", "arm64", "arm", "386", "ppc64le", "s390x", "riscv64", "loong64"]


class Placement(Model):
    """How a node is chosen among those that fit."""

    strategy: Literal["Emissions"] | None = None
    """Emissions, the default, takes the node on which the pod adds the fewest grams."""
    headroom_percent: Annotated[float, Field(ge=0, le=100)] | None = None
    """A node with less of its CPU free ranks behind the others. The default is 20."""
    default_architectures: Annotated[tuple[Architecture, ...], Field(max_length=8)] | None = None
    """Where a pod that says nothing of architecture goes whenever such a node fits.
    The default is [amd64]; an empty list means anywhere."""


class Cores(Model):
    """How CPUs are chosen on the node."""

    pinning: Pinning | None = None
    """Auto, the default, pins only pods that a pin cannot hurt. Always pins every pod, and Never none."""
    temperature_weight: Annotated[float, Field(ge=0, le=1)] | None = None
    """How much a core's coolness counts against its idleness. The default is 0.65."""


class Queue(Model):
    """The order in which waiting pods are placed. Only the cluster's policy can set it."""

    order: Literal["Arrival"] | None = None
    """Arrival, the default, goes by priority and then age, and passes over what does not fit."""


class Limits(Model):
    """The most that an annotation or a policy can ask for. Only the cluster's policy can set them."""

    pinning: Pinning | None = None
    """Auto turns a request for Always into Auto; Never turns pinning off. The default is Always."""


class CarbonPolicySpec(Model):
    """Settings for the pods that the policy selects. An annotation on a pod or its owners overrides them."""

    pod_selector: LabelSelector = LabelSelector()
    """The pods that it speaks for. Absent or empty: all."""
    priority: Priority = 0
    """Of several policies that select a pod, the highest priority wins, then the first name."""
    mode: Literal["Enforce"] | None = None
    """Enforce, the default, acts on what is decided."""
    placement: Placement = Placement()
    cores: Cores = Cores()
    queue: Queue | None = None
    limits: Limits | None = None


class CarbonPolicy(Resource):
    """Steers its namespace's pods. The one named default in the scheduler's namespace is the cluster's."""

    api = kinds.CARBON_POLICIES
    namespaced = True
    columns = (
        Column("Pinning", "string", ".spec.cores.pinning"),
        Column("Headroom", "number", ".spec.placement.headroomPercent"),
        Column("Priority", "integer", ".spec.priority"),
        READY,
        AGE,
        READY_MESSAGE,
    )

    spec: CarbonPolicySpec = CarbonPolicySpec()
    status: ConfigurationStatus = ConfigurationStatus()
