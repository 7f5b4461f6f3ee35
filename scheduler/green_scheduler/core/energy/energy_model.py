"""The one model of energy. Placement, the planner, accounting and the scalers all read it."""

from green_scheduler.core.cache.cluster import Cluster
from green_scheduler.core.energy.cost import RunCosts
from green_scheduler.core.energy.curves import PowerCurves
from green_scheduler.core.energy.readings import NodeReadings
from green_scheduler.core.energy.zones import Zones
from green_scheduler.core.model.settings import Settings
from green_scheduler.core.model.shape import Shape


class EnergyModel:
    def __init__(self, cluster: Cluster) -> None:
        self.zones = Zones(cluster)  # which grid each node draws from, and how clean that will be
        self.curves = PowerCurves(cluster)  # what each node draws at each load
        self.readings = NodeReadings(cluster)  # how busy and how hot each node is now

    def run_costs(self, shape: Shape, settings: Settings, start: float) -> RunCosts:
        """What a pod that starts at that time would cost on each node."""
        return RunCosts(
            cpus=max(shape.nominal_cpu, 1) / 1000,
            draw=self.curves.draw(settings.workload_type),
            outlook=self.zones.outlook(start, settings.runtime),
            kept_alive=self.readings.kept_alive(),
        )
