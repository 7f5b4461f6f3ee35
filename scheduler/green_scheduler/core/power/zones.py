"""Which grid each node draws from, and how clean that will be."""

import math
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from green_api.resources.grid_zone import GridZone
from green_scheduler.core.cluster.cluster import Cluster
from green_scheduler.core.cluster.columns import Floats, Ints, Mask
from green_scheduler.core.cluster.selectors import NodeTerms, label_selector
from green_scheduler.core.forecast.series import Series
from green_scheduler.core.forecast.signal import Signal
from green_scheduler.core.policy.precedence import by_precedence
from green_scheduler.core.power.claims import claims, typical

# In ranking, even a grid at zero costs this much, so that efficiency still counts there.
_LEAST_GRAMS_PER_KWH = 0.1
_MOST_OUTLOOKS = 16


class Supply(NamedTuple):
    """A node's electricity over a run. The intensity is None where no data covers the present."""

    zone: str
    pue: float
    grams_per_kwh: float | None


class Grid(NamedTuple):
    zone: str | None
    pue: float
    yearly: float | None
    yearly_origin: str
    market: float | None


class Outlook(NamedTuple):
    supplies: list[Supply]  # by zone
    costs: Floats  # by row: PUE times intensity, with a typical figure where that is unknown
    zone_of: Ints

    def supply(self, row: int) -> Supply | None:
        position: int = self.zone_of.item(row)
        return self.supplies[position] if position < len(self.supplies) else None


class Zones:
    def __init__(self, cluster: Cluster) -> None:
        self._cluster = cluster
        self._zones: list[GridZone] = []
        self._signals: dict[str, Signal | None] = {}

    def replace(self, zones: Iterable[GridZone]) -> None:
        self._zones = sorted(by_precedence(zones), key=lambda zone: zone.spec.node_selector is None)
        names = {zone.metadata.name for zone in self._zones}
        self._signals = {name: signal for name, signal in self._signals.items() if signal or name in names}
        self._cluster.forget()

    def set_signal(self, zone: str, signal: Signal | None) -> None:
        self._signals[zone] = signal
        self._cluster.forget()

    def signal(self, zone: str) -> Signal | None:
        return self._signals.get(zone)

    def has_answered(self, zone: str) -> bool:
        return zone in self._signals

    def grid(self, row: int) -> Grid:
        if (position := self._claims().item(row)) == len(self._zones):
            return Grid(None, 1.0, None, "", None)
        name, spec = self._zones[position].metadata.name, self._zones[position].spec
        origin = "" if spec.average_grams_per_kwh is None else f"GridZone {name}"
        return Grid(name, spec.pue or 1.0, spec.average_grams_per_kwh, origin, spec.market_grams_per_kwh)

    def pue(self, zone: str) -> float:
        return next(each.spec.pue or 1.0 for each in self._zones if each.metadata.name == zone)

    def nodes(self) -> dict[str, Mask]:
        def compute() -> dict[str, Mask]:
            claimed, present = self._claims(), self._cluster.present
            return {zone.metadata.name: (claimed == at) & present for at, zone in enumerate(self._zones)}

        return self._cluster.remember("zone nodes", compute)

    def open_to(self, wanted: NodeTerms) -> dict[str, float]:
        """The zones in which a new node could meet these terms, each with its PUE."""

        def is_open(zone: GridZone) -> bool:
            labels = zone.spec.node_selector.match_labels if zone.spec.node_selector else {}
            return any(all(r.admits(labels[r.key]) for r in term if r.key in labels) for term in wanted)

        return {zone.metadata.name: self.pue(zone.metadata.name) for zone in filter(is_open, self._zones)}

    def comparable(self, names: Iterable[str], now: float) -> dict[str, Series]:
        """Those with data for the present. Marginal and average rates cannot be ranked against each other, so
        of the two only the kind that supplies more nodes counts.
        """
        signals = {name: s for name in names if (s := self.signal(name)) and s.intensity.at(now) is not None}
        if len({signal.marginal for signal in signals.values()}) > 1:
            counts = self.node_counts()
            marginal = sum(counts[name] * (1 if each.marginal else -1) for name, each in signals.items()) > 0
            signals = {name: signal for name, signal in signals.items() if signal.marginal == marginal}
        return {name: signal.intensity for name, signal in signals.items()}

    def node_counts(self) -> dict[str, int]:
        counts = np.bincount(self._claims(), minlength=len(self._zones))
        return {zone.metadata.name: int(count) for zone, count in zip(self._zones, counts, strict=False)}

    def outlook(self, now: float, runtime: float) -> Outlook:
        """For a run that starts now. Pods placed in the same second share it."""
        start = math.floor(now)
        outlooks = self._cluster.remember("outlooks", dict[tuple[int, float], Outlook])
        if (start, runtime) not in outlooks:
            if len(outlooks) == _MOST_OUTLOOKS:
                outlooks.clear()
            outlooks[start, runtime] = self._outlook(start, runtime)
        return outlooks[start, runtime]

    def _outlook(self, start: float, runtime: float) -> Outlook:
        supplies, ranked = [], self.comparable((zone.metadata.name for zone in self._zones), start)
        by_zone = np.full(len(self._zones) + 1, np.nan)
        for position, zone in enumerate(self._zones):
            signal = self.signal(zone.metadata.name)
            intensity = signal.intensity.mean(start, runtime) if signal else None
            supply = Supply(zone.metadata.name, zone.spec.pue or 1.0, intensity)
            supplies.append(supply)
            if supply.grams_per_kwh is not None and supply.zone in ranked:
                by_zone[position] = supply.pue * max(supply.grams_per_kwh, _LEAST_GRAMS_PER_KWH)
        costs = by_zone[self._claims()]
        costs[np.isnan(costs)] = typical(costs, otherwise=1.0)
        return Outlook(supplies, costs, self._claims())

    def _claims(self) -> Ints:
        def compute() -> Ints:
            selectors = (zone.spec.node_selector for zone in self._zones)
            return claims(self._cluster, [label_selector(each) if each else () for each in selectors])

        return self._cluster.remember("zones", compute)
