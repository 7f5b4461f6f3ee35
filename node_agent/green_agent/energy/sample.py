"""What the sensors say at one moment. Their totals count from whenever each was first read."""

from collections.abc import Mapping
from typing import NamedTuple

from green_api.readings import Gpu, Power


class Draw(NamedTuple):
    """The whole node's power."""

    source: str
    watts: float


class Sample(NamedTuple):
    now: float  # by a steady clock
    busy_seconds: float | None = None
    cpu_seconds: Mapping[str, float] | None = None  # by the UID in each pod's cgroup
    rapl: Power | None = None
    draw: Draw | None = None
    gpus: tuple[Gpu, ...] = ()
    gpu_claims: Mapping[int, Mapping[str, float]] = {}  # by GPU, each pod's fraction; together at most 1

    @property
    def source(self) -> str | None:
        meter = self.draw or self.rapl
        return meter.source if meter else None
