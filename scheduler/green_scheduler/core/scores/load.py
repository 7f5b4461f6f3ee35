"""How loaded and how hot each node is, by its pods' requests and its agent's readings."""

import numpy as np

from green_api.readings import Reading
from green_scheduler.core.cluster.cluster import Cluster, Index
from green_scheduler.core.cluster.columns import Floats, Ints, Mask
from green_scheduler.core.cluster.node import Node
from green_scheduler.core.cluster.pod import Pod
from green_scheduler.core.cluster.requests import CPU, MEMORY
from green_scheduler.core.cores.processor import Processor
from green_scheduler.core.cores.score import DEFAULT_CRITICAL_CELSIUS, core_score

_HOT_WITHIN_CELSIUS = 10


class Load(Index):
    def __init__(self, cluster: Cluster) -> None:
        super().__init__(cluster)
        column = cluster.table.column
        self.processors: dict[int, Processor] = {}
        self._cpu, self._cpu_total = column(np.float64), column(np.float64, 1)
        self._memory, self._memory_total = column(np.float64), column(np.float64, 1)
        self._tenants = column(np.int32)
        self._removable = column(np.bool_)
        self._measured = column(np.float64)
        self._heat = column(np.float64)
        self._sensed = column(np.bool_)
        self._hot = column(np.bool_)

    def node_changed(self, row: int, node: Node | None) -> None:
        allocatable = node.allocatable if node else {}
        self._cpu_total.values[row] = allocatable.get(CPU, 1)
        self._memory_total.values[row] = allocatable.get(MEMORY, 1)
        self._removable.values[row] = node is not None and node.removable
        if node is None:
            self.read(row, None)

    def count(self, pod: Pod, change: int) -> None:
        self._cpu.values[pod.row] += change * pod.shape.nominal_cpu
        self._memory.values[pod.row] += change * pod.shape.nominal_memory
        if not pod.belongs_to_node:
            self._tenants.values[pod.row] += change

    def read(self, row: int, reading: Reading | None) -> None:
        """With None, the node's agent no longer answers."""
        self.processors.pop(row, None)
        heat = utilization = None
        if reading:
            processor = self.processors[row] = Processor.of(reading)
            heat, utilization = _known_mean(processor.heat()), _known_mean(processor.utilization)
        self._heat.values[row] = heat or 0
        self._sensed.values[row] = heat is not None
        self._measured.values[row] = utilization or 0
        self._hot.values[row] = reading is not None and _is_hot(reading, self.processors[row])

    @property
    def removable(self) -> Mask:
        return self._removable.values

    def has_sensors(self, row: int) -> bool:
        return bool(self._sensed.values[row])

    def strained(self, pod: Pod, headroom_percent: float) -> Mask:
        """The nodes that are hot, or past their headroom in measured CPU or, with this pod, in requested."""
        most = 100 - headroom_percent
        limit = self.cluster.remember(("headroom", most), lambda: self._cpu_total.values * most / 100)
        nodes = self._cpu.values > limit - pod.shape.nominal_cpu
        if self.processors:
            nodes |= (self._measured.values > most / 100) | self._hot.values
        return nodes

    def kept_alive(self) -> Mask:
        """The nodes that an autoscaler could remove unless a pod lands on them."""
        return self._removable.values & (self._tenants.values < 1)

    def allocated(self, rows: Ints) -> Floats:
        memory = self._memory.values[rows] / self._memory_total.values[rows]
        return np.minimum((self._requested(rows) + memory) / 2, 1)

    def core_score(self, rows: Ints, temperature_weight: float) -> Floats | None:
        """The core score over each whole node, or None if none of them has sensors.

        Requests count as load where they exceed the readings, which lag. A node with no sensors counts as
        warm as the mean of the others.
        """
        if not (self.processors and (count := np.count_nonzero(sensed := self._sensed.values[rows]))):
            return None
        heat = self._heat.values[rows]
        busy = np.maximum(self._measured.values[rows], np.minimum(self._requested(rows), 1))
        return core_score(np.where(sensed, heat, heat.sum() / count), busy, temperature_weight)

    def _requested(self, rows: Ints) -> Floats:
        return self._cpu.values[rows] / self._cpu_total.values[rows]


def _known_mean(values: Floats) -> float | None:
    known = values[~np.isnan(values)]
    return float(known.mean()) if known.size else None


def _is_hot(reading: Reading, processor: Processor) -> bool:
    return bool((processor.critical - processor.celsius <= _HOT_WITHIN_CELSIUS).any()) or any(
        (gpu.critical_celsius or DEFAULT_CRITICAL_CELSIUS) - gpu.temperature_celsius <= _HOT_WITHIN_CELSIUS
        for gpu in reading.gpus
        if gpu.temperature_celsius is not None
    )
