"""How much of each resource is free on each node, and how much pods of lower priority hold."""

from collections import defaultdict
from collections.abc import Iterable

import numpy as np

from green_scheduler.core.cache.cluster import Cluster, Index
from green_scheduler.core.cache.columns import Column, adjust
from green_scheduler.core.model.arrays import Ints, Mask
from green_scheduler.core.model.node import Node
from green_scheduler.core.model.pod import Pod
from green_scheduler.core.model.requests import Amounts

_Columns = dict[str, Column[np.int64]]


class Capacity(Index):
    def __init__(self, cluster: Cluster) -> None:
        super().__init__(cluster)
        self._free = self._columns()
        self._requested: dict[int, _Columns] = defaultdict(self._columns)  # by priority
        self._pods_with: dict[int, int] = {}  # how many placed pods have each priority
        self._nodes_offering: dict[str, int] = {}
        self._allocatable: dict[int, Amounts] = {}
        # Anyone can make up a resource's name, so only one that a node offers gets columns.
        self._unoffered: dict[tuple[str, int, int], int] = {}  # by name, priority and row

    def _columns(self) -> _Columns:
        return defaultdict(lambda: self.cluster.table.column(np.int64))

    def node_changed(self, row: int, node: Node | None) -> None:
        before = self._allocatable.pop(row, {})
        for name, amount in before.items():
            self._free[name].values[row] -= amount
        if node:
            self._allocatable[row] = node.allocatable
            new = node.allocatable.keys() - self._free.keys()
            for name, amount in node.allocatable.items():
                self._free[name].values[row] += amount
                adjust(self._nodes_offering, name, 1)
            for key in [key for key in self._unoffered if key[0] in new] if new else ():
                self._charge(*key, self._unoffered.pop(key))
        for name in before:
            if not adjust(self._nodes_offering, name, -1):
                self._withdraw(name)

    def _withdraw(self, name: str) -> None:
        """Drops the columns of a resource that no node offers now.

        Some plugins name one after each device.
        """
        del self._free[name]
        for priority, columns in self._requested.items():
            if column := columns.pop(name, None):
                for row in column.values.nonzero()[0].tolist():
                    self._unoffered[name, priority, row] = column.values.item(row)

    def count(self, pod: Pod, change: int) -> None:
        priority = pod.shape.priority
        for name, amount in pod.shape.requests.items():
            self._charge(name, priority, pod.row, change * amount)
        if not adjust(self._pods_with, priority, change):
            self._requested.pop(priority, None)

    def _charge(self, name: str, priority: int, row: int, amount: int) -> None:
        if name in self._free:
            self._free[name].values[row] -= amount
            self._requested[priority][name].values[row] += amount
        else:
            adjust(self._unoffered, (name, priority, row), amount)

    @property
    def offered(self) -> Iterable[str]:
        return self._free.keys()

    def free(self, name: str) -> Ints:
        return self._free[name].values if name in self._free else np.zeros(self.cluster.table.size, np.int64)

    def seats(self, requests: Amounts) -> Ints:
        """How many more pods with these requests each node could take."""
        seats: Ints = np.min([self.free(name) // amount for name, amount in requests.items()], axis=0)
        return seats.clip(min=0)

    def reclaimable(self, name: str, priority: int) -> Ints:
        """What would be free if every pod of lower priority were gone."""
        return sum(self._below(priority, name), self.free(name))

    def has_room(self, requests: Amounts, priority: int) -> Mask:
        """Where the requests would fit if every pod of lower priority were gone."""
        mask = self.cluster.table.mask(True)
        for name, amount in requests.items():
            mask &= self.reclaimable(name, priority) >= amount
        return mask

    def priorities_below(self, priority: int) -> list[int]:
        """The lower priorities that some placed pod has, in rising order."""
        return sorted(each for each in self._pods_with if each < priority)

    def _below(self, priority: int, name: str) -> list[Ints]:
        return [
            each[name].values for level, each in self._requested.items() if level < priority and name in each
        ]
