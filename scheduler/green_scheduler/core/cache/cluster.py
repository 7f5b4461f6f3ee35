"""The nodes, and which pods are on each.

Each node has a *row*: its position in every numpy column of the engine. So a rule checks 5,000 nodes with a
few array operations, and a set of nodes is a boolean `Mask`. Rows are reused, and `present` says which hold a
node.
"""

from collections.abc import Callable, Hashable, Sequence
from typing import Any, Self, TypeVar

import numpy as np

from green_scheduler.core.cache.columns import Categories, Table, adjust
from green_scheduler.core.cache.faults import Faults
from green_scheduler.core.model.node import Ints, Mask, Node
from green_scheduler.core.model.pod import NOWHERE, Pod
from green_scheduler.core.model.selectors import NodeTerms, Requirement, Selector

T = TypeVar("T")

_MAX_REMEMBERED = 256
_MAX_LABEL_COLUMNS = 512


class Index:
    """State that follows nodes and placed pods, so that checking a pod needs no loop over either."""

    def __init__(self, cluster: "Cluster") -> None:
        self.cluster = cluster
        if type(self).node_changed is not Index.node_changed:
            cluster.indexes.append(self)
        if type(self).count is not Index.count:
            cluster.counters.append(self.count)

    def node_changed(self, row: int, node: Node | None) -> None:
        """A node came, changed or, with None, went."""

    def count(self, pod: Pod, change: int) -> None:
        """A pod entered `pod.row` (+1), or is leaving it (-1)."""


class Cluster:
    """A pod can be seen before its node, or outlive it. So a row lasts while it has a node or a pod."""

    def __init__(self) -> None:
        self.table = Table()
        self.faults = Faults()
        self.nodes_version = 0
        self.indexes: list[Index] = []
        self.counters: list[Callable[[Pod, int], None]] = []
        self.row_of: dict[str, int] = {}
        self.names: list[str] = []
        self.nodes: list[Node | None] = []
        self.pods: list[dict[str, Pod]] = []  # by UID
        self._present = self.table.column(np.bool_)
        self._free_rows: list[int] = []
        self._labels: dict[str, Categories[str]] = {}
        self._label_keys: dict[str, int] = {}  # how many nodes have each
        self._no_label = Categories[str](self.table)
        self._remembered: dict[Hashable, Any] = {}

    @property
    def present(self) -> Mask:
        return self._present.values

    def present_row(self, name: str) -> int | None:
        """The node's row, or None if there is no such node."""
        return row if (row := self.row_of.get(name)) is not None and self.nodes[row] else None

    def set_node(self, name: str, node: Node | None) -> bool:
        """Adds, changes or, with None, removes a node. Returns whether anything has changed."""
        row = self.row(name)
        changed = node != self.nodes[row]
        if changed:
            self.nodes_version += 1
            for each, change in ((node, 1), (self.nodes[row], -1)):
                for key in each.labels if each else ():
                    if not adjust(self._label_keys, key, change):
                        self._labels.pop(key, None)
            self.nodes[row] = node
            self.present[row] = node is not None
            for key, column in self._labels.items():
                column.set(row, node.labels.get(key) if node else None)
            for index in self.indexes:
                with self.faults.contained("index", name):
                    index.node_changed(row, node)
            self.forget()
        self._free_if_empty(row)
        return changed

    def place(self, pod: Pod, row: int) -> None:
        pod.row = row
        self.pods[row][pod.uid] = pod
        self._count(pod, 1)

    def remove(self, pod: Pod) -> None:
        self._count(pod, -1)
        del self.pods[pod.row][pod.uid]
        self._free_if_empty(pod.row)
        pod.row = NOWHERE

    def _count(self, pod: Pod, change: int) -> None:
        """If one index raises, the others must still count the pod, or its room would be given away."""
        for count in self.counters:
            try:
                count(pod, change)
            except Exception as error:
                self.faults.report("index", pod.key, error)

    def row(self, name: str) -> int:
        """The node's row, made if need be."""
        if name not in self.row_of:
            if not self._free_rows:
                self._add_row()
            row = self.row_of[name] = self._free_rows.pop()
            self.names[row] = name
        return self.row_of[name]

    def _add_row(self) -> None:
        if len(self.names) == self.table.size:
            self.table.grow()
            self.forget()
        self._free_rows.append(len(self.names))
        self.names.append("")
        self.nodes.append(None)
        self.pods.append({})

    def _free_if_empty(self, row: int) -> None:
        if self.nodes[row] is None and not self.pods[row]:
            del self.row_of[self.names[row]]
            self._free_rows.append(row)

    def remember(self, key: Hashable, compute: Callable[[], T]) -> T:
        """Caches a value until a node or the configuration changes. Callers must not change the result."""
        found: T | None = self._remembered.pop(key, None)
        self._remembered[key] = result = compute() if found is None else found
        if len(self._remembered) > _MAX_REMEMBERED:
            del self._remembered[next(iter(self._remembered))]
        return result

    def forget(self) -> None:
        self._remembered.clear()

    def has_label(self, key: str) -> bool:
        return key in self._label_keys

    def label(self, key: str) -> Categories[str]:
        """The nodes' values for a label. The column is made when first asked for, and then kept current."""
        if key not in self._label_keys:
            return self._no_label  # anyone can make up keys, which must not displace the real ones
        if key not in self._labels:
            if len(self._labels) == _MAX_LABEL_COLUMNS:
                del self._labels[next(iter(self._labels))]
            column = self._labels[key] = Categories(self.table)
            for row, node in enumerate(self.nodes):
                if node and key in node.labels:
                    column.set(row, node.labels[key])
        return self._labels[key]

    def matching(self, selector: Selector) -> Mask:
        def compute() -> Mask:
            mask = self.present.copy()
            for requirement in selector:
                mask &= self._meeting(requirement)
            return mask

        return self.remember(("matching", selector), compute)

    def matching_any(self, terms: NodeTerms) -> Mask:
        mask = self.table.mask()
        for term in terms:
            mask |= self.matching(term)
        return mask

    def first_match(self, selectors: Sequence[Selector]) -> Ints:
        """For each row, the first selector that matches, or `len(selectors)` for none."""
        claimed = np.full(self.table.size, len(selectors))
        for position, selector in reversed(list(enumerate(selectors))):
            claimed[self.matching(selector)] = position
        return claimed

    def _meeting(self, requirement: Requirement) -> Mask:
        column = self.label(requirement.key)
        match requirement.operator:
            case "In":
                return column.among(requirement.values)
            case "NotIn":
                return ~column.among(requirement.values)
            case "Exists":
                return np.not_equal(column.codes, 0)
            case "DoesNotExist":
                return np.equal(column.codes, 0)
        return column.where(requirement.admits)

    def name_order(self) -> Ints:
        """Each node's rank by name. It is the last tie-break, since no order of events can change it."""

        def compute() -> Ints:
            order = np.zeros(self.table.size, np.int64)
            order[sorted(range(len(self.names)), key=self.names.__getitem__)] = np.arange(len(self.names))
            return order

        return self.remember("name order", compute)


class Trial:
    """Tries changes on the cluster inside a `with` block, and takes them all back at its end."""

    def __init__(self, cluster: Cluster) -> None:
        self._cluster = cluster
        self._undo: list[tuple[Callable[[Pod], None], Pod]] = []

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        while self._undo:
            self.undo()

    def place(self, pod: Pod, row: int) -> None:
        self._cluster.place(pod, row)
        self.on_exit(self._cluster.remove, pod)

    def lift(self, pod: Pod) -> None:
        """Takes a pod off its node, if it is on one."""
        if pod.row != NOWHERE:
            cluster, node = self._cluster, self._cluster.names[pod.row]
            # The row of a deleted node goes with its last pod, so the pod returns by the node's name.
            self.on_exit(lambda pod: cluster.place(pod, cluster.row(node)), pod)
            cluster.remove(pod)

    def on_exit(self, undo: Callable[[Pod], None], pod: Pod) -> None:
        self._undo.append((undo, pod))

    def undo(self) -> None:
        """Takes back the last change."""
        undo, pod = self._undo.pop()
        undo(pod)
