"""What accounting needs to know of a node apart from its readings: its size, its power model and its grid."""

from typing import NamedTuple, Self

from green_scheduler.core.cache.pools import Pools
from green_scheduler.core.energy.draw import Unmetered
from green_scheduler.core.energy.energy_model import EnergyModel
from green_scheduler.core.energy.zones import Grid
from green_scheduler.core.model.node import Node
from green_scheduler.core.model.power import NodeModel, plausible_cpus, plausible_devices, plausible_gpus
from green_scheduler.core.model.series import Signal

JOULES_PER_KWH = 3.6e6
# A gap in a zone's data is filled with the zone's mean over this long before it.
_RECENT_SECONDS = 86_400.0


class GramsPerJoule(NamedTuple):
    """What a joule at the node emits, with the building's overhead."""

    location: float | None  # None if no intensity at all is known
    market: float | None
    missing: float  # the share of the time for which the zone had no data
    origin: str


class EmissionFactors(NamedTuple):
    """Turns joules into grams: `carbon = ∫ power · PUE · intensity dt`."""

    grid: Grid
    signal: Signal | None

    @property
    def origin(self) -> str:
        is_live = self.signal and not self.signal.marginal
        return f"GridZone {self.grid.zone}" if is_live else self.grid.yearly_origin

    def over(self, start: float, end: float) -> GramsPerJoule:
        """A footprint takes only average intensities, so a marginal zone counts at its yearly average."""
        grid, signal, scale = self.grid, self.signal, self.grid.pue / JOULES_PER_KWH
        intensity, missing, origin = grid.yearly, 0.0, self.origin
        if signal and not signal.marginal:
            intensity, known = signal.intensity.known_mean(start, end)
            if missing := 1 - known:
                recent, has_recent = signal.intensity.known_mean(start - _RECENT_SECONDS, end)
                filler = recent if has_recent else grid.yearly
                filler = signal.intensity.known_mean(0, end * 2)[0] if filler is None else filler
                intensity, origin = intensity * known + filler * missing, f"{origin} with a gap estimated"
        elif intensity is None or (grid.zone and not signal):
            missing = 1.0
        if intensity is None:
            return GramsPerJoule(None, None, missing, "no average intensity")
        market = intensity if grid.market is None else grid.market
        return GramsPerJoule(intensity * scale, market * scale, missing, origin)

    def saving(self, start: float, end: float, delay: float) -> float | None:
        """The grams that a joule saved against running `delay` earlier. A marginal rate serves for this."""
        if self.signal is None:
            return None
        actual, is_known = self.signal.intensity.known_mean(start, end)
        earlier, was_known = self.signal.intensity.known_mean(start - delay, end - delay)
        return (earlier - actual) * self.grid.pue / JOULES_PER_KWH if is_known and was_known else None


class NodePowerInfo(NamedTuple):
    cpus: float
    gpus: int  # physical cards
    devices: int  # All that may draw as much as a GPU: the cards, and any other extended resource.
    model: NodeModel
    metered_idle_watts: float
    unmetered: Unmetered  # the part of the node that RAPL does not see
    factors: EmissionFactors
    may_be_switched_off: bool  # whether a ConsolidationPolicy switches it off once it is unneeded

    @classmethod
    def of(cls, node: Node, row: int, energy: EnergyModel, pools: Pools) -> Self:
        grid, curves = energy.zones.grid(row), energy.curves
        factors = EmissionFactors(grid, energy.zones.signal(grid.zone) if grid.zone else None)
        size = plausible_cpus(node), plausible_gpus(node), plausible_devices(node)
        power = curves.model(row), curves.metered_idle(row), curves.unmetered(row)
        pool = pools.pool_of(row) if pools.by_name else None
        return cls(*size, *power, factors, bool(pool and pool.has_power and not pools.hands_off(pool)))
