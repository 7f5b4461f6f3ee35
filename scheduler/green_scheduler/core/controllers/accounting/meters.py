"""What two readings of a node's agent say about the time between them.

A whole-node meter is believed only if it agrees with the node's parts, RAPL and the GPUs. If it does not,
the interval is measured by RAPL. The agent applies the same test over a longer time, and drops a meter
that fails it. The test here covers older agents too, and can allow for the node's accelerators.
"""

from typing import NamedTuple

from green_api.plausible import (
    MAX_DEVICE_WATTS,
    MAX_NODE_CPUS,
    MAX_NODE_GPUS,
    is_below_parts,
    is_far_above_parts,
)
from green_api.readings import RAPL, Power, Reading, Shares
from green_api.stored.checkpoint import Counters
from green_api.times import moment
from green_scheduler.core.controllers.accounting.node_power import NodePowerInfo

# These limits are far above what any server draws, and far below what a counter's glitch shows.
_MAX_WATTS = 3000.0
_MAX_WATTS_PER_CPU = 20.0
# A first reading's watts stand for at most this long before it.
_FRESH_SECONDS = 5.0


def counters_in(reading: Reading) -> Counters:
    power, gpus = reading.power or Power(), [gpu.energy_joules for gpu in reading.gpus]
    uptime, shares = reading.uptime_seconds, reading.shares or Shares()
    return Counters(
        epoch=reading.epoch[:64],
        clock=(moment(reading.time) or 0.0) if uptime is None else uptime,
        meter=power.source and power.source[:16],
        joules=power.energy_joules,
        watts=power.watts,
        busy_seconds=reading.busy_cpu_seconds,
        gpu_joules=sum(filter(None, gpus)) if gpus and None not in gpus else None,
        rapl_joules=shares.rapl_joules if power.rapl_joules is None else power.rapl_joules,
        rapl_watts=power.rapl_watts,
    )


class Measured(NamedTuple):
    """A field is None where the readings do not say, or cannot be believed."""

    seconds: float
    joules: float | None = None  # without `gpu_joules`
    gpu_joules: float | None = None
    busy_seconds: float | None = None
    meter: str = RAPL  # the one that gave `joules`
    rapl_joules: float | None = None


def measure(
    old: Counters | None, new: Counters, reading: Reading, elapsed: float, node: NodePowerInfo
) -> Measured:
    """`elapsed` is by our own clock. Nothing is measured across a restart of the agent, its new epoch."""
    cpus, gpus = cpus_in(reading, node), min(len(reading.gpus), MAX_NODE_GPUS)
    seconds, joules, rapl, gpu, busy = elapsed, None, None, None, None
    if old and old.epoch == new.epoch:
        # The agent's clock dates the samples better than their arrival does, unless it has been set.
        if new.clock > old.clock and abs(new.clock - old.clock - elapsed) < _FRESH_SECONDS + elapsed / 10:
            seconds = new.clock - old.clock
        busy, gpu = _rise(old.busy_seconds, new.busy_seconds), _rise(old.gpu_joules, new.gpu_joules)
        if old.meter == new.meter and not (old.is_stuck and new.joules is not None):
            joules = _energy((old.joules, new.joules), (old.watts, new.watts), seconds)
        rapl = _energy((old.rapl_joules, new.rapl_joules), (old.rapl_watts, new.rapl_watts), seconds)
    elif old is None and elapsed <= _FRESH_SECONDS:
        joules, rapl = new.watts and new.watts * elapsed, new.rapl_watts and new.rapl_watts * elapsed
    if busy is None and (loads := [cpu.utilization for cpu in reading.cpus if cpu.utilization is not None]):
        busy = sum(loads) * seconds
    busy = None if busy is None else min(busy, cpus * seconds)
    if gpu and gpu > MAX_DEVICE_WATTS * gpus * seconds:
        gpu = None

    most_joules, meter = (_MAX_WATTS + _MAX_WATTS_PER_CPU * cpus) * seconds, new.meter or RAPL
    if meter == RAPL:
        return Measured(seconds, _within(joules, most_joules), gpu, busy)
    rapl = _within(rapl, most_joules)
    unmeasured_devices = max(node.devices, gpus) - (0 if gpu is None else gpus)
    parts = (rapl or 0) + (gpu or 0)
    is_believed = (
        joules
        and not is_below_parts(joules, parts)
        and not (rapl and is_far_above_parts(joules / seconds, parts / seconds, unmeasured_devices))
    )
    most_joules += MAX_DEVICE_WATTS * unmeasured_devices * seconds
    if joules and is_believed and (without_gpus := _within(joules - (gpu or 0), most_joules)):
        return Measured(seconds, without_gpus, gpu, busy, meter, rapl)
    return Measured(seconds, rapl, gpu, busy)


def cpus_in(reading: Reading, node: NodePowerInfo) -> float:
    return min(len(reading.cpus), MAX_NODE_CPUS) or node.cpus


_OldAndNew = tuple[float | None, float | None]


def _energy(joules: _OldAndNew, watts: _OldAndNew, seconds: float) -> float | None:
    """Returns the counter's rise. With no counter it averages two watts that are under two minutes apart."""
    if joules[1] is not None:
        return _rise(*joules)
    before, after = watts
    return None if before is None or after is None or seconds >= 120 else (before + after) / 2 * seconds


def _within(joules: float | None, most: float) -> float | None:
    return joules if joules and 0 < joules <= most else None


def _rise(old: float | None, new: float | None) -> float | None:
    return new - old if old is not None and new is not None and new >= old else None
