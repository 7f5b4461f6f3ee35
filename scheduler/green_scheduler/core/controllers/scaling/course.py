"""The cheapest stages in which to do some work, when every resize costs time and power."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

from green_scheduler.core.controllers.scaling.marginal import Allocator, Stage
from green_scheduler.core.controllers.scaling.profile import Profile
from green_scheduler.core.controllers.scaling.slots import Slots

_ROUNDING = 1e-9
_INSTANT = 1e-3  # seconds


class Course(NamedTuple):
    stages: list[Stage]  # the last ends with the work
    lost_work: float  # to resizes

    @property
    def finish(self) -> float:
        return self.stages[-1].until

    def cost(self, profile: Profile, slots: Slots) -> float:
        """In watt-seconds times g/kWh, from the start of the slots."""
        exposures = slots.exposures([slots.edges[0], *(each.until for each in self.stages)])
        return float(exposures @ [profile.watts(each.replicas) for each in self.stages])


@dataclass(frozen=True)
class Task:
    """What is left of a job, and how it stands."""

    profile: Profile
    work: float  # in seconds times the profile's throughput
    now: float
    replicas: int = 0
    resize_seconds: float = 0.0  # for which a new size draws its power and does no work
    ready_at: float = -math.inf  # the end of the resize that is under way
    has_started: bool = True  # the first start is no resize

    def steady(self, replicas: int) -> Course:
        return self.follow([Stage(math.inf, replicas)])

    def follow(self, stages: list[Stage]) -> Course:
        """What comes of these stages. The last lasts as long as it must."""
        followed, lost, left = [], 0.0, self.work
        start, size, ready_at, has_started = self.now, self.replicas, self.ready_at, self.has_started
        for until, replicas in (*stages[:-1], Stage(math.inf, stages[-1].replicas)):
            if until < start + _INSTANT:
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
        return Course(followed, lost)

    def cheapest(self, slots: Slots, least: int, most: int) -> Course:
        """Exact where resizing is free. Else slots are merged, for fewer resizes, while that pays."""
        allocator, end = Allocator(self.profile, least, most), slots.edges[-1] + _INSTANT
        may_stay = least <= self.replicas <= most
        best, lowest = self.steady(self.profile.fastest(least, most)), math.inf
        if best.finish > end:
            return best
        courses = [self.steady(self.replicas)] if may_stay and self.profile.throughput(self.replicas) else []
        courses.append(best)
        view = slots
        while True:
            courses += self._courses(allocator, view, may_stay)
            before = lowest
            for course in courses:
                if course.finish <= end and (cost := course.cost(self.profile, slots)) < lowest:
                    best, lowest = course, cost * (1 - _ROUNDING)
            # Short slots can all be too dear to resize for, though longer ones are not.
            is_fine = view.seconds.mean() < 10 * self.resize_seconds
            if not self.resize_seconds or len(view) == 1 or (lowest == before and not is_fine):
                return best
            view, courses = view.merged(2), []

    def _courses(self, allocator: Allocator, slots: Slots, may_stay: bool) -> Iterator[Course]:
        if not (allocation := allocator.allocate(slots, self.work)):
            return
        course = self.follow(allocation.stages(self.replicas))
        work = self.work + course.lost_work
        if course.lost_work and (allocation := allocator.allocate(slots, work) or allocation):
            course = self.follow(allocation.stages(self.replicas))
        if self.resize_seconds and may_stay and len(slots) > 1 and course.stages[0].replicas != self.replicas:
            rest = work - self.profile.throughput(self.replicas) * slots.seconds[0]
            if rest > 0 and (later := allocator.allocate(slots.without_first(), rest)):
                yield self.follow([Stage(slots.edges.item(1), self.replicas), *later.stages(self.replicas)])
        yield course
        if self.resize_seconds:
            yield self.follow(allocation.whole())
