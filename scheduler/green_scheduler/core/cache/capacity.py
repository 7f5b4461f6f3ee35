"""How much of each node its pods have requested."""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from functools import lru_cache, reduce

import numpy as np

from green_api.gpus import gpus_in
from green_scheduler.core.cache.cluster import Cluster, Index
from green_scheduler.core.cache.columns import Column, adjust
from green_scheduler.core.model.node import Floats, Ints, Mask, Node
from green_scheduler.core.model.pod import Pod
from green_scheduler.core.model.requests import CPU, MEMORY, PODS, Amounts
from green_scheduler.core.model.shape import Shape

_Columns = dict[str, Column[np.int64]]


class Capacity(Index):
    """The exact amounts: what is free of each resource, and what pods of lower priority hold."""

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
        """Drops the columns of a resource that no node offers now, since some are named after one device."""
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
        by_resource = (self.free(name) // amount for name, amount in requests.items())
        return np.maximum(reduce(np.minimum, by_resource), 0)

    def reclaimable(self, name: str, priority: int) -> Ints:
        """What would be free if every pod of lower priority were gone."""
        lower = (columns for level, columns in self._requested.items() if level < priority)
        return sum((columns[name].values for columns in lower if name in columns), self.free(name))

    def has_room(self, requests: Amounts, priority: int) -> Mask:
        """Where the requests would fit if every pod of lower priority were gone."""
        mask = self.cluster.table.mask(True)
        for name, amount in requests.items():
            mask &= self.reclaimable(name, priority) >= amount
        return mask

    def priorities_below(self, priority: int) -> list[int]:
        """The lower priorities that some placed pod has, in rising order."""
        return sorted(each for each in self._pods_with if each < priority)


DISK = "ephemeral-storage"
GPUS = "gpus"  # of any vendor


class Allocation(Index):
    """The shares, for scoring. As in kube-scheduler, a container with no request counts with a small one."""

    def __init__(self, cluster: Cluster) -> None:
        super().__init__(cluster)
        names = (CPU, MEMORY, DISK, GPUS, PODS)
        self._used = {name: cluster.table.column(np.float64) for name in names}
        self._total = {name: cluster.table.column(np.float64) for name in names}
        self._shares = {name: cluster.table.column(np.float64) for name in names}

    def node_changed(self, row: int, node: Node | None) -> None:
        allocatable = {**node.allocatable, GPUS: gpus_in(node.allocatable)} if node else {}
        for name, column in self._total.items():
            column.values[row] = allocatable.get(name, 0)
            self._add(name, row, 0)

    def count(self, pod: Pod, change: int) -> None:
        for name, amount in wants(pod.shape).items():
            if amount:
                self._add(name, pod.row, change * amount)

    def _add(self, name: str, row: int, amount: int) -> None:
        used, total = self._used[name].values.item(row) + amount, self._total[name].values.item(row)
        self._used[name].values[row] = used
        self._shares[name].values[row] = min(used / total, 1) if total else 0

    def used(self, name: str) -> Floats:
        return self._used[name].values

    def share(self, name: str) -> Floats:
        return self._shares[name].values

    def share_with(self, shape: Shape, name: str) -> Floats:
        return np.minimum(self.share(name) + wants(shape)[name] * self.unit(name), 1)

    def offers(self, name: str) -> Mask:
        return self._total[name].values > 0

    def unit(self, name: str) -> Floats:
        """The share of each node that one unit takes, or 0 where there is none."""
        total = self._total[name].values
        return self.cluster.remember(("unit", name), lambda: (total > 0) / np.maximum(total, 1))

    def past(self, percent: float, shape: Shape) -> Mask:
        """The nodes on which such a pod would take the CPU requests past that percentage."""
        limit = self.cluster.remember(("headroom", percent), lambda: self._total[CPU].values * percent / 100)
        return self.used(CPU) > limit - shape.nominal_cpu


@lru_cache(maxsize=64)
def wants(shape: Shape) -> Mapping[str, int]:
    return {
        CPU: shape.nominal_cpu,
        MEMORY: shape.nominal_memory,
        DISK: shape.requests.get(DISK, 0),
        GPUS: gpus_in(shape.requests),
        PODS: 1,
    }
