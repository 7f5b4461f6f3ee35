"""A Pod."""

from msgspec import field

from green_api.objects.meta import Condition, LabelSelector, Metadata, Part
from green_api.objects.node import NodeSelector, NodeSelectorTerm
from green_api.objects.storage import DiskSources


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


class RestartRule(Part):
    action: str = ""


class VolumeMount(Part):
    bind_mount_options: tuple[str, ...] = ()


class Container(Part):
    name: str = ""
    image: str = ""
    resources: Resources = field(default_factory=Resources)
    ports: tuple[Port, ...] = ()
    restart_policy: str = ""
    restart_policy_rules: tuple[RestartRule, ...] = ()
    volume_mounts: tuple[VolumeMount, ...] = ()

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


class PodAffinityTerm(Part):
    topology_key: str
    label_selector: LabelSelector | None = None
    namespaces: tuple[str, ...] = ()
    namespace_selector: LabelSelector | None = None


class PreferredPods(Part):
    weight: int
    pod_affinity_term: PodAffinityTerm


class PodAffinity(Part):
    required: tuple[PodAffinityTerm, ...] = field(
        default=(), name="requiredDuringSchedulingIgnoredDuringExecution"
    )
    preferred: tuple[PreferredPods, ...] = field(
        default=(), name="preferredDuringSchedulingIgnoredDuringExecution"
    )


class Affinity(Part):
    node_affinity: NodeAffinity | None = None
    pod_affinity: PodAffinity | None = None
    pod_anti_affinity: PodAffinity | None = None


class SpreadConstraint(Part):
    max_skew: int
    topology_key: str
    when_unsatisfiable: str
    label_selector: LabelSelector | None = None
    match_label_keys: tuple[str, ...] = ()
    min_domains: int = 1
    node_affinity_policy: str = "Honor"
    node_taints_policy: str = "Ignore"


class ClaimSource(Part):
    claim_name: str


class EmptyDir(Part):
    medium: str = ""


class Volume(DiskSources):
    name: str = ""
    persistent_volume_claim: ClaimSource | None = None
    ephemeral: Present | None = None
    empty_dir: EmptyDir | None = None
    host_path: Present | None = None


class Gate(Part):
    name: str


class PodResourceClaim(Part):
    """One of the two names is set. In the status, no name means that the pod needs no claim."""

    name: str = ""
    resource_claim_name: str = ""
    resource_claim_template_name: str = ""


class PodSpec(Part):
    node_name: str = ""
    scheduler_name: str = "default-scheduler"
    priority: int = 0
    priority_class_name: str = ""
    preemption_policy: str = "PreemptLowerPriority"
    restart_policy: str = "Always"
    active_deadline_seconds: float | None = None
    containers: tuple[Container, ...] = ()
    init_containers: tuple[Container, ...] = ()
    resources: Resources | None = None
    overhead: dict[str, str] = {}
    node_selector: dict[str, str] = {}
    affinity: Affinity | None = None
    tolerations: tuple[Toleration, ...] = ()
    topology_spread_constraints: tuple[SpreadConstraint, ...] = ()
    volumes: tuple[Volume, ...] = ()
    scheduling_gates: tuple[Gate, ...] = ()
    resource_claims: tuple[PodResourceClaim, ...] = ()
    host_network: bool = False
    host_users: bool | None = None
    scheduling_group: Present | None = None
    workload_ref: Present | None = None  # what Kubernetes 1.35 calls the scheduling group


class Termination(Part):
    reason: str = ""
    finished_at: str | None = None


class ContainerState(Part):
    terminated: Termination | None = None


class ContainerStatus(Part):
    name: str = ""
    state: ContainerState | None = None
    last_state: ContainerState | None = None
    resources: Resources | None = None
    allocated_resources: dict[str, str] = {}


class PodStatus(Part):
    phase: str = "Pending"
    reason: str = ""
    nominated_node_name: str = ""
    start_time: str | None = None
    pod_ip: str = field(default="", name="podIP")
    conditions: tuple[Condition, ...] = ()
    container_statuses: tuple[ContainerStatus, ...] = ()
    init_container_statuses: tuple[ContainerStatus, ...] = ()
    resources: Resources | None = None
    allocated_resources: dict[str, str] = {}
    resource_claim_statuses: tuple[PodResourceClaim, ...] = ()

    def condition(self, name: str) -> Condition | None:
        return next((condition for condition in self.conditions if condition.type == name), None)


class Pod(Part):
    metadata: Metadata
    spec: PodSpec
    status: PodStatus = field(default_factory=PodStatus)
