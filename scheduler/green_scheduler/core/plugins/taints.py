"""Taints, and the cordon, which a pod can tolerate like a taint."""

from collections.abc import Iterable

import numpy as np

from green_scheduler.core.cache.columns import Categories
from green_scheduler.core.framework.cycle_state import CycleState
from green_scheduler.core.framework.plugin import Filter, ScorePlugin, Veto, percent_of_highest
from green_scheduler.core.model.node import Floats, Mask, Node, Taint
from green_scheduler.core.model.pod import Pod
from green_scheduler.core.model.settings import Settings

_CORDON = Taint("node.kubernetes.io/unschedulable", "", "NoSchedule")


class TaintToleration(Filter, ScorePlugin):
    """A pod must tolerate a node's NoSchedule and NoExecute taints. PreferNoSchedule lowers its score."""

    is_lasting = True
    weight = 3

    def setup(self) -> None:
        self._soft = Categories[tuple[Taint, ...]](self.cluster.table)

    def node_changed(self, row: int, node: Node | None) -> None:
        soft = tuple(taint for taint in node.taints if taint.effect == "PreferNoSchedule") if node else ()
        self._soft.set(row, soft or None)

    def vetoes(self, state: CycleState, pod: Pod, settings: Settings) -> Iterable[Veto]:
        # `ClosedNodes` answers for the taints that a node has only while we keep it closed.
        untolerated = self.cache.taints.untolerated(pod.shape, when_open=True)
        return [Veto(untolerated, "node(s) had untolerated taint(s)")]

    def score(self, state: CycleState, pod: Pod, settings: Settings, nodes: Mask) -> Floats | None:
        def untolerated() -> Floats:
            by_code = np.zeros(self._soft.code_count)
            for taints, code in self._soft.code_of.items():
                by_code[code] = sum(not pod.shape.tolerates(taint) for taint in taints)
            return by_code[self._soft.codes]

        if not self._soft.code_of:
            return None
        counts = self.cluster.remember(("soft taints", pod.shape.tolerations), untolerated)
        share = percent_of_highest(counts, nodes)
        return None if share is None else 100 - share


class Cordon(Filter):
    is_lasting = True

    def setup(self) -> None:
        self._cordoned = self.cluster.table.column(np.bool_)

    def node_changed(self, row: int, node: Node | None) -> None:
        self._cordoned.values[row] = node is not None and node.cordoned

    def vetoes(self, state: CycleState, pod: Pod, settings: Settings) -> Iterable[Veto]:
        if not pod.shape.tolerates(_CORDON):
            yield Veto(self._cordoned.values, "node(s) were unschedulable")
