"""What a workload's pods draw, from their accounts."""

import math
from collections.abc import Iterable, Sequence

from msgspec import Struct

from green_scheduler.core.framework.plugin import PodMeter
from green_scheduler.core.model.pod import Pod

_MEMORY_SECONDS = 30.0
# A pod's first moments say little, as its agent may not have listed it yet.
_MIN_SECONDS_A_POD = 2.0


class Draw(Struct, array_like=True, frozen=True):
    """Of one replica, at the node. This is stored."""

    watts: float
    is_measured: bool


class Meter:
    """A fading mean. It keeps its last figure while there are no pods."""

    def __init__(self, meters: Sequence[PodMeter], draw: Draw | None) -> None:
        self.draw = draw
        self._meters = meters
        self._counters: dict[str, tuple[float, float, float]] = {}  # joules, those measured, and seconds
        self._sums = (0.0, 0.0, 0.0)
        self._at = -math.inf

    def read(self, pods: Iterable[Pod], now: float) -> None:
        before, self._counters = self._counters, {}
        for pod in pods:
            for meter in self._meters:
                if (energy := meter.energy_of(pod)) and _MIN_SECONDS_A_POD <= energy.seconds < math.inf:
                    self._counters[pod.uid] = energy
        joules = measured = seconds = 0.0
        for uid, counters in self._counters.items():
            earlier = before.get(uid, (0.0, 0.0, 0.0))
            joules += counters[0] - earlier[0]
            measured += counters[1] - earlier[1]
            seconds += counters[2] - earlier[2]
        if seconds > 0:
            # A pod with a long past counts for no more than the mean remembers.
            weight = min(_MEMORY_SECONDS * len(self._counters) / seconds, 1)
            kept, self._at = math.exp(min(self._at - now, 0) / _MEMORY_SECONDS), now
            joules, measured, seconds = self._sums = (
                self._sums[0] * kept + joules * weight,
                self._sums[1] * kept + measured * weight,
                self._sums[2] * kept + seconds * weight,
            )
            self.draw = Draw(joules / seconds, measured > joules / 2)
