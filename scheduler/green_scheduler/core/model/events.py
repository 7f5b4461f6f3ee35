"""What the engine is told. A new or changed pod or node is its own event."""

from collections.abc import Mapping, Sequence
from typing import Literal, NamedTuple

from green_api.objects.meta import OwnerReference
from green_api.objects.node import Node
from green_api.objects.pod import Pod
from green_api.objects.workload import Workload
from green_api.readings import Reading
from green_api.resources.carbon_aware_scaler import CarbonAwareScaler
from green_api.resources.carbon_policy import CarbonPolicy
from green_api.resources.grid_zone import GridZone
from green_api.resources.power_profile import PowerProfile
from green_api.stored.checkpoint import Checkpoint, StoredReceipt
from green_api.stored.learned import Curves, Runs
from green_api.stored.totals import Day
from green_api.stored.usage import Usage
from green_scheduler.core.model.bounds import NodeLimitsRefused
from green_scheduler.core.model.consolidation import ConsolidationEvent
from green_scheduler.core.model.series import Series, Signal
from green_scheduler.core.model.target import Ref, Target


class PodGone(NamedTuple):
    """It ended, or was deleted."""

    key: str


class NodeGone(NamedTuple):
    name: str


class ObjectSeen(NamedTuple):
    """One of the other kinds in `green_api.objects`. None if it was deleted."""

    model: type
    key: str
    item: object | None


class WorkloadSeen(NamedTuple):
    """From a watch. None if it was deleted."""

    kind: str
    key: str
    workload: Workload | None


class OwnerFetched(NamedTuple):
    """The answer to FetchOwner. None if it could not be read."""

    uid: str
    workload: Workload | None
    forbidden: str = ""  # its resource, such as `widgets.example.com`, if we lack the right to get it


class JobStarted(NamedTuple):
    """When a Job's first pod started, for a Job whose pods are gone and so cannot tell."""

    namespace: str
    job: OwnerReference
    at: str | None


class PodReleased(NamedTuple):
    """A rescue's engine may place this pod, as soon as it has no scheduling gate."""

    key: str
    uid: str
    despite_our_gate: bool = False  # for a dry run, which lifts no gate


class Configured(NamedTuple):
    """All the custom resources that steer the scheduler, and whether it is paused."""

    policies: tuple[CarbonPolicy, ...] = ()
    zones: tuple[GridZone, ...] = ()
    profiles: tuple[PowerProfile, ...] = ()
    paused: bool = False


class IntensityKnown(NamedTuple):
    """None if the zone's source has answered and there is no data."""

    zone: str
    signal: Signal | None


class PriceKnown(NamedTuple):
    """What a zone's source of prices has given, per kWh. A fixed or time-of-use price needs no event."""

    zone: str
    prices: Series


class OpenCostPrice(NamedTuple):
    per_hour: float
    currency: str
    is_cloud: bool = False  # whether its provider ID is a cloud's


class NodePricesKnown(NamedTuple):
    """All of OpenCost's prices. They replace the earlier ones."""

    prices: Mapping[str, OpenCostPrice]  # by node


class RunsRestored(NamedTuple):
    """The run times that an earlier process learned."""

    runs: Runs
    replace: bool = False  # whether the engine forgets those that it has learned for itself


class CurvesRestored(NamedTuple):
    """Power curves that an earlier process learned. This must come after their nodes."""

    curves: Curves


class CurvesStored(NamedTuple):
    """These nodes' curves are being stored as they now are, so they no longer count as unsaved."""

    nodes: frozenset[str]


class ReadingTaken(NamedTuple):
    """None if the node's agent has stopped answering."""

    node: str
    reading: Reading | None
    at: float


class UsageKnown(NamedTuple):
    """From the metrics API."""

    cpus: dict[str, float]  # by the pod's key


class ContainerUse(NamedTuple):
    name: str
    cpus: float
    memory_bytes: int | None = None  # its working set


class ContainersMeasured(NamedTuple):
    """What containers use. For right-sizing, the replicas of a workload must come with the same time."""

    at: float
    pods: Mapping[str, Sequence[ContainerUse]]  # by the pod's key


class UsageRestored(NamedTuple):
    """The history of use that an earlier process kept."""

    usage: Usage


class EstimatesDue(NamedTuple):
    """It is time to estimate the energy of the nodes that have no agent."""


class CheckpointRestored(NamedTuple):
    """An earlier process's accounting. This must come before any node or pod.

    No time is then settled until ReceiptsRead comes, or until waiting for that has taken 45 seconds.
    """

    checkpoint: Checkpoint


class ReceiptsRead(NamedTuple):
    """The PodCarbons that earlier processes wrote. This must come after the first step."""

    receipts: Sequence[StoredReceipt]


class CheckpointDue(NamedTuple):
    """A checkpoint is about to be taken, so the time until now counts as accounted for."""

    at: float


class WeekRead(NamedTuple):
    """What is already stored of one of `Engine.partial_weeks`. It is added to the totals."""

    monday: int
    days: Sequence[Day]


class TotalsStored(NamedTuple):
    """The days of the latest checkpoint are stored, apart from these weeks, so old ones can be forgotten."""

    at: float
    unstored_weeks: frozenset[int]


class StaleWeeksNoted(NamedTuple):
    """The stored weeks from `Engine.stale_since` on are going to be restated."""


class ClockSet(NamedTuple):
    """The time jumped by so many seconds, which did not pass."""

    seconds: float


class BindFailed(NamedTuple):
    """The Binding, or a write to prepare it, certainly failed. Success comes as the pod with its node."""

    key: str
    uid: str
    message: str | None  # None if the pod merely changed since the decision, which is no fault
    # Another try would fail too. The pod then holds no room and evicts nobody until BindUnblocked comes.
    is_blocked: bool = False


class BindUnblocked(NamedTuple):
    """The API server would accept the Binding of a blocked pod."""

    key: str
    uid: str


class EvictionFailed(NamedTuple):
    """The API server refuses to delete a victim of preemption, or does not answer."""

    key: str
    uid: str


class ScalerSeen(NamedTuple):
    """It is new, or its spec has changed. None if it was deleted."""

    key: str
    scaler: CarbonAwareScaler | None


class TargetSeen(NamedTuple):
    """Anything that a scaler could move. None if it was deleted."""

    ref: Ref
    target: Target | None


class ScalingSynced(NamedTuple):
    """All scalers and targets have been shown, so scaling can begin."""

    # A replay passes False. Scalers are then reviewed only when a size can change, and with no rate limit.
    is_live: bool = True


class ReplicaPowerKnown(NamedTuple):
    """What one replica of a workload draws. It replaces the figure that its pods' accounts would give."""

    ref: Ref
    watts: float


Listing = Literal["partial", "complete", "absent"]


class DeviceClaimsListing(NamedTuple):
    """Whether the engine has heard of all ResourceClaims, or of some so far, or the cluster serves none."""

    state: Listing


class RescaleRefused(NamedTuple):
    ref: Ref
    message: str


_Objects = (
    Pod | PodGone | Node | NodeGone | ObjectSeen | WorkloadSeen | OwnerFetched | JobStarted | Configured
)
_Readings = IntensityKnown | ReadingTaken | UsageKnown | ContainersMeasured | ReplicaPowerKnown
_Prices = PriceKnown | NodePricesKnown
_Outcomes = BindFailed | BindUnblocked | EvictionFailed | RescaleRefused | PodReleased | NodeLimitsRefused
_Restored = RunsRestored | CurvesRestored | CheckpointRestored | ReceiptsRead | WeekRead | UsageRestored
_Upkeep = EstimatesDue | CheckpointDue | TotalsStored | StaleWeeksNoted | CurvesStored | ClockSet
Event = (
    ConsolidationEvent
    | _Objects
    | _Readings
    | _Prices
    | _Outcomes
    | _Restored
    | _Upkeep
    | DeviceClaimsListing
    | ScalerSeen
    | TargetSeen
    | ScalingSynced
)


def subject_of(event: Event) -> str:
    """The object that the event is about, or else the kind of event, to name in the report of a defect."""
    if isinstance(event, Pod | Node):
        return event.metadata.key
    return getattr(event, "key", None) or getattr(event, "node", None) or type(event).__name__
