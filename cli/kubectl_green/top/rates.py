"""Turns the agents' counters into each pod's present CPU use and power."""

import asyncio
from typing import NamedTuple

from green_api.readings import Reading
from green_api.times import parse_time
from kubectl_green.agents import Agents, Readings

# An agent samples every second, unless it was told otherwise.
_PAUSE_SECONDS = 1.1
_MAX_TRIES = 5


class Rates(NamedTuple):
    cpu_cores: float | None = None
    watts: float | None = None


async def two_readings(agents: Agents) -> tuple[Readings, Readings]:
    before = after = await agents.read()
    for _ in range(_MAX_TRIES):
        if not any(_is_same_sample(before[node], reading) for node, reading in after.items()):
            break
        await asyncio.sleep(_PAUSE_SECONDS)
        after = await agents.read()
    return before, after


def rates_between(before: Readings, after: Readings) -> dict[str, Rates]:
    """By the pod's UID."""
    rates: dict[str, Rates] = {}
    for node, new in after.items():
        old = before[node]
        if isinstance(old, Reading) and isinstance(new, Reading) and (seconds := _seconds(old, new)) > 0:
            earlier = {pod.uid: pod for pod in old.pods}
            is_measuring = _is_measuring(old, new)
            rates |= {
                pod.uid: Rates(
                    _rate(was.cpu_seconds, pod.cpu_seconds, seconds),
                    _rate(was.energy_joules, pod.energy_joules, seconds) if is_measuring else None,
                )
                for pod in new.pods
                if (was := earlier.get(pod.uid))
            }
    return rates


def _is_measuring(old: Reading, new: Reading) -> bool:
    """While RAPL is stuck or unreadable, the pods' counters stand still. That is not 0 W."""
    if not (old.shares and new.shares):
        return True
    has_only_gpus = new.shares.unclaimed_gpu_joules is not None and not (new.power and new.power.zones)
    return has_only_gpus or (new.shares.rapl_joules or 0) > (old.shares.rapl_joules or 0)


def _is_same_sample(old: object, new: object) -> bool:
    return isinstance(old, Reading) and isinstance(new, Reading) and old.time == new.time


def _seconds(old: Reading, new: Reading) -> float:
    """Zero if the counters have restarted, or the time between is unknown."""
    if old.epoch != new.epoch:
        return 0
    if old.uptime_seconds is not None and new.uptime_seconds is not None:
        return new.uptime_seconds - old.uptime_seconds
    try:
        return parse_time(new.time) - parse_time(old.time)
    except ValueError:
        return 0


def _rate(old: float | None, new: float | None, seconds: float) -> float | None:
    return None if old is None or new is None or new < old else round((new - old) / seconds, 4)
