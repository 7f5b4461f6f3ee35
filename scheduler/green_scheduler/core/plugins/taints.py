"""A node's NoSchedule and NoExecute taints must be tolerated."""

from collections.abc import Iterable

import numpy as np

from green_scheduler.core.cache.cluster import Cluster
from green_scheduler.core.cache.columns import Categories
from green_scheduler.core.framework.filtering import Filter, Veto
from green_scheduler.core.framework.scoring import Preference, percent_of_highest
from green_scheduler.core.model.arrays import Floats, Mask
from green_scheduler.core.model.node import Node, Taint
from green_scheduler.core.model.pod import Pod
from green_scheduler.core.model.settings import Settings
from green_scheduler.core.model.shape import Shape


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


class SoftTaints(Preference):
    weight = 3

    def __init__(self, cluster: Cluster) -> None:
        super().__init__(cluster)
        self._taints = Categories[tuple[Taint, ...]](cluster.table)

    def node_changed(self, row: int, node: Node | None) -> None:
        soft = tuple(taint for taint in node.taints if taint.effect == "PreferNoSchedule") if node else ()
        self._taints.set(row, soft or None)

    def score(self, pod: Pod, settings: Settings, nodes: Mask) -> Floats | None:
        def untolerated() -> Floats:
            by_code = np.zeros(self._taints.code_count)
            for taints, code in self._taints.code_of.items():
                by_code[code] = sum(not pod.shape.tolerates(taint) for taint in taints)
            return by_code[self._taints.codes]

        if not self._taints.code_of:
            return None
        share = percent_of_highest(
            self.cluster.remember(("soft taints", pod.shape.tolerations), untolerated), nodes
        )
        return None if share is None else 100 - share
