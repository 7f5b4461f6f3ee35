"""How a job's speed and power grow with its replicas."""

from collections.abc import Iterable
from typing import NamedTuple, Self

import numpy as np

from green_api.resources.carbon_aware_scaler import Deadline


class Point(NamedTuple):
    replicas: int
    throughput: float  # In any unit.
    watts: float | None = None  # Of all the replicas together.


class ScalingProfile:
    """Straight lines from zero through the points. Past the last point, more replicas add only power."""

    def __init__(self, points: Iterable[Point]) -> None:
        self.points = sorted({each.replicas: each for each in points if each.replicas > 0}.values())
        self._sizes = [0, *(each.replicas for each in self.points)]
        self._throughputs = [0, *(each.throughput for each in self.points)]
        powered = [(each.replicas, each.watts) for each in self.points if each.watts]
        self.has_watts = bool(powered)  # If not, every replica counts as one watt.
        self._powered_sizes, self._watts = zip((0, 0.0), *(powered or [(1, 1.0)]), strict=True)
        self._known: dict[int, tuple[float, float]] = {}

    @classmethod
    def stated_in(cls, deadline: Deadline | None) -> Self | None:
        stated = deadline.profile if deadline else ()
        return cls(Point(each.replicas, each.throughput, each.watts) for each in stated) if stated else None

    @classmethod
    def linear(cls, largest: int) -> Self:
        return cls([Point(largest, largest)])

    def throughput(self, replicas: int) -> float:
        return self._at(replicas)[0]

    def watts(self, replicas: int) -> float:
        return self._at(replicas)[1]

    def scaled(self, factor: float) -> "ScalingProfile":
        return ScalingProfile(each._replace(throughput=each.throughput * factor) for each in self.points)

    def corners(self, least: int, most: int) -> list[int]:
        """Returns the sizes within these bounds between which both speed and power are linear."""
        return sorted({min(max(size, least), most) for size in (*self._sizes, 1, most)})

    def fastest(self, least: int, most: int) -> int:
        """This is not always the largest size, since communication can cost more than a replica adds."""
        return max(self.corners(least, most), key=self.throughput)

    def _at(self, replicas: int) -> tuple[float, float]:
        if replicas not in self._known:
            beyond = max(replicas / self._powered_sizes[-1], 1)
            self._known[replicas] = (
                float(np.interp(replicas, self._sizes, self._throughputs)),
                float(np.interp(replicas, self._powered_sizes, self._watts)) * beyond,
            )
        return self._known[replicas]
