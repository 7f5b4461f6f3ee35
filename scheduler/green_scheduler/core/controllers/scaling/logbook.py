"""What a job with a deadline has done so far. It is plain data, which msgspec stores and reads back."""

import math
from collections.abc import Mapping
from typing import NamedTuple, Self

from msgspec import Struct
from msgspec.structs import replace

from green_scheduler.core.controllers.scaling.profile import Point, Profile
from green_scheduler.core.model.series import Series

# A pace is believed once it has been seen over this share of the job.
_TELLING_PROGRESS = 0.03
_ENOUGH_REPORTS = 8
_NEARLY = 0.99


class Sighting(NamedTuple):
    """The job as it is now."""

    replicas: int  # that run; they are taken to run until the next sighting
    progress: float | None = None  # from 0 to 1, if it reports any
    watts: float | None = None  # of all its replicas, if measured
    pods_left: int | None = None  # if its work comes in whole pods


class Trial(Struct, frozen=True, array_like=True):
    """The time between reports of progress that was spent wholly at one size."""

    seconds: float = 0.0
    progress: float = 0.0
    watts: float | None = None
    longest_silence: float = 0.0
    reports: int = 0

    def is_telling(self, head_start: int) -> bool:
        """Pods often complete in waves, and neither one wave nor the pods found running show a pace."""
        is_long = self.progress >= _TELLING_PROGRESS and self.seconds >= 2 * self.longest_silence
        return is_long and self.reports > min(head_start, _ENOUGH_REPORTS)


class Logbook(Struct, frozen=True, omit_defaults=True):
    """Each mapping is by number of replicas."""

    began: float
    seen: float
    replicas: int
    progress: float | None = None
    first_progress: float = 0.0
    first_replicas: int = 0
    ready_at: float = 0.0  # when the last resize was over
    reported: dict[int, float] = {}  # seconds of work, up to the last change in progress
    unreported: dict[int, float] = {}  # and since
    exposure: dict[int, float] = {}  # the intensity, integrated
    has_gaps: bool = False  # it ran while the intensity was unknown
    trials: dict[int, Trial] = {}

    @classmethod
    def opened(cls, job: Sighting, now: float) -> Self:
        return cls(now, now, job.replicas, job.progress, job.progress or 0.0, job.replicas)

    @property
    def has_started(self) -> bool:
        return bool(self.reported or self.unreported or self.progress)

    def after(self, job: Sighting, intensity: Series | None, now: float, resize_seconds: float) -> Self:
        book = self._until(max(now, self.seen), intensity)
        if job.progress is not None and job.progress != book.progress:
            book = book._with_progress(job.progress, job.watts if job.replicas == book.replicas else None)
        if job.replicas != book.replicas:
            book = replace(book, replicas=job.replicas, ready_at=now + resize_seconds * book.has_started)
        return book

    def learned(self) -> Profile | None:
        """In shares of the job a second.

        A size can be credited with what a larger one left nearly done, so it is never thought the faster.
        """
        points, most = [], math.inf
        for size, trial in sorted(self.trials.items(), reverse=True):
            if trial.is_telling(self.first_replicas):
                points.append(Point(size, min(trial.progress / trial.seconds, most), trial.watts))
                most = points[-1].throughput * _NEARLY
        return Profile(points) if points else None

    def _until(self, now: float, intensity: Series | None) -> Self:
        if not self.replicas or now == self.seen:
            return replace(self, seen=now)
        mean, known_share = intensity.known_mean(self.seen, now) if intensity else (0.0, 0.0)
        return replace(
            self,
            seen=now,
            unreported=_sum(self.unreported, {self.replicas: max(now - max(self.seen, self.ready_at), 0)}),
            exposure=_sum(self.exposure, {self.replicas: mean * (now - self.seen)}),
            has_gaps=self.has_gaps or not known_share,
        )

    def _with_progress(self, progress: float, watts: float | None) -> Self:
        trials, gained = self.trials, progress - (self.progress or 0)
        if self.progress is not None and gained > 0 and len(self.unreported) == 1:
            [(size, seconds)] = self.unreported.items()
            old = trials.get(size, Trial())
            if total := old.seconds + seconds:
                silence = max(old.longest_silence, seconds)
                trial = Trial(total, old.progress + gained, watts or old.watts, silence, old.reports + 1)
                trials = trials | {size: trial}
        reported = _sum(self.reported, self.unreported)
        return replace(self, progress=progress, reported=reported, unreported={}, trials=trials)


def work_of(seconds: Mapping[int, float], profile: Profile) -> float:
    return sum(profile.throughput(size) * spent for size, spent in seconds.items())


def _sum(one: Mapping[int, float], other: Mapping[int, float]) -> dict[int, float]:
    return {size: one.get(size, 0) + other.get(size, 0) for size in {**one, **other}}
