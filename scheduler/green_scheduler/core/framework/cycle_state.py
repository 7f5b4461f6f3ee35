"""What a scheduling cycle works on: a group of pods, the state that plugins share, and events to wait for."""

import math
from collections.abc import Hashable
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

from green_scheduler.core.cache.selector_index import anchor_choices, anchors_of
from green_scheduler.core.model.decisions import Timing
from green_scheduler.core.model.node import Ints
from green_scheduler.core.model.owner import Chain
from green_scheduler.core.model.pod import Pod
from green_scheduler.core.model.requests import Amounts
from green_scheduler.core.model.selectors import PodQuery
from green_scheduler.core.model.settings import Settings


class ClusterEvent(NamedTuple):
    """A change that a pod which cannot start may wait for. A wait ends at an event with the same topic.

    A plugin that rejects a pod names the events that could change its mind. Whoever brings one about calls
    `Framework.announce`. Any hashable value can be a topic, so a new rule needs no entry here.
    """

    topic: Hashable
    row: int | None = None  # the node on which it happened, if it matters on that node alone


# Every rejected pod waits for a node to change, whatever else it waits for.
NODE_CHANGED = ClusterEvent("node")
ROOM_FREED = ClusterEvent("room")
NAMESPACE_CHANGED = ClusterEvent("namespace")
RESERVATION_RELEASED = ClusterEvent("reservation")

Movement = Literal["come", "left"]

# A query of more namespaces than this waits for pods of any namespace.
_FEW_NAMESPACES = 8


def pod_left(row: int) -> ClusterEvent:
    """Some pod has left this node. A preemptor waits for that on its nominated node."""
    return ClusterEvent(("row", row))


def awaiting(movement: Movement, query: PodQuery) -> tuple[ClusterEvent, ...]:
    """The events to wait for, to hear that a pod which the query may select has come or left."""
    reach, anchors = query.reach, anchor_choices(query.selector)[0]
    namespaces = reach if reach and len(reach) <= _FEW_NAMESPACES else (None,)
    return (
        NAMESPACE_CHANGED,
        *(ClusterEvent((movement, each, anchor)) for each in namespaces for anchor in anchors),
    )


def announcing(movement: Movement, pod: Pod) -> list[ClusterEvent]:
    """The events to announce when this pod has come or left. They match those of `awaiting`."""
    anchors = anchors_of(pod.labels)
    return [ClusterEvent((movement, each, anchor)) for each in (pod.namespace, None) for anchor in anchors]


# A group that has waited for a cleaner hour counts as this old at its latest start, if it is not older.
_HEAD_START_SECONDS = 86_400
_BACKOFF_SECONDS = 0.5
_BACKOFF_SECONDS_PER_POD = 0.005


@dataclass(eq=False, slots=True)
class QueuedPodGroup:
    """Pods that are placed together: one pod alone, or those of a gang that have no node yet."""

    key: Hashable  # the pod, or its gang
    pods: dict[Pod, None] = field(default_factory=dict)
    arrival: int = 0  # its place in the order in which groups first entered the queue
    not_before: float = -math.inf  # the end of its backoff
    due: float = math.inf  # its latest start, if it has waited for a cleaner hour
    setback: float = 0.0  # it ranks as this many seconds younger than it is
    topics: tuple[Hashable, ...] = ()  # those of the events that it is parked on
    ticket: int = field(default=0, repr=False)  # the queue ignores heap entries with another ticket

    @property
    def first(self) -> Pod:
        return next(iter(self.pods))

    @property
    def birth(self) -> float:
        """The time of creation that the queue ranks it by."""
        return min(self.due - _HEAD_START_SECONDS, self.first.created) + self.setback

    def back_off(self, now: float) -> None:
        """Rest before the next attempt, unless room is found. A large gang costs more, so rests longer."""
        self.not_before = now + max(_BACKOFF_SECONDS, _BACKOFF_SECONDS_PER_POD * len(self.pods))


class Member(NamedTuple):
    """A pod of the group, with its owners and the settings that follow from them."""

    pod: Pod
    chain: Chain
    settings: Settings


class BlockedNodes(NamedTuple):
    """What one reservation keeps from the group that is being scheduled."""

    rows: Ints | list[int]
    reason: str  # as a filter words it: "node(s) were ..."
    room: Amounts | None = None  # what must stay free on each of the nodes; None keeps all of each node
    until: float = math.inf  # when the group may pass, even if nothing else changes


@dataclass(slots=True)
class CycleState:
    """One attempt to schedule one group. Plugins pass what they learn to later phases through this alone."""

    now: float
    group: QueuedPodGroup
    needed: int = 1  # how many of the pods must be placed at once
    members: list[Member] = field(default_factory=list)
    timing: Timing | None = None  # why the pods start now, if anyone asked them to wait
    blocked: list[BlockedNodes] = field(default_factory=list)
    # If the pods fit nowhere, these events are worth another attempt, beside those that the vetoes name.
    waits: list[ClusterEvent] = field(default_factory=list)
    retry_at: float = math.inf  # and so is this time

    @property
    def priority(self) -> int:
        return max(pod.shape.priority for pod in self.group.pods)


# For a question about a pod that is asked outside any cycle, such as the planner's. No reservation applies.
NO_CYCLE = CycleState(-math.inf, QueuedPodGroup(None))
