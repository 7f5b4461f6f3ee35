"""Who may wait, and for how long."""

import math
from collections.abc import Hashable, Iterator
from dataclasses import dataclass
from typing import NamedTuple

from green_scheduler.core.cache.run_times import RunTimes, family_of
from green_scheduler.core.cache.services import Services
from green_scheduler.core.controllers.deferral import margins
from green_scheduler.core.controllers.deferral.dependents import Dependents, name_of
from green_scheduler.core.controllers.deferral.quotas import Quotas
from green_scheduler.core.model import owner as exemptions
from green_scheduler.core.model.owner import Chain
from green_scheduler.core.model.owner_kinds import is_custom
from green_scheduler.core.model.pod import Pod
from green_scheduler.core.model.reasons import Common, Limit, NotDeferred, Reason
from green_scheduler.core.model.settings import DeferralPolicy, Settings

_HOUR = 3600.0
_FURTHEST_SECONDS = 366 * 24 * _HOUR
# The classes of `auto`, after CASK.
_CLASSES = (0.0, 1 * _HOUR, 4 * _HOUR, 8 * _HOUR, 24 * _HOUR)
_JOB_CLASS = 2
JOB_AUTO_SECONDS = _CLASSES[_JOB_CLASS]


class Window(NamedTuple):
    latest: float  # start
    submitted: float
    seconds: float  # that all its pods are expected to take
    set_by: Reason  # what sets the latest start
    width: int  # how many pods like this one run at once
    due: float = math.inf  # the latest start that its deadlines alone would allow


class _Due(NamedTuple):
    """A time by which the run must have ended, or in a few cases started."""

    by: float
    set_by: Reason
    is_fatal: bool = False  # being late would kill the run, or skip the next
    is_for_start: bool = False  # the run need only have started by then

    def latest_start(self, submitted: float, settings: Settings, waves: int) -> float:
        if self.is_for_start:
            return margins.start_to_run_by(self.by, submitted)
        seconds = (settings.longest_runtime or settings.runtime) * waves
        if self.is_fatal and settings.longest_runtime is None:
            seconds = max(seconds, (self.by - submitted) / 2)  # a guess must not get it killed
        return margins.start_to_finish_by(self.by, submitted, seconds)


def run_of(pod: Pod, chain: Chain) -> Hashable:
    """The same for pods that start as one: a gang, or all the pods under the top owner of one run."""
    references = chain.run.references
    return pod.gang or (references[-1].uid if references else pod)


def why_unclear(pod: Pod, chain: Chain, settings: Settings) -> Reason | None:
    """Why we cannot tell what the pod's owners allow. It then starts at once, and is told so.

    What lies above a recurring owner, such as the operator that made a CronJob, sets no limit on one run.
    """
    if settings.complaints:
        return NotDeferred.INVALID_ANNOTATION(settings.complaints[0])
    # The request to wait may be on the very owner that we lack the right to read.
    may_have_asked = settings.deferral or (chain.forbidden and pod.shape.runs_to_completion)
    if chain.missing and not chain.recurring and may_have_asked:
        if chain.forbidden:
            return NotDeferred.OWNER_FORBIDDEN(chain.missing.kind, chain.forbidden)
        return NotDeferred.OWNER_UNREADABLE(chain.missing.kind)
    return None


@dataclass
class Windows:
    services: Services
    quotas: Quotas
    dependents: Dependents
    run_times: RunTimes

    def of(self, pod: Pod, chain: Chain, settings: Settings, now: float) -> Window | Reason | None:
        """Its window, or why it has none although one was asked for, or None."""
        if because := why_unclear(pod, chain, settings):
            return because
        if (patience := settings.deferral) is None:
            return None
        if because := self._why_never(pod, chain, settings):
            return because
        run = chain.run.owners
        submitted = min(filter(None, (pod.created, *(owner.created for _, owner in run))), default=now)
        scheduled = (run[-1][1].scheduled if run else 0) or submitted
        job = chain.job
        waves = job.waves if job else 1
        limits = [(submitted + patience.limit, Limit.CLUSTER())]
        if patience.max_delay is not None:
            delay = (
                self._auto(pod, chain, settings, scheduled)
                if patience.max_delay == "auto"
                else patience.max_delay
            )
            limits.insert(0, (submitted + delay, Limit.MAX_DELAY()))
        latest_due = math.inf
        for due in (*self._dues(pod, chain, patience, submitted, scheduled), *_owners_dues(pod, chain, now)):
            if due.by == -math.inf:
                return due.set_by
            limits.append((due.latest_start(submitted, settings, waves), due.set_by))
            latest_due = min(latest_due, limits[-1][0])
        limits.append((submitted + _FURTHEST_SECONDS, Limit.YEAR()))
        latest, set_by = min(limits, key=lambda limit: limit[0])
        if latest <= max(now, submitted):
            return NotDeferred.NO_DELAY() if patience.max_delay == 0 else NotDeferred.LIMIT_REACHED(set_by)
        seconds, width = max(settings.runtime * waves, 1), job.width if job else 1
        return Window(latest, submitted, seconds, set_by, width, latest_due)

    def _why_never(self, pod: Pod, chain: Chain, settings: Settings) -> Reason | None:
        if settings.latency_sensitive:
            return Common.LATENCY_SENSITIVE()
        # Ray's pods restart always, but under a RayJob they end with it.
        is_batch = pod.shape.runs_to_completion or any(each.kind == "RayJob" for each in chain.references)
        if service := self.services.served_by(pod.namespace, pod.labels, is_batch=is_batch):
            return NotDeferred.BEHIND_SERVICE(service)
        for because in (pod.exemption, *(owner.exemption for _, owner in chain.owners)):
            if because and not (
                because.code is NotDeferred.ADMITTED_BY_KUEUE and exemptions.KUEUE_GATE in pod.gates
            ):
                return because
        if quota := self.quotas.pressed_by(pod):
            return NotDeferred.QUOTA_NEARLY_USED(quota)
        return None

    def _dues(
        self, pod: Pod, chain: Chain, patience: DeferralPolicy, submitted: float, scheduled: float
    ) -> Iterator[_Due]:
        if patience.deadline is not None:
            yield _Due(patience.deadline, Limit.DEADLINE())
        if (recurring := chain.recurring) and (cron := recurring[1].cron):
            if (next_run := cron.next_run(scheduled)) is None:
                yield _Due(-math.inf, NotDeferred.SCHEDULE_UNREADABLE(recurring[0].kind))
            else:
                yield _Due(next_run, Limit.NEXT_RUN(recurring[0].kind), is_fatal=not cron.overlaps)
        known_as = [name_of("pod", pod.name), *(name_of(each.kind, each.name) for each in chain.references)]
        if need := self.dependents.need(pod.namespace, known_as, submitted):
            yield _Due(
                need.by, NotDeferred.NEEDED_NOW(need.of) if need.by == -math.inf else Limit.DEPENDENT(need.of)
            )

    def _auto(self, pod: Pod, chain: Chain, settings: Settings, scheduled: float) -> float:
        job, recurring = chain.job, chain.recurring
        rank = _JOB_CLASS if job else 1
        if recurring and (cron := recurring[1].cron) and (period := cron.period(scheduled)):
            slack = period - (settings.longest_runtime or settings.runtime) * (job.waves if job else 1)
            classes = _CLASSES if cron.is_night(scheduled) else _CLASSES[:-1]
            rank = sum(0 < delay <= slack for delay in classes)
        return _CLASSES[max(rank - self.run_times.was_late(family_of(pod, chain)), 0)]


def _owners_dues(pod: Pod, chain: Chain, now: float) -> Iterator[_Due]:
    """When the owners of its run would give up on it."""
    for reference, owner in chain.run.owners:
        for limit in owner.limits:
            yield _Due(limit.at, Limit.OWNER_FIELD(reference.kind, limit.field), True, limit.is_for_start)
    # The kubelet counts a pod's own limit from its start. But a workflow engine writes there the time that is
    # left of a limit of its own, which we may be unable to see, and that clock runs while the pod waits.
    if pod.time_limit is not None and pod.owner and is_custom(pod.owner):
        yield _Due((pod.created or now) + pod.time_limit, Limit.ACTIVE_DEADLINE(), is_fatal=True)
