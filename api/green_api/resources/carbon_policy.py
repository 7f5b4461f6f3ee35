"""CarbonPolicy. Nothing here has a default, so that what one policy leaves out comes from the next."""

from typing import Annotated, Literal

from pydantic import Field

from green_api.kube import kinds
from green_api.money import DEFAULT_CURRENCY
from green_api.resources import common
from green_api.resources.grid_zone import GramsPerKwh, TokenRef, Url

Pinning = Literal["Never", "Auto", "Always"]
Architecture = Literal["amd64", "arm64", "arm", "386", "ppc64le", "s390x", "riscv64", "loong64"]

Strategy = Literal["Plan", "Drop", "Threshold"]
QueueOrder = Literal["Arrival", "FCFS", "Backfill", "SJF", "LJF", "MinMin", "DRF"]

_DURATION = r"0|([0-9]{1,9}(\.[0-9]{1,9})?(ms|[dhmsDHMS]))+"
Duration = Annotated[str, Field(max_length=32, pattern=f"^({_DURATION})$")]
KindName = Annotated[str, Field(max_length=317, pattern=r"^[A-Za-z][A-Za-z0-9]*(\.[-a-z0-9.]+)?$")]
SlowdownPercent = Annotated[float, Field(ge=0, le=100)]
NamespaceName = Annotated[str, Field(max_length=63, pattern=r"^[a-z0-9]([-a-z0-9]*[a-z0-9])?$")]

PlacementStrategy = Literal["Emissions", "Weighted", "TOPSIS", "FirstFit", "LeastAllocated", "MostAllocated"]
DEFAULT_WEIGHTS: dict[PlacementStrategy, dict[str, float]] = {
    "Weighted": {"efficiency": 0.35, "carbon": 0.30, "fit": 0.25, "renewable": 0.10},
    "TOPSIS": dict.fromkeys(("cpu", "memory", "disk", "power", "pods", "image"), 1.0),
}
Weights = Annotated[dict[str, Annotated[float, Field(ge=0, le=1000)]], Field(max_length=6)]


class Placement(common.Model):
    """How a node is chosen among those that fit."""

    model_config = common.checked_by(
        (
            "!has(self.weights) || has(self.strategy) && self.strategy in ['Weighted', 'TOPSIS']",
            "weights need the strategy Weighted or TOPSIS beside them",
        ),
        (
            "!has(self.weights) || self.weights.exists(name, self.weights[name] > 0.0)",
            "at least one weight must be above 0",
        ),
        *(
            (
                f"!has(self.weights) || !has(self.strategy) || self.strategy != '{strategy}'"
                f" || self.weights.all(name, name in {list(weights)})",
                f"the weights of {strategy} are {', '.join(weights)}",
            )
            for strategy, weights in DEFAULT_WEIGHTS.items()
        ),
    )

    strategy: PlacementStrategy | None = None
    """Emissions, the default, takes the node on which the pod adds the fewest grams. Weighted takes the best
    weighted sum of four terms. TOPSIS takes the node closest to the ideal, which packs nodes tightly.
    The rest take no account of carbon: FirstFit takes the first node by name, and LeastAllocated and
    MostAllocated are kube-scheduler's."""
    weights: Weights | None = None
    """For Weighted: efficiency, carbon, fit and renewable, by default 0.35, 0.30, 0.25 and 0.10. For TOPSIS:
    cpu, memory, disk, power, pods and image, by default equal. Only ratios count, and one left out is 0."""
    headroom_percent: Annotated[float, Field(ge=0, le=100)] | None = None
    """A node with less of its CPU free ranks behind the others. The default is 20."""
    default_architectures: Annotated[tuple[Architecture, ...], Field(max_length=8)] | None = None
    """Where a pod that says nothing of architecture goes whenever such a node fits.
    The default is [amd64]; an empty list means anywhere."""


class Cores(common.Model):
    """How CPUs are chosen on the node."""

    pinning: Pinning | None = None
    """Auto, the default, pins only pods that a pin cannot hurt. Always pins every pod, and Never none."""
    temperature_weight: Annotated[float, Field(ge=0, le=1)] | None = None
    """How much a core's coolness counts against its idleness, for a CPU-bound pod. The default is 0.65."""
    repinning: bool | None = None
    """Whether a pinned pod is moved off cores that stay hot, and a busy `Auto` pin rotates among idle cores.
    The default is true."""


class Deferral(common.Model):
    """When pods start."""

    max_delay: Annotated[str, Field(max_length=32, pattern=f"^([aA]uto|{_DURATION})$")] | None = None
    """How long the pods of a Job may wait for a cleaner hour, such as 4h or 1h30m, or auto.
    Any other pod must ask by annotation. By default nothing waits."""
    strategy: Strategy | None = None
    """Plan, the default, takes the start with the fewest forecast grams and with room. Drop waits for the low
    if the forecast falls by more than 20%. Threshold waits while the intensity is above a number."""
    min_saving_percent: Annotated[float, Field(ge=0, le=100)] | None = None
    """Under Plan, a pod that would save less at submission starts at once. The default is 1."""
    min_saving_grams: Annotated[float, Field(ge=0, le=1e9)] | None = None
    """A run that would save fewer grams by waiting starts at once. The default is 0.1 where only a policy
    grants the wait, and 0 where the workload asks for it by annotation."""
    threshold_grams_per_kwh: GramsPerKwh | None = None
    """The number for Threshold. The default is 200."""
    node_boot_time: Duration | None = None
    """Set it if an autoscaler adds nodes: a pod may then wait for an hour in which the nodes are full,
    and is released this long before its limit. Karpenter's nodes are recognised without it."""


class Power(common.Model):
    """How far pods may be slowed to save energy."""

    max_slowdown_percent: SlowdownPercent | None = None
    """How much longer a pod's work may take under a limit on its GPUs' power or its cores' clock: with 5, ten
    hours may become ten and a half. It leaves out latency-sensitive pods. By default no pod is slowed."""


class Queue(common.Model):
    """The order in which waiting pods are placed. Only the cluster's policy can set it."""

    order: QueueOrder | None = None
    """Priority always ranks first. Arrival, the default, then goes by age, and passes over what does not fit.
    Under FCFS nothing passes the oldest, and under Backfill only what will end before its room is whole.
    SJF and LJF go by the fewest and most CPUs, MinMin by the least work, onto the fastest node, and DRF by
    the namespace with the lowest dominant share."""
    aging_time: Duration | None = None
    """Under SJF, LJF, MinMin and DRF, how long the oldest waiting pod may be passed by newcomers before room
    is kept for it. Also how long it first holds the others while its room has no known time.
    The default is 4h."""


class Accounting(common.Model):
    """How the totals are grouped and priced. Only the cluster's policy can set it."""

    team_label: common.LabelKey | None = None
    """The label that names a pod's team, on the pod or else on its namespace. The default is team."""
    open_cost_currency: common.Currency | None = None
    """The currency in which OpenCost is set up, which its metric does not state. The default is USD."""


class Prometheus(common.Model):
    """Where OpenCost's prices of nodes are read from. Only the cluster's policy can set it."""

    url: Url
    """The base URL, such as http://prometheus-operated.monitoring:9090."""
    secret_ref: TokenRef | None = None


class Dispatch(common.Model):
    """Makes the scheduler MultiKueue's dispatcher, even if it is empty. Kueue's multiKueue.dispatcherName
    must be green-scheduler.io/dispatcher. Only the cluster's policy can set it."""

    next_cluster_after: Duration | None = None
    """How long the nominated clusters have to admit a Workload before the next cleanest is added. It is
    sooner when the Workload's latest start is near. The default is 5m."""


# Cloud Carbon Footprint's figure between large data centres.
KWH_PER_GIGABYTE = 0.001


class Network(common.Model):
    """What it takes to move data between grid zones. Only the cluster's policy can set it."""

    kwh_per_gigabyte: Annotated[float, Field(ge=0, le=10)] | None = None
    """The energy of moving a gigabyte, half of which counts at each end. The default is 0.001."""


class Limits(common.Model):
    """The most that an annotation or a policy can ask for. Only the cluster's policy can set them."""

    pinning: Pinning | None = None
    """Auto turns a request for Always into Auto; Never turns pinning off. The default is Always."""
    max_delay: Duration | None = None
    """The longest that any pod waits, whatever its delay or deadline. By default there is no limit."""
    max_slowdown_percent: SlowdownPercent | None = None
    """The most that any pod is slowed to save energy. 0 turns that off. By default there is no limit."""
    scalable_kinds: Annotated[tuple[KindName, ...], Field(max_length=32)] | None = None
    """What a CarbonAwareScaler may scale beside Deployments, StatefulSets and Jobs, each as Kind.group, such
    as Rollout.argoproj.io. The scheduler's role must allow it too."""
    enforce_namespaces: Annotated[tuple[NamespaceName, ...], Field(max_length=1000)] | None = None
    """The namespaces that the cluster's Observe leaves out. Their pods are under Enforce, unless a policy of
    their own says Observe."""


class CarbonPolicySpec(common.Model):
    """Settings for the pods that the policy selects. An annotation on a pod or its owners overrides them."""

    pod_selector: common.LabelSelector = common.LabelSelector()
    """The pods that it speaks for. Absent or empty: all."""
    priority: common.Priority = 0
    """Of several policies that select a pod, the highest priority wins, then the first name."""
    mode: Literal["Enforce", "Observe"] | None = None
    """Enforce, the default, acts on what is decided. Observe delays, pins, slows and scales nothing, and
    records in a PodCarbon what would have been done, for the pods of every scheduler. The cluster's Observe
    overrules a namespace's Enforce, except in limits.enforceNamespaces."""
    placement: Placement = Placement()
    cores: Cores = Cores()
    deferral: Deferral = Deferral()
    power: Power = Power()
    queue: Queue | None = None
    accounting: Accounting | None = None
    limits: Limits | None = None
    prometheus: Prometheus | None = None
    dispatch: Dispatch | None = None
    network: Network | None = None

    @property
    def open_cost_currency(self) -> str:
        return (self.accounting or Accounting()).open_cost_currency or DEFAULT_CURRENCY


class CarbonPolicy(common.Resource):
    """Steers its namespace's pods. The one named default in the scheduler's namespace is the cluster's."""

    api = kinds.CARBON_POLICIES
    namespaced = True
    columns = (
        common.Column("Mode", "string", ".spec.mode"),
        common.Column("Max delay", "string", ".spec.deferral.maxDelay"),
        common.Column("Pinning", "string", ".spec.cores.pinning"),
        common.Column("Headroom", "number", ".spec.placement.headroomPercent"),
        common.Column("Priority", "integer", ".spec.priority"),
        *common.READY_COLUMNS,
    )

    spec: CarbonPolicySpec = CarbonPolicySpec()
    status: common.ConfigurationStatus = common.ConfigurationStatus()
