"""What a scheduling cycle works on: a group of pods from the queue, and the state that its plugins share."""

import math
from collections.abc import Hashable
from dataclasses import dataclass, field
from typing import NamedTuple

from green_scheduler.core.framework.cluster_events import ClusterEvent
from green_scheduler.core.model.arrays import Ints
from green_scheduler.core.model.owner import Chain
from green_scheduler.core.model.placement import Timing
from green_scheduler.core.model.pod import Pod
from green_scheduler.core.model.requests import Amounts
from green_scheduler.core.model.settings import Settings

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

    @property
    def priority(self) -> int:
        return max(pod.shape.priority for pod in self.group.pods)


# For a question about a pod that is asked outside any cycle, such as the planner's. No reservation applies.
NO_CYCLE = CycleState(-math.inf, QueuedPodGroup(None))
