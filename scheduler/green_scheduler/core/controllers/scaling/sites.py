"""Which grid a workload draws from."""

from collections.abc import Sequence
from typing import NamedTuple

from green_scheduler.core.cache.pod_counts import PodCountIndex
from green_scheduler.core.energy.cost import cost
from green_scheduler.core.energy.zones import Zones
from green_scheduler.core.model.pod import Pod
from green_scheduler.core.model.series import Series
from green_scheduler.core.model.target import Target
from green_scheduler.core.model.terms import PodQuery, Scope


class Site(NamedTuple):
    zone: str
    series: Series
    intensity: float  # now
    pue: float

    def grams(self, watts: float, intensity_seconds: float) -> float:
        return cost(watts, intensity_seconds / 3600, self.pue)


class NoSite(NamedTuple):
    reason: str
    message: str
    zone: str | None = None
    is_awaited: bool = False  # its source has yet to answer


class Sites:
    def __init__(self, pod_counts: PodCountIndex, zones: Zones) -> None:
        self._pod_counts = pod_counts
        self._zones = zones

    def pods(self, target: Target) -> list[Pod]:
        """Those that have a node, and are not leaving it."""
        return self._pod_counts.pods(PodQuery(target.pods, (Scope((target.ref.namespace,)),), living=True))

    def of(self, named: str | None, last: str | None, targets: Sequence[Target], now: float) -> Site | NoSite:
        zones = {named} if named else self._candidates(last, targets)
        if len(zones) > 1:
            return NoSite(
                "AmbiguousZone", f"The pods can run in {', '.join(sorted(zones)[:5])}; set gridZone"
            )
        if (zone := next(iter(zones), None)) not in self._zones.nodes() or zone is None:
            missing = f"There is no GridZone {named}" if named else "No GridZone covers the workload's nodes"
            return NoSite("NoGridData", missing)
        signal = self._zones.signal(zone)
        if signal is None or (intensity := signal.intensity.at(now)) is None:
            message = f"The GridZone {zone} has no data for the present"
            return NoSite("NoGridData", message, zone, not self._zones.has_answered(zone))
        return Site(zone, signal.intensity, intensity, self._zones.pue(zone))

    def _candidates(self, last: str | None, targets: Sequence[Target]) -> set[str]:
        """Where its pods may run. If that is several zones, where they do run, or last did."""
        cluster, nodes = self._pod_counts.cluster, self._zones.nodes()
        terms = tuple({term for target in targets for term in target.nodes}) or ((),)
        allowed = cluster.matching_any(terms)
        if not allowed.any():
            return set(self._zones.open_to(terms))
        zones = {zone for zone, mask in nodes.items() if (mask & allowed).any()}
        if len(zones) < 2:
            return zones
        rows = [pod.row for target in targets for pod in self.pods(target)]
        return {zone for zone in zones if nodes[zone][rows].any()} or (zones & {last or ""}) or zones
