"""What a node's readings say of its CPUs that hardly ever changes. Nodes of one make share it."""

from collections.abc import Sequence
from functools import lru_cache
from operator import attrgetter
from typing import Any, NamedTuple

import numpy as np

from green_api.readings import Cpu
from green_scheduler.core.cluster.columns import Floats, Ints, Mask
from green_scheduler.core.cores.score import DEFAULT_CRITICAL_CELSIUS

UNNUMBERED = -2  # the sensor of a chiplet that the agent gave no number

# Not the kernel's core id, which differs from chip to chip.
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


class Layout(NamedTuple):
    """Columns with one entry for each online CPU, by rising id."""

    order: Ints  # its position in the reading
    ids: Ints
    core: Ints  # the lowest CPU of the same physical core
    package: Ints  # a position in `cores_by_package`
    sensor: Ints  # which of its package's thermometers it shows
    numa_node: Ints
    pinnable: Mask
    critical: Floats
    cores_by_package: dict[int | None, int]


def layout_of(cpus: Sequence[Cpu]) -> Layout:
    return _layout(tuple(map(_lasting, cpus)))


@lru_cache(maxsize=128)
def _layout(rows: tuple[tuple[Any, ...], ...]) -> Layout:
    listed = [Cpu(**dict(zip(_FIELDS, row, strict=True))) for row in rows]
    order = [position for _, position in sorted({cpu.id: at for at, cpu in enumerate(listed)}.items())]
    cpus = [listed[position] for position in order]
    cores: dict[int | None, set[int]] = {}
    for cpu in cpus:
        cores.setdefault(cpu.package, set()).add(_core(cpu))
    packages = {package: position for position, package in enumerate(cores)}
    return Layout(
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
