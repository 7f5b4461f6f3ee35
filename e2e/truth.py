"""What a simulated machine really drew, and whose it was, worked out with none of the product's code."""

import time
from statistics import fmean
from typing import NamedTuple

from green_sim.hardware.physics import Package

JOULES_PER_KWH = 3.6e6


def settled_watts(make, load):
    """The mean of ten seconds, after two minutes with every CPU this busy."""
    package, watts = Package(make, air_celsius=24, hot_spots={}, seed=1), []
    for _ in range(260):
        package.advance(0.5, [load] * len(make.cpus))
        watts.append(package.watts)
    return fmean(watts[-20:])


def settle(machine):
    """Jumps to the temperatures that the present load would lead to, without moving time or counters.

    Hot silicon leaks, so the same load draws some 4% more after a minute than after five seconds.
    """
    package, busy = machine.package, machine.shares().busy
    counters = package.joules, package.core_joules
    for _ in range(240):
        package.advance(0.5, busy)
    package.joules, package.core_joules = counters


class Tick(NamedTuple):
    start: float
    end: float
    joules: float
    cpu_seconds: dict[str, float]  # by the pod's UID


class Truth:
    """For a machine with no load outside its pods, each of which requests what it uses."""

    def __init__(self, machine):
        self._machine, self._advance = machine, machine.advance
        self._ticks = []
        machine.advance = self._record

    def node_joules(self, start, end):
        overlaps = ((tick, min(tick.end, end) - max(tick.start, start)) for tick in self._ticks)
        return sum(tick.joules * max(seconds, 0) / (tick.end - tick.start) for tick, seconds in overlaps)

    def joules(self, pod):
        return sum(joules for _, joules in self._shares(pod))

    def grams(self, pod, intensity_at, pue):
        return sum(joules * intensity_at(when) for when, joules in self._shares(pod)) * pue / JOULES_PER_KWH

    def cpu_seconds(self, pod):
        return sum(tick.cpu_seconds.get(pod["metadata"]["uid"], 0) for tick in self._ticks)

    def _shares(self, pod):
        """Idle energy goes by requests, and the rest by CPU time."""
        make = self._machine.make
        for start, end, joules, used in self._ticks:
            if own := used.get(pod["metadata"]["uid"]):
                active = (joules - make.uncore_watts * (end - start)) * own / sum(used.values())
                yield (start + end) / 2, active + make.uncore_watts * own / len(make.cpus)

    def _record(self, seconds):
        package, pods, now = self._machine.package, self._machine.pods, time.time()
        joules, before = package.joules, {uid: pod.cpu_seconds for uid, pod in pods.items()}
        self._advance(seconds)
        used = {uid: pod.cpu_seconds - before[uid] for uid, pod in pods.items()}
        self._ticks.append(Tick(now - seconds, now, package.joules - joules, used))
