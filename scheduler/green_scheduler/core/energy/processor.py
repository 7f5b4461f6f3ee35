"""A node's CPUs at its agent's last reading."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache
from operator import attrgetter
from typing import Any, NamedTuple, Self

import numpy as np

from green_api.readings import Cpu, Power, Reading
from green_scheduler.core.model.arrays import Floats, Ints, Mask
from green_scheduler.core.model.heat import DEFAULT_CRITICAL_CELSIUS, coming_heat, heat

UNNUMBERED = -2  # the sensor of a chiplet that the agent gave no number

# The fields of a CPU that hardly ever change. The kernel's core id is left out, as it differs between equal
# chips.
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


def layout_of(cpus: Sequence[Cpu]) -> CpuLayout:
    return _layout(tuple(map(_lasting, cpus)))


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
        layout, watts = layout_of(reading.cpus), _package_watts(reading.power)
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
