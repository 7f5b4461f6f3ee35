"""The one model of energy. Placement, the planner, accounting and the scalers all read it."""

import numpy as np

from green_api.resources.consolidation_policy import ConsolidationPolicy
from green_scheduler.core.cache.cache import Cache
from green_scheduler.core.energy.bounds import NodeBounds
from green_scheduler.core.energy.catalogue.labels import provider_of
from green_scheduler.core.energy.catalogue.offers import list_price
from green_scheduler.core.energy.cost import RunCosts, Slowing
from green_scheduler.core.energy.curves import PowerCurves
from green_scheduler.core.energy.pricing import Prices
from green_scheduler.core.energy.readings import NodeReadings
from green_scheduler.core.energy.zones import Zones
from green_scheduler.core.model.footprint import KWH_PER_WATT_YEAR, NodeEstimate, NodeSaving, Site
from green_scheduler.core.model.node import Floats, Mask, Node
from green_scheduler.core.model.power import GRID_DATA, YEARLY_INTENSITY, plausible_cpus, plausible_gpus
from green_scheduler.core.model.settings import Settings
from green_scheduler.core.model.shape import Shape


class EnergyModel:
    def __init__(self, cache: Cache) -> None:
        cluster, self._pools = cache.cluster, cache.pools
        self.zones = Zones(cluster)  # which grid each node draws from, and how clean that will be
        self.curves = PowerCurves(cluster)  # what each node draws at each load
        self.prices = Prices(cluster, self.zones, self.curves)  # what each node costs in money
        self.readings = NodeReadings(cluster, cache.node_slices)  # how busy and how hot each node is now
        self.bounds = NodeBounds(cache, self.curves, self.readings)  # how hot it may get, and how fast it is

    def run_costs(self, shape: Shape, settings: Settings, start: float) -> RunCosts:
        """What a pod that starts at that time would cost on each node."""
        speeds = self.bounds.speeds(shape)
        runtime = max(settings.runtime, 1)
        return RunCosts(
            cpus=max(shape.nominal_cpu, 1) / 1000,
            draw=self.curves.draw(settings.workload_type),
            outlook=self.zones.outlook(start, settings.runtime),
            kept_alive=self._share_kept_alive(shape, runtime if speeds is None else runtime / speeds, start),
            slowing=None if speeds is None else Slowing(speeds, self.bounds.idle_per_cpu),
        )

    def estimate(self, row: int, node: Node) -> NodeEstimate:
        """What a year of this node follows from, apart from its load and its price."""
        grid, usual = self.zones.grid(row), self.zones.usual_grams_per_kwh(row)
        signal = self.zones.signal(grid.zone) if grid.zone else None
        has_data = bool(signal and not signal.marginal)
        site = Site(
            grid.zone,
            grid.region,
            grid.pue,
            None if usual is None else usual / grid.pue,
            f"GridZone {grid.zone}" if has_data else grid.yearly_origin,
            GRID_DATA if has_data else YEARLY_INTENSITY,
        )
        size = plausible_cpus(node), plausible_gpus(node)
        power = self.curves.model(row), self.curves.whole_curve(row)
        return NodeEstimate(*size, *power, site, self.is_cloud(row, node))

    def saving(self, row: int, node: Node, policy: ConsolidationPolicy | None, now: float) -> NodeSaving:
        """What a year without this node saves.

        Its policy says whether it is switched off, or left to an autoscaler. If it has none yet, a cloud's
        node is taken to be removed and any other to be switched off.
        """
        is_off = node.record is not None and node.record.state == "Off"
        has_autoscaler = not policy.spec.power if policy else node.removable or self.is_cloud(row, node)
        is_removed = has_autoscaler and not is_off
        watts, grams = (
            self.curves.saved_watts(row, is_removed=is_removed),
            self.zones.usual_grams_per_kwh(row),
        )
        pricing, idle = self.prices.of(row), self.curves.whole_idle_watts(row)
        cost = pricing.cost_per_year(idle, now).total
        if not is_removed:
            cost -= pricing.cost_per_year(idle - watts, now, is_on=False).total
        kg = None if grams is None else watts * KWH_PER_WATT_YEAR * grams / 1000
        return NodeSaving(is_removed, watts, kg, cost)

    def is_cloud(self, row: int, node: Node) -> bool:
        """Whether the node is a cloud's. That decides its carbon's scope, and which levers apply to it."""
        if self.prices.of(row).includes_electricity or provider_of(node):
            return True
        # Hardware of one's own is often labelled with the nearest region, to get that grid's intensity. It
        # then has a PowerProfile, and no cloud's instance type.
        is_own = self.curves.profile(row) is not None and list_price(node) is None
        return self.zones.grid(row).region is not None and not is_own

    def kept_alive(self) -> Mask:
        """The nodes that an autoscaler or consolidation could take away, unless a pod lands on them."""
        removable = self.readings.removable
        if self._pools.by_name:
            removable = removable | self._pools.consolidated()
        return removable & self.readings.empty()

    def _share_kept_alive(self, shape: Shape, seconds: float | Floats, start: float) -> Mask | Floats:
        """In a pool, a pod also pays for the time by which it outlasts a node's other pods.

        So jobs that end together share a node, and a node that is about to empty takes only what ends in
        time. A 4-hour job pays three quarters of the idle power of a node whose last job ends in an hour.
        """
        if not self._pools.by_name:
            return self.kept_alive()
        left = self._pools.empty_at(start) - start
        shares = 1 - left / seconds if shape.runs_to_completion else left < np.inf
        return np.maximum(shares, self.readings.removable & self.readings.empty(), dtype=float)
