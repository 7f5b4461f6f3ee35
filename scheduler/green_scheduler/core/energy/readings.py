"""How busy and how hot each node is, by its agent's readings, and whether it runs anything."""

import math
from dataclasses import dataclass
from functools import lru_cache
from operator import attrgetter
from typing import Any, NamedTuple, Self

import numpy as np

from green_api.idle_gpus import IdleGpus, is_held_idle
from green_api.readings import Cpu, Gpu, Power, Reading
from green_scheduler.core.cache.cluster import Cluster, Index
from green_scheduler.core.cache.gpu_claims import NodeSlices
from green_scheduler.core.model.heat import DEFAULT_CRITICAL_CELSIUS, coming_heat, core_score, heat
from green_scheduler.core.model.node import Floats, Ints, Mask, Node
from green_scheduler.core.model.pod import Pod

UNNUMBERED = -2  # the sensor of a chiplet that the agent gave no number

# The fields of a CPU that hardly ever change, less the kernel's core id, which differs between equal chips.
_FIELDS = (
    "id",
    "siblings",
    "package",
    "chiplet",
    "numa_node",
    "pinnable",
    "critical_celsius",
    "temperature_scope",
)
_lasting = attrgetter(*_FIELDS)


class CpuLayout(NamedTuple):
    """How a node's CPUs are arranged, in columns by rising CPU id. Nodes of one make share one layout."""

    order: Ints  # its position in the reading
    ids: Ints
    core: Ints  # the lowest CPU of the same physical core
    package: Ints  # a position in `cores_by_package`
    sensor: Ints  # which of its package's thermometers it shows
    numa_node: Ints
    pinnable: Mask
    critical: Floats
    cores_by_package: dict[int | None, int]


@lru_cache(maxsize=128)
def _layout(rows: tuple[tuple[Any, ...], ...]) -> CpuLayout:
    listed = [Cpu(**dict(zip(_FIELDS, row, strict=True))) for row in rows]
    order = [position for _, position in sorted({cpu.id: at for at, cpu in enumerate(listed)}.items())]
    cpus = [listed[position] for position in order]
    cores: dict[int | None, set[int]] = {}
    for cpu in cpus:
        cores.setdefault(cpu.package, set()).add(_core(cpu))
    packages = {package: position for position, package in enumerate(cores)}
    return CpuLayout(
        order=np.array(order, np.intp),
        ids=np.array([cpu.id for cpu in cpus], np.int32),
        core=np.array([_core(cpu) for cpu in cpus], np.int32),
        package=np.array([packages[cpu.package] for cpu in cpus], np.intp),
        sensor=np.array([_sensor(cpu) for cpu in cpus], np.int32),
        numa_node=np.array([cpu.numa_node or 0 for cpu in cpus], np.int32),
        pinnable=np.array([cpu.pinnable for cpu in cpus], np.bool_),
        critical=np.array([cpu.critical_celsius or DEFAULT_CRITICAL_CELSIUS for cpu in cpus], np.float64),
        cores_by_package={package: len(its_cores) for package, its_cores in cores.items()},
    )


def _core(cpu: Cpu) -> int:
    return min(cpu.siblings, default=cpu.id)


def _sensor(cpu: Cpu) -> int:
    match cpu.temperature_scope:
        case "core":
            return _core(cpu)
        case "chiplet":
            return UNNUMBERED if cpu.chiplet is None else cpu.chiplet
    return -1


@dataclass(frozen=True, slots=True)
class Processor:
    """A node's CPUs at its last reading, in columns in the order of the layout. NaN is unknown."""

    layout: CpuLayout
    utilization: Floats
    celsius: Floats
    heat: Floats
    coming_heat: Floats
    managed_by_kubelet: bool

    @classmethod
    def of(cls, reading: Reading) -> Self:
        layout, watts = _layout(tuple(map(_lasting, reading.cpus))), _package_watts(reading.power)
        celsius = np.array([cpu.temperature_celsius for cpu in reading.cpus], np.float64)[layout.order]
        coming = [
            coming_heat(watts.get(package), cores) for package, cores in layout.cores_by_package.items()
        ]
        return cls(
            layout=layout,
            utilization=np.array([cpu.utilization for cpu in reading.cpus], np.float64)[layout.order],
            celsius=celsius,
            heat=heat(celsius, layout.critical),
            coming_heat=np.array(coming)[layout.package],
            managed_by_kubelet=reading.cpu_manager_policy == "static",
        )

    def tells_apart(self) -> bool:
        """Whether its sensors can show one part to be cooler than another."""
        known = ~np.isnan(self.celsius)
        sensor = np.where(self.layout.sensor == UNNUMBERED, self.celsius, self.layout.sensor)
        return any((column != column[:1]).any() for column in (sensor[known], self.layout.package[known]))


def _package_watts(power: Power | None) -> dict[int | None, float]:
    """The watts of each package. One with several dies has a RAPL zone for each, and they are added up."""
    watts: dict[int | None, float] = {}
    for zone in power.zones if power else ():
        if zone.counted and zone.watts is not None and zone.name.startswith("package"):
            watts[zone.package] = watts.get(zone.package, 0) + zone.watts
    return watts


_HOT_WITHIN_CELSIUS = 10
_EQUAL_CELSIUS = 3


class NodeReadings(Index):
    def __init__(self, cluster: Cluster, slices: NodeSlices) -> None:
        super().__init__(cluster)
        self._slices = slices
        self._card_order: dict[int, dict[str, float]] = {}  # by row, and then by the card's UUID
        column = cluster.table.column
        self.processors: dict[int, Processor] = {}
        self._idle_gpus: dict[int, list[Gpu]] = {}  # by row, for the nodes that have any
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
        if idle := list(filter(is_held_idle, reading.gpus if reading else ())):
            self._idle_gpus[row] = idle
        else:
            self._idle_gpus.pop(row, None)
        self._card_order.pop(row, None)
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
            self._card_order[row] = _card_order(reading.gpus, critical - celsius)

    def gpu_order(self, row: int) -> dict[str, float]:
        """Ranks the GPUs in the node's ResourceSlices, by their names: the lowest is the best to take.

        Those whose card has no reading are left out. All the others are below zero.
        """
        if not (cards := self._card_order.get(row)):
            return {}
        devices = self._slices.gpus(self.cluster.names[row])
        return {name: cards[each.card] for (_, _, name), each in devices.items() if each.card in cards}

    def idle_gpus(self) -> list[IdleGpus]:
        """A pod that has ended since its node's last reading is left out."""
        found = []
        for row, gpus in self._idle_gpus.items():
            pods = self.cluster.pods[row]
            names = {uid: pods[uid].key for gpu in gpus for uid in gpu.pods if uid in pods}
            found += [each for each in IdleGpus.by_pod(self.cluster.names[row], gpus, names) if each.pod]
        return found

    @property
    def removable(self) -> Mask:
        return self._removable.values

    def empty(self) -> Mask:
        """The nodes that run no pod but their own, such as those of DaemonSets."""
        return self._tenants.values < 1

    def busy_share(self) -> Floats:
        """How much of each node's CPUs is in use, or 0 if it has no agent."""
        return self._measured.values

    def strained(self, max_percent: float) -> Mask:
        """The nodes that are hot, or busier than this."""
        return (self._measured.values > max_percent / 100) | self._hot.values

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


def _card_order(gpus: tuple[Gpu, ...], margins: Floats) -> dict[str, float]:
    """The card that is furthest from throttling comes first, in steps that are larger than a sensor's noise.

    Within a step the card that draws least comes first. Free cards all idle, and one that leaks less then
    also draws less for the same work.
    """
    steps = np.maximum(margins // _EQUAL_CELSIUS, 0).tolist()
    return {
        gpu.uuid: -1 - step + (gpu.watts / (gpu.watts + 1000) if gpu.watts is not None else 0.99)
        for gpu, step in zip(gpus, steps, strict=True)
        if gpu.uuid and not math.isnan(step)
    }


def _is_hot(celsius: Floats, critical: Floats) -> bool:
    return bool(np.count_nonzero(critical - celsius <= _HOT_WITHIN_CELSIUS))
