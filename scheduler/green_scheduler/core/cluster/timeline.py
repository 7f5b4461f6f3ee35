"""Expected free capacity over time."""

from bisect import bisect_left, bisect_right
from dataclasses import dataclass, field

import numpy as np

from green_scheduler.core.cluster.columns import Floats, Ints
from green_scheduler.core.cluster.occupancy import Occupancy


@dataclass(frozen=True, slots=True)
class Pool:
    """Some nodes, whose capacity counts as one."""

    key: bytes
    rows: Ints = field(compare=False)
    capacities: Floats = field(compare=False)  # each distinct size of node
    counts: Ints = field(compare=False)  # and how many have it

    @property
    def capacity(self) -> Floats:
        return self.counts @ self.capacities


@dataclass(slots=True)
class _Track:
    free: Floats  # by part of a size, and then by step
    lasting: Floats  # what is free once all that runs to completion has
    unplanned_load: float
    booked: Floats
    shares: list[tuple["_Track", float]] = field(default_factory=list)  # where else its bookings take room


class Timeline:
    """Times are seconds from `origin`. A run takes its room for the whole of every step that it touches.

    Pools may overlap. A booking is then taken to spread evenly over its own pool's nodes.
    """

    def __init__(self, occupancy: Occupancy, origin: float, times: Floats) -> None:
        self.origin = origin
        self.times = times  # when each step begins; the last one never ends
        self._occupancy = occupancy
        self._times: list[float] = times.tolist()
        self._tracks: dict[Pool, _Track] = {}

    def lasting(self, pool: Pool) -> Floats:
        return self._track(pool).lasting

    def unplanned_load(self, pool: Pool) -> float:
        """The share of the pool that is taken by pods whose time the planner did not choose."""
        return self._track(pool).unplanned_load

    def fits(self, pool: Pool, need: Floats, start: float, seconds: float) -> bool:
        """`need` is a size, as a column."""
        return not np.count_nonzero(self._track(pool).free[:, self._steps(start, seconds)] < need)

    def openings(self, pool: Pool, need: Floats, first: float, last: float, seconds: float) -> Floats:
        """The starts that have room, of `first` and the beginnings of the steps up to `last`."""
        step = self._step_at(first)
        times = self.times[step:].copy()
        times[0] = first
        is_short = (self._track(pool).free[:, step:] < need).any(axis=0)
        next_shortage = np.minimum.accumulate(np.where(is_short, times, np.inf)[::-1])[::-1]
        return times[(times + seconds <= next_shortage) & (times <= last)]

    def book(self, pool: Pool, need: Floats, start: float, seconds: float) -> None:
        track, steps = self._track(pool), self._steps(start, seconds)
        track.free[:, steps] -= need
        track.booked[:, steps] += need
        for other, share in track.shares:
            other.free[:, steps] -= need * share

    def _step_at(self, moment: float) -> int:
        return max(bisect_right(self._times, moment) - 1, 0)

    def _steps(self, start: float, seconds: float) -> slice:
        return slice(self._step_at(start), bisect_left(self._times, start + seconds))

    def _track(self, pool: Pool) -> _Track:
        if (track := self._tracks.get(pool)) is None:
            track = self._expected(pool)
            for other_pool, other in self._tracks.items():
                if common := np.count_nonzero(np.isin(pool.rows, other_pool.rows)):
                    track.shares.append((other, common / len(pool.rows)))
                    other.shares.append((track, common / len(other_pool.rows)))
                    track.free -= other.booked * other.shares[-1][1]
            self._tracks[pool] = track
        return track

    def _expected(self, pool: Pool) -> _Track:
        free, leaving = self._occupancy.free(pool.rows), self._occupancy.leaving(pool.rows)
        # A pod that is overdue is expected to stay as long again.
        steps = self.times.searchsorted(np.abs(leaving.ends - self.origin))
        count = len(self.times)
        freed = np.array([np.bincount(steps, part, count + 1)[:count] for part in leaving.sizes.T], float)
        capacity = pool.capacity
        load = (capacity - free - leaving.planned @ leaving.sizes) / np.maximum(capacity, 1)
        return _Track(
            # The half absorbs the rounding of sums; amounts are whole numbers.
            free=free[:, None] + freed.cumsum(axis=1) + 0.5,
            lasting=free + leaving.sizes.sum(axis=0),
            unplanned_load=float(load.max()),
            booked=np.zeros_like(freed),
        )
