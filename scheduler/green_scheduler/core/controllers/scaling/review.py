"""What all modes of a scaler share: the grid that they are told of, and what they answer."""

import math
from typing import NamedTuple

from green_api.resources.carbon_aware_scaler import SleepStatus
from green_api.stored.scalers import SavedCarbon, ShiftedLoad
from green_scheduler.core.energy.cost import cost
from green_scheduler.core.model.series import Series
from green_scheduler.core.model.target import Ref


class Recommendation(NamedTuple):
    """The sizes that a scaler wants, and what its status says. `Reviewed` describes the fields."""

    is_ready: bool
    reason: str
    message: str
    sizes: dict[Ref, int]
    next_change: tuple[float, int | None] | None = None
    finish: float | None = None
    progress: float | None = None
    saving: SavedCarbon | None = None
    review_at: float = math.inf
    sleep: SleepStatus | None = None
    replicas: int | None = None  # Only sleep states them here.

    @classmethod
    def unready(cls, reason: str, message: str) -> "Recommendation":
        return cls(False, reason, f"{message}, so nothing is held back.", {})


PAUSED = Recommendation(
    True, "SchedulerPaused", "The scheduler is paused, so nothing is changed until the pause ends.", {}
)
OBSERVING = Recommendation(True, "Observing", "A CarbonPolicy is in Observe mode, so nothing is changed.", {})


class GridData(NamedTuple):
    """The zone that a workload draws from."""

    zone: str
    series: Series
    intensity: float  # At present.
    pue: float
    changes_at: float  # When the present step of the series ends.

    def grams_per_exposure(self, watts: float) -> float:
        """Returns what these watts emit in one second at 1 g/kWh."""
        return cost(watts, 1 / 3600, self.pue)


class NoGridData(NamedTuple):
    """Why the intensity of a workload's grid is unknown."""

    reason: str
    message: str
    zone: str | None = None
    is_awaited: bool = False  # Whether the zone's source has yet to answer for the first time.
    changes_at: float = math.inf  # When a gap in the data may end.


def add_saving(total: SavedCarbon, baseline: float, actual: float, unit_grams: float | None) -> SavedCarbon:
    """`unit_grams` turns the unit of `baseline` and `actual` into grams. It is None if power is unknown."""
    saved = baseline - actual
    grams = total.grams if unit_grams is None else (total.grams or 0) + saved * unit_grams
    return SavedCarbon(total.baseline + baseline, total.saved + saved, grams)


def add_shifted(
    totals: ShiftedLoad, load: float, intensity: float, seconds: float, unit_grams: float | None
) -> SavedCarbon:
    """Adds some seconds to the totals, and returns the saving so far.

    Work that is put off is still done, so its baseline is the same energy spread evenly over the time.
    """
    totals.seconds += seconds
    totals.exposure += intensity * seconds
    totals.used += load * seconds
    totals.emitted += load * intensity * seconds
    if not totals.used:
        return SavedCarbon()
    evenly = totals.used * totals.exposure / totals.seconds
    return add_saving(SavedCarbon(), evenly, totals.emitted, unit_grams)
