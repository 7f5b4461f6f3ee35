"""Drives a live target by the plan for its deadline."""

import math

from msgspec import Struct

from green_api.resources.carbon_aware_scaler import CarbonAwareScalerSpec
from green_api.resources.scaler_modes import Deadline
from green_api.times import format_time, moment, parse_duration
from green_scheduler.core.controllers.scaling.deadline import Goal, Plan, Reason, plan
from green_scheduler.core.controllers.scaling.logbook import Logbook, Sighting
from green_scheduler.core.controllers.scaling.meter import Draw
from green_scheduler.core.controllers.scaling.profile import Point, Profile
from green_scheduler.core.controllers.scaling.saving import Saving
from green_scheduler.core.controllers.scaling.sites import NoSite, Site
from green_scheduler.core.controllers.scaling.verdict import Verdict
from green_scheduler.core.model.target import JOB, Target, Work

# Unless stated, a resize costs a minute, but no more than this share of the time until the deadline.
_RESIZE_SECONDS, _RESIZE_SHARE = 60.0, 0.005
_STALE_SECONDS = 60.0

_MESSAGES = {
    Reason.PLANNED: ("Planned", "Following the plan with the fewest grams that finishes by {}."),
    Reason.LEARNING: ("Learning", "Learning how fast the work goes at this size, to finish by {}."),
    Reason.OVERRUNNING: ("Overrunning", "The work takes longer than its runtime, and must finish by {}."),
    Reason.NO_SLACK: ("NoSlack", "Running at full speed, as no time is left to spare before {}."),
    Reason.CANNOT_MEET: ("DeadlineUnreachable", "The deadline {} cannot be met, so it runs at full speed."),
    Reason.UNKNOWN_WORK: (
        "UnknownRuntime",
        "Running at full speed: a plan to finish by {} needs deadline.runtime, or reports of progress.",
    ),
}


class Paced(Struct, omit_defaults=True):
    """This is stored."""

    logbook: Logbook | None = None
    saving: Saving | None = None
    finished: float | None = None


class Pacing:
    def __init__(self, spec: CarbonAwareScalerSpec, deadline: Deadline, created: float, state: Paced) -> None:
        self._spec = spec
        self._deadline = deadline
        self._state = state
        self._finish_by = moment(deadline.finish_by) or 0.0
        self._resize_seconds = min(_RESIZE_SECONDS, _RESIZE_SHARE * max(self._finish_by - created, 0))
        if deadline.resize_time:
            self._resize_seconds = parse_duration(deadline.resize_time)
        self._planned: tuple[object, Plan] | None = None

    def review(
        self, workload: Target, target: Target, pods: int, site: Site | NoSite, draw: Draw | None, now: float
    ) -> Verdict:
        """`target` is the workload, or its autoscaler. The saving is against running at once as it was."""
        state, work, is_job = self._state, workload.work, workload.ref.kind == JOB
        if work.has_ended or (work.progress == 1 and not is_job):
            state.finished = state.finished or now
        if ending := self.ending():
            return ending._replace(progress=work.progress)
        if not self._finish_by:
            return Verdict.unready("InvalidDeadline", "finishBy is no time between 1970 and 2200")
        # Where nothing but time tells of progress, a pod that has no node must not count.
        running = workload.size if work.progress is not None else min(workload.size, pods)
        running = min(running, work.pods_left or running)
        goal = self._goal(target, work, draw)
        watts = draw.watts * running if draw else None
        made = self._plan(goal, Sighting(running, work.progress, watts, work.pods_left), site, now)
        is_spent = made.expected_finish is None and made.reason != Reason.UNKNOWN_WORK
        if is_spent and work.progress is None and not is_job:
            state.finished = now  # it would never say so itself
        if made.saved_percent is not None and isinstance(site, Site):
            grams = made.saved_grams and made.saved_grams * site.pue
            state.saving = Saving(100, made.saved_percent, grams)
        reason = Reason.CANNOT_MEET if now > goal.finish_by else made.reason
        if isinstance(site, NoSite) and reason != Reason.CANNOT_MEET:
            word, message = site.reason, f"{site.message}, so the work runs at full speed."
        else:
            word, text = _MESSAGES[reason]
            message = text.format(format_time(goal.finish_by))
        is_ready = isinstance(site, Site) and reason not in (Reason.CANNOT_MEET, Reason.UNKNOWN_WORK)
        fastest = made.replicas if self._deadline.profile else goal.max_replicas
        size = made.replicas if is_ready else max(fastest, target.owners)
        return Verdict(
            is_ready,
            word,
            f"{message} {work.complaint}".strip(),
            {target.ref: size},
            made.next_change,
            made.expected_finish,
            work.progress,
            state.saving,
            made.review_at,
        )

    def ending(self) -> Verdict | None:
        finish, saving = self._state.finished, self._state.saving
        return (
            Verdict(True, "Finished", "The work has ended.", {}, None, finish, None, saving)
            if finish
            else None
        )

    def _goal(self, target: Target, work: Work, draw: Draw | None) -> Goal:
        spec, deadline, usual = self._spec, self._deadline, max(target.owners, 1)
        points = [Point(each.replicas, each.throughput, each.watts) for each in deadline.profile]
        least = max(spec.min_replicas or 0, target.floor)
        most = max(spec.max_replicas or (points[-1].replicas if points else usual), least)
        if target.drives:  # an autoscaler's maximum is only ever lowered
            least, most = min(least, usual), min(most, usual)
        if work.pods_left:  # whatever its parallelism, a Job runs no more
            least, most = min(least, work.pods_left), min(most, work.pods_left)
        if not points and work.progress is None:
            points = [Point(usual, 1)]
        if draw:
            points = [each._replace(watts=each.watts or each.replicas * draw.watts) for each in points]
        runtime = parse_duration(deadline.runtime) if deadline.runtime else None
        profile = Profile(points) if points else None
        finish_by = min(self._finish_by, work.killed_at or math.inf)
        return Goal(finish_by, least, most, usual, runtime, profile, self._resize_seconds)

    def _plan(self, goal: Goal, job: Sighting, site: Site | NoSite, now: float) -> Plan:
        """A plan stands until its grounds change."""
        series = site.series if isinstance(site, Site) else None
        grounds = series, job._replace(watts=None), goal.finish_by, goal.usual_replicas, goal.min_replicas
        if self._planned and self._planned[0] == grounds:
            made = self._planned[1]
            finish = made.expected_finish or math.inf
            if now < min(made.review_at, finish, made.logbook.seen + _STALE_SECONDS):
                return made
        made = plan(goal, job, series, now, self._state.logbook)
        self._planned, self._state.logbook = (grounds, made), made.logbook
        return made
