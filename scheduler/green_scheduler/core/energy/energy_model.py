"""The one model of energy. Placement, the planner, accounting and the scalers all read it."""

from green_scheduler.core.cache.cluster import Cluster
from green_scheduler.core.cache.pools import Pools
from green_scheduler.core.energy.cost import RunCosts
from green_scheduler.core.energy.curves import PowerCurves
from green_scheduler.core.energy.readings import NodeReadings
from green_scheduler.core.energy.zones import Zones
from green_scheduler.core.model.node import Mask
from green_scheduler.core.model.settings import Settings
from green_scheduler.core.model.shape import Shape


class EnergyModel:
    def __init__(self, cluster: Cluster, pools: Pools) -> None:
        self._pools = pools
        self.zones = Zones(cluster)  # which grid each node draws from, and how clean that will be
        self.curves = PowerCurves(cluster)  # what each node draws at each load
        self.readings = NodeReadings(cluster)  # how busy and how hot each node is now

    def run_costs(self, shape: Shape, settings: Settings, start: float) -> RunCosts:
        """What a pod that starts at that time would cost on each node."""
        return RunCosts(
            cpus=max(shape.nominal_cpu, 1) / 1000,
            draw=self.curves.draw(settings.workload_type),
            outlook=self.zones.outlook(start, settings.runtime),
            kept_alive=self.kept_alive(),
        )

    def kept_alive(self) -> Mask:
        """The nodes that an autoscaler or consolidation could take away, unless a pod lands on them."""
        removable = self.readings.removable
        if self._pools.by_name:
            removable = removable | self._pools.consolidated()
        return removable & self.readings.empty()
