"""A node's CPUs at its agent's last reading."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from green_api.readings import Power, Reading
from green_scheduler.core.cluster.columns import Floats
from green_scheduler.core.cores.layout import UNNUMBERED, Layout, layout_of
from green_scheduler.core.cores.score import coming_heat, heat


@dataclass(frozen=True, slots=True)
class Processor:
    """Columns in the order of the layout's. NaN is unknown."""

    layout: Layout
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
    """A package of several dies has a RAPL zone for each."""
    watts: dict[int | None, float] = {}
    for zone in power.zones if power else ():
        if zone.counted and zone.watts is not None and zone.name.startswith("package"):
            watts[zone.package] = watts.get(zone.package, 0) + zone.watts
    return watts
