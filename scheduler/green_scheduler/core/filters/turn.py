"""A pod keeps off the nodes for which another is ahead of it in the queue."""

from collections.abc import Iterable

from green_scheduler.core.cluster.cluster import Cluster
from green_scheduler.core.cluster.columns import Mask
from green_scheduler.core.cluster.pod import Pod
from green_scheduler.core.filters.rule import Filter, Veto
from green_scheduler.core.policy.settings import Settings
from green_scheduler.core.queue.queue import Change

LINE_MOVED = Change("line")
NOT_ITS_TURN = "node(s) were kept for a pod that is ahead in the queue"


class Turn(Filter):
    def __init__(self, cluster: Cluster) -> None:
        super().__init__(cluster)
        self.barred: Mask | None = None  # to the unit that is being tried

    def vetoes(self, pod: Pod, settings: Settings) -> Iterable[Veto]:
        return () if self.barred is None else [Veto(self.barred, NOT_ITS_TURN, (LINE_MOVED,))]
