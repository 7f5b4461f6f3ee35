"""A node's PreferNoSchedule taints push away the pods that do not tolerate them."""

import numpy as np

from green_scheduler.core.cluster.cluster import Cluster
from green_scheduler.core.cluster.columns import Categories, Floats, Mask
from green_scheduler.core.cluster.node import Node, Taint
from green_scheduler.core.cluster.pod import Pod
from green_scheduler.core.policy.settings import Settings
from green_scheduler.core.scores.preference import Preference, percent_of_highest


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
