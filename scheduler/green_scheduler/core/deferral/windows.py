"""Who may wait, and for how long."""

import math
from collections.abc import Hashable, Iterator
from dataclasses import dataclass
from typing import NamedTuple

from green_scheduler.core.cluster.owner import is_batch
from green_scheduler.core.cluster.owners import Chain
from green_scheduler.core.cluster.pod import Pod
from green_scheduler.core.cluster.services import Services
from green_scheduler.core.deferral import exemptions, margins
from green_scheduler.core.deferral.cron import Cron
from green_scheduler.core.deferral.dependents import Dependents, name_of
from green_scheduler.core.deferral.quotas import Quotas
from green_scheduler.core.deferral.run_times import RunTimes, family_of
from green_scheduler.core.policy.settings import Patience, Settings

INVALID = "an annotation is invalid; see its events"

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
    set_by: str  # what sets the latest start
    width: int  # how many pods like this one run at once


class _Due(NamedTuple):
    """A time by which the run must have ended."""

    by: float
    set_by: str
    is_fatal: bool = False


def top_uid(chain: Chain) -> str | None:
    """The owner to which the window belongs. Each run of a CronJob has its own."""
    return next((each.uid for each in reversed(chain.references) if not is_batch(each, "CronJob")), None)


def run_of(pod: Pod, chain: Chain) -> Hashable:
    """The same for pods that start as one."""
    return pod.gang or top_uid(chain) or pod


@dataclass
class Windows:
    services: Services
    quotas: Quotas
    dependents: Dependents
    run_times: RunTimes

    def of(self, pod: Pod, chain: Chain, settings: Settings, now: float) -> Window | str | None:
        """Its window, or why it has none although one was asked for, or None."""
        if (patience := settings.patience) is None:
            return None
        if because := self._why_never(pod, chain, settings):
            return because
        runs = (owner for reference, owner in chain.owners if not is_batch(reference, "CronJob"))
        submitted = min(filter(None, (pod.created, *(owner.created for owner in runs))), default=now)
        job = chain.job
        waves = job.waves if job else 1
        limits = [(submitted + patience.limit, "the cluster's limit")]
        if patience.max_delay is not None:
            delay = self._auto(pod, chain, settings) if patience.max_delay == "auto" else patience.max_delay
            limits.insert(0, (submitted + delay, "its max-delay"))
        for due in self._dues(pod, chain, patience, submitted):
            if due.by == -math.inf:
                return due.set_by
            seconds = (settings.longest_runtime or settings.runtime) * waves
            if due.is_fatal and settings.longest_runtime is None:
                seconds = max(seconds, (due.by - submitted) / 2)  # a guess must not get it killed
            limits.append((margins.start_to_finish_by(due.by, submitted, seconds), due.set_by))
        limits.append((submitted + _FURTHEST_SECONDS, "the limit of a year"))
        latest, set_by = min(limits, key=lambda limit: limit[0])
        if latest <= max(now, submitted):
            return "its max-delay is 0" if patience.max_delay == 0 else f"{set_by} allows no more waiting"
        return Window(latest, submitted, max(settings.runtime * waves, 1), set_by, job.width if job else 1)

    def _why_never(self, pod: Pod, chain: Chain, settings: Settings) -> str | None:
        if settings.complaints:
            return INVALID
        if settings.latency_sensitive:
            return "it is latency-sensitive"
        if services := self.services.selecting(pod.namespace, pod.labels):
            return f"it is behind the Service {min(services).partition('/')[2]}"
        for because in (pod.exemption, *(owner.exemption for _, owner in chain.owners)):
            if because and not (because == exemptions.ADMITTED and exemptions.KUEUE_GATE in pod.gates):
                return because
        if chain.missing and (is_batch(chain.missing, "Job") or is_batch(chain.missing, "CronJob")):
            return f"the limits of its {chain.missing.kind} could not be read"
        if quota := self.quotas.pressed_by(pod):
            return f"the ResourceQuota {quota} is over 80% used"
        return None

    def _dues(self, pod: Pod, chain: Chain, patience: Patience, submitted: float) -> Iterator[_Due]:
        if patience.deadline is not None:
            yield _Due(patience.deadline, "its deadline")
        for reference, owner in chain.owners:
            if owner.killed_at is not None:
                yield _Due(owner.killed_at, f"its {reference.kind}'s activeDeadlineSeconds", is_fatal=True)
        if (cron := _cron(chain)) and chain.job:
            if (next_run := cron.next_run(chain.job.scheduled)) is None:
                yield _Due(-math.inf, "its CronJob's schedule could not be read")
            else:
                yield _Due(next_run, "its CronJob's next run", is_fatal=not cron.overlaps)
        known_as = [name_of("pod", pod.name), *(name_of(each.kind, each.name) for each in chain.references)]
        if need := self.dependents.need(pod.namespace, known_as, submitted):
            yield _Due(
                need.by, f"{need.of} needs it now" if need.by == -math.inf else f"the need of {need.of}"
            )

    def _auto(self, pod: Pod, chain: Chain, settings: Settings) -> float:
        job, cron = chain.job, _cron(chain)
        rank = _JOB_CLASS if job else 1
        if job and cron and (next_run := cron.next_run(job.scheduled)):
            slack = next_run - job.scheduled - (settings.longest_runtime or settings.runtime) * job.waves
            classes = _CLASSES if cron.is_night(job.scheduled) else _CLASSES[:-1]
            rank = sum(0 < delay <= slack for delay in classes)
        return _CLASSES[max(rank - self.run_times.was_late(family_of(pod, chain)), 0)]


def _cron(chain: Chain) -> Cron | None:
    return next((owner.cron for reference, owner in chain.owners if is_batch(reference, "CronJob")), None)
