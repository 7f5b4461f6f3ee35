"""What accounting needs to know of each node: its size, its power model and its grid."""

from green_api.gpus import NodeGpus
from green_scheduler.core.cache.cluster import Cluster
from green_scheduler.core.controllers.accounting.book import Sample
from green_scheduler.core.controllers.accounting.plant import NodePowerInfo
from green_scheduler.core.controllers.accounting.tariff import EmissionFactors
from green_scheduler.core.energy.curves import PowerCurves
from green_scheduler.core.energy.zones import Zones
from green_scheduler.core.model.node import Node
from green_scheduler.core.model.power import plausible_cpus, plausible_devices, plausible_gpus

_NO_GPUS = NodeGpus.of({}, {})


class Plants:
    def __init__(self, cluster: Cluster, curves: PowerCurves, zones: Zones) -> None:
        self._cluster = cluster
        self._curves = curves
        self._zones = zones
        self._departed: dict[str, NodePowerInfo | None] = {}

    def of(self, name: str) -> NodePowerInfo | None:
        if (node := self._node(name)) is None:
            return self._departed.get(name)
        row = self._cluster.row_of[name]
        grid = self._zones.grid(row)
        tariff = EmissionFactors(grid, self._zones.signal(grid.zone) if grid.zone else None)
        size, curves = (plausible_cpus(node), plausible_gpus(node), plausible_devices(node)), self._curves
        return NodePowerInfo(
            *size, curves.model(row), curves.metered_idle(row), curves.unmetered(row), tariff
        )

    def gpus(self, name: str) -> NodeGpus:
        return node.gpus if (node := self._node(name)) else _NO_GPUS

    def learn(self, name: str, sample: Sample) -> None:
        self._curves.observe(self._cluster.row_of[name], *sample)

    def has_answered(self, plant: NodePowerInfo) -> bool:
        zone = plant.tariff.grid.zone
        return zone is None or self._zones.has_answered(zone)

    def keep(self, name: str) -> None:
        """For a node that is being deleted, whose books are not closed yet."""
        self._departed[name] = self.of(name)

    def forget(self, name: str) -> None:
        self._departed.pop(name, None)

    def is_present(self, name: str) -> bool:
        return self._node(name) is not None

    def _node(self, name: str) -> Node | None:
        row = self._cluster.row_of.get(name)
        return None if row is None else self._cluster.nodes[row]
