"""Which grid each node draws from, how clean that will be, and what its electricity costs."""

import math
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence, Set
from typing import Any, NamedTuple

import numpy as np

from green_api.resources.grid_zone import GridZone, WorkerCluster
from green_scheduler.core.cache.cluster import Cluster, Index
from green_scheduler.core.cache.policies import by_precedence
from green_scheduler.core.energy.catalogue.labels import region_of
from green_scheduler.core.energy.catalogue.tables import Region, regions
from green_scheduler.core.energy.cost import Outlook, cost
from green_scheduler.core.energy.draw import typical
from green_scheduler.core.model.decisions import Supply
from green_scheduler.core.model.node import Ints, Mask, Node
from green_scheduler.core.model.prices import PriceSignal
from green_scheduler.core.model.selectors import NOTHING, NodeTerms, Selector, label_selector
from green_scheduler.core.model.series import EMPTY, Series, Signal


class Grid(NamedTuple):
    zone: str | None  # the GridZone's name
    pue: float
    yearly: float | None  # an average g/kWh to fall back on
    yearly_origin: str
    market: float | None
    region: str | None = None


class GridLayout(NamedTuple):
    grids: list[Grid]  # one for each pair of zone and region that has a node
    grid_of: Ints  # by row


class Grids(Index):
    def __init__(self, cluster: Cluster) -> None:
        super().__init__(cluster)
        self._regions: list[Region | None] = [None]
        self._region_of = cluster.table.column(np.intp)

    def node_changed(self, row: int, node: Node | None) -> None:
        region = region_of(node) if node else None
        if region not in self._regions:
            self._regions.append(region)
        self._region_of.values[row] = self._regions.index(region)

    def layout(self, zones: Sequence[GridZone], matched: Ints) -> GridLayout:
        regions, choices = self._regions, [*zones, None]
        pair_of = matched * len(regions) + self._region_of.values
        in_use = np.bincount(pair_of) > 0
        pairs = (divmod(pair, len(regions)) for pair in in_use.nonzero()[0].tolist())
        grids = [_grid(choices[zone], regions[region]) for zone, region in pairs]
        return GridLayout(grids, (in_use.cumsum() - 1)[pair_of])


def _grid(zone: GridZone | None, region: Region | None) -> Grid:
    """Takes each figure from the GridZone if it states it, and otherwise from the catalogue's region."""
    grid = Grid(None, 1.0, None, "", None)
    if region:
        origin = f"catalogue {region.zone or region.name} {region.year}"
        grid = Grid(None, region.pue, region.grams_per_kwh, origin, None, region.name)
    if zone:
        name, spec = zone.metadata.name, zone.spec
        grid = grid._replace(zone=name, pue=spec.pue or grid.pue, market=spec.market_grams_per_kwh)
        if spec.average_grams_per_kwh is not None:
            grid = grid._replace(yearly=spec.average_grams_per_kwh, yearly_origin=f"GridZone {name}")
    return grid


def _selector(zone: GridZone) -> Selector:
    if zone.spec.is_remote:
        return NOTHING
    return label_selector(zone.spec.node_selector) if zone.spec.node_selector else ()


# In ranking, even a grid at zero costs this much, so that efficiency still counts there.
_MIN_GRAMS_PER_KWH = 0.1
_MAX_OUTLOOKS = 16


class Zones:
    def __init__(self, cluster: Cluster) -> None:
        self._cluster = cluster
        self._grids = Grids(cluster)
        self._zones: list[GridZone] = []
        self.by_name: dict[str, GridZone] = {}  # in order of precedence
        # MultiKueue's worker clusters by name, each with the name of its zone.
        self.workers: dict[str, tuple[str, WorkerCluster]] = {}
        self._selectors: dict[str, Selector] = {}
        self._derived: dict[object, Any] = {}
        self._signals: dict[str, Signal | None] = {}
        self._prices: dict[str, PriceSignal | None] = {}
        self._fetched_prices: dict[str, Series] = {}

    def replace(self, zones: Iterable[GridZone]) -> None:
        before = {zone.metadata.uid for zone in self._zones}
        meanings = self._price_meanings()
        self._zones = sorted(by_precedence(zones), key=lambda zone: zone.spec.node_selector is None)
        self.by_name = {zone.metadata.name: zone for zone in self._zones}
        self._selectors = {name: _selector(zone) for name, zone in self.by_name.items()}
        self.workers = {
            worker.name: (zone.metadata.name, worker)
            for zone in reversed(by_precedence(self._zones))
            for worker in zone.spec.clusters
        }
        kept = {zone.metadata.name for zone in self._zones if zone.metadata.uid in before}
        self._signals = {name: signal for name, signal in self._signals.items() if name in kept}
        # Prices from another source, or in another currency, must not pass for the new source's.
        same = {name for name, _ in meanings & self._price_meanings()} & kept
        self._fetched_prices = {name: each for name, each in self._fetched_prices.items() if name in same}
        self._prices.clear()
        self._derived.clear()
        self._cluster.forget()

    def _price_meanings(self) -> set[tuple[str, str]]:
        return {(zone.metadata.name, zone.spec.price.meaning) for zone in self._zones if zone.spec.price}

    def set_prices(self, zone: str, prices: Series) -> None:
        self._fetched_prices[zone] = prices
        self._prices.pop(zone, None)
        self._derived.clear()

    def price(self, zone: str) -> PriceSignal | None:
        """The price of the zone's electricity. None if it states none."""
        if zone not in self._prices:
            spec = next((each.spec.price for each in self._zones if each.metadata.name == zone), None)
            fetched, origin = self._fetched_prices.get(zone, EMPTY), f"price of GridZone {zone}"
            self._prices[zone] = PriceSignal(spec, f"{spec.kind} {origin}", fetched) if spec else None
        return self._prices[zone]

    def set_signal(self, zone: str, signal: Signal | None) -> None:
        self._signals[zone] = signal
        self._outlooks().clear()
        self._derived.clear()

    def derived(self) -> dict[object, Any]:
        """A cache for what follows from the zones and their data. It is emptied when those change."""
        return self._derived

    def signal(self, zone: str) -> Signal | None:
        return self._signals.get(zone)

    def has_answered(self, zone: str) -> bool:
        return zone in self._signals

    def grid(self, row: int) -> Grid:
        grids, grid_of = self._layout()
        position: int = grid_of.item(row)
        return grids[position]

    def grid_in(self, zone: str, region: str | None) -> Grid:
        """The grid of a node of that zone and region, whether or not there is one."""
        return _grid(self.by_name[zone], regions().get(region or ""))

    def selecting(self, labels: Mapping[str, str], unknown: Set[str] = frozenset()) -> list[str]:
        """The zones that select a node with these labels, in order of precedence.

        The list ends before the first zone whose answer hangs on one of the `unknown` keys.
        """
        found = []
        for name, selector in self._selectors.items():
            if all(each.admits(labels.get(each.key)) for each in selector if each.key not in unknown):
                if any(each.key in unknown for each in selector):
                    break
                found.append(name)
        return found

    def usual_grams_per_kwh(self, row: int) -> float | None:
        """The mean of all the zone's data, or else a yearly average, times the node's PUE."""
        grid = self.grid(row)
        if grid.zone and (signal := self.signal(grid.zone)) and not signal.marginal:
            mean, known = signal.intensity.known_mean(*signal.intensity.edges[[0, -1]].tolist())
            if known:
                return mean * grid.pue
        return None if grid.yearly is None else grid.yearly * grid.pue

    def pue(self, zone: str) -> float:
        """The PUE that the zone states, or else the mean over its nodes."""
        if stated := next(each.spec.pue for each in self._zones if each.metadata.name == zone):
            return stated
        grids, grid_of = self._layout()
        pues = np.array([grid.pue for grid in grids])[grid_of[self.nodes()[zone]]]
        return float(pues.mean()) if pues.size else 1.0

    def nodes(self) -> dict[str, Mask]:
        def compute() -> dict[str, Mask]:
            matched, present = self._matched(), self._cluster.present
            return {zone.metadata.name: (matched == at) & present for at, zone in enumerate(self._zones)}

        return self._cluster.remember("zone nodes", compute)

    def open_to(self, wanted: NodeTerms) -> dict[str, float]:
        """The zones in which a new node could meet these terms, each with its PUE."""

        def is_open(zone: GridZone) -> bool:
            if zone.spec.is_remote:
                return False
            labels = zone.spec.node_selector.match_labels if zone.spec.node_selector else {}
            return any(all(r.admits(labels[r.key]) for r in term if r.key in labels) for term in wanted)

        return {zone.metadata.name: self.pue(zone.metadata.name) for zone in filter(is_open, self._zones)}

    def comparable(self, names: Iterable[str], now: float) -> dict[str, Series]:
        """The intensity of each of these zones that has data for the present.

        Marginal and average rates cannot be ranked against each other. If there are both, only the kind that
        supplies more nodes and worker clusters is returned.
        """
        signals = {name: s for name in names if (s := self.signal(name)) and s.intensity.at(now) is not None}
        if len({signal.marginal for signal in signals.values()}) > 1:
            counts = Counter(self.node_counts()) + Counter(zone for zone, _ in self.workers.values())
            marginal = sum(counts[name] * (1 if each.marginal else -1) for name, each in signals.items()) > 0
            signals = {name: signal for name, signal in signals.items() if signal.marginal == marginal}
        return {name: signal.intensity for name, signal in signals.items()}

    def home(self) -> str | None:
        """This cluster's own zone: the one that supplies most of its nodes, or else has no selector."""
        counts = self.node_counts()
        local = (name for name, selector in self._selectors.items() if counts[name] or not selector)
        return max(local, key=lambda name: (counts[name], not self._selectors[name]), default=None)

    def node_counts(self) -> dict[str, int]:
        counts = np.bincount(self._matched(), minlength=len(self._zones))
        return {zone.metadata.name: int(count) for zone, count in zip(self._zones, counts, strict=False)}

    def outlook(self, now: float, runtime: float) -> Outlook:
        """Each node's electricity over a run that starts now. Pods that are placed in one second share it."""
        start = math.floor(now)
        outlooks = self._outlooks()
        if (start, runtime) not in outlooks:
            if len(outlooks) == _MAX_OUTLOOKS:
                outlooks.clear()
            outlooks[start, runtime] = self._outlook(start, runtime)
        return outlooks[start, runtime]

    def _outlooks(self) -> dict[tuple[int, float], Outlook]:
        return self._cluster.remember("outlooks", dict)

    def _outlook(self, start: float, runtime: float) -> Outlook:
        ranked = self.comparable(
            (zone.metadata.name for zone in self._zones if not zone.spec.is_remote), start
        )
        # A yearly figure is an average, so it cannot stand beside marginal rates either.
        marginal = any(signal.marginal for name in ranked if (signal := self.signal(name)))
        grids, grid_of = self._layout()
        by_grid = [self._supply(grid, start, runtime) for grid in grids]
        supplies = [supply for supply in by_grid if supply]
        positions = {supply: position for position, supply in enumerate(supplies)}
        zone_of = np.array([positions[supply] if supply else len(supplies) for supply in by_grid])[grid_of]
        by_supply = np.full(len(supplies) + 1, np.nan)
        for position, supply in enumerate(supplies):
            is_ranked = not marginal if supply.is_yearly else supply.zone in ranked
            if is_ranked and supply.grams_per_kwh is not None:
                by_supply[position] = cost(1000.0, max(supply.grams_per_kwh, _MIN_GRAMS_PER_KWH), supply.pue)
        costs = by_supply[zone_of]
        known = ~np.isnan(costs)
        # A median is slow to take, and a row without a node needs only some number.
        costs[~known] = 1.0 if known[self._cluster.present].all() else typical(costs, otherwise=1.0)
        return Outlook(supplies, costs, zone_of, known)

    def _supply(self, grid: Grid, start: float, runtime: float) -> Supply | None:
        if grid.zone:
            signal = self.signal(grid.zone)
            return Supply(grid.zone, grid.pue, signal.intensity.mean(start, runtime) if signal else None)
        if grid.region and grid.yearly is not None:
            return Supply(grid.region, grid.pue, grid.yearly, is_yearly=True)
        return None

    def _layout(self) -> GridLayout:
        return self._cluster.remember("grids", lambda: self._grids.layout(self._zones, self._matched()))

    def _matched(self) -> Ints:
        selectors = self._selectors.values()
        return self._cluster.remember("zones", lambda: self._cluster.first_match(list(selectors)))
