"""A cordoned node takes only pods that tolerate it."""

from collections.abc import Iterable

import numpy as np

from green_scheduler.core.cluster.cluster import Cluster
from green_scheduler.core.cluster.node import Node, Taint
from green_scheduler.core.cluster.pod import Pod
from green_scheduler.core.filters.rule import Filter, Veto
from green_scheduler.core.policy.settings import Settings

_CORDON = Taint("node.kubernetes.io/unschedulable", "", "NoSchedule")


class Cordon(Filter):
    def __init__(self, cluster: Cluster) -> None:
        super().__init__(cluster)
        self._cordoned = cluster.table.column(np.bool_)

    def node_changed(self, row: int, node: Node | None) -> None:
        self._cordoned.values[row] = node is not None and node.cordoned

    def vetoes(self, pod: Pod, settings: Settings) -> Iterable[Veto]:
        if not pod.shape.tolerates(_CORDON):
            yield Veto(self._cordoned.values, "node(s) were unschedulable")
