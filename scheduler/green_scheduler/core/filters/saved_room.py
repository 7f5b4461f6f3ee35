"""Pods that can still wait keep out of the room that is saved for one that cannot wait much longer."""

import math
from collections.abc import Callable, Iterable
from typing import NamedTuple

from green_scheduler.core.framework.filtering import Filter, Veto
from green_scheduler.core.model.cluster_event import ClusterEvent
from green_scheduler.core.model.pod import Pod
from green_scheduler.core.model.settings import Settings
from green_scheduler.core.plugins.node_resources import Resources

ROOM_RETURNED = ClusterEvent("saved room")


class Saving(NamedTuple):
    row: int
    ready_at: float  # when the room is expected to be whole


class SavedRoom(Filter):
    def __init__(self, resources: Resources) -> None:
        super().__init__(resources.cluster)
        self.savings: dict[Pod, Saving] = {}
        self.now = -math.inf
        self.latest_start: Callable[[Pod], float] = lambda pod: -math.inf
        self.leads_the_line: Callable[[Pod], bool] = lambda pod: False
        self._resources = resources

    def vetoes(self, pod: Pod, settings: Settings) -> Iterable[Veto]:
        # The head of the line and the holder would otherwise wait for each other.
        if not (self.savings and self.now < self.latest_start(pod)) or self.leads_the_line(pod):
            return
        known = settings.longest_runtime if pod.shape.runs_to_completion else None
        nodes, wants = self.cluster.table.mask(), pod.shape.requests
        for holder, (row, ready_at) in self.savings.items():
            if (
                holder is pod
                or pod.shape.priority > holder.shape.priority
                or (known and self.now + known <= ready_at)
            ):
                continue
            shared = (name for name in holder.shape.requests if name in wants)
            free = self._resources.free
            nodes[row] = any(free(name)[row] - wants[name] < holder.shape.requests[name] for name in shared)
        yield Veto(nodes, "node(s) were saving room for a pod that must start soon", (ROOM_RETURNED,))
