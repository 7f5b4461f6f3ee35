"""Plays jobs that each have a scaler to themselves: tiers, budget and deadline."""

import heapq
import math
from collections.abc import Callable, Sequence
from typing import Protocol

from green_api.errors import SetupError
from green_api.objects.scalable import Generational, Scalable, ScalableSpec
from green_api.resources.carbon_aware_scaler import CarbonAwareScalerSpec
from green_scheduler.core.controllers.scaling import deadline
from green_scheduler.core.controllers.scaling.capping import Capped, Capping
from green_scheduler.core.controllers.scaling.logbook import Logbook, Sighting
from green_scheduler.core.controllers.scaling.meter import Draw
from green_scheduler.core.controllers.scaling.sites import Site
from green_scheduler.core.model.series import DAY, Series
from green_scheduler.core.model.target import JOB, Target
from green_sim.replay.forecasts import Feed
from green_sim.replay.scaling.runner import Runner

# While its pace is being learned, a job reports its progress this many times over its run time.
_REPORTS = 200
_MAX_HOLD_DAYS = 30


class Pilot(Protocol):
    runner: Runner

    def steer(self, now: float) -> float:
        """Sizes the job, and says when to come back."""


class Outlook:
    """One zone's forecast, for all of its jobs. Time must not go back."""

    def __init__(self, feed: Feed, truth: Series) -> None:
        self.truth = self._forecast = truth
        self._feed = feed

    def at(self, now: float) -> Series:
        if self._feed.next_news <= now:
            self._forecast = self._feed.at(now).intensity
        return self._forecast

    def next_step(self, now: float) -> float:
        step = self.truth.edges.searchsorted(now, "right")
        return self.truth.edges.item(step) if step < len(self.truth.edges) else math.inf


class Planned:
    def __init__(self, runner: Runner, goal: deadline.Goal, outlook: Outlook) -> None:
        self.runner = runner
        self._goal = goal
        self._outlook = outlook
        self._logbook: Logbook | None = None

    def steer(self, now: float) -> float:
        runner, forecast = self.runner, self._outlook.at(now)
        progress = runner.progress(now)
        plan = deadline.plan(self._goal, Sighting(runner.replicas, progress), forecast, now, self._logbook)
        runner.resize(plan.replicas, now)
        resized = Sighting(plan.replicas, progress)
        self._logbook = plan.logbook.after(resized, forecast, now, self._goal.resize_seconds)
        report = now + runner.seconds / _REPORTS if plan.reason is deadline.Reason.LEARNING else math.inf
        return min(plan.review_at, report, self._outlook.next_step(now))


class Limited:
    """A ceiling needs no forecast. With no data there is none."""

    def __init__(self, runner: Runner, spec: CarbonAwareScalerSpec, outlook: Outlook, pue: float) -> None:
        self.runner = runner
        self._capping = Capping(spec, Capped())
        self._target = Target.of(
            JOB, Scalable(Generational(runner.name), ScalableSpec(parallelism=runner.size))
        )
        self._outlook = outlook
        self._pue = pue

    def steer(self, now: float) -> float:
        runner, size, change = self.runner, self.runner.size, None
        if now - (runner.spans[-1].end if runner.spans else runner.release) > _MAX_HOLD_DAYS * DAY:
            raise SetupError(
                f"it holds the job {runner.name[:60]!r} at no pods for over {_MAX_HOLD_DAYS} days"
            )
        if (intensity := self._outlook.truth.at(now)) is not None:
            site = Site("", Series.constant(intensity), intensity, self._pue)
            verdict = self._capping.review(self._target, site, Draw(runner.watts / size, False), now, 0)
            size, change = verdict.sizes.get(self._target.ref, size), verdict.next_change
        runner.resize(size, now)
        return min(change[0] if change else math.inf, self._outlook.next_step(now))


def play(pilots: Sequence[Pilot], finished: Callable[[], None] = lambda: None) -> None:
    due = [(pilot.runner.release, number) for number, pilot in enumerate(pilots)]
    heapq.heapify(due)
    while due:
        now, number = heapq.heappop(due)
        again = pilots[number].steer(now)
        if pilots[number].runner.is_done(again):
            finished()
        else:
            heapq.heappush(due, (again, number))
