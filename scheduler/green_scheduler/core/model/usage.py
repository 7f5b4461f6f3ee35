"""What a container has used, and the requests that this calls for.

The method follows the recommender of the Vertical Pod Autoscaler: a high percentile of CPU and the peak of
memory over eight days, each with a margin. It differs in two ways, both on the safe side. It sizes for the
busiest day, so that a quiet weekend does not shrink what Monday needs. And it sizes for the busiest replica,
so that idle followers do not starve their leader.
"""

import math
from bisect import insort
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from statistics import median
from typing import Literal, NamedTuple

from green_api.objects.meta import OwnerReference
from green_api.objects.others import EndedPod
from green_api.objects.pod import Pod
from green_api.stored.usage import UsageDay
from green_api.times import moment
from green_scheduler.core.model.requests import CPU, MEMORY, amounts

SAMPLE_SECONDS = 300
DAY_SECONDS = 86_400
KEPT_DAYS = 8  # whole days, besides today
MIB = 1024**2

MARGIN = 1.15
MIN_MILLICORES = 10
MIN_BYTES = 32 * MIB
_MIN_CHANGE = 0.1
# After an OOM kill, the container needs the greater of this many times, and this much more than, what it had.
_OOM_FACTOR = 1.2
_OOM_BYTES = 100 * MIB

# One sample in this many may lie above a day's percentile, which makes it the 95th.
_ONE_IN = 20
_KEPT_SAMPLES = DAY_SECONDS // SAMPLE_SECONDS // _ONE_IN + 1
_SAMPLES_PER_HOUR = 3600 // SAMPLE_SECONDS

Confidence = Literal["low", "medium", "high"]
# The hours of samples that each confidence needs: about a day, three days and a week, allowing for gaps.
MIN_HOURS, _MEDIUM_HOURS, _HIGH_HOURS = 20, 68, 160
# A CronJob runs only now and then, so what counts is on how many days it was seen, for an hour in all.
MIN_BATCH_DAYS, _MEDIUM_BATCH_DAYS = 3, 7

# The kinds whose pod template outlasts its pods, in order of preference. A Job's cannot be changed.
SIZED_KINDS = ("Deployment", "StatefulSet", "DaemonSet", "CronJob", "ReplicaSet", "ReplicationController")


def sized_owner(lineage: Iterable[OwnerReference]) -> OwnerReference | None:
    """Which of a pod's owners its use is recorded under."""
    owners = (each for each in lineage if each.kind in SIZED_KINDS)
    return min(owners, key=lambda owner: SIZED_KINDS.index(owner.kind), default=None)


def oom_kills(pod: Pod | EndedPod) -> Iterator[tuple[str, float | None, int]]:
    """The OOM kills that a pod's status shows: the container, the time, and its limit or else 0."""
    for status in pod.status.container_statuses + pod.status.init_container_statuses:
        for state in (status.state, status.last_state):
            if state and (end := state.terminated) and end.reason == "OOMKilled":
                containers = pod.spec.containers + pod.spec.init_containers
                limits = next((each.resources.limits for each in containers if each.name == status.name), {})
                yield status.name, moment(end.finished_at), amounts(limits).get(MEMORY, 0)


def history_start(now: float) -> int:
    """The time from which use counts."""
    return (int(now // DAY_SECONDS) - KEPT_DAYS) * DAY_SECONDS


class Recommendation(NamedTuple):
    """For one resource: in millicores for CPU, and in bytes for memory."""

    hours: float  # of samples
    mean: int | None  # known only for CPU
    high: int  # for CPU the 95th percentile of the busiest day, and for memory the peak
    peak: int
    request: int | None  # None if there is too little history
    confidence: Confidence | None


class ContainerRecommendation(NamedTuple):
    """It knows nothing of the container's present requests and limits. A resource with no sample is None."""

    cpu: Recommendation | None = None
    memory: Recommendation | None = None
    was_oom_killed: bool = False  # if so, its memory must not be lowered, whatever the request here


@dataclass(slots=True)
class UsageHistory:
    """One container's use, in a few numbers for each day. CPU samples must come in order of time."""

    days: list[UsageDay] = field(default_factory=list)
    busiest: list[int] = field(default_factory=list)  # the last day's highest CPU samples, ascending

    def add_cpu(self, at: float, cpus: float) -> None:
        day, millicores, busiest = self._day(at), round(cpus * 1000), self.busiest
        if not day.cpu_samples:
            busiest.clear()
        day.cpu_samples += 1
        day.total_millicores += millicores
        insort(busiest, millicores)
        del busiest[:-_KEPT_SAMPLES]
        day.high_millicores = busiest[-min(day.cpu_samples // _ONE_IN + 1, len(busiest))]
        day.peak_millicores = max(day.peak_millicores, millicores)

    def add_memory(self, at: float, used_bytes: int) -> None:
        day = self._day(at)
        day.memory_samples += 1
        day.peak_bytes = max(day.peak_bytes, used_bytes)

    def add_oom_kill(self, at: float, limit_bytes: int) -> None:
        """The same kill may be added again and again."""
        day = self._day(at)
        day.oom_limit_bytes = max(day.oom_limit_bytes or 0, limit_bytes)

    def _day(self, at: float) -> UsageDay:
        number, days = int(at // DAY_SECONDS), self.days
        for day in reversed(days):
            if day.number == number:
                return day
        insort(days, day := UsageDay(number), key=lambda each: each.number)
        del days[: -KEPT_DAYS - 1]
        return day

    def recommend(self, now: float, *, is_batch: bool = False) -> ContainerRecommendation:
        days = [day for day in self.days if day.number * DAY_SECONDS >= history_start(now)]
        kills = [day.oom_limit_bytes for day in days if day.oom_limit_bytes is not None]
        return ContainerRecommendation(_cpu(days, is_batch), _memory(days, kills, is_batch), bool(kills))


def _cpu(days: Sequence[UsageDay], is_batch: bool) -> Recommendation | None:
    if not (days := [day for day in days if day.cpu_samples]):
        return None
    samples = [day.cpu_samples for day in days]
    # The percentile of a day that has hardly begun is just its highest sample, such as a pod's start.
    enough = min(2 * _SAMPLES_PER_HOUR, max(samples) / 2)
    highs = [day.high_millicores for day in days if day.cpu_samples >= enough]
    confidence = _confidence(samples, highs, MIN_MILLICORES, is_batch)
    return Recommendation(
        hours=sum(samples) / _SAMPLES_PER_HOUR,
        mean=round(sum(day.total_millicores for day in days) / sum(samples)),
        high=max(highs),
        peak=max(day.peak_millicores for day in days),
        request=with_margin(CPU, max(highs)) if confidence else None,
        confidence=confidence,
    )


def with_margin(resource: str, used: float, margin: float = MARGIN) -> int:
    """The request for so much use, rounded up to 5m or 1Mi."""
    step, least = (5, MIN_MILLICORES) if resource == CPU else (MIB, MIN_BYTES)
    return max(math.ceil(used * margin / step) * step, least)


def is_worth_changing(present: int, proposed: int) -> bool:
    """A change of under a tenth is not worth a rollout."""
    return abs(proposed - present) >= _MIN_CHANGE * present


def _memory(days: Sequence[UsageDay], killed_at: Sequence[int], is_batch: bool) -> Recommendation | None:
    if not (days := [day for day in days if day.memory_samples]):
        return None
    samples, peaks = [day.memory_samples for day in days], [day.peak_bytes for day in days]
    confidence, peak = _confidence(samples, peaks, MIN_BYTES, is_batch), max(peaks)
    after_kills = (max(had * _OOM_FACTOR, had + _OOM_BYTES) for had in (each or peak for each in killed_at))
    request = max([with_margin(MEMORY, peak), *(with_margin(MEMORY, each, 1) for each in after_kills)])
    if killed_at and confidence:
        confidence = "low"  # The kill hid how much the container wanted.
    hours = sum(samples) / _SAMPLES_PER_HOUR
    return Recommendation(hours, None, peak, peak, request if confidence else None, confidence)


def _confidence(samples: list[int], levels: list[int], floor: int, is_batch: bool) -> Confidence | None:
    """By how much was seen. It is high only if no day needed over twice as much as the usual one."""
    hours = sum(samples) / _SAMPLES_PER_HOUR
    batch_days = len(samples) if is_batch and hours >= 1 else 0
    if hours >= _HIGH_HOURS and max(levels) <= 2 * max(median(levels), floor):
        return "high"
    if hours >= _MEDIUM_HOURS or batch_days >= _MEDIUM_BATCH_DAYS:
        return "medium"
    if hours >= MIN_HOURS or batch_days >= MIN_BATCH_DAYS:
        return "low"
    return None
