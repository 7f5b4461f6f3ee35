"""A pod's requests must fit beside those of every pod on the node, whoever placed it."""

from collections import defaultdict
from collections.abc import Iterable

import numpy as np

from green_scheduler.core.cluster.cluster import Cluster
from green_scheduler.core.cluster.columns import Column
from green_scheduler.core.cluster.node import Node
from green_scheduler.core.cluster.pod import Pod
from green_scheduler.core.cluster.requests import PODS, Amounts
from green_scheduler.core.filters.rule import Filter, Veto
from green_scheduler.core.policy.settings import Settings
from green_scheduler.core.queue.queue import Change


class Resources(Filter):
    def __init__(self, cluster: Cluster) -> None:
        super().__init__(cluster)
        self._free: dict[str, Column[np.int64]] = defaultdict(lambda: cluster.table.column(np.int64))
        self._allocatable: dict[int, Amounts] = {}

    def node_changed(self, row: int, node: Node | None) -> None:
        self._add(row, self._allocatable.pop(row, {}), -1)
        if node:
            self._allocatable[row] = node.allocatable
            self._add(row, node.allocatable, 1)

    def count(self, pod: Pod, change: int) -> None:
        self._add(pod.row, pod.shape.requests, -change)

    def _add(self, row: int, amounts: Amounts, sign: int) -> None:
        for name, amount in amounts.items():
            self._free[name].values[row] += sign * amount

    def vetoes(self, pod: Pod, settings: Settings) -> Iterable[Veto]:
        for name, amount in pod.shape.requests.items():
            short = self._free[name].values < amount if name in self._free else self.cluster.present
            reason = "Too many pods" if name == PODS else f"Insufficient {name}"
            yield Veto(short, reason, (Change(("free", name), amount),))

    def freed(self, pod: Pod, row: int) -> Iterable[Change]:
        return [Change(("free", name), int(self._free[name].values[row])) for name in pod.shape.requests]
