"""What the engine answers. Conditions, events, metrics and receipts all derive from these."""

from typing import Literal, NamedTuple

from green_api.objects.meta import OwnerReference
from green_scheduler.core.cluster.pod import Pod
from green_scheduler.core.cores.pins import Pin, Unpinned
from green_scheduler.core.scores.ranking import Ranking


class Bind(NamedTuple):
    """Put the pod on this node and these CPUs. Its room is already reserved."""

    pod: Pod
    node: str
    pin: Pin | Unpinned
    ranking: Ranking
    unread_owner: OwnerReference | None


class Hold(NamedTuple):
    """The pod stays pending. Only Unschedulable makes autoscalers buy nodes."""

    pod: Pod
    reason: Literal["Unschedulable", "Unsupported", "SchedulerError"]
    message: str


class Bound(NamedTuple):
    """One of our pods was seen to have a node: by this Bind, or with None by someone before us."""

    pod: Pod
    node: str
    bind: Bind | None


class Unpin(NamedTuple):
    """The agent lifted the pin or could not make it, so the annotation must go."""

    pod: Pod
    reason: Literal["PinLifted", "PinFailed"]
    message: str


class Repinned(NamedTuple):
    """A bound pod's `cpus` annotation was seen to change, on this Unpin or with None by someone else."""

    pod: Pod
    unpin: Unpin | None


class Ended(NamedTuple):
    pod: Pod


class Warn(NamedTuple):
    pod: Pod
    reason: str
    message: str


class FetchOwner(NamedTuple):
    namespace: str
    owner: OwnerReference


Decision = Bind | Hold | Bound | Unpin | Repinned | Ended | Warn | FetchOwner
