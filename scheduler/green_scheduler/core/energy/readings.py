"""How busy and how hot each node is, by its agent's readings, and whether it runs anything."""

import math

import numpy as np

from green_api.readings import Gpu, Reading
from green_scheduler.core.cache.cluster import Cluster, Index
from green_scheduler.core.energy.processor import Processor
from green_scheduler.core.model.arrays import Floats, Ints, Mask
from green_scheduler.core.model.heat import DEFAULT_CRITICAL_CELSIUS, core_score, heat
from green_scheduler.core.model.node import Node
from green_scheduler.core.model.pod import Pod

_HOT_WITHIN_CELSIUS = 10


class NodeReadings(Index):
    def __init__(self, cluster: Cluster) -> None:
        super().__init__(cluster)
        column = cluster.table.column
        self.processors: dict[int, Processor] = {}
        self._tenants = column(np.int32)
        self._removable = column(np.bool_)
        self._measured = column(np.float64)
        self._cpu_heat = column(np.float64, np.nan)
        self._gpu_heat = column(np.float64, np.nan)  # the CPUs' where no GPU tells its own
        self._hot = column(np.bool_)

    def node_changed(self, row: int, node: Node | None) -> None:
        self._removable.values[row] = node is not None and node.removable
        if node is None:
            self.read(row, None)

    def count(self, pod: Pod, change: int) -> None:
        if not pod.belongs_to_node:
            self._tenants.values[pod.row] += change

    def read(self, row: int, reading: Reading | None) -> None:
        """Stores a node's reading. None means that its agent no longer answers."""
        if reading is None:
            self.processors.pop(row, None)
            self._measured.values[row], self._hot.values[row] = 0, False
            self._cpu_heat.values[row] = self._gpu_heat.values[row] = math.nan
            return
        processor = self.processors[row] = Processor.of(reading)
        self._measured.values[row] = _known_mean(processor.utilization, otherwise=0)
        cpu_heat = _known_mean(processor.heat + processor.coming_heat, otherwise=math.nan)
        self._cpu_heat.values[row] = self._gpu_heat.values[row] = cpu_heat
        self._hot.values[row] = _is_hot(processor.celsius, processor.layout.critical)
        if reading.gpus:
            celsius, critical = _thermometers(reading.gpus)
            self._gpu_heat.values[row] = _known_mean(heat(celsius, critical), otherwise=cpu_heat)
            self._hot.values[row] |= _is_hot(celsius, critical)

    @property
    def removable(self) -> Mask:
        return self._removable.values

    def kept_alive(self) -> Mask:
        """The nodes that an autoscaler could remove unless a pod lands on them."""
        return self._removable.values & (self._tenants.values < 1)

    def strained(self, most_percent: float) -> Mask:
        """The nodes that are hot, or busier than this."""
        return (self._measured.values > most_percent / 100) | self._hot.values

    def heat(self, of_gpus: bool) -> Floats:
        """The mean heat of each node's CPUs, or of its GPUs. NaN is unknown."""
        return (self._gpu_heat if of_gpus else self._cpu_heat).values

    def core_score(self, rows: Ints, requested: Floats, weight: float, of_gpus: bool) -> Floats | None:
        """The core score over each whole node, or None if none of them has sensors.

        Requests count as load where they exceed the readings, which lag. A node with no sensors counts as
        warm as the mean of the others.
        """
        heats = self.heat(of_gpus)[rows]
        if math.isnan(mean := _known_mean(heats, otherwise=math.nan)):
            return None
        busy = np.maximum(self._measured.values[rows], requested)
        return core_score(np.where(np.isnan(heats), mean, heats), busy, weight)


def _known_mean(values: Floats, otherwise: float) -> float:
    if values.size and not math.isnan(total := np.add.reduce(values)):
        return float(total) / values.size
    known = values[~np.isnan(values)]
    return float(known.sum()) / known.size if known.size else otherwise


def _thermometers(gpus: tuple[Gpu, ...]) -> tuple[Floats, Floats]:
    celsius = np.array([gpu.temperature_celsius for gpu in gpus], np.float64)
    return celsius, np.array([gpu.critical_celsius or DEFAULT_CRITICAL_CELSIUS for gpu in gpus])


def _is_hot(celsius: Floats, critical: Floats) -> bool:
    return bool(np.count_nonzero(critical - celsius <= _HOT_WITHIN_CELSIUS))
