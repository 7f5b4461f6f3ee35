"""How a job's speed and power grow with its replicas."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np

_ROUNDING = 1e-9


class Point(NamedTuple):
    replicas: int
    throughput: float  # in any unit
    watts: float | None = None  # of all the replicas


class Profile:
    """Straight lines from nothing through the points. Past the last, more replicas add only power."""

    def __init__(self, points: Iterable[Point]) -> None:
        self.points = sorted({each.replicas: each for each in points if each.replicas > 0}.values())
        self._sizes = [0, *(each.replicas for each in self.points)]
        self._throughputs = [0, *(each.throughput for each in self.points)]
        powered = [(each.replicas, each.watts) for each in self.points if each.watts]
        self.has_watts = bool(powered)  # if not, every replica counts as one watt
        self._powered_sizes, self._watts = zip((0, 0.0), *(powered or [(1, 1.0)]), strict=True)
        self._known: dict[int, tuple[float, float]] = {}

    def throughput(self, replicas: int) -> float:
        return self._at(replicas)[0]

    def watts(self, replicas: int) -> float:
        return self._at(replicas)[1]

    def scaled(self, factor: float) -> "Profile":
        return Profile(each._replace(throughput=each.throughput * factor) for each in self.points)

    def corners(self, least: int, most: int) -> list[int]:
        """The sizes within these bounds between which all is linear."""
        return sorted({min(max(size, least), most) for size in (*self._sizes, 1, most)})

    def fastest(self, least: int, most: int) -> int:
        """Not always the largest: a job can lose more to its replicas' talk than it gains."""
        return max(self.corners(least, most), key=self.throughput)

    def ladder(self, sizes: Sequence[int]) -> list[int]:
        """The first of these sizes and those worth growing to: each rung gains less per watt than the last.

        A size under that hull is beaten by sharing its time between its neighbours.
        """
        rungs = [sizes[0]]
        while faster := [each for each in sizes if self.throughput(each) > self.throughput(rungs[-1])]:
            costs = [self.added_joules(rungs[-1], each) for each in faster]
            enough = min(costs) + abs(min(costs)) * _ROUNDING
            rungs.append(max(each for each, cost in zip(faster, costs, strict=True) if cost <= enough))
        return rungs

    def added_joules(self, slower: int, faster: int) -> float:
        """For each unit of the work that growing adds."""
        return (self.watts(faster) - self.watts(slower)) / (self.throughput(faster) - self.throughput(slower))

    def _at(self, replicas: int) -> tuple[float, float]:
        if replicas not in self._known:
            beyond = max(replicas / self._powered_sizes[-1], 1)
            self._known[replicas] = (
                float(np.interp(replicas, self._sizes, self._throughputs)),
                float(np.interp(replicas, self._powered_sizes, self._watts)) * beyond,
            )
        return self._known[replicas]
