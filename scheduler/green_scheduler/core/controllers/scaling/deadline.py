"""The `deadline` mode: the sizes over time at which a job finishes in time for the least carbon.

Call `plan` whenever the job's replicas, its progress or the forecast change, and at the plan's `review_at`.
Hand it the last plan's `logbook`: that is all it remembers, and the same logbook gives the same plan.
"""

import math
from dataclasses import dataclass
from enum import Enum, auto

from green_scheduler.core.controllers.scaling.course import Course, Task
from green_scheduler.core.controllers.scaling.logbook import Logbook, Sighting, work_of
from green_scheduler.core.controllers.scaling.marginal import Stage
from green_scheduler.core.controllers.scaling.profile import Point, Profile
from green_scheduler.core.controllers.scaling.slots import Slots
from green_scheduler.core.model.series import Series

# The deadline holds at this share of the expected speed: 20% slower, with some to spare for late reactions.
_SLOWEST_PACE = 0.75
# The stated run time weighs as much as having watched this share of the job.
_TRUST_IN_RUNTIME = 0.1
_MIN_SLACK_SECONDS = 1.0
_JOULES_PER_KWH = 3.6e6


@dataclass(frozen=True)
class Goal:
    finish_by: float
    min_replicas: int  # 0 lets it be suspended
    max_replicas: int
    usual_replicas: int  # its size without us: the saving is against running at once at this size
    runtime: float | None = None  # at the smallest profiled size, or else the usual one; if None, learned
    profile: Profile | None = None  # if None, learned from progress
    resize_seconds: float = 0.0  # for which a resized or resumed job draws power and does no work


class Reason(Enum):
    PLANNED = auto()
    LEARNING = auto()  # it tries a size, to see its pace
    OVERRUNNING = auto()  # it should have been done by now, so it keeps its size
    # These run at full speed.
    NO_SLACK = auto()
    CANNOT_MEET = auto()
    NO_DATA = auto()
    UNKNOWN_WORK = auto()  # neither a run time nor any progress


@dataclass(frozen=True)
class Plan:
    reason: Reason
    stages: list[Stage]
    logbook: Logbook
    review_at: float = math.inf
    expected_finish: float | None = None
    saved_percent: float | None = None  # signed, for the whole job
    saved_grams: float | None = None  # before PUE; None if its watts are unknown

    @property
    def replicas(self) -> int:
        return self.stages[0].replicas

    @property
    def next_change(self) -> tuple[float, int] | None:
        """When, and to how many replicas."""
        return (self.stages[0].until, self.stages[1].replicas) if len(self.stages) > 1 else None


def plan(goal: Goal, job: Sighting, forecast: Series | None, now: float, logbook: Logbook | None) -> Plan:
    book = (logbook or Logbook.opened(job, now)).after(job, forecast, now, goal.resize_seconds)
    if (profile := _profile(goal, book)) is None:
        most = goal.max_replicas
        size = goal.profile.fastest(goal.min_replicas, most) if goal.profile else most
        reason = Reason.UNKNOWN_WORK if book.progress is None else Reason.LEARNING
        return Plan(reason, [Stage(math.inf, size)], book)
    unreported = work_of(book.unreported, profile)
    expected = 1 - (book.progress or 0) - unreported
    # What a job that reports its progress has not reported, it may lose when it shrinks.
    at_worst = 1 - (unreported * _SLOWEST_PACE if book.progress is None else book.progress)
    if job.pods_left:  # the last wave takes as long as a full one
        width = max(profile.fastest(goal.min_replicas, goal.max_replicas), 1)
        at_worst *= math.ceil(job.pods_left / width) * width / job.pods_left
    task = Task(
        profile, max(expected, 0), now, job.replicas, goal.resize_seconds, book.ready_at, book.has_started
    )
    reason, course, review_at = _decide(goal, task, at_worst, forecast, book)
    if not task.work:
        return Plan(reason, [Stage(math.inf, course.stages[0].replicas)], book, review_at)
    saving = _saving(goal, task, course, forecast, book) if forecast else (None, None)
    return Plan(reason, course.stages, book, review_at, course.finish, *saving)


def _profile(goal: Goal, book: Logbook) -> Profile | None:
    """In shares of the job a second: what was stated, corrected by what was seen."""
    if goal.profile is None and book.progress is not None:
        return book.learned()
    stated = goal.profile or Profile([Point(max(goal.usual_replicas, 1), 1)])
    done, spent = max((book.progress or 0) - book.first_progress, 0), work_of(book.reported, stated)
    if goal.runtime:
        whole = goal.runtime * stated.points[0].throughput
        return stated.scaled((done + _TRUST_IN_RUNTIME) / (spent + _TRUST_IN_RUNTIME * whole))
    return stated.scaled(done / spent) if done and book.learned() else None


def _decide(
    goal: Goal, task: Task, at_worst: float, forecast: Series | None, book: Logbook
) -> tuple[Reason, Course, float]:
    least, most, now = goal.min_replicas, goal.max_replicas, task.now
    fastest = task.profile.fastest(least, most)
    hurry, speed = task.steady(fastest), task.profile.throughput(fastest)
    if hurry.finish > goal.finish_by:
        return Reason.CANNOT_MEET, hurry, math.inf
    if forecast is None or forecast.at(now) is None:
        return Reason.NO_DATA, hurry, math.inf
    # Until then, a slow job would still be in time at full speed.
    slowest = min(speed, _stated_speed(goal, fastest)) * _SLOWEST_PACE
    last_call = goal.finish_by - at_worst / slowest - goal.resize_seconds
    if at_worst <= 0 or last_call - now < max(goal.resize_seconds, _MIN_SLACK_SECONDS):
        return Reason.NO_SLACK, hurry, math.inf
    if not task.work:
        size = task.replicas if max(least, 1) <= task.replicas <= most else fastest
        return Reason.OVERRUNNING, task.steady(size), last_call
    if untried := _untried(goal, book):
        return Reason.LEARNING, task.steady(untried), last_call
    # The plan ends early by the time that full speed would need to make up for a slow job.
    course = task.cheapest(Slots.of(forecast, now, last_call + task.work / speed), least, most)
    return Reason.PLANNED, course, min(max(course.stages[0].until, now + 0.01), last_call)


def _stated_speed(goal: Goal, replicas: int) -> float:
    """The margin trusts no pace above this, which may be only a burst of completions."""
    if not (goal.profile and goal.runtime):
        return math.inf
    return goal.profile.throughput(replicas) / goal.profile.points[0].throughput / goal.runtime


def _untried(goal: Goal, book: Logbook) -> int | None:
    """A profile is learned from the largest size, the middle one and the smallest."""
    if goal.profile or not (learned := book.learned()):
        return None
    least, most = max(goal.min_replicas, 1), goal.max_replicas
    tried = {each.replicas for each in learned.points}
    return next((size for size in (most, (least + most) // 2, least) if size not in tried), None)


def _saving(
    goal: Goal, task: Task, course: Course, forecast: Series, book: Logbook
) -> tuple[float | None, float | None]:
    profile, usual = task.profile, max(goal.usual_replicas, 1)
    if book.has_gaps or forecast.at(task.now) is None or forecast.at(book.began) is None:
        return None, None
    seconds = (1 - book.first_progress) / profile.throughput(usual)
    at_once = profile.watts(usual) * seconds * (forecast.mean(book.began, seconds) or 0)
    spent = sum(profile.watts(size) * exposure for size, exposure in book.exposure.items())
    saved = at_once - spent - course.cost(profile, Slots.of(forecast, task.now, course.finish))
    return 100 * saved / at_once if at_once else None, saved / _JOULES_PER_KWH if profile.has_watts else None
