"""A node's NoSchedule and NoExecute taints must be tolerated."""

from collections.abc import Iterable

from green_scheduler.core.cluster.cluster import Cluster
from green_scheduler.core.cluster.columns import Categories, Mask
from green_scheduler.core.cluster.node import Node, Taint
from green_scheduler.core.cluster.pod import Pod
from green_scheduler.core.cluster.shape import Shape
from green_scheduler.core.filters.rule import Filter, Veto
from green_scheduler.core.policy.settings import Settings


class Taints(Filter):
    def __init__(self, cluster: Cluster) -> None:
        super().__init__(cluster)
        self._taints = Categories[tuple[Taint, ...]](cluster.table)

    def node_changed(self, row: int, node: Node | None) -> None:
        hard = tuple(taint for taint in node.taints if taint.effect != "PreferNoSchedule") if node else ()
        self._taints.set(row, hard or None)

    def vetoes(self, pod: Pod, settings: Settings) -> Iterable[Veto]:
        yield Veto(self.untolerated(pod.shape), "node(s) had untolerated taint(s)")

    def untolerated(self, shape: Shape) -> Mask:
        def compute() -> Mask:
            return self._taints.among(
                [taints for taints in self._taints.code_of if not all(map(shape.tolerates, taints))]
            )

        return self.cluster.remember(("taints", shape.tolerations), compute)
