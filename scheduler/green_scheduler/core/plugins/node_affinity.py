"""What a pod asks of its node: a node selector, node affinity, and features of the kubelet."""

from collections.abc import Iterable

import numpy as np

from green_scheduler.core.cache.columns import Categories
from green_scheduler.core.framework.cycle_state import CycleState
from green_scheduler.core.framework.plugin import Filter, ScorePlugin, Veto, percent_of_highest
from green_scheduler.core.model.node import Floats, Mask, Node
from green_scheduler.core.model.pod import Pod
from green_scheduler.core.model.selectors import ANYWHERE, NODE_NAME, Requirement, Selector
from green_scheduler.core.model.settings import Settings


class NodeAffinity(Filter, ScorePlugin):
    is_lasting = True
    weight = 2

    def vetoes(self, state: CycleState, pod: Pod, settings: Settings) -> Iterable[Veto]:
        if pod.shape.required_nodes != ANYWHERE:
            matching = self.cluster.matching_any(pod.shape.required_nodes)
            yield Veto(~matching, "node(s) didn't match Pod's node affinity/selector")

    def score(self, state: CycleState, pod: Pod, settings: Settings, nodes: Mask) -> Floats | None:
        if not pod.shape.preferred_nodes:
            return None
        total = np.zeros(len(nodes))
        for weight, term in pod.shape.preferred_nodes:
            total += weight * self.cluster.matching(term)
        return percent_of_highest(total, nodes)


class NamedNodes(Filter):
    """Repeats part of NodeAffinity, only so that the pod's status reads as kube-scheduler's does.

    If every term names a node, as a DaemonSet's terms do, it counts all other nodes first, under this reason.
    """

    is_lasting = True

    def vetoes(self, state: CycleState, pod: Pod, settings: Settings) -> Iterable[Veto]:
        terms = pod.shape.required_nodes
        if terms == ANYWHERE or not (terms and all(map(_names, terms))):
            return
        if names := sorted(set[str]().union(*(set.intersection(*_names(term)) for term in terms))):
            named = self.cluster.matching((Requirement(NODE_NAME, "In", tuple(names)),))
            yield Veto(~named, "node(s) didn't satisfy plugin(s) [NodeAffinity]")
        else:
            yield Veto(self.cluster.present, "pod affinity terms conflict", about_pod=True)


def _names(term: Selector) -> list[set[str]]:
    return [set(each.values) for each in term if (each.key, each.operator) == (NODE_NAME, "In")]


class DeclaredFeatures(Filter):
    """Some fields of a pod work only under a kubelet that lists the feature in `status.declaredFeatures`."""

    is_lasting = True

    def setup(self) -> None:
        self._declared = Categories[tuple[str, ...]](self.cluster.table)

    def node_changed(self, row: int, node: Node | None) -> None:
        self._declared.set(row, (node and node.declared_features) or None)

    def vetoes(self, state: CycleState, pod: Pod, settings: Settings) -> Iterable[Veto]:
        if needed := pod.shape.node_features:
            yield Veto(~self._declared.where(needed.issubset), "node(s) didn't match Pod's required features")
