"""A node's NoSchedule and NoExecute taints must be tolerated."""

from collections import defaultdict
from collections.abc import Iterable

from green_scheduler.core.cluster.cluster import Cluster
from green_scheduler.core.cluster.columns import Categories
from green_scheduler.core.cluster.node import Node, Taint
from green_scheduler.core.cluster.pod import Pod
from green_scheduler.core.cluster.shape import Shape
from green_scheduler.core.filters.rule import Filter, Veto
from green_scheduler.core.policy.settings import Settings

# Some autoscalers give each node's taint its own value. Past this many, the rest are counted together.
_MOST_NAMED = 8


class Taints(Filter):
    def __init__(self, cluster: Cluster) -> None:
        super().__init__(cluster)
        self._taints = Categories[tuple[Taint, ...]](cluster.table)

    def node_changed(self, row: int, node: Node | None) -> None:
        hard = tuple(taint for taint in node.taints if taint.effect != "PreferNoSchedule") if node else ()
        self._taints.set(row, hard or None)

    def vetoes(self, pod: Pod, settings: Settings) -> Iterable[Veto]:
        return self.untolerated(pod.shape)

    def untolerated(self, shape: Shape) -> list[Veto]:
        return self.cluster.remember(("taints", shape.tolerations), lambda: self._untolerated(shape))

    def _untolerated(self, shape: Shape) -> list[Veto]:
        by_reason: dict[str, list[tuple[Taint, ...]]] = defaultdict(list)
        for taints in sorted(self._taints.code_of):
            if taint := next((taint for taint in taints if not shape.tolerates(taint)), None):
                reason = f"node(s) had untolerated taint {{{taint.key}: {taint.value}}}"
                if reason not in by_reason and len(by_reason) >= _MOST_NAMED:
                    reason = "node(s) had other untolerated taints"
                by_reason[reason].append(taints)
        return [Veto(self._taints.among(taints), reason) for reason, taints in by_reason.items()]
