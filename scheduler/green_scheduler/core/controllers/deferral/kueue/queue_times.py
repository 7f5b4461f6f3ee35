"""Learns how long each ClusterQueue takes to admit work, from the conditions of its KueueWorkloads.

Nothing is stored. Kueue keeps its Workloads for as long as their Jobs exist, so a new leader learns the same
from them.

A Workload first waits for quota, and then for its admission checks, such as an autoscaler's that adds nodes.
The two are kept apart, since the first does not apply while the quota is free.
"""

import math
from statistics import median_low
from typing import NamedTuple

from green_api.objects.kueue import KueueWorkload
from green_api.stored.kueue_plan import KueuePlan
from green_api.times import moment
from green_scheduler.core.framework.kueue_index import KueueIndex
from green_scheduler.core.framework.plugin import Plugin
from green_scheduler.core.model.deferral import Window

_SAMPLES_KEPT = 16
_MAX_QUEUES = 4096
_MAX_AGE_SECONDS = 7 * 86_400.0
# Fewer samples than this say how long it may take, but not how long it usually does.
_MIN_SAMPLES = 3
# With this many, the one longest is taken for an accident.
_SAMPLES_FOR_OUTLIER = 8
# Kubernetes tells time in whole seconds, so an admission at once may look like this many.
_NO_WAIT_SECONDS = 2.0


class Sample(NamedTuple):
    admitted: float
    uid: str
    for_quota: float
    for_checks: float


class QueueTime(NamedTuple):
    """The seconds from joining a queue until admission."""

    for_quota: float = 0.0  # usually
    for_checks: float = 0.0  # usually
    longest: float = 0.0  # for both

    @property
    def usual(self) -> float:
        return self.for_quota + self.for_checks

    def latest_start(self, window: Window) -> float:
        """The latest start to plan for, so that the run begins within its window even after the longest time.

        The gate is lifted the usual time before the start. One very slow admission must not end all waiting,
        so the rest takes half the window at most, unless a deadline is at stake.
        """
        risk = self.longest - min(self.usual, window.span / 2)
        return min(window.latest - min(risk, window.span / 2), window.due - risk)

    def is_like(self, other: "QueueTime") -> bool:
        """Whether the difference is too small to change a plan for."""
        return all(math.isclose(*pair, rel_tol=0.2) for pair in zip(self, other, strict=True))


class QueueTimes(Plugin):
    def setup(self) -> None:
        self._index = self.framework.get(KueueIndex)
        self._samples: dict[tuple[str, bool], list[Sample]] = {}  # by queue, and whether they had waited
        self._times: dict[str, tuple[QueueTime, float]] = {}  # each with the time of its latest sample

    def of(self, workload: KueueWorkload, now: float) -> QueueTime:
        queue = self._index.cluster_queue(workload)
        return self._of(queue.metadata.name, now) if queue else QueueTime()

    def learn(self, workload: KueueWorkload, record: KueuePlan | None, admitted: float) -> bool:
        """Takes in an admission, and returns whether its queue's time has changed.

        A Workload that was evicted before has spent its time on something else.
        """
        status, had_waited = workload.status, bool(record and record.start)
        if not status.admission or status.condition("Evicted"):
            return False
        joined = (record and record.released) or moment(workload.metadata.creation_timestamp) or admitted
        reserved = workload.reserved_at or admitted
        for_checks = max(admitted - reserved - (record.check_seconds if record else 0), 0)
        sample = Sample(admitted, workload.metadata.uid, max(reserved - joined, 0), for_checks)
        return self._add(status.admission.cluster_queue, sample, had_waited=had_waited)

    def _of(self, queue: str, now: float) -> QueueTime:
        time, learned = self._times.get(queue, (QueueTime(), now))
        return time if now - learned < _MAX_AGE_SECONDS else QueueTime()

    def _add(self, queue: str, sample: Sample, *, had_waited: bool) -> bool:
        """Kueue admits the oldest Workload first, so one that has waited for us passes most of the backlog.

        Once there are enough samples of such Workloads, the others therefore count no longer.
        """
        kept = [each for each in self._samples.get((queue, had_waited), ()) if each.uid != sample.uid]
        self._samples[queue, had_waited] = sorted([*kept, sample])[-_SAMPLES_KEPT:]
        own, others = (self._samples.get((queue, each), []) for each in (True, False))
        latest = max(each.admitted for each in own + others)
        own, others = ([s for s in each if latest - s.admitted < _MAX_AGE_SECONDS] for each in (own, others))
        before, after = self._of(queue, latest), _time(own if len(own) >= _MIN_SAMPLES else own + others)
        if queue not in self._times and len(self._times) == _MAX_QUEUES:
            del self._times[unused := min(self._times, key=lambda name: self._times[name][1])]
            self._samples = {key: each for key, each in self._samples.items() if key[0] != unused}
        self._times[queue] = before if after.is_like(before) else after, latest
        return not after.is_like(before)


def _time(samples: list[Sample]) -> QueueTime:
    totals = sorted(each.for_quota + each.for_checks for each in samples)
    longest = totals[-2 if len(totals) >= _SAMPLES_FOR_OUTLIER else -1]
    usual = [0.0, 0.0]
    if len(samples) >= _MIN_SAMPLES:
        usual = [median_low(s.for_quota for s in samples), median_low(s.for_checks for s in samples)]
    return QueueTime(
        *(each if each > _NO_WAIT_SECONDS else 0.0 for each in (*usual, max(longest, sum(usual))))
    )
