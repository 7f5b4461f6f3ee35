"""Some fields of a pod work only under a kubelet that lists the feature in `status.declaredFeatures`."""

from collections.abc import Iterable

from green_scheduler.core.cache.columns import Categories
from green_scheduler.core.framework.cycle_state import CycleState
from green_scheduler.core.framework.framework import Framework
from green_scheduler.core.framework.plugin import Filter, Veto
from green_scheduler.core.model.node import Node
from green_scheduler.core.model.pod import Pod
from green_scheduler.core.model.settings import Settings


class DeclaredFeatures(Filter):
    is_lasting = True

    def __init__(self, framework: Framework) -> None:
        super().__init__(framework)
        self._declared = Categories[tuple[str, ...]](self.cluster.table)

    def node_changed(self, row: int, node: Node | None) -> None:
        self._declared.set(row, (node and node.declared_features) or None)

    def vetoes(self, state: CycleState, pod: Pod, settings: Settings) -> Iterable[Veto]:
        if needed := pod.shape.node_features:
            yield Veto(~self._declared.where(needed.issubset), "node(s) didn't match Pod's required features")
