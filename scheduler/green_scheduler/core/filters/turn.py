"""A pod keeps off the nodes for which another is ahead of it in the queue."""

from collections.abc import Iterable

from green_scheduler.core.cache.cluster import Cluster
from green_scheduler.core.framework.filtering import Filter, Veto
from green_scheduler.core.model.arrays import Mask
from green_scheduler.core.model.cluster_event import ClusterEvent
from green_scheduler.core.model.pod import Pod
from green_scheduler.core.model.settings import Settings

LINE_MOVED = ClusterEvent("line")
NOT_ITS_TURN = "node(s) were kept for a pod that is ahead in the queue"


class Turn(Filter):
    def __init__(self, cluster: Cluster) -> None:
        super().__init__(cluster)
        self.barred: Mask | None = None  # to the unit that is being tried

    def vetoes(self, pod: Pod, settings: Settings) -> Iterable[Veto]:
        return () if self.barred is None else [Veto(self.barred, NOT_ITS_TURN, (LINE_MOVED,))]
