"""A Pod."""

from msgspec import field

from green_api.objects.meta import Metadata, Part
from green_api.objects.node import NodeSelector, NodeSelectorTerm


class Present(Part):
    """A field of which we only need to know that it is there."""


class Resources(Part):
    requests: dict[str, str] = {}
    limits: dict[str, str] = {}


class Port(Part):
    name: str = ""
    container_port: int = 0
    host_port: int = 0
    host_ip: str = field(default="", name="hostIP")
    protocol: str = "TCP"


class Container(Part):
    name: str = ""
    resources: Resources = field(default_factory=Resources)
    ports: tuple[Port, ...] = ()
    restart_policy: str = ""

    @property
    def is_sidecar(self) -> bool:
        """Asked of an init container: whether it keeps running beside the others."""
        return self.restart_policy == "Always"


class Toleration(Part):
    key: str = ""
    operator: str = "Equal"
    value: str = ""
    effect: str = ""


class PreferredNodes(Part):
    weight: int
    preference: NodeSelectorTerm


class NodeAffinity(Part):
    required: NodeSelector | None = field(default=None, name="requiredDuringSchedulingIgnoredDuringExecution")
    preferred: tuple[PreferredNodes, ...] = field(
        default=(), name="preferredDuringSchedulingIgnoredDuringExecution"
    )


class PodAffinity(Part):
    required: tuple[Present, ...] = field(default=(), name="requiredDuringSchedulingIgnoredDuringExecution")


class Affinity(Part):
    node_affinity: NodeAffinity | None = None
    pod_affinity: PodAffinity | None = None
    pod_anti_affinity: PodAffinity | None = None


class SpreadConstraint(Part):
    when_unsatisfiable: str


class Volume(Part):
    persistent_volume_claim: Present | None = None
    ephemeral: Present | None = None
    csi: Present | None = None
    gce_persistent_disk: Present | None = None
    aws_elastic_block_store: Present | None = None
    azure_disk: Present | None = None
    iscsi: Present | None = None
    rbd: Present | None = None


class PodSpec(Part):
    node_name: str = ""
    scheduler_name: str = "default-scheduler"
    priority: int = 0
    restart_policy: str = "Always"
    containers: tuple[Container, ...] = ()
    init_containers: tuple[Container, ...] = ()
    resources: Resources | None = None
    overhead: dict[str, str] = {}
    node_selector: dict[str, str] = {}
    affinity: Affinity | None = None
    tolerations: tuple[Toleration, ...] = ()
    topology_spread_constraints: tuple[SpreadConstraint, ...] = ()
    volumes: tuple[Volume, ...] = ()
    scheduling_gates: tuple[Present, ...] = ()
    resource_claims: tuple[Present, ...] = ()


class Condition(Part):
    type: str
    status: str = ""
    reason: str = ""
    message: str = ""


class ContainerStatus(Part):
    name: str
    resources: Resources | None = None
    allocated_resources: dict[str, str] = {}


class PodStatus(Part):
    phase: str = "Pending"
    pod_ip: str = field(default="", name="podIP")
    conditions: tuple[Condition, ...] = ()
    container_statuses: tuple[ContainerStatus, ...] = ()
    init_container_statuses: tuple[ContainerStatus, ...] = ()

    def condition(self, name: str) -> Condition | None:
        return next((condition for condition in self.conditions if condition.type == name), None)


class Pod(Part):
    metadata: Metadata
    spec: PodSpec
    status: PodStatus = field(default_factory=PodStatus)
