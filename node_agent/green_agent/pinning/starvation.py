"""Decides whether a pin starves its pod.

No one signal says so. Threads also wait when their quota is spent, or behind each other, and a busy
neighbour does an idle pod no harm. So what the pin costs the pod is the least of three figures, in CPUs:

- the quota that it did not get to use;
- what a lift would open to it: what others took of its CPUs, and any quota beyond their number;
- the time that it waited to run, other than for its quota.

The first two are cheap. The third is measured only over the window after they have raised a suspicion.
"""

from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

from green_agent.cgroups import counters
from green_agent.cgroups.tree import Cgroup
from green_agent.sensors.survey import Survey

# A loss counts from this share of what the pod would have had, and from this many CPUs.
_LOST_SHARE = 0.15
_MIN_CPUS = 0.05
_SATURATED = 0.95


class _Waits(NamedTuple):
    stalled: float | None
    threads: dict[str, tuple[float, float]]
    bandwidths: dict[str, counters.Bandwidth]


class Starvation:
    def __init__(self, cgroup: Cgroup, cpus: frozenset[int], proc: Path) -> None:
        self._cgroup = cgroup
        self._cpus = cpus
        self._proc = proc
        self._clock = counters.CpuClock(cgroup)
        self._quota = Survey(lambda: counters.quota_cpus(cgroup))
        self._used: float | None = None
        self._waits: _Waits | None = None

    def lost_share(self, busy_shares: Mapping[int, float], seconds: float, pod_version: str) -> float | None:
        """Call at the end of each window. None unless the pod was starved in it."""
        used_before, waits_before = self._used, self._waits
        self._used = self._waits = None
        try:
            self._used = self._clock.seconds()
        except (OSError, ValueError):
            return None
        if used_before is None:
            return None
        size = len(self._cpus)
        used = max(self._used - used_before, 0) / seconds
        busy = sum(busy_shares.get(cpu, 1) for cpu in self._cpus)  # A CPU that we cannot see may be crowded.
        # A resize changes the quota, and then the pod. It is also read again when crowding begins.
        quota = self._quota.current((pod_version, _matters(busy - used, used))) or size
        unused_quota, opened_by_a_lift = quota - used, busy - used + max(quota - size, 0)
        lost = min(unused_quota, opened_by_a_lift)
        if not _matters(lost, used):
            return None

        self._waits = self._read_waits()
        if waits_before is None:
            return None
        waited = _waited_seconds(waits_before, self._waits, size, used * seconds)
        if waited is None:  # Without a measure, a working pod on saturated CPUs is taken to be waiting.
            saturated = self._cpus <= busy_shares.keys() and busy >= _SATURATED * size
            waited = lost * seconds if saturated and used >= _MIN_CPUS else 0
        lost = min(lost, waited / seconds) * (1 - _throttled_share(waits_before, self._waits, used * seconds))
        return lost / (used + lost) if _matters(lost, used) else None

    def _read_waits(self) -> _Waits:
        stalled = counters.stalled_seconds(self._cgroup)
        threads = counters.thread_times(self._cgroup, self._proc) if stalled is None else {}
        return _Waits(stalled, threads, counters.bandwidths(self._cgroup))


def _matters(lost: float, used: float) -> bool:
    return lost >= max(_MIN_CPUS, _LOST_SHARE * (used + lost))


def _waited_seconds(before: _Waits, after: _Waits, cpus: int, used_seconds: float) -> float | None:
    if before.stalled is not None and after.stalled is not None:
        return (after.stalled - before.stalled) * cpus
    ran = waited = 0.0
    for thread, times in after.threads.items():
        earlier = before.threads.get(thread, (0, 0))
        ran += times[0] - earlier[0]
        waited += times[1] - earlier[1]
    # Threads that we cannot see, or that have ended, may have done most of the work.
    return waited if ran >= used_seconds / 2 else None


def _throttled_share(before: _Waits, after: _Waits, used_seconds: float) -> float:
    """How much of the pod's work ran up against a quota. A sidecar weighs only as much as it ran."""
    throttled_seconds = 0.0
    for path, now in after.bandwidths.items():
        if (then := before.bandwidths.get(path)) and now.periods > then.periods:
            share = (now.throttled - then.throttled) / (now.periods - then.periods)
            throttled_seconds += share * (now.cpu_seconds - then.cpu_seconds)
    return min(throttled_seconds / used_seconds, 1) if used_seconds else 0.0
