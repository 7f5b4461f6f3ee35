"""Picks the best few CPUs of a node."""

from typing import NamedTuple

import numpy as np

from green_scheduler.core.cluster.columns import Floats, Ints, Mask
from green_scheduler.core.cores.processor import Processor
from green_scheduler.core.cores.score import core_score

# A busier CPU has no room. The score alone would rank a saturated CPU above an idle one 19 °C warmer.
ROOM_UP_TO = 0.5
# Scores differ by less than 2, so a CPU with room beats any without, and both beat any that is pinned.
_NO_ROOM_PENALTY = 2
_PINNED_PENALTY = 4


class _Choice(NamedTuple):
    worth: float
    positions: list[int]


def choose(
    processor: Processor, pins: Ints, allowed: Mask, size: int, temperature_weight: float
) -> list[int]:
    """The positions of the best `size` of the allowed CPUs, within one NUMA node where they fit.

    `pins` counts the pods already pinned to each CPU.
    """
    layout = processor.layout
    # A pin counts as a busy CPU from the moment it is decided, because the readings lag.
    busy = np.maximum(np.nan_to_num(processor.utilization), pins > 0)
    penalty = _NO_ROOM_PENALTY * (busy > ROOM_UP_TO) + _PINNED_PENALTY * pins
    _, core, threads = np.unique(layout.core, return_inverse=True, return_counts=True)
    core_busy = (np.bincount(core, busy) / threads)[core]
    heat = _known_or_worst(processor.heat) + processor.coming_heat
    worth = core_score(heat, core_busy, temperature_weight) - penalty
    cost_to_siblings = (1 - temperature_weight) * (1 - busy) / threads[core]

    def best_of(candidates: Mask) -> _Choice:
        left = np.where(candidates, worth, -np.inf)
        total, positions = 0.0, []
        for _ in range(size):
            best = int(left.argmax())
            total += left[best]
            positions.append(best)
            left[core == core[best]] -= cost_to_siblings[best]
            left[best] = -np.inf
        return _Choice(total, positions)

    def crowding(choice: _Choice) -> int:
        return int(penalty[choice.positions].sum())

    anywhere = best_of(allowed)
    groups = (allowed & (layout.numa_node == numa) for numa in np.unique(layout.numa_node))
    local = [best_of(group) for group in groups if np.count_nonzero(group) >= size] if size > 1 else []
    fitting = [choice for choice in local if crowding(choice) <= crowding(anywhere)]
    return max(fitting, key=lambda choice: choice.worth, default=anywhere).positions


def _known_or_worst(heat: Floats) -> Floats:
    """A CPU with no sensor counts as the hottest that has one."""
    unknown = np.isnan(heat)
    return np.where(unknown, heat.max(where=~unknown, initial=-1), heat)
