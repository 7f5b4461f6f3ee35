"""Where each node stands: in which GridZone, and in which of the catalogue's cloud regions."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from green_api.resources.grid_zone import GridZone
from green_scheduler.core.cluster.cluster import Cluster, Index
from green_scheduler.core.cluster.columns import Ints
from green_scheduler.core.cluster.node import Node
from green_scheduler.core.power.catalogue import labels
from green_scheduler.core.power.catalogue.tables import Region


class Grid(NamedTuple):
    zone: str | None  # the GridZone's name
    pue: float
    yearly: float | None  # an average g/kWh to fall back on
    yearly_origin: str
    market: float | None
    region: str | None = None


class Layout(NamedTuple):
    grids: list[Grid]  # one for each pair of zone and region that has a node
    grid_of: Ints  # by row


class Grids(Index):
    def __init__(self, cluster: Cluster) -> None:
        super().__init__(cluster)
        self._regions: list[Region | None] = [None]
        self._region_of = cluster.table.column(np.intp)

    def node_changed(self, row: int, node: Node | None) -> None:
        region = labels.region(node) if node else None
        if region not in self._regions:
            self._regions.append(region)
        self._region_of.values[row] = self._regions.index(region)

    def layout(self, zones: Sequence[GridZone], claims: Ints) -> Layout:
        regions, claimants = self._regions, [*zones, None]
        pair_of = claims * len(regions) + self._region_of.values
        in_use = np.bincount(pair_of) > 0
        pairs = (divmod(pair, len(regions)) for pair in in_use.nonzero()[0].tolist())
        grids = [_grid(claimants[zone], regions[region]) for zone, region in pairs]
        return Layout(grids, (in_use.cumsum() - 1)[pair_of])


def _grid(zone: GridZone | None, region: Region | None) -> Grid:
    """What the zone states, and the catalogue for the rest."""
    grid = Grid(None, 1.0, None, "", None)
    if region:
        origin = f"catalogue {region.zone or region.name} {region.year}" if region.year else ""
        grid = Grid(None, region.pue, region.grams_per_kwh, origin, None, region.name)
    if zone:
        name, spec = zone.metadata.name, zone.spec
        grid = grid._replace(zone=name, pue=spec.pue or grid.pue, market=spec.market_grams_per_kwh)
        if spec.average_grams_per_kwh is not None:
            grid = grid._replace(yearly=spec.average_grams_per_kwh, yearly_origin=f"GridZone {name}")
    return grid
