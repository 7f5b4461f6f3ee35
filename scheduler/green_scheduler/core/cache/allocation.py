"""What share of each node its pods have requested, for scoring. `capacity` has the exact amounts."""

from collections.abc import Mapping
from functools import lru_cache

import numpy as np

from green_api.gpus import gpus_in
from green_scheduler.core.cache.cluster import Cluster, Index
from green_scheduler.core.model.arrays import Floats, Mask
from green_scheduler.core.model.node import Node
from green_scheduler.core.model.pod import Pod
from green_scheduler.core.model.requests import CPU, MEMORY, PODS
from green_scheduler.core.model.shape import Shape

DISK = "ephemeral-storage"
GPUS = "gpus"  # of any vendor


class Allocation(Index):
    """As in kube-scheduler's scores, a container with no request counts with a small amount."""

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
