"""What consolidation is told, what it decides, and why."""

from enum import unique
from typing import Literal, NamedTuple

from green_api.resources.consolidation_policy import ConsolidationPolicy
from green_api.stored.demand import Demand
from green_api.stored.nodes import NodeRecord
from green_scheduler.core.model.pod import PodSnapshot
from green_scheduler.core.model.reasons import Code, Reason


@unique
class Unmovable(Code):
    """Why a pod keeps its node. Each follows the pod's name: "the pod shop/db-0 has no controller"."""

    MARKED = "is marked {}"
    INVALID_ANNOTATION = "has an invalid annotation: {}"
    OBSERVED = "is under a policy that only observes"
    OURS = "is part of this scheduler"
    NO_CONTROLLER = "has no controller to replace it"
    OTHER_CONTROLLER = "belongs to a {}, which may not replace it"
    LONE_REPLICA = "is the only replica of its {}"
    NODE_NAME = "belongs to a {} whose template has a nodeName"
    LOCAL_DATA = "has local data in the volume {}"
    SHARED_CLAIM = "shares the ReadWriteOnce claim {} with another pod on the node"
    NAMED_DEVICE_CLAIM = "names the ResourceClaim {}, whose devices would not move with it"
    NO_CLAIM_TEMPLATE = "could not be replaced, since the ResourceClaimTemplate {} is gone"
    GANG = "is in a gang"
    UNSUPPORTED = "has a scheduling group, so we cannot prove that it fits elsewhere"
    TOLERATES = "tolerates the taint that closes a node, so it could come back"
    JOB_WOULD_FAIL = "belongs to a Job whose podFailurePolicy does not ignore a disruption"
    JOB_WOULD_LOSE_WORK = "belongs to a Job that does not declare checkpoints"
    JOB_DEADLINE = "belongs to a Job with a deadline, which a restart could miss"
    JOB_ENDS_SOON = "belongs to a Job that ends too soon to repay a restart"
    TWO_BUDGETS = "is selected by the PodDisruptionBudgets {}, and so cannot be evicted"
    RESTING = "belongs to a workload that was moved, or failed to move, a short while ago"
    NO_ROOM = "would fit on no other node: {}"

    # These usually pass within moments.
    ARRIVING = "is being bound to it"
    LEAVING = "is still terminating"
    NOT_READY = "is not Ready"
    UNSETTLED = "belongs to a {} with {} of {} replicas Ready"
    ROLLING_OUT = "belongs to a {} that is being updated"
    BUDGET = "is under the PodDisruptionBudget {}, which allows no disruption"


@unique
class Kept(Code):
    """Why a node keeps running, or is brought back."""

    POD = "the pod {} {}"  # its key, and an `Unmovable`
    CONTROL_PLANE = "it is a control-plane node"
    MARKED = "it is marked {}"
    CORDONED = "someone has cordoned it"
    BEING_REMOVED = "an autoscaler is removing it"
    NOT_READY = "it is not Ready"
    MIN_NODES = "the pool keeps at least {} nodes running (minNodes)"
    HEADROOM = "the pool needs it to keep {:g}% of its {} free"
    DAILY_RISE = "the pool's demand for {} usually rises about now"
    BUSY = "the other nodes could not carry the pool's measured {} use"
    LAST_ROOM = "it has the last room for the scheduler and its rescue"
    DESTINATION = "it takes the pods of {}"
    NO_SAVING = "its pods would emit more on the other nodes"
    PENDING_POD = "the pending pod {} needs it"
    DEFERRED_POD = "the deferred pod {} is due soon and needs it"
    BOUND_POD = "the pod {} is bound to it, and needs its kubelet"
    CALMING = "the pool had to grow soon after its last drain, so the next one waits"
    RELEASED = "no ConsolidationPolicy holds it any longer"
    OPENED_BY_HAND = "someone removed its taint"
    BOOTING = "it is needed again, and is booting"
    BOOTED = "it has booted"
    UNEXAMINED = "it has not been examined yet"


@unique
class Going(Code):
    """Why a node is on its way out."""

    EMPTY = "it runs no pod but those of DaemonSets"
    FITS_ELSEWHERE = "its pods fit on the other nodes"
    LEFT_TO_AUTOSCALER = "it is empty, and left to the autoscaler"
    UNNEEDED = "the pool does not need it"

    # Why a Job's pod is moved.
    GREENER_NODE = "the rest of its run emits {:.0f} g less on {}"
    EFFICIENT_NODE = "the rest of its run takes less energy on {}"


@unique
class Trouble(Code):
    """What has gone wrong with a node. It is left alone for a while, and the next node is tried."""

    POWER = "its power could not be controlled: {}"
    WRITE = "it could not be changed: {}"
    EVICTION = "the pod {} could not be evicted: {}"
    NO_REPLACEMENT = "the pod {} was not replaced by a Ready one in time"
    DRAIN_STALLED = "its drain could not go on, since {}"
    STAYED_ON = "it did not switch off"
    WRONG_MACHINE = "it stayed Ready while its BMC said that it was off, so its address is another machine's"
    NOT_BACK = "it has not come back from being off"
    SWITCHED_ON = "someone switched it on by hand"


# Events.


class PoolsConfigured(NamedTuple):
    """All the ConsolidationPolicies. No node is touched until the first of these.

    It must come after the engine has seen the whole cluster, or a node could look empty. It comes again when
    a policy's Secret changes.
    """

    policies: tuple[ConsolidationPolicy, ...]


class PowerKnown(NamedTuple):
    """The answer to ReadPower or SetPower. Each of those gets one."""

    node: str
    power: Literal["On", "Off", "Changing"] | None  # as it was read, before any request; None with an error
    error: str = ""
    was_refused: bool = False  # the SetPower certainly had no effect, unlike one that timed out


class EvictionRefused(NamedTuple):
    """An Evict was refused, or got no answer. Success comes as the pod's deletion."""

    uid: str
    message: str


class NodeWriteFailed(NamedTuple):
    """A SetNodeRecord was refused. Success comes as the changed node."""

    node: str
    message: str


class DemandRestored(NamedTuple):
    """What an earlier process saw of each pool's demand."""

    demand: Demand


ConsolidationEvent = PoolsConfigured | PowerKnown | EvictionRefused | NodeWriteFailed | DemandRestored


# Decisions. The engine repeats each while it is still wanted, so none is tried again or sent late.

# A decision that has not been carried out within this time must be dropped.
DECISION_SECONDS = 30.0


class SetNodeRecord(NamedTuple):
    """Give the node this record, or with None open it. Do nothing unless its record is still `before`."""

    node: str
    before: NodeRecord | None
    record: NodeRecord | None
    why: Reason


class Evict(NamedTuple):
    """Evict the pod through the Eviction API, so that its disruption budget holds."""

    pod: PodSnapshot
    node: str
    why: Reason  # a `Going`


class ReadPower(NamedTuple):
    node: str
    policy: str


class SetPower(NamedTuple):
    """Switch the node, unless it is already as wanted. `Off` asks it to shut down.

    The engine's view may lag. So before `Off` and `ForceOff`, ask the API server whether the node's record is
    still PoweringOff and whether it still has no pod of a workload, and refuse if not.
    """

    node: str
    policy: str
    power: Literal["On", "Off", "ForceOff"]


class NodeVerdict(NamedTuple):
    node: str
    record: NodeRecord | None
    can_go: bool  # whether the pool does not need it, be it still open or not
    why: Reason  # a `Trouble`, a `Going` or a `Kept`
    pods_to_move: int = 0
    # What its going saves, if it can go: its idle less its standby power, and the change in its pods' grams.
    saved_watts: float = 0.0
    saved_grams_per_hour: float | None = None  # None if no grid data covers it

    @property
    def state(self) -> str:
        return self.record.state if self.record else "Unneeded" if self.can_go else "Needed"

    @property
    def has_trouble(self) -> bool:
        return isinstance(self.why.code, Trouble)

    @property
    def pod(self) -> str | None:
        """The key of the pod that keeps the node, if one does."""
        by_pod = (Kept.POD, Kept.PENDING_POD, Kept.DEFERRED_POD, Kept.BOUND_POD)
        return str(self.why.parameters[0]) if self.why.code in by_pod else None


class PoolReviewed(NamedTuple):
    """What a ConsolidationPolicy's status should say. It comes again whenever that may have changed."""

    policy: ConsolidationPolicy
    hands_off: Reason | None  # why nothing is done: a pause, Observe, or the policy's deletion
    verdicts: tuple[NodeVerdict, ...]  # one for each node of the pool, and each that still has its record
    taken: int  # how many of the nodes that it selects belong to a policy with an earlier name


ConsolidationDecision = SetNodeRecord | Evict | ReadPower | SetPower | PoolReviewed
