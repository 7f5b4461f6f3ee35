"""The phases of a scheduling cycle, and the protocol of a controller.

A plugin subclasses each phase that it takes part in, and is listed once in `core/registry.py`. The phases run
in this order:

    Admit       May the group look for nodes now?
    Filter      Which nodes are ruled out for each pod?
    Score       Which of the other nodes is best? One strategy and every ScorePlugin have a say.
    Reserve     Set aside what the pod needs on its node, beyond its requests.
    PreBind     Make whatever must exist before the Binding, and wait for it.

If Filter leaves too few nodes and preemption cannot help, PostFilter runs in place of the last three.

No plugin does I/O or reads a clock. It asks for a write by passing a decision to `Framework.decide`, and
learns the outcome from a later event.
"""

import math
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from typing import TYPE_CHECKING, ClassVar, NamedTuple

import numpy as np

from green_api.objects.workload import Workload
from green_api.resources.carbon_policy import PlacementStrategy
from green_api.stored.totals import Group
from green_scheduler.core.cache.cluster import Index
from green_scheduler.core.energy.cost import RunCosts
from green_scheduler.core.framework.cycle_state import (
    NODE_CHANGED,
    ClusterEvent,
    CycleState,
    Member,
    QueuedPodGroup,
)
from green_scheduler.core.model.decisions import Bind, HoldReason
from green_scheduler.core.model.node import Floats, Ints, Mask, Node
from green_scheduler.core.model.owner import Owner
from green_scheduler.core.model.pod import Pod
from green_scheduler.core.model.reasons import Pending, Reason
from green_scheduler.core.model.settings import Settings
from green_scheduler.core.model.shape import Shape

if TYPE_CHECKING:
    from green_scheduler.core.framework.framework import Framework


class Veto(NamedTuple):
    nodes: Mask  # those that the pod may not have
    reason: str  # in kube-scheduler's words, where it has the same rule
    waits: tuple[ClusterEvent, ...] = ()  # the events that could lift the veto, beside a change of the node
    # Gives the nodes on which evicting pods of lower priority might lift the veto. It may give too many.
    relief: Callable[[], Mask] | None = None
    eviction_may_cause: bool = False  # so its events matter even on the nodes that it lets pass
    about_pod: bool = False  # the fault is the pod's own, and no node is to blame
    is_queued: bool = False  # the pod only has to wait its turn, so no autoscaler should add a node for it
    # Makes this an error, and explains it for a row. If the vetoes before it let one of its nodes pass, the
    # pod gets no node at all, as in kube-scheduler.
    error: Callable[[int], Reason] | None = None
    has_remedy: bool = False  # a PostFilter can lift it, and goes before preemption


class Rejection(NamedTuple):
    reason: Reason
    waits: tuple[ClusterEvent, ...]
    is_queued: bool = False
    is_error: bool = False


class FilterResult:
    """Where one pod fits, or why it fits nowhere. It holds only until the cluster next changes."""

    def __init__(self, present: Mask, vetoes: list[tuple["Filter", Veto]]) -> None:
        self._present = present
        self.vetoes = vetoes
        self._error: Rejection | None = None
        rejected = ~present
        for _, veto in vetoes:
            if veto.error and (erring := veto.nodes & ~rejected).any():
                why = veto.error(int(erring.argmax()))
                self._error = Rejection(why, (NODE_CHANGED, *veto.waits), is_error=True)
                rejected[:] = True
            rejected |= veto.nodes
        self.feasible = ~rejected

    def relievable(self) -> Mask:
        """The nodes on which evictions might lift every veto."""
        if self._error or self.remediable().any():
            return np.zeros_like(self._present)
        nodes = self._present.copy()
        for _, veto in self.vetoes:
            if (veto.nodes & nodes).any():
                nodes &= (~veto.nodes | veto.relief()) if veto.relief else ~veto.nodes
        return nodes

    def remediable(self) -> Mask:
        """The nodes that only vetoes with a remedy rule out."""
        nodes = self._present & ~self.feasible
        for _, veto in self.vetoes:
            if not veto.has_remedy:
                nodes &= ~veto.nodes
        return nodes

    def rejection(self) -> Rejection:
        """Counts the nodes by reason as kube-scheduler does: each under the first filter that rejects it."""
        if self._error:
            return self._error
        nodes = int(np.count_nonzero(self._present))
        if not nodes:
            return Rejection(Pending.NO_NODES(), (NODE_CHANGED,))
        if own := next((veto for _, veto in self.vetoes if veto.about_pod), None):
            return Rejection(Pending.NO_NODE_FITS(nodes, (own.reason,)), (NODE_CHANGED, *own.waits))
        counts, is_queued, previous = Counter[str](), False, None
        left = reaching = self._present
        for rule, veto in self.vetoes:
            if rule is not previous or not rule.gives_every_reason:
                reaching, previous = left, rule
            if count := int(np.count_nonzero(veto.nodes & reaching)):
                counts[veto.reason] += count
                is_queued |= veto.is_queued
                left = left & ~veto.nodes
        tally = tuple(sorted(f"{count} {reason}" for reason, count in counts.items()))
        return Rejection(Pending.NO_NODE_FITS(nodes, tally), self._waits(), is_queued)

    def _waits(self) -> tuple[ClusterEvent, ...]:
        """The events that are worth another attempt.

        A veto that names no event is lifted only by a change of the node. On such a node the other vetoes
        make no difference, so a veto that applies nowhere else is left out.
        """
        open_nodes = self._present.copy()
        for _, veto in self.vetoes:
            if not veto.waits:
                open_nodes &= ~veto.nodes
        decisive = (
            veto for _, veto in self.vetoes if veto.eviction_may_cause or (veto.nodes & open_nodes).any()
        )
        return (NODE_CHANGED, *(wait for veto in decisive for wait in veto.waits))


BEST = 100.0
# Nodes whose cost is within this factor of the best one's tie with it.
TIE = 1.05
# Even the worst contender must rank above a node that is hot or past its headroom, which scores 0.
_MIN_MERIT = 0.001


class Contenders(NamedTuple):
    """The nodes to choose from. Each mask lies within the one before, and none is empty."""

    eligible: Mask
    unstrained: Mask  # those that are neither hot nor past their headroom
    best: Mask  # those that also do not hold too many of the pod's replicas


class ScoreContext(NamedTuple):
    shape: Shape
    settings: Settings
    now: float
    contenders: Contenders
    costs: RunCosts


class StrategyScore(NamedTuple):
    """A score for each node. For the receipt, it also counts the better nodes that were passed over."""

    score: Floats
    strained: int = 0  # for being hot or past their headroom
    stacked: int = 0  # for holding too many of the pod's replicas
    stranding: int = 0  # for the GPUs or memory that the pod would strand there

    @classmethod
    def by_cost(cls, cost: Floats, contenders: Contenders) -> "StrategyScore":
        """Scores each of the best contenders 100 * the least cost / its own cost, and any other node 0."""
        contending = np.where(contenders.best, cost, np.inf)
        least = contending.min()
        better = cost < least / TIE
        return cls(
            score=np.where(contending <= least * TIE, BEST, BEST * least / contending),
            strained=int(np.count_nonzero(better & contenders.eligible & ~contenders.unstrained)),
            stacked=int(np.count_nonzero(better & contenders.unstrained)),
        )

    @classmethod
    def by_merit(cls, rows: Ints, merit: Floats, contenders: Contenders) -> "StrategyScore":
        """The same from a merit between 0 and 1 for each of these rows, where more is better."""
        cost = np.full(len(contenders.eligible), np.inf)
        cost[rows] = 1 / np.maximum(merit, _MIN_MERIT)
        return cls.by_cost(cost, contenders)


def percent_of_highest(values: Floats, nodes: Mask) -> Floats | None:
    """Scales the values to 0..100 over these nodes, as kube-scheduler does. None if all of them are 0."""
    highest = values.max(where=nodes, initial=0)
    return np.floor(100 * values / highest) if highest else None


class Plugin(Index):
    """A part of the engine: a rule, a controller, or state that those share. There is one of each class.

    Like any `Index`, it can follow nodes in `node_changed`, and placed pods in `count`.
    """

    def __init__(self, framework: "Framework") -> None:
        super().__init__(framework.cache.cluster)
        self.framework = framework
        self.cache = framework.cache
        self.energy = framework.energy
        self.setup()

    def setup(self) -> None:
        """Makes the plugin's own state, and subscribes with `framework.on` or `framework.watch`."""


class Wait(NamedTuple):
    """An Admit plugin's answer that the group stays pending, until one of the events or that time."""

    events: Sequence[ClusterEvent] = ()
    until: float | None = None
    hold: tuple[HoldReason, Reason] | None = None  # what the pods' status says meanwhile
    is_deferred: bool = False  # the plugin itself tells the pods why they wait


class Admit(Plugin):
    def admit(self, state: CycleState) -> Wait | None:
        """Returns None to let the group go on. The first plugin that returns a Wait ends the cycle."""
        raise NotImplementedError


class Filter(Plugin):
    """A hard rule. A pod goes only to a node that no filter vetoes."""

    # Whether the rule holds whatever other pods come and go, so that the planner must heed it too.
    is_lasting: ClassVar = False
    # Whether the rule objects only for lack of room, which any pod that ends may bring.
    is_about_room: ClassVar = False
    # Whether the pod's status counts a node under each of this rule's vetoes, or only under the first.
    gives_every_reason: ClassVar = False

    def vetoes(self, state: CycleState, pod: Pod, settings: Settings) -> Iterable[Veto]:
        """This runs for every pod, so it must not loop over nodes or pods."""
        raise NotImplementedError

    def is_eased_by_neighbours(self, pod: Pod) -> bool:
        """Whether another pod's presence can help this one to pass, so that an eviction can make it fail."""
        return False

    def pod_joined(self, pod: Pod) -> Iterable[ClusterEvent]:
        """The events to announce now that the pod is on its node."""
        return ()

    def pod_left(self, pod: Pod, row: int) -> Iterable[ClusterEvent]:
        """The events to announce now that the pod has left that node."""
        return ()


class PostFilter(Plugin):
    """Looks after a group that fits nowhere, usually by holding a `Reservation` for it."""

    def rejected(self, state: CycleState, is_queued: bool) -> float:
        """Returns when to try the group again, even if no event comes, or infinity.

        `is_queued` says that some node would have taken it, but is kept for a group ahead of it.
        """
        raise NotImplementedError

    def forget(self, group: QueuedPodGroup) -> None:
        """The group no longer waits for room: it was placed or deleted, or waits for something else."""


class ScorePlugin(Plugin):
    """A soft rule. Its score times its weight is added to the strategy's, whose weight is 2."""

    weight: ClassVar[int]

    def score(self, state: CycleState, pod: Pod, settings: Settings, nodes: Mask) -> Floats | None:
        """From 0 to 100 on the given nodes, and anything elsewhere. None if the pod does not care."""
        raise NotImplementedError


class StrategyPlugin(Plugin):
    """The main score of each node, for the pods whose policy names this strategy."""

    strategy: ClassVar[PlacementStrategy]

    def score(self, context: ScoreContext) -> StrategyScore:
        raise NotImplementedError


class Reserve(Plugin):
    """Sets something aside for a pod, from the choice of its node until the API server shows the outcome.

    This is for a pod that has found its node. Room for one that has not is held by a `Reservation`.
    """

    def reserve(self, state: CycleState, member: Member, row: int) -> object | None:
        """Returns a frozen value for `Bind.reserved`, if there is anything to tell.

        This cannot refuse: a plugin that may lack what it reserves is also a Filter. A gang's pods are
        reserved once on trial and again for real, so the same state must give the same answer.
        """
        raise NotImplementedError

    def unreserve(self, pod: Pod) -> None:
        """Undo `reserve`, if it ran. The pod was only on trial, its Binding failed, or it is bound or gone.

        Whatever a bound pod goes on holding, the plugin counts from the API server's objects, as it must
        after a restart.
        """
        raise NotImplementedError


class PreBindError(Exception):
    """What a Binding waited for will not happen. The pods give back their nodes, and are scheduled again."""

    def __init__(self, reason: Reason) -> None:
        self.reason = reason


class PreBindWait(NamedTuple):
    is_done: Callable[[], bool]  # asked after each of the events; it may raise PreBindError
    events: Sequence[ClusterEvent]
    seconds: float
    timed_out: Reason


class PreBind(Plugin):
    def pre_bind(self, pods: Sequence[Pod]) -> Iterable[PreBindWait]:
        """The pods are assumed on their nodes. None of their Bindings is sent until every wait is done."""
        raise NotImplementedError


class Controller(Plugin):
    """Work that goes on beside scheduling, at times of its own choosing. Every method is optional.

    The hooks are called after the cache has taken the change in, unless they say otherwise. Events carry no
    time, so a hook usually just notes what `step` must do. An exception is reported under the controller's
    `name`, and stops nothing else. A controller may also take part in the phases above.
    """

    name: ClassVar[str]

    def step(self, now: float) -> None:
        """Do a few milliseconds of what is due, since no pod is bound meanwhile."""

    def next_wakeup(self) -> float:
        """When `step` next has work: minus infinity for at once, and infinity for never."""
        return math.inf

    def pod_bound(self, pod: Pod, node: str, bind: Bind | None) -> None:
        """A pod is first seen with a node, by this Bind or by anyone else. `pod_changed` follows."""

    def pod_changed(self, pod: Pod, before: Pod | None) -> None:
        """A pod of any scheduler is new, or something that the rules read has changed."""

    def pod_status_changed(self, pod: Pod) -> None:
        """The pod was seen again, and at most its status has changed."""

    def pod_held(self, pod: Pod) -> None:
        """An attempt has left one of our pods pending, for a new reason."""

    def pod_planned(self, pod: Pod) -> None:
        """`pod.plan` has changed. Of the pods that start together, this is called for one."""

    def expected_pods_changed(self) -> None:
        """A run whose pods do not exist yet has a new plan, or none. `ExpectedPods` has them."""

    def pod_gone(self, pod: Pod) -> None:
        """The pod has ended or was deleted. It is still on its node."""

    def node_changing(self, name: str, created: float | None, node: Node | None) -> None:
        """A node was seen or, with None, deleted. The cache still has it as it was."""

    def workload_seen(
        self, kind: str, key: str, workload: Workload | None, before: Owner | None, after: Owner | None
    ) -> None:
        """A workload of a built-in kind was seen or, with None, deleted."""

    def owner_changed(self, uid: str) -> None:
        """Something that the rules read of an owner has changed, whether it is watched or was fetched."""


class PodEnergy(NamedTuple):
    joules: float
    measured_joules: float
    seconds: float  # of its run, that these figures cover


class ActiveUse(NamedTuple):
    group: Group  # under which the totals count the pod
    joules: float  # above its node's idle power
    seconds: float


class PodMeter(Plugin):
    """Tells a controller what pods have drawn, so that it need not import the one that keeps count."""

    def energy_of(self, pod: Pod) -> PodEnergy | None:
        raise NotImplementedError

    def active_use_of(self, pod: Pod) -> ActiveUse | None:
        raise NotImplementedError
