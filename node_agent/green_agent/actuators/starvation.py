"""Decides whether a pin starves its pod of CPU time.

No single signal shows that. Threads also wait when their quota is spent, or behind each other, and a busy
neighbour does an idle pod no harm. So the CPU time that the pin costs is the least of three figures, in CPUs:

- the part of its quota that the pod did not use;
- what unpinning would give it: the time that others took on its CPUs, plus any quota beyond their number;
- the time that it waited to run, other than for its quota.

For example, a pod with a limit of 1 gets 0.5 of its one CPU, a neighbour takes the rest, and the pod waits
for 0.5. All three figures are 0.5, so it lost 50%. The first two are cheap to read. The third is measured
only after they have suggested a loss, over the next window.
"""

from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

from green_agent import cgroups
from green_agent.cgroups import Cgroup
from green_agent.files import CachedSearch

# A loss matters if it is at least 15% of what the pod would have had, and at least 0.05 CPUs.
_MIN_LOST_SHARE = 0.15
_MIN_LOST_CPUS = 0.05
_SATURATED = 0.95


class _Waits(NamedTuple):
    stalled: float | None
    threads: dict[str, tuple[float, float]]
    bandwidths: dict[str, cgroups.Bandwidth]


class StarvationDetector:
    def __init__(self, cgroup: Cgroup, cpus: frozenset[int], proc: Path) -> None:
        self._cgroup = cgroup
        self._cpus = cpus
        self._proc = proc
        self._counter = cgroups.CpuCounter(cgroup)
        self._quota = CachedSearch(lambda: cgroups.quota_cpus(cgroup))
        self._used: float | None = None
        self._waits: _Waits | None = None

    def lost_share(self, busy_shares: Mapping[int, float], seconds: float, pod_version: str) -> float | None:
        """Returns the share of its CPU time that the pod lost in the last `seconds`, or None if little."""
        used_before, waits_before = self._used, self._waits
        self._used = self._waits = None
        try:
            self._used = self._counter.seconds()
        except (OSError, ValueError):
            return None
        if used_before is None:
            return None
        size = len(self._cpus)
        used = max(self._used - used_before, 0) / seconds
        busy = sum(busy_shares.get(cpu, 1) for cpu in self._cpus)  # A CPU that we cannot see may be crowded.
        # The quota is read again when the pod changes, as after a resize, and when crowding begins.
        quota = self._quota.get((pod_version, _is_significant(busy - used, used))) or size
        unused_quota, gain_if_unpinned = quota - used, busy - used + max(quota - size, 0)
        lost = min(unused_quota, gain_if_unpinned)
        if not _is_significant(lost, used):
            return None

        self._waits = self._read_waits()
        if waits_before is None:
            return None
        waited = _waited_seconds(waits_before, self._waits, size, used * seconds)
        if waited is None:  # Without a measure, a working pod on saturated CPUs is taken to be waiting.
            saturated = self._cpus <= busy_shares.keys() and busy >= _SATURATED * size
            waited = lost * seconds if saturated and used >= _MIN_LOST_CPUS else 0
        lost = min(lost, waited / seconds) * (1 - _throttled_share(waits_before, self._waits, used * seconds))
        return lost / (used + lost) if _is_significant(lost, used) else None

    def _read_waits(self) -> _Waits:
        stalled = cgroups.stalled_seconds(self._cgroup)
        threads = cgroups.thread_times(self._cgroup, self._proc) if stalled is None else {}
        return _Waits(stalled, threads, cgroups.bandwidths(self._cgroup))


def _is_significant(lost: float, used: float) -> bool:
    return lost >= max(_MIN_LOST_CPUS, _MIN_LOST_SHARE * (used + lost))


def _waited_seconds(before: _Waits, after: _Waits, cpus: int, used_seconds: float) -> float | None:
    """Returns how long the pod waited for a CPU between two reads, or None if that cannot be measured."""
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
    """Returns the share of the pod's work that hit a CPU limit. Each container counts by its CPU time."""
    throttled_seconds = 0.0
    for path, now in after.bandwidths.items():
        if (then := before.bandwidths.get(path)) and now.periods > then.periods:
            share = (now.throttled - then.throttled) / (now.periods - then.periods)
            throttled_seconds += share * (now.cpu_seconds - then.cpu_seconds)
    return min(throttled_seconds / used_seconds, 1) if used_seconds else 0.0
