"""A node's CPUs at its agent's last reading."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import NDArray

from green_api.readings import Cpu, Reading
from green_scheduler.core.cluster.columns import Floats, Mask
from green_scheduler.core.cores.score import DEFAULT_CRITICAL_CELSIUS, heat


@dataclass(frozen=True, slots=True)
class Processor:
    """Columns with one entry for each online CPU. NaN is unknown."""

    ids: NDArray[np.int32]
    core: NDArray[np.int32]  # the lowest CPU of the same physical core
    numa_node: NDArray[np.int32]
    pinnable: Mask
    utilization: Floats
    celsius: Floats
    critical: Floats
    tells_apart: bool  # whether its sensors can show one part to be cooler than another
    managed_by_kubelet: bool

    @classmethod
    def of(cls, reading: Reading) -> Self:
        cpus = sorted({cpu.id: cpu for cpu in reading.cpus}.values(), key=lambda cpu: cpu.id)
        return cls(
            ids=np.array([cpu.id for cpu in cpus], np.int32),
            core=np.array([min(cpu.siblings, default=cpu.id) for cpu in cpus], np.int32),
            numa_node=np.array([cpu.numa_node or 0 for cpu in cpus], np.int32),
            pinnable=np.array([cpu.pinnable for cpu in cpus], np.bool_),
            utilization=np.array([cpu.utilization for cpu in cpus], np.float64),
            celsius=np.array([cpu.temperature_celsius for cpu in cpus], np.float64),
            critical=np.array([cpu.critical_celsius or DEFAULT_CRITICAL_CELSIUS for cpu in cpus], np.float64),
            tells_apart=len({_sensor(cpu) for cpu in cpus if cpu.temperature_celsius is not None}) > 1,
            managed_by_kubelet=reading.cpu_manager_policy == "static",
        )

    def heat(self) -> Floats:
        return heat(self.celsius, self.critical)


def _sensor(cpu: Cpu) -> tuple[int | None, float | None]:
    match cpu.temperature_scope:
        case "core":
            return cpu.package, cpu.core
        case "chiplet":
            return cpu.package, cpu.temperature_celsius if cpu.chiplet is None else cpu.chiplet
    return cpu.package, None
