"""A job whose size can change as it runs."""

import math
from dataclasses import dataclass, field
from typing import NamedTuple

from green_scheduler.core.controllers.scaling.profile import Point, Profile

_INSTANT = 1e-3  # seconds


class Span(NamedTuple):
    start: float
    end: float
    watts: float
    replicas: int


@dataclass
class Runner:
    """After any change but its first start, it draws its new power and for a while does no work."""

    name: str
    release: float
    size: int  # its own, in pods; the next two are at this size
    seconds: float
    watts: float
    profile: Profile
    resize_seconds: float
    gpus_per_pod: int = 0
    replicas: int = 0
    resizes: int = 0
    spans: list[Span] = field(default_factory=list)
    _done: float = 0.0  # its progress when it last changed size
    _working_from: float = 0.0

    @property
    def end(self) -> float:
        """At its present size."""
        return self._working_from + (1 - self._done) / self._pace if self.replicas else math.inf

    @property
    def draw(self) -> float:
        return self.watts * self.profile.watts(self.replicas) / self.profile.watts(self.size)

    def progress(self, now: float) -> float:
        return self._done + self._pace * max(now - self._working_from, 0)

    def is_done(self, now: float) -> bool:
        return self.end <= now + _INSTANT

    def resize(self, replicas: int, now: float) -> None:
        if replicas == self.replicas:
            return
        if self.replicas:
            self.spans[-1] = self.spans[-1]._replace(end=now)
        self._done, self.replicas = self.progress(now), replicas
        self._working_from = now + self.resize_seconds * bool(self.spans)
        if replicas:
            self.resizes += bool(self.spans)
            self.spans.append(Span(now, self.end, self.draw, replicas))

    @property
    def _pace(self) -> float:
        return self.profile.throughput(self.replicas) / self.profile.throughput(self.size) / self.seconds


def linear(largest: int) -> Profile:
    return Profile([Point(largest, largest)])
