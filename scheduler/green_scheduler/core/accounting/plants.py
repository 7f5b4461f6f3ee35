"""What accounting needs to know of each node: its size, its power model and its grid."""

from green_scheduler.core.accounting.book import Sample
from green_scheduler.core.accounting.plant import Plant
from green_scheduler.core.accounting.tariff import Tariff
from green_scheduler.core.cluster.cluster import Cluster
from green_scheduler.core.cluster.requests import gpus_in
from green_scheduler.core.power.curves import Curves
from green_scheduler.core.power.zones import Zones

_PHYSICAL_GPUS = "nvidia.com/gpu.count"


class Plants:
    def __init__(self, cluster: Cluster, curves: Curves, zones: Zones) -> None:
        self._cluster = cluster
        self._curves = curves
        self._zones = zones
        self._departed: dict[str, Plant | None] = {}

    def of(self, name: str) -> Plant | None:
        row = self._cluster.row_of.get(name)
        if row is None or (node := self._cluster.nodes[row]) is None:
            return self._departed.get(name)
        grid = self._zones.grid(row)
        tariff = Tariff(grid, self._zones.signal(grid.zone) if grid.zone else None)
        # A time-shared GPU is offered several times over.
        offered, stated = gpus_in(node.allocatable), node.labels.get(_PHYSICAL_GPUS, "")
        gpus = int(stated) if stated.isdecimal() and len(stated) < 4 else offered
        model, idle = self._curves.model(row), self._curves.metered_idle(row)
        return Plant(node.cpus or 1, gpus, gpus / max(offered, gpus, 1), model, idle, tariff)

    def learn(self, name: str, sample: Sample) -> None:
        self._curves.observe(self._cluster.row_of[name], *sample)

    def has_answered(self, plant: Plant) -> bool:
        zone = plant.tariff.grid.zone
        return zone is None or self._zones.has_answered(zone)

    def keep(self, name: str) -> None:
        """For a node that is being deleted, whose books are not closed yet."""
        self._departed[name] = self.of(name)

    def forget(self, name: str) -> None:
        self._departed.pop(name, None)

    def is_present(self, name: str) -> bool:
        row = self._cluster.row_of.get(name)
        return row is not None and self._cluster.nodes[row] is not None
