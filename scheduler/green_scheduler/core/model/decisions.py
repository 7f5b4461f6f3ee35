"""What the engine answers. Conditions, events, metrics and receipts all derive from these."""

from typing import Literal, NamedTuple

from green_api.objects.meta import OwnerReference
from green_api.resources.carbon_aware_scaler import CarbonAwareScaler, ScalerSaving, SleepStatus
from green_api.resources.carbon_policy import PlacementStrategy
from green_api.stored.slowdowns import SlowedPod
from green_api.stored.totals import Figures, Group
from green_scheduler.core.model.bounds import BoundDecision
from green_scheduler.core.model.consolidation import ConsolidationDecision
from green_scheduler.core.model.devices import DeviceClaim, ReserveDeviceClaim
from green_scheduler.core.model.dispatch import Dispatched
from green_scheduler.core.model.kueue import KueueDecision
from green_scheduler.core.model.pod import PodSnapshot
from green_scheduler.core.model.prices import Cost
from green_scheduler.core.model.reasons import Reason
from green_scheduler.core.model.target import Ref, Target
from green_scheduler.core.model.volumes import Volume, VolumeClaim


class ExpectedSaving(NamedTuple):
    """What the forecast gives for the planned start, against starting at once. It may be negative."""

    zones: str
    grams_per_kwh: float
    percent: float
    grams: float


class Timing(NamedTuple):
    """When a pod starts, and why then."""

    because: Reason | None  # why it does not wait, or no longer; None if it waits, or waited as planned
    start: float | None = None  # None if it never waited
    latest: float | None = None  # the latest start that its window allows
    set_by: Reason | None = None  # the `Limit` that sets the latest start
    saving: ExpectedSaving | None = None
    observed: bool = False  # under Observe: this is what would have been done
    zone: str | None = None  # the zone that was planned along with the start


class Supply(NamedTuple):
    """A node's electricity over a run. The intensity is None where no data covers the present."""

    zone: str  # the GridZone, or for a yearly figure the cloud region
    pue: float
    grams_per_kwh: float | None
    is_yearly: bool = False


class Candidate(NamedTuple):
    node: str
    score: float
    grams_per_hour: float | None  # an estimate, made only where both the curve and the grid are known


class Ranking(NamedTuple):
    """Which node was chosen, with all that the receipt needs to say why."""

    row: int
    strategy: PlacementStrategy
    candidates: tuple[Candidate, ...]  # the winner, and then the runners-up
    fitting: int
    outside: int  # fitting nodes that were not considered, as for being outside the planned zone
    tied: int
    foreign: int  # fitting nodes that were passed over for their architecture
    strained: int  # better, but hot or past their headroom
    stacked: int  # better, but holding enough of its replicas
    stranding: int  # greener, but it would strand their GPUs or memory
    by_preference: bool  # whether the pod's own preferences overruled the strategy
    mean_over_own: float | None  # the grams of the same work on the mean node that fits, over those here
    cost: float  # the PUE times the intensity by which this node was ranked
    supply: Supply | None
    has_curve: bool
    has_agent: bool
    has_sensors: bool


class Pin(NamedTuple):
    cpus: str
    mode: str  # auto or always: the agent lifts only the first
    celsius: float | None  # the warmest of them
    rotates: bool = False  # whether the agent may move the pod to other cores while it is busy


class Unpinned(NamedTuple):
    because: Reason


# A victim that is not seen to terminate within this time is taken not to have been evicted.
EVICTION_SECONDS = 30.0


class Bind(NamedTuple):
    """Put the pod on this node. The engine already counts it there."""

    pod: PodSnapshot
    node: str
    ranking: Ranking
    reserved: tuple[object, ...]  # what each Reserve plugin has set aside for it
    nominated: bool  # whether preemption made the room
    unread_owner: OwnerReference | None  # an owner whose annotations we could not read
    timing: Timing | None  # None if nobody asked it to wait
    is_fastest: bool = False  # whether only the fastest nodes were considered
    slow_order: str = ""  # `first` or `last`, if its cores are slowed out of turn under a node's bounds

    @property
    def pin(self) -> Pin | Unpinned:
        return next(each for each in self.reserved if isinstance(each, Pin | Unpinned))

    @property
    def cpus(self) -> str:
        return pin.cpus if isinstance(pin := self.pin, Pin) else ""

    @property
    def rotation(self) -> str:
        """The value of the pod's `pin-rotation` annotation."""
        return "true" if isinstance(pin := self.pin, Pin) and pin.rotates else ""


class ReserveVolume(NamedTuple):
    volume: Volume
    claim: VolumeClaim


class SelectNode(NamedTuple):
    claim: VolumeClaim
    node: str


class PrepareVolumes(NamedTuple):
    """Writes that make the volume controller bind the pod's claims. The Bind follows once it has."""

    pod: PodSnapshot
    writes: tuple[ReserveVolume | SelectNode, ...]


class PrepareDevices(NamedTuple):
    """Allocate the pod's device claims, and reserve them for it. The Bind follows once the watch shows it."""

    pod: PodSnapshot
    node: str
    writes: tuple[ReserveDeviceClaim, ...]


class ReleaseDeviceClaim(NamedTuple):
    """Take these pods out of the claim's `reservedFor`. If that leaves nobody, clear its allocation too."""

    claim: DeviceClaim
    consumers: tuple[str, ...]  # their UIDs


class DeviceConflict(NamedTuple):
    """Another scheduler has given one of the pod's devices to a second claim.

    A pod that yields before its Binding has `Avoided` it. If its own allocation was written by then, that is
    also `Held` until the other claim is freed. If both pods are bound, the conflict is `Standing`.
    """

    pod: PodSnapshot
    outcome: Literal["Avoided", "Held", "Standing"]
    why: Reason


class Preempt(NamedTuple):
    victim: PodSnapshot
    preemptor: PodSnapshot
    node: str


HoldReason = Literal["Unschedulable", "Unsupported", "WaitingForGang", "Queued", "SchedulerError"]


class Hold(NamedTuple):
    """The pod stays pending. Only Unschedulable makes autoscalers buy nodes."""

    pod: PodSnapshot
    reason: HoldReason
    why: Reason
    nominated: str = ""  # the node on which evictions are making room for it

    @property
    def message(self) -> str:
        return str(self.why)


class Defer(NamedTuple):
    """The pod waits for a cleaner hour. This comes again only when its plan changes."""

    pod: PodSnapshot
    timing: Timing
    is_first: bool
    is_known: bool  # an earlier process has said just this


class Ungate(NamedTuple):
    """The pod's time has come, so our scheduling gate must go if it is still there."""

    pod: PodSnapshot
    timing: Timing | None


class Undefer(NamedTuple):
    """The pod no longer waits, but its status still says so."""

    pod: PodSnapshot


class Observed(NamedTuple):
    """What we would have done with another scheduler's pod."""

    pod: PodSnapshot
    timing: Timing
    ranking: Ranking | None  # None if it would have fitted no node
    node: str | None  # the one that it has, if any


class Bound(NamedTuple):
    """A pod was seen to have a node: by this Bind, or with None by someone else."""

    pod: PodSnapshot
    node: str
    bind: Bind | None


class Unpin(NamedTuple):
    """The pin hurts the pod or could not be made, so the annotation must go."""

    pod: PodSnapshot
    reason: Literal["PinLifted", "PinFailed"]
    why: Reason

    @property
    def message(self) -> str:
        return str(self.why)


class Repin(NamedTuple):
    """The pod's cores stay hot, so its annotation must name cooler ones. Those are already reserved."""

    pod: PodSnapshot
    old_cpus: str
    cpus: str
    old_celsius: float
    celsius: float


class Repinned(NamedTuple):
    """A bound pod's `cpus` annotation was seen to change: on this decision, or with None by someone else."""

    pod: PodSnapshot
    cause: Unpin | Repin | None


class SetLimit(NamedTuple):
    """Write an annotation that tells the node's agent how to limit a running pod. None removes it."""

    pod: PodSnapshot
    annotation: str  # `gpu-power-limit`, `cpu-clock-limit` or `pin-rotation`, with our prefix
    value: str | None


LimitEvent = Literal["PowerLimited", "PowerLimitLifted", "PowerLimitRefused"]


class Limited(NamedTuple):
    """There is something new to say of the limits on a pod that allows a slowdown."""

    pod: PodSnapshot
    account: SlowedPod
    event: LimitEvent | None  # None if it only goes on the receipt


class Ended(NamedTuple):
    pod: PodSnapshot


class Basis(NamedTuple):
    """Where a pod's figures came from."""

    meter: str | None
    curve: str  # the origin of its node's power curve
    usage: str  # the origin of its CPU use
    intensity: str  # the origin of the grid's intensity
    pue: float
    has_market_factor: bool  # for the whole of its run
    price_origins: tuple[str, ...] = ()  # of its node's price and its electricity's, where it has them
    price_marks: int = 0  # as in `Details.marks`


class WouldSave(NamedTuple):
    """The grams that an observed pod would have saved. None is unknown, or no change."""

    by_time: float | None
    by_place: float | None
    is_by_forecast: bool = True
    by_limits: float | None = None


class Reassessed(NamedTuple):
    """The time at which an observed pod would have run has passed, so its saving needs no forecast."""

    key: str
    uid: str
    would_save: WouldSave


class Transfer(NamedTuple):
    """What a pod that only copied data caused outside its node. None is unknown."""

    grams: float | None
    saved_grams: float | None  # by its wait


class Statement(NamedTuple):
    """What a pod that has a node has cost and saved, so far or in all."""

    key: str
    uid: str
    group: Group
    requested_cpus: float
    gpus: float
    started: float  # infinity until the step after its Binding was seen
    ended: float  # infinity while it runs
    unaccounted_seconds: float  # how much of its run the figures lack
    figures: Figures
    knows_saving_by_time: bool
    knows_saving_by_place: bool
    basis: Basis | None  # None if there are no figures
    cost: Cost
    would_save: WouldSave | None = None  # only for an observed pod
    slowed: SlowedPod | None = None  # only for a pod that allows a slowdown
    transfer: Transfer | None = None  # only for a pod that has copied data, once it has ended


class Settled(NamedTuple):
    """A pod that had a node has ended, and these are its final figures."""

    statement: Statement


class FoundEnded(NamedTuple):
    """One of our pods ended while no scheduler ran. A crash may have kept its receipt from being written."""

    key: str
    uid: str
    node: str


class ReadSoon(NamedTuple):
    """The node's agent should be read out of turn, since a pod's figures wait for that."""

    node: str


class Rejected(NamedTuple):
    """The kubelet would not start a pod that we bound."""

    key: str
    uid: str
    reason: str
    message: str


class Warn(NamedTuple):
    pod: PodSnapshot
    reason: str
    message: str

    @classmethod
    def of_annotations(cls, pod: PodSnapshot, complaints: tuple[str, ...]) -> "Warn":
        return cls(pod, "InvalidAnnotation", "; ".join(complaints) + "; the pod runs now, unpinned")


class FetchOwner(NamedTuple):
    namespace: str
    owner: OwnerReference


class Rescale(NamedTuple):
    """Set its size, unless it has changed since. 0 suspends a Job, and None gives it back to its owner."""

    target: Target
    size: int | None


# The reasons of a scaler that is holding back for the sake of a Service or a disruption budget.
STEPPING_DOWN, DISRUPTION_BUDGET, CEILING_LIFTED = "SteppingDown", "DisruptionBudget", "CeilingLifted"
# Those of a sleep scaler, and that of any scaler whose changes keep being undone.
ASLEEP, AWAKE, WOKEN, BACKING_OFF = "Asleep", "Awake", "Woken", "BackingOff"
OVER_BUDGET = "OverBudget"  # That of a pool that cannot keep to its grams an hour.


class Reviewed(NamedTuple):
    """What a scaler's status should say. This comes at every review."""

    scaler: CarbonAwareScaler
    is_ready: bool
    reason: str
    message: str
    sizes: tuple[tuple[Ref, int], ...]  # A target that is left out goes back to its owner.
    next_change: tuple[float, int | None] | None  # When the size is expected to change, and to what.
    finish: float | None  # When the work is expected to end, or did end.
    progress: float | None
    saved_grams: float | None
    saved_percent: float | None
    zone: str | None
    intensity: float | None
    replicas: int | None
    is_measured: bool | None  # None if the workload's power is unknown.
    review_at: float  # The next time at which the sizes may change although no event has come.
    memory: str  # An encoded ScalerMemory.
    sleep: SleepStatus | None
    saving: ScalerSaving | None
    would_save: ScalerSaving | None
    grams_per_hour: float | None = None  # What a pool's Jobs emit at present.


class Fault(NamedTuple):
    """An exception that the engine contained."""

    where: str  # the part that raised it: one of a few fixed words, so it can label a metric
    key: str  # the object that was being handled, if there was one
    error: Exception


# These only report what has happened or is so. They go into conditions, events, receipts and metrics.
Report = (
    Hold
    | Warn
    | DeviceConflict
    | Bound
    | Rejected
    | Observed
    | Repinned
    | Limited
    | Ended
    | FoundEnded
    | Settled
    | Reassessed
    | Dispatched
)
# These ask for a change to a pod, or to its volumes or devices.
_DeviceWrite = PrepareDevices | ReleaseDeviceClaim
PodWrite = (
    Bind | PrepareVolumes | _DeviceWrite | Preempt | Defer | Ungate | Undefer | Unpin | Repin | SetLimit
)
PodDecision = Report | PodWrite
# Whatever carries these out ends its `match` with `assert_never`, so that mypy finds it when one is added.
Decision = (
    PodDecision
    | ConsolidationDecision
    | BoundDecision
    | KueueDecision
    | ReadSoon
    | FetchOwner
    | Rescale
    | Reviewed
    | Fault
)
