"""What a pool remembers of each job. It is plain data, which msgspec stores and reads back."""

from typing import NamedTuple, Self

from msgspec import Struct
from msgspec.structs import replace

# GREEN's gamma: a job grows while it keeps this share of its first efficiency.
_MIN_DEGRADATION = 0.9


class Member(NamedTuple):
    """A job of the pool as it is now. Sizes are in pods."""

    name: str
    submitted: float
    replicas: int  # that it has been given; 0 while it is suspended
    size: int  # that it asked for, and the least that it runs with
    largest: int  # that it may grow to
    gpus_per_pod: int = 1
    checkpoints: bool = False  # else it is never preempted, nor resized
    progress: float | None = None  # in any unit that grows
    watts: float | None = None  # of all its pods, if known


class Standing(Struct, frozen=True, omit_defaults=True):
    size: int  # that it should run with
    served: float  # when it last had a turn, or was submitted
    replicas: int = 0
    is_new: bool = True  # it is in the upper queue
    footprint: float = 0.0  # in watt-seconds times g/kWh
    watts_per_gpu: float | None = None
    first_efficiency: float | None = None
    degradation: float = 1.0
    # Since its last turn ended or its size changed:
    seconds: float = 0.0
    joules: float = 0.0
    progress_before: float = 0.0

    def after(self, seconds: float, watts: float, intensity: float) -> Self:
        if not self.replicas:
            return self
        joules = watts * seconds
        return replace(
            self,
            footprint=self.footprint + joules * intensity,
            seconds=self.seconds + seconds,
            joules=self.joules + joules,
        )

    def given(self, replicas: int, job: Member) -> Self:
        return self if replicas == self.replicas else replace(self._afresh(job), replicas=replicas)

    def after_turn(self, job: Member, now: float) -> Self:
        """In the upper queue a job gains a pod a turn, until one costs too much efficiency."""
        done = replace(self._afresh(job), served=now, is_new=False)
        if not (self.is_new and job.checkpoints and self.joules) or job.progress is None:
            return done
        efficiency = (job.progress - self.progress_before) / self.joules
        if self.replicas < self.size:  # there was no room to try it
            return replace(done, size=self.replicas)
        first = self.first_efficiency or efficiency
        if efficiency <= 0 or efficiency / first < _MIN_DEGRADATION:
            return replace(done, size=max(self.size - 1, job.size))
        grows = self.size < job.largest
        return replace(
            done, size=self.size + grows, is_new=grows, first_efficiency=first, degradation=efficiency / first
        )

    def _afresh(self, job: Member) -> Self:
        return replace(self, seconds=0.0, joules=0.0, progress_before=job.progress or 0)
