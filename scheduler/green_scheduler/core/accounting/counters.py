"""What two readings of a node's agent say about the time between them."""

from typing import NamedTuple, Self

from msgspec import Struct

from green_api.readings import Power, Reading
from green_api.times import moment

# Far above any server, and far below a counter's glitch.
_MOST_WATTS = 3000.0
_MOST_WATTS_PER_CPU = 20.0
_MOST_WATTS_PER_GPU = 2000.0
# A first reading's watts stand for at most this long before it.
_FRESH_SECONDS = 5.0


class Counters(Struct, array_like=True, gc=False):
    """A reading's running totals. This is stored."""

    epoch: str
    clock: float  # seconds, on the agent's own
    meter: str | None
    joules: float | None
    watts: float | None
    busy_seconds: float | None
    gpu_joules: float | None
    is_stuck: bool = False  # its meter stood still, and may yet catch up on time that has been estimated

    @classmethod
    def of(cls, reading: Reading) -> Self:
        power, gpus = reading.power or Power(), [gpu.energy_joules for gpu in reading.gpus]
        uptime = reading.uptime_seconds
        return cls(
            epoch=reading.epoch[:64],
            clock=(moment(reading.time) or 0.0) if uptime is None else uptime,
            meter=power.source and power.source[:16],
            joules=power.energy_joules,
            watts=power.watts,
            busy_seconds=reading.busy_cpu_seconds,
            gpu_joules=sum(filter(None, gpus)) if gpus and None not in gpus else None,
        )


class Measured(NamedTuple):
    """None where the readings do not say, or cannot be believed."""

    seconds: float
    joules: float | None  # without the GPUs
    gpu_joules: float | None
    busy_seconds: float | None


def measure(old: Counters | None, new: Counters, reading: Reading, elapsed: float) -> Measured:
    """`elapsed` is by our own clock. Across epochs nothing is measured: the agent was away."""
    cpus, gpus = len(reading.cpus) or 1024, len(reading.gpus)
    seconds, joules, gpu, busy = elapsed, None, None, None
    if old and old.epoch == new.epoch:
        # The agent's clock dates the samples better than their arrival does, unless it has been set.
        if new.clock > old.clock and abs(new.clock - old.clock - elapsed) < _FRESH_SECONDS + elapsed / 10:
            seconds = new.clock - old.clock
        busy, gpu = _rise(old.busy_seconds, new.busy_seconds), _rise(old.gpu_joules, new.gpu_joules)
        if old.meter == new.meter and new.joules is not None:
            joules = None if old.is_stuck else _rise(old.joules, new.joules)
        elif old.meter == new.meter and old.watts is not None and new.watts is not None and seconds < 120:
            joules = (old.watts + new.watts) / 2 * seconds
    elif old is None and elapsed <= _FRESH_SECONDS and new.watts is not None:
        joules = new.watts * elapsed
    if busy is None and (loads := [cpu.utilization for cpu in reading.cpus if cpu.utilization is not None]):
        busy = sum(loads) * seconds
    if gpu and gpu > _MOST_WATTS_PER_GPU * gpus * seconds:
        gpu = None
    if joules and new.meter != "rapl" and gpus:
        joules = joules - gpu if gpu is not None else None  # a whole node's meter includes them
    if not (joules and 0 < joules <= (_MOST_WATTS + _MOST_WATTS_PER_CPU * cpus) * seconds):
        joules = None
    return Measured(seconds, joules, gpu, None if busy is None else min(busy, cpus * seconds))


def _rise(old: float | None, new: float | None) -> float | None:
    return new - old if old is not None and new is not None and new >= old else None
