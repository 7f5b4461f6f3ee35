"""What the engine is told. A new or changed pod or node is its own event."""

from typing import TYPE_CHECKING, NamedTuple

from green_api.objects.node import Node
from green_api.objects.pod import Pod
from green_api.objects.workload import Workload
from green_api.readings import Reading
from green_api.resources.carbon_aware_scaler import CarbonAwareScaler
from green_api.resources.carbon_policy import CarbonPolicy
from green_api.resources.grid_zone import GridZone
from green_api.resources.power_profile import PowerProfile
from green_scheduler.core.model.series import Signal
from green_scheduler.core.model.target import Ref, Target

if TYPE_CHECKING:  # TEMPORARY: these become frozen values of the model, or stored formats.
    from green_scheduler.core.cache.run_times import Runs
    from green_scheduler.core.controllers.accounting.checkpoint import Checkpoint
    from green_scheduler.core.energy.learning import SavedCurve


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


class RunsRestored(NamedTuple):
    """The run times that an earlier process learned."""

    runs: "Runs"


class CurvesRestored(NamedTuple):
    """Power curves that an earlier process learned, by node."""

    saved: "dict[str, SavedCurve]"


class ReadingTaken(NamedTuple):
    """None if the node's agent has stopped answering."""

    node: str
    reading: Reading | None
    at: float


class UsageKnown(NamedTuple):
    """From the metrics API."""

    cpus: dict[str, float]  # by the pod's key


class EstimatesDue(NamedTuple):
    """It is time to bring the books of the nodes without an agent up to date."""


class BooksRestored(NamedTuple):
    """It must come before any node or pod."""

    checkpoint: "Checkpoint"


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


class RescaleRefused(NamedTuple):
    ref: Ref
    message: str


Event = (
    Pod
    | PodGone
    | Node
    | NodeGone
    | ObjectSeen
    | WorkloadSeen
    | OwnerFetched
    | Configured
    | IntensityKnown
    | RunsRestored
    | CurvesRestored
    | ReadingTaken
    | UsageKnown
    | EstimatesDue
    | BooksRestored
    | ClockSet
    | BindFailed
    | BindUnblocked
    | EvictionFailed
    | ScalerSeen
    | TargetSeen
    | ScalingSynced
    | RescaleRefused
)


def subject_of(event: Event) -> str:
    """The object that the event is about, or else the kind of event, to name in the report of a defect."""
    if isinstance(event, Pod | Node):
        return event.metadata.key
    return getattr(event, "key", None) or getattr(event, "node", None) or type(event).__name__
