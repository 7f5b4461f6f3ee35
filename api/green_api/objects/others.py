"""Kinds of which we read a field or two."""

from msgspec import field

from green_api.objects.meta import LabelSelector, Metadata, Part
from green_api.objects.pod import ContainerStatus, PodSpec, Toleration


class ConfigMap(Part):
    metadata: Metadata
    data: dict[str, str] = {}
    binary_data: dict[str, bytes] = {}


class Namespace(Part):
    metadata: Metadata


class LeaseSpec(Part):
    holder_identity: str = ""
    lease_duration_seconds: int = 0
    renew_time: str | None = None


class Lease(Part):
    """An installation of the scheduler shows with one that it exists."""

    metadata: Metadata
    spec: LeaseSpec = field(default_factory=LeaseSpec)


class ServiceSpec(Part):
    selector: dict[str, str] = {}
    cluster_ip: str = field(default="", name="clusterIP")


class Service(Part):
    metadata: Metadata
    spec: ServiceSpec = field(default_factory=ServiceSpec)


class BudgetSpec(Part):
    selector: LabelSelector | None = None


class BudgetStatus(Part):
    disruptions_allowed: int = 0
    current_healthy: int = 0
    desired_healthy: int = 0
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


class ScopeExpression(Part):
    scope_name: str
    operator: str = "Exists"
    values: tuple[str, ...] = ()


class ScopeSelector(Part):
    match_expressions: tuple[ScopeExpression, ...] = ()


class QuotaSpec(Part):
    scopes: tuple[str, ...] = ()
    scope_selector: ScopeSelector = field(default_factory=ScopeSelector)


class QuotaStatus(Part):
    hard: dict[str, str] = {}
    used: dict[str, str] = {}


class ResourceQuota(Part):
    metadata: Metadata
    spec: QuotaSpec = field(default_factory=QuotaSpec)
    status: QuotaStatus = field(default_factory=QuotaStatus)


class Outcome(Part):
    phase: str = ""
    reason: str = ""
    message: str = ""
    start_time: str | None = None
    container_statuses: tuple[ContainerStatus, ...] = ()
    init_container_statuses: tuple[ContainerStatus, ...] = ()

    @property
    def finished_at(self) -> str | None:
        ends = (each.state.terminated for each in self.container_statuses if each.state)
        return max((end.finished_at for end in ends if end and end.finished_at), default=None)


class RuntimeScheduling(Part):
    node_selector: dict[str, str] = {}
    tolerations: tuple[Toleration, ...] = ()


class RuntimeOverhead(Part):
    pod_fixed: dict[str, str] = {}


class RuntimeClass(Part):
    metadata: Metadata
    scheduling: RuntimeScheduling = field(default_factory=RuntimeScheduling)
    overhead: RuntimeOverhead = field(default_factory=RuntimeOverhead)


class EndedPod(Part):
    """A pod that has succeeded or failed, and takes no room."""

    metadata: Metadata
    spec: PodSpec = field(default_factory=PodSpec)
    status: Outcome = field(default_factory=Outcome)


class ServiceReference(Part):
    namespace: str
    name: str


class WebhookClientConfig(Part):
    ca_bundle: bytes = b""
    service: ServiceReference | None = None


class Webhook(Part):
    name: str
    client_config: WebhookClientConfig
    failure_policy: str = "Fail"


class WebhookConfiguration(Part):
    webhooks: tuple[Webhook, ...] = ()
