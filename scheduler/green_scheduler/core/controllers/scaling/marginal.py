"""CarbonScaler's allocation: of all slots and next sizes, the most work per gram goes first."""

from itertools import pairwise
from typing import NamedTuple

import numpy as np

from green_scheduler.core.controllers.scaling.profile import Profile
from green_scheduler.core.controllers.scaling.slots import Slots

_MAX_ENDS = 12
_ROUNDING = 1e-9


class Stage(NamedTuple):
    """From the end of the stage before it."""

    until: float
    replicas: int


class Allocation(NamedTuple):
    """A size for each slot. The one that was chosen last needs its size only for some of its time."""

    cost: float
    ends: list[float]
    sizes: list[int]
    trimmed: int
    needed_seconds: float
    spare_seconds: float
    smaller: int  # its size for the spare seconds

    def whole(self) -> list[Stage]:
        return _joined(list(zip(self.ends, self.sizes, strict=True)))

    def stages(self, current: int) -> list[Stage]:
        """The trimmed slot begins with the size that it finds, if that is one of its two."""
        spans, at = list(zip(self.ends, self.sizes, strict=True)), self.trimmed
        end, larger = spans[at]
        is_finish = not self.smaller and not any(self.sizes[at + 1 :])
        if is_finish or (self.sizes[at - 1] if at else current) > self.smaller:
            spans[at : at + 1] = (end - self.spare_seconds, larger), (end, self.smaller)
        else:
            spans.insert(at, (end - self.needed_seconds, self.smaller))
        return _joined(spans)


class Ladder:
    """The steps by which a slot can grow."""

    def __init__(self, profile: Profile, sizes: list[int]) -> None:
        self.sizes = profile.ladder(sizes)
        self.throughput, self.watts = profile.throughput(sizes[0]), profile.watts(sizes[0])
        self.gains = np.diff([profile.throughput(each) for each in self.sizes])
        self.joules = np.array([profile.added_joules(*step) for step in pairwise(self.sizes)])


class Allocator:
    def __init__(self, profile: Profile, least: int, most: int) -> None:
        corners = profile.corners(least, most)
        self._ladder = Ladder(profile, corners)
        # Even a job that is never suspended draws nothing once it is done.
        self._last_ladder = Ladder(profile, [0, *corners]) if least else self._ladder

    def allocate(self, slots: Slots, work: float) -> Allocation | None:
        """The cheapest if resizing is free, or None if the work does not fit."""
        if not (floor := self._ladder.throughput):
            return self._within(slots, len(slots), work)
        # A job with a minimum pays for every slot until it ends, so each end is tried.
        speeds = np.array([floor + self._ladder.gains.sum(), floor])
        first, last = slots.edges.searchsorted(slots.edges[0] + work / speeds).clip(1, len(slots))
        counts = np.unique(np.linspace(first, last, _MAX_ENDS).round().astype(int)).tolist()
        found = [each for count in counts if (each := self._within(slots, count, work))]
        return min(found, key=lambda each: each.cost, default=None)

    def _within(self, slots: Slots, count: int, work: float) -> Allocation | None:
        ladder, last, before = self._ladder, self._last_ladder, count - 1
        seconds, intensities = slots.seconds[:before], slots.intensities[:before]
        slot_of = np.append(np.arange(before).repeat(len(ladder.gains)), np.full(len(last.gains), before))
        gains = np.append(np.outer(seconds, ladder.gains), slots.seconds[before] * last.gains)
        prices = np.append(np.outer(intensities, ladder.joules), slots.intensities[before] * last.joules)
        # Of equals the earliest goes first, and rounding keeps merged slots of one intensity equal.
        order = prices.astype(np.float32).argsort(kind="stable")
        covered = ladder.throughput * seconds.sum() + gains[order].cumsum()
        taken = order[: covered.searchsorted(work * (1 - _ROUNDING)) + 1]
        if not len(taken) or (spare := covered[len(taken) - 1] - work) < -work * _ROUNDING:
            return None
        rungs, at = np.bincount(slot_of[taken], minlength=count).tolist(), int(slot_of[taken[-1]])
        spare_share = min(max(float(spare / gains[taken[-1]]), 0), 1)
        cost = ladder.watts * seconds @ intensities + gains[taken] @ prices[taken] - spare * prices[taken[-1]]
        return Allocation(
            cost=float(cost),
            ends=slots.edges[1 : count + 1].tolist(),
            sizes=[*(ladder.sizes[rung] for rung in rungs[:-1]), last.sizes[rungs[-1]]],
            trimmed=at,
            needed_seconds=slots.seconds.item(at) * (1 - spare_share),
            spare_seconds=slots.seconds.item(at) * spare_share,
            smaller=(last if at == before else ladder).sizes[rungs[at] - 1],
        )


def _joined(spans: list[tuple[float, int]]) -> list[Stage]:
    """Neighbours of one size are one stage, and the last stage is one that works."""
    stages = [Stage(*this) for this, after in pairwise([*spans, (0, -1)]) if this[1] != after[1]]
    return stages if stages[-1].replicas else stages[:-1]
