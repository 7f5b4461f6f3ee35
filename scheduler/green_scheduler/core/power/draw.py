"""Every node's curve as the two columns that placement compares."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from green_api.resources.power_profile import PowerProfileSpec, WorkloadType
from green_scheduler.core.cluster.columns import Floats, Ints, Mask, Table
from green_scheduler.core.power.claims import typical
from green_scheduler.core.power.model import TYPICAL_IDLE_WATTS_PER_CPU, TYPICAL_PEAK_WATTS_PER_CPU, NodeModel

# A flat curve would make every other node infinitely worse.
_LEAST_WATTS_PER_CPU = 0.01
# Of the peak. A smaller change is well within a tie, and not worth ranking the nodes afresh.
_NEGLIGIBLE = 0.01


class Draw(NamedTuple):
    """By row, in watts for typical work: a faster node draws its power for less time."""

    per_cpu: Floats
    idle: Floats
    known: Mask


class CurveColumns:
    """What the nodes draw where no PowerProfile says. NaN is unknown."""

    def __init__(self, table: Table) -> None:
        self._cpus, self._rating = table.column(np.float64, 1), table.column(np.float64, 1)
        self._idle, self._peak = table.column(np.float64, np.nan), table.column(np.float64, np.nan)

    def set(self, row: int, cpus: float, model: NodeModel) -> bool:
        """Returns whether the watts changed enough to matter."""
        self._cpus.values[row], self._rating.values[row] = cpus, model.performance if model.known else 1
        idle, peak = (model.idle_watts, model.peak_watts) if model.known else (np.nan, np.nan)
        old_idle, old_peak = self._idle.values.item(row), self._peak.values.item(row)
        if abs(idle - old_idle) + abs(peak - old_peak) <= _NEGLIGIBLE * peak:
            return False
        self._idle.values[row], self._peak.values[row] = idle, peak
        return model.known or not np.isnan(old_peak)

    def draw(self, work: WorkloadType, profiles: Sequence[PowerProfileSpec], claims: Ints) -> Draw:
        stated = [(spec.idle_watts, spec.peak_watts, rating_of(spec, work)) for spec in profiles]
        figures = np.array([*stated, (None, None, None)], np.float64)[claims].T
        own = [self._idle.values, self._peak.values, self._rating.values]
        idle, peak, rating = np.where(np.isnan(figures), own, figures)
        cpus, known = self._cpus.values, ~np.isnan(peak)
        per_cpu = np.maximum((peak - idle) / cpus, _LEAST_WATTS_PER_CPU) / rating
        idle_per_cpu = idle / cpus / rating
        typical_per_cpu = typical(per_cpu, TYPICAL_PEAK_WATTS_PER_CPU - TYPICAL_IDLE_WATTS_PER_CPU)
        typical_idle = typical(idle_per_cpu, TYPICAL_IDLE_WATTS_PER_CPU)
        return Draw(
            per_cpu=np.where(known, per_cpu, typical_per_cpu / rating),
            idle=np.where(known, idle_per_cpu, typical_idle / rating) * cpus,
            known=known,
        )


def rating_of(spec: PowerProfileSpec, work: WorkloadType) -> float | None:
    """A profile that gives watts describes the node in the catalogue's place."""
    rating: float | None = getattr(spec.performance, work) or spec.performance.cpu
    return rating or (None if spec.peak_watts is None else 1.0)
