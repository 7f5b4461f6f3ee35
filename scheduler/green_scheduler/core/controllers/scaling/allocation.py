"""Finds the sizes over time at which some work is done for the fewest grams.

The time until the deadline is cut into *slots* of one intensity each. In each slot the job can climb a
*ladder* of sizes, on which each rung adds less work per watt than the one before. If resizing is free, the
best schedule is greedy: of all the next rungs in all slots, take the one with the most work per gram, until
the work is covered. This is CarbonScaler's allocation.

A real resize draws power for a while and does no work. So the greedy schedule is only a candidate. Others
come from merged slots, which need fewer resizes, and the cheapest that ends in time wins.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import pairwise
from typing import NamedTuple, Self

import numpy as np

from green_scheduler.core.model.node import Floats
from green_scheduler.core.model.scaling_profile import ScalingProfile
from green_scheduler.core.model.series import Series, sample

# This many slots are the forecast's own steps. Later steps are merged into as many slots again.
_NEAR_SLOTS = 96
# For a job that is never suspended, this many slots are tried as the one in which it ends.
_MAX_ENDS = 12
_ROUNDING = 1e-9
_INSTANT_SECONDS = 1e-3


class Slots:
    def __init__(self, edges: Floats, intensities: Floats) -> None:
        self.edges = edges
        self.intensities = intensities
        self.seconds = np.diff(edges)
        self._areas = np.append(0, np.cumsum(self.seconds * intensities))

    @classmethod
    def of(cls, forecast: Series, start: float, end: float) -> Self:
        """Time without data must not look clean, so it gets the period's mean, or the series' if higher."""
        first, last = forecast.edges.searchsorted(start, "right"), forecast.edges.searchsorted(end)
        edges = np.concatenate(([start], forecast.edges[first:last], [end]))
        values = sample(forecast, edges[:-1])
        if (is_unknown := np.isnan(values)).any():
            spans = (start, end), (forecast.edges[0], forecast.edges[-1])
            values[is_unknown] = max(forecast.known_mean(*span)[0] for span in spans)
        slots = cls(edges, values)
        far = len(values) - _NEAR_SLOTS
        return slots.merged(math.ceil(far / _NEAR_SLOTS), after=_NEAR_SLOTS) if far > _NEAR_SLOTS else slots

    def __len__(self) -> int:
        return len(self.seconds)

    def merged(self, count: int, after: int = 0) -> Self:
        """Keeps the first `after` slots, and makes one slot of every `count` that follow."""
        kept = np.concatenate((np.arange(after), np.arange(after, len(self), count), [len(self)]))
        return type(self)(self.edges[kept], np.diff(self._areas[kept]) / np.diff(self.edges[kept]))

    def without_first(self) -> Self:
        return type(self)(self.edges[1:], self.intensities[1:])

    def exposures(self, moments: list[float]) -> Floats:
        """Returns the intensity integrated from each of these moments to the next."""
        areas: Floats = np.interp(moments, self.edges, self._areas)
        return np.diff(areas)


class Stage(NamedTuple):
    """A size that holds from the end of the stage before."""

    until: float
    replicas: int


class Schedule(NamedTuple):
    stages: list[Stage]  # The last one ends with the work.
    lost_work: float  # What would have been done during its resizes.

    @property
    def finish(self) -> float:
        return self.stages[-1].until

    def cost(self, profile: ScalingProfile, slots: Slots) -> float:
        """Returns joules times g/kWh, counted from the start of the slots."""
        exposures = slots.exposures([slots.edges[0], *(each.until for each in self.stages)])
        return float(exposures @ [profile.watts(each.replicas) for each in self.stages])


@dataclass(frozen=True)
class RemainingWork:
    profile: ScalingProfile
    work: float  # In seconds times the profile's throughput.
    now: float
    replicas: int = 0
    resize_seconds: float = 0.0  # For how long a new size draws its power and does no work.
    ready_at: float = -math.inf  # The end of the resize that is under way.
    has_started: bool = True  # A job's first start costs nothing.

    def cheapest(self, slots: Slots, least: int, most: int) -> Schedule:
        """Returns the cheapest schedule that ends within the slots, or the fastest if none does."""
        allocator, end = _Allocator(self.profile, least, most), slots.edges[-1] + _INSTANT_SECONDS
        may_stay = least <= self.replicas <= most
        best, lowest = self.steady(self.profile.fastest(least, most)), math.inf
        if best.finish > end:
            return best
        is_working = may_stay and self.profile.throughput(self.replicas)
        candidates, coarser = [self.steady(self.replicas), best] if is_working else [best], slots
        while True:
            candidates += self._candidates(allocator, coarser, may_stay)
            before = lowest
            for candidate in candidates:
                if candidate.finish <= end and (cost := candidate.cost(self.profile, slots)) < lowest:
                    best, lowest = candidate, cost * (1 - _ROUNDING)
            # Merging stops once it gains nothing, unless the slots are still too short to be worth a resize.
            are_short = coarser.seconds.mean() < 10 * self.resize_seconds
            if not self.resize_seconds or len(coarser) == 1 or (lowest == before and not are_short):
                return best
            candidates, coarser = [], coarser.merged(2)

    def steady(self, replicas: int) -> Schedule:
        return self._follow([Stage(math.inf, replicas)])

    def _candidates(self, allocator: "_Allocator", slots: Slots, may_stay: bool) -> Iterator[Schedule]:
        if not (allocation := allocator.allocate(slots, self.work)):
            return
        greedy = self._follow(allocation.stages(self.replicas))
        work = self.work + greedy.lost_work  # A second pass makes up for what the resizes lose.
        if greedy.lost_work and (allocation := allocator.allocate(slots, work) or allocation):
            greedy = self._follow(allocation.stages(self.replicas))
        if self.resize_seconds and may_stay and len(slots) > 1 and greedy.stages[0].replicas != self.replicas:
            # Keeping the present size until the first slot ends may save a resize.
            rest = work - self.profile.throughput(self.replicas) * slots.seconds[0]
            if rest > 0 and (later := allocator.allocate(slots.without_first(), rest)):
                yield self._follow([Stage(slots.edges.item(1), self.replicas), *later.stages(self.replicas)])
        yield greedy
        if self.resize_seconds:
            yield self._follow(allocation.untrimmed_stages())

    def _follow(self, stages: list[Stage]) -> Schedule:
        """Plays the stages, with the cost of each resize. The last lasts for as long as the work takes."""
        followed, lost, left = [], 0.0, self.work
        start, size, ready_at, has_started = self.now, self.replicas, self.ready_at, self.has_started
        for until, replicas in (*stages[:-1], Stage(math.inf, stages[-1].replicas)):
            if until < start + _INSTANT_SECONDS:
                continue
            if replicas != size:
                ready_at = start + self.resize_seconds * has_started
            speed, working_from = self.profile.throughput(replicas), min(max(ready_at, start), until)
            lost += speed * (working_from - start)
            if speed and speed * (until - working_from) >= left - self.work * _ROUNDING:
                followed.append(Stage(working_from + left / speed, replicas))
                break
            followed.append(Stage(until, replicas))
            left -= speed * (until - working_from)
            start, size, has_started = until, replicas, has_started or replicas > 0
        return Schedule(followed, lost)


class _Allocation(NamedTuple):
    """A size for each slot. The rung that was taken last is needed for only a part of its slot."""

    cost: float
    ends: list[float]
    sizes: list[int]
    trimmed: int  # The position of that slot.
    needed_seconds: float
    spare_seconds: float
    smaller: int  # That slot's size for the spare seconds.

    def untrimmed_stages(self) -> list[Stage]:
        return _joined(list(zip(self.ends, self.sizes, strict=True)))

    def stages(self, current: int) -> list[Stage]:
        """The trimmed slot has two sizes. To save a resize, it begins with the one that the job has."""
        spans, at = list(zip(self.ends, self.sizes, strict=True)), self.trimmed
        end, larger = spans[at]
        is_finish = not self.smaller and not any(self.sizes[at + 1 :])
        if is_finish or (self.sizes[at - 1] if at else current) > self.smaller:
            spans[at : at + 1] = (end - self.spare_seconds, larger), (end, self.smaller)
        else:
            spans.insert(at, (end - self.needed_seconds, self.smaller))
        return _joined(spans)


def _joined(spans: list[tuple[float, int]]) -> list[Stage]:
    """Makes one stage of neighbours that have the same size, and drops a suspension at the end."""
    stages = [Stage(*this) for this, after in pairwise([*spans, (0, -1)]) if this[1] != after[1]]
    return stages if stages[-1].replicas else stages[:-1]


class _Ladder:
    """The first of some sizes, and those that are worth growing to: the convex hull of work against power.

    A size that is not on the hull is beaten by sharing its time between its two neighbours.
    """

    def __init__(self, profile: ScalingProfile, sizes: list[int]) -> None:
        speed, watts = profile.throughput, profile.watts

        def added_joules(slower: int, faster: int) -> float:
            return (watts(faster) - watts(slower)) / (speed(faster) - speed(slower))

        self.sizes = rungs = [sizes[0]]
        while costs := {
            each: added_joules(rungs[-1], each) for each in sizes if speed(each) > speed(rungs[-1])
        }:
            lowest = min(costs.values())
            cheapest = (each for each, cost in costs.items() if cost <= lowest + abs(lowest) * _ROUNDING)
            rungs.append(max(cheapest))
        self.throughput, self.watts = speed(sizes[0]), watts(sizes[0])  # On the lowest rung.
        self.gains = np.diff([speed(each) for each in rungs])
        self.joules = np.array([added_joules(*step) for step in pairwise(rungs)])  # For each unit of work.


class _Allocator:
    def __init__(self, profile: ScalingProfile, least: int, most: int) -> None:
        corners = profile.corners(least, most)
        self._ladder = _Ladder(profile, corners)
        # Even a job that is never suspended draws nothing once it is done, so its last slot starts from zero.
        self._last_ladder = _Ladder(profile, [0, *corners]) if least else self._ladder

    def allocate(self, slots: Slots, work: float) -> _Allocation | None:
        """Returns the cheapest allocation if resizing is free, or None if the work does not fit."""
        if not (floor := self._ladder.throughput):
            return self._within(slots, len(slots), work)
        # A job with a minimum pays for every slot until it ends, so several ends are tried.
        speeds = np.array([floor + self._ladder.gains.sum(), floor])
        first, last = slots.edges.searchsorted(slots.edges[0] + work / speeds).clip(1, len(slots))
        counts = np.unique(np.linspace(first, last, _MAX_ENDS).round().astype(int)).tolist()
        found = [each for count in counts if (each := self._within(slots, count, work))]
        return min(found, key=lambda each: each.cost, default=None)

    def _within(self, slots: Slots, count: int, work: float) -> _Allocation | None:
        """Allocates greedily in the first `count` slots. The arrays have an entry for each slot and rung."""
        ladder, last, before = self._ladder, self._last_ladder, count - 1
        seconds, intensities = slots.seconds[:before], slots.intensities[:before]
        slot_of = np.append(np.arange(before).repeat(len(ladder.gains)), np.full(len(last.gains), before))
        gains = np.append(np.outer(seconds, ladder.gains), slots.seconds[before] * last.gains)
        costs = np.append(np.outer(intensities, ladder.joules), slots.intensities[before] * last.joules)
        # Of equal costs the earliest goes first. Rounding keeps merged slots of one intensity equal.
        order = costs.astype(np.float32).argsort(kind="stable")
        covered = ladder.throughput * seconds.sum() + gains[order].cumsum()
        taken = order[: covered.searchsorted(work * (1 - _ROUNDING)) + 1]
        if not len(taken) or (spare := covered[len(taken) - 1] - work) < -work * _ROUNDING:
            return None
        rungs, at = np.bincount(slot_of[taken], minlength=count).tolist(), int(slot_of[taken[-1]])
        spare_share = min(max(float(spare / gains[taken[-1]]), 0), 1)
        cost = ladder.watts * seconds @ intensities + gains[taken] @ costs[taken] - spare * costs[taken[-1]]
        return _Allocation(
            cost=float(cost),
            ends=slots.edges[1 : count + 1].tolist(),
            sizes=[*(ladder.sizes[rung] for rung in rungs[:-1]), last.sizes[rungs[-1]]],
            trimmed=at,
            needed_seconds=slots.seconds.item(at) * (1 - spare_share),
            spare_seconds=slots.seconds.item(at) * spare_share,
            smaller=(last if at == before else ladder).sizes[rungs[at] - 1],
        )
