"""What was chosen for a pod, and on what grounds: its time, its node and its CPUs."""

from typing import NamedTuple

from green_api.resources.carbon_policy import PlacementStrategy
from green_scheduler.core.model.reasons import Reason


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


class Unpinned(NamedTuple):
    because: Reason
