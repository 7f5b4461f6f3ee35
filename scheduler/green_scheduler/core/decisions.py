"""What the engine answers. Conditions, events, metrics and receipts all derive from these."""

from typing import Literal, NamedTuple

from green_api.objects.meta import OwnerReference
from green_scheduler.core.cluster.disks import ClaimPlan
from green_scheduler.core.cluster.pod import Pod
from green_scheduler.core.cores.pins import Pin, Unpinned
from green_scheduler.core.scores.ranking import Ranking
from green_scheduler.core.storage.objects import Claim, Volume


class Bind(NamedTuple):
    """Put the pod on this node and these CPUs. Its room is already reserved."""

    pod: Pod
    node: str
    pin: Pin | Unpinned
    ranking: Ranking
    claim_plans: tuple[ClaimPlan, ...]
    nominated: bool
    unread_owner: OwnerReference | None

    @property
    def cpus(self) -> str:
        return self.pin.cpus if isinstance(self.pin, Pin) else ""


class ReserveVolume(NamedTuple):
    volume: Volume
    claim: Claim


class SelectNode(NamedTuple):
    claim: Claim
    node: str


class PrepareVolumes(NamedTuple):
    """Writes that make the volume controller bind the pod's claims. The Bind follows once it has."""

    pod: Pod
    writes: tuple[ReserveVolume | SelectNode, ...]


class Preempt(NamedTuple):
    victim: Pod
    preemptor: Pod
    node: str


HoldReason = Literal["Unschedulable", "Unsupported", "WaitingForGang", "SchedulerError"]


class Hold(NamedTuple):
    """The pod stays pending. Only Unschedulable makes autoscalers buy nodes."""

    pod: Pod
    reason: HoldReason
    message: str
    nominated: str = ""  # the node on which evictions are making room for it


class Bound(NamedTuple):
    """One of our pods was seen to have a node: by this Bind, or with None by someone before us."""

    pod: Pod
    node: str
    bind: Bind | None


class Unpin(NamedTuple):
    """The pin hurts the pod or could not be made, so the annotation must go."""

    pod: Pod
    reason: Literal["PinLifted", "PinFailed"]
    message: str


class Repinned(NamedTuple):
    """A bound pod's `cpus` annotation was seen to change, on this Unpin or with None by someone else."""

    pod: Pod
    unpin: Unpin | None


class Ended(NamedTuple):
    pod: Pod


class Rejected(NamedTuple):
    """The kubelet would not start a pod that we bound."""

    key: str
    uid: str
    reason: str
    message: str


class Warn(NamedTuple):
    pod: Pod
    reason: str
    message: str


class FetchOwner(NamedTuple):
    namespace: str
    owner: OwnerReference


Decision = (
    Bind | PrepareVolumes | Preempt | Rejected | Hold | Bound | Unpin | Repinned | Ended | Warn | FetchOwner
)
