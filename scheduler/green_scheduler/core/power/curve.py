"""Watts as a function of the share of a node's CPUs that are busy."""

from typing import NamedTuple, Self

import numpy as np

from green_scheduler.core.cluster.columns import Floats

STEPS = 10
LOADS = np.arange(STEPS + 1) / STEPS


class Curve(NamedTuple):
    points: tuple[float, ...]  # the watts at each of LOADS; straight between them

    @classmethod
    def through(cls, watts: Floats) -> Self:
        return cls(tuple(watts.tolist()))

    @classmethod
    def straight(cls, idle: float, peak: float) -> Self:
        return cls.through(idle + (peak - idle) * LOADS)

    def at(self, load: float) -> float:
        position = min(max(load, 0.0), 1.0) * STEPS
        below = min(int(position), STEPS - 1)
        return self.points[below] + (self.points[below + 1] - self.points[below]) * (position - below)
