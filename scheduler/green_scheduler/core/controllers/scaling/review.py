"""What all modes of a scaler share: the grid and the power that they are told of, and what they answer."""

import math
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from green_api.stored.scalers import ReplicaPower, SavedCarbon, ShiftedLoad
from green_scheduler.core.cache.pod_counts import PodCountIndex
from green_scheduler.core.energy.cost import cost
from green_scheduler.core.energy.zones import Zones
from green_scheduler.core.framework.plugin import PodMeter
from green_scheduler.core.model.pod import Pod
from green_scheduler.core.model.selectors import PodQuery, Scope
from green_scheduler.core.model.series import Series, step_end
from green_scheduler.core.model.target import Ref, Target

# In the mean of a workload's power, a reading's weight falls by a factor of e in this time.
_FADING_SECONDS = 30.0
# A pod's first moments say little, since its node's agent may not have listed it yet.
_MIN_POD_SECONDS = 2.0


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

    @classmethod
    def unready(cls, reason: str, message: str) -> "Recommendation":
        return cls(False, reason, f"{message}, so nothing is held back.", {})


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


class WorkloadLocator:
    """Finds a workload's pods, and the zone that they draw from."""

    def __init__(self, pod_counts: PodCountIndex, zones: Zones) -> None:
        self._pod_counts = pod_counts
        self._zones = zones

    def pods(self, workload: Target) -> list[Pod]:
        """Returns the pods that have a node and are not terminating."""
        return self._pod_counts.pods(
            PodQuery(workload.pods, (Scope((workload.ref.namespace,)),), living=True)
        )

    def grid(
        self, named: str | None, last: str | None, workloads: Sequence[Target], now: float
    ) -> GridData | NoGridData:
        """`named` is the zone in the scaler's spec, and `last` the one that the scaler last followed."""
        zones = {named} if named else self._candidates(last, workloads)
        if len(zones) > 1:
            listed = ", ".join(sorted(zones)[:5])
            return NoGridData("AmbiguousZone", f"The pods can run in {listed}; set gridZone")
        if (zone := next(iter(zones), None)) not in self._zones.nodes() or zone is None:
            missing = f"There is no GridZone {named}" if named else "No GridZone covers the workload's nodes"
            return NoGridData("NoGridData", missing)
        signal = self._zones.signal(zone)
        changes_at = step_end(signal.intensity, now) if signal else math.inf
        if signal is None or (intensity := signal.intensity.at(now)) is None:
            message = f"The GridZone {zone} has no data for the present"
            return NoGridData("NoGridData", message, zone, not self._zones.has_answered(zone), changes_at)
        return GridData(zone, signal.intensity, intensity, self._zones.pue(zone), changes_at)

    def _candidates(self, last: str | None, workloads: Sequence[Target]) -> set[str]:
        """Returns the zones where the pods may run. Of several, those where they do run, or last did."""
        cluster, nodes = self._pod_counts.cluster, self._zones.nodes()
        terms = tuple({term for workload in workloads for term in workload.nodes}) or ((),)
        allowed = cluster.matching_any(terms)
        if not allowed.any():
            return set(self._zones.open_to(terms))
        zones = {zone for zone, mask in nodes.items() if (mask & allowed).any()}
        if len(zones) < 2:
            return zones
        rows = [pod.row for workload in workloads for pod in self.pods(workload)]
        return {zone for zone in zones if nodes[zone][rows].any()} or (zones & {last or ""}) or zones


class PowerAverage:
    """A moving average of what one replica of a workload draws. With no pods it keeps its last figure."""

    def __init__(self, meters: Sequence[PodMeter], power: ReplicaPower | None) -> None:
        self.power = power
        self._meters = meters
        self._counters: dict[str, tuple[float, float, float]] = {}  # Each pod's last PodEnergy, by UID.
        self._sums = (0.0, 0.0, 0.0)  # Likewise joules, measured joules and seconds.
        self._at = -math.inf

    def update(self, pods: Iterable[Pod], now: float) -> None:
        before, self._counters = self._counters, {}
        for pod in pods:
            for meter in self._meters:
                if (energy := meter.energy_of(pod)) and _MIN_POD_SECONDS <= energy.seconds < math.inf:
                    self._counters[pod.uid] = energy
        joules = measured = seconds = 0.0
        for uid, counters in self._counters.items():
            earlier = before.get(uid, (0.0, 0.0, 0.0))
            joules += counters[0] - earlier[0]
            measured += counters[1] - earlier[1]
            seconds += counters[2] - earlier[2]
        if seconds > 0:
            # A pod that is first seen with a long past must not outweigh all the readings that follow.
            weight = min(_FADING_SECONDS * len(self._counters) / seconds, 1)
            kept, self._at = math.exp(min(self._at - now, 0) / _FADING_SECONDS), now
            joules, measured, seconds = self._sums = (
                self._sums[0] * kept + joules * weight,
                self._sums[1] * kept + measured * weight,
                self._sums[2] * kept + seconds * weight,
            )
            self.power = ReplicaPower(joules / seconds, measured > joules / 2)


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
    return add_saving(
        SavedCarbon(), totals.used * totals.exposure / totals.seconds, totals.emitted, unit_grams
    )
