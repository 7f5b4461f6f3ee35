"""Kueue's objects at `v1beta2`, with only the fields that we read, and the names that it shares with us."""

from collections.abc import Iterable, Mapping

from msgspec import field

from green_api import names
from green_api.objects.meta import Metadata, OwnerReference, Part
from green_api.objects.node import Taint
from green_api.objects.pod import PodSpec, Toleration
from green_api.times import moment

GROUP = "kueue.x-k8s.io"
API_VERSION = f"{GROUP}/v1beta2"

# Kueue's labels and annotations.
QUEUE_NAME = f"{GROUP}/queue-name"
GATED_BY = f"{GROUP}/admission-gated-by"  # a list with commas, which other controllers share
MULTIKUEUE_ORIGIN = f"{GROUP}/multikueue-origin"  # a label on a worker's copy of a Job or Workload
MULTIKUEUE_CONTROLLER = f"{GROUP}/multikueue"

# What administrators write to mean us.
GATE = names.PREFIX + "carbon"
CHECK_CONTROLLER = names.PREFIX + "carbon"
DISPATCHER = names.PREFIX + "dispatcher"

MAX_NOMINATED = 20

# A custom resource keeps a quantity as it was written, which may be as a number.
Quantity = str | int


def gates_in(annotations: Mapping[str, str]) -> list[str]:
    """The admission gates of a Job or Workload with these annotations."""
    return [gate for each in annotations.get(GATED_BY, "").split(",") if (gate := each.strip())]


def without_our_gate(annotations: Mapping[str, str]) -> str | None:
    """The value of `GATED_BY` with only the other controllers' gates. None if there are none."""
    return ",".join(gate for gate in gates_in(annotations) if gate != GATE) or None


def with_nominated(standing: Iterable[str], more: Iterable[str]) -> tuple[str, ...]:
    """The nominated clusters with these added, as far as there is room.

    None is ever taken off the list. Its worker may have admitted the Workload just now, and Kueue would then
    run the Job there, but never be able to record that.
    """
    return tuple(dict.fromkeys((*standing, *more)))[:MAX_NOMINATED]


class KueueCondition(Part):
    type: str
    status: str = ""
    reason: str = ""
    message: str = ""
    last_transition_time: str | None = None


class ConditionStatus(Part):
    conditions: tuple[KueueCondition, ...] = ()

    def condition(self, name: str) -> KueueCondition | None:
        return next((each for each in self.conditions if each.type == name), None)

    def is_true(self, name: str) -> bool:
        return any(each.type == name and each.status == "True" for each in self.conditions)

    def true_since(self, name: str) -> float | None:
        """When the condition became true, or None if it is not."""
        found = self.condition(name)
        return moment(found.last_transition_time) if found and found.status == "True" else None


# Workloads.


class PodSetTemplate(Part):
    metadata: Metadata = field(default_factory=Metadata)
    spec: PodSpec = field(default_factory=PodSpec)


class KueuePodSet(Part):
    name: str = "main"
    count: int = 1
    min_count: int | None = None
    template: PodSetTemplate = field(default_factory=PodSetTemplate)


class KueueWorkloadSpec(Part):
    pod_sets: tuple[KueuePodSet, ...] = ()
    queue_name: str = ""  # a LocalQueue of its namespace
    priority: int = 0
    active: bool = True
    maximum_execution_time_seconds: int | None = None


class PodSetAssignment(Part):
    name: str = "main"
    flavors: dict[str, str] = {}  # by resource
    resource_usage: dict[str, Quantity] = {}
    count: int | None = None


class Admission(Part):
    cluster_queue: str = ""
    pod_set_assignments: tuple[PodSetAssignment, ...] = ()


class PodSetUpdate(Part):
    """What a check adds to the pods of one set. To change a key that they have fails the admission."""

    name: str
    labels: dict[str, str] = {}
    annotations: dict[str, str] = {}
    node_selector: dict[str, str] = {}


class CheckState(Part):
    name: str
    state: str = ""  # Pending, Ready, Retry or Rejected
    message: str = ""
    last_transition_time: str | None = None
    pod_set_updates: tuple[PodSetUpdate, ...] = ()


class KueueWorkloadStatus(ConditionStatus):
    admission: Admission | None = None
    admission_checks: tuple[CheckState, ...] = ()
    nominated_cluster_names: tuple[str, ...] = ()
    cluster_name: str = ""


class KueueWorkload(Part):
    """Kueue's record of one Job, JobSet or the like. Of its owner's annotations it has only the gates."""

    metadata: Metadata
    spec: KueueWorkloadSpec = field(default_factory=KueueWorkloadSpec)
    status: KueueWorkloadStatus = field(default_factory=KueueWorkloadStatus)
    api_version: str = API_VERSION

    @property
    def owner(self) -> OwnerReference | None:
        """What it stands for. The Workload of a group of plain pods has each as an owner: the first one."""
        return self.metadata.controller or next(iter(self.metadata.owner_references), None)

    @property
    def has_our_gate(self) -> bool:
        return GATE in gates_in(self.metadata.annotations)

    @property
    def is_worker_copy(self) -> bool:
        """Whether a MultiKueue manager has sent it here."""
        return MULTIKUEUE_ORIGIN in self.metadata.labels

    @property
    def is_finished(self) -> bool:
        return self.status.is_true("Finished")

    @property
    def is_admitted(self) -> bool:
        return self.status.is_true("Admitted")

    @property
    def reserved_at(self) -> float | None:
        """Since when it has held its present quota. None if it holds none."""
        return self.status.true_since("QuotaReserved")

    @property
    def awaits_checks(self) -> bool:
        """Whether it holds quota and is not admitted yet. Only then may a check or a dispatcher act."""
        is_true = self.status.is_true
        is_over = is_true("Admitted") or is_true("Finished") or is_true("Evicted")
        is_wanted = self.spec.active and not self.metadata.deletion_timestamp
        return is_true("QuotaReserved") and is_wanted and not is_over

    def check(self, name: str) -> CheckState | None:
        return next((each for each in self.status.admission_checks if each.name == name), None)


class OtherVersionWorkload(Part):
    """A Workload of a Kueue that does not serve our version. Only its metadata is sure to mean the same."""

    metadata: Metadata
    api_version: str


# Queues and their quota.


class ResourceQuota(Part):
    name: str
    nominal_quota: Quantity = "0"
    borrowing_limit: Quantity | None = None  # None: it may borrow all that its cohort has
    lending_limit: Quantity | None = None


class FlavorQuotas(Part):
    name: str
    resources: tuple[ResourceQuota, ...] = ()


class ResourceGroup(Part):
    covered_resources: tuple[str, ...] = ()
    flavors: tuple[FlavorQuotas, ...] = ()


class CheckRule(Part):
    name: str
    on_flavors: tuple[str, ...] = ()  # none means all


class ChecksStrategy(Part):
    admission_checks: tuple[CheckRule, ...] = ()


class ClusterQueueSpec(Part):
    resource_groups: tuple[ResourceGroup, ...] = ()
    cohort_name: str = ""
    queueing_strategy: str = "BestEffortFIFO"
    admission_checks_strategy: ChecksStrategy = field(default_factory=ChecksStrategy)
    stop_policy: str = "None"


class ClusterQueue(Part):
    metadata: Metadata
    spec: ClusterQueueSpec = field(default_factory=ClusterQueueSpec)
    status: ConditionStatus = field(default_factory=ConditionStatus)


class LocalQueueSpec(Part):
    cluster_queue: str = ""
    stop_policy: str = "None"


class LocalQueue(Part):
    metadata: Metadata
    spec: LocalQueueSpec = field(default_factory=LocalQueueSpec)


class ResourceFlavorSpec(Part):
    node_labels: dict[str, str] = {}
    node_taints: tuple[Taint, ...] = ()
    tolerations: tuple[Toleration, ...] = ()
    topology_name: str = ""  # set if Kueue itself chooses the nodes


class ResourceFlavor(Part):
    metadata: Metadata
    spec: ResourceFlavorSpec = field(default_factory=ResourceFlavorSpec)


# Admission checks, and MultiKueue.


class CheckParameters(Part):
    api_group: str = ""
    kind: str = ""
    name: str = ""


class AdmissionCheckSpec(Part):
    controller_name: str = ""
    parameters: CheckParameters | None = None


class AdmissionCheck(Part):
    metadata: Metadata
    spec: AdmissionCheckSpec = field(default_factory=AdmissionCheckSpec)
    status: ConditionStatus = field(default_factory=ConditionStatus)

    @property
    def is_ours(self) -> bool:
        return self.spec.controller_name == CHECK_CONTROLLER


class MultiKueueConfigSpec(Part):
    clusters: tuple[str, ...] = ()


class MultiKueueConfig(Part):
    metadata: Metadata
    spec: MultiKueueConfigSpec = field(default_factory=MultiKueueConfigSpec)


class MultiKueueCluster(Part):
    metadata: Metadata
    status: ConditionStatus = field(default_factory=ConditionStatus)

    @property
    def is_active(self) -> bool:
        """Whether the manager is connected to it."""
        return self.status.is_true("Active")
