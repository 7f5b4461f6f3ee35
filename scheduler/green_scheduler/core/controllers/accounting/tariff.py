"""From joules to grams: `carbon = ∫ power · PUE · intensity dt`."""

from typing import NamedTuple

from green_scheduler.core.energy.zones import Grid
from green_scheduler.core.model.series import Signal

_JOULES_PER_KWH = 3.6e6
# A gap is filled with the mean of this long before it.
_RECENT_SECONDS = 86_400.0


class GramsPerJoule(NamedTuple):
    """In grams per joule at the node."""

    location: float | None  # None if nothing at all is known
    market: float | None
    missing: float  # the share of the time for which the zone had no data
    origin: str


class EmissionFactors(NamedTuple):
    grid: Grid
    signal: Signal | None

    def price(self, start: float, end: float) -> GramsPerJoule:
        """A footprint takes average intensities only, so a marginal zone is priced by its yearly average."""
        grid, signal, scale = self.grid, self.signal, self.grid.pue / _JOULES_PER_KWH
        intensity, missing, origin = grid.yearly, 0.0, grid.yearly_origin
        if signal and not signal.marginal:
            mean, known = signal.intensity.known_mean(start, end)
            intensity, missing, origin = mean, 1 - known, f"GridZone {grid.zone}"
            if missing:
                recent, has_recent = signal.intensity.known_mean(start - _RECENT_SECONDS, end)
                filler = recent if has_recent else grid.yearly
                filler = signal.intensity.known_mean(0, end * 2)[0] if filler is None else filler
                intensity, origin = mean * known + filler * missing, f"{origin} with a gap estimated"
        elif intensity is None or (grid.zone and not signal):
            missing = 1.0
        if intensity is None:
            return GramsPerJoule(None, None, missing, "no average intensity")
        return GramsPerJoule(
            intensity * scale, (intensity if grid.market is None else grid.market) * scale, missing, origin
        )

    def saving(self, start: float, end: float, delay: float) -> float | None:
        """Grams per joule, against the same energy that much earlier. A marginal rate serves for this."""
        if self.signal is None:
            return None
        (actual, known), (earlier, was_known) = (
            self.signal.intensity.known_mean(start - shift, end - shift) for shift in (0, delay)
        )
        return (earlier - actual) * self.grid.pue / _JOULES_PER_KWH if known and was_known else None
