"""What a cgroup has used, what it may use, and how long it has waited. All include its descendants."""

import os
import re
from pathlib import Path
from typing import NamedTuple

from green_agent import files
from green_agent.cgroups.tree import Cgroup

_USAGE = re.compile(rb"usage_usec ([0-9]+)")
_PERIODS = re.compile(r"nr_periods ([0-9]+)\nnr_throttled ([0-9]+)")
_FULL_STALL = re.compile(r"^full .*total=([0-9]+)", re.MULTILINE)


class CpuClock:
    def __init__(self, cgroup: Cgroup) -> None:
        self._v1 = cgroup.v1
        self._file = files.HeldFile(
            Path(cgroup.folder("cpuacct"), "cpuacct.usage" if cgroup.v1 else "cpu.stat")
        )

    def seconds(self) -> float:
        if self._v1:
            return abs(self._file.number()) / 1e9
        if match := _USAGE.search(self._file.read()):
            return int(match[1]) / 1e6
        raise ValueError(f"{self._file.path} holds no usage_usec")


class Bandwidth(NamedTuple):
    cpu_seconds: float
    periods: int  # the quota periods in which it was active
    throttled: int  # those in which it used up its quota


def quota_cpus(cgroup: Cgroup) -> float | None:
    """None if it has no limit, which v1 spells `-1` and v2 `max`."""
    folder = cgroup.folder("cpu")
    names = ("cpu.cfs_quota_us", "cpu.cfs_period_us") if cgroup.v1 else ("cpu.max",)
    try:
        quota, period = map(int, " ".join(files.read_text(f"{folder}/{name}") for name in names).split())
    except (OSError, ValueError):
        return None
    return quota / period if quota > 0 and period > 0 else None


def bandwidths(pod: Cgroup) -> dict[str, Bandwidth]:
    """For the pod and each of its containers that counts its throttling."""
    containers = (pod.child(os.path.basename(folder)) for folder in files.subfolders(pod.folder("cpu")))
    found = {}
    for cgroup in (pod, *containers):
        if match := _PERIODS.search(files.text_or_none(f"{cgroup.folder('cpu')}/cpu.stat") or ""):
            try:
                found[cgroup.path] = Bandwidth(CpuClock(cgroup).seconds(), int(match[1]), int(match[2]))
            except (OSError, ValueError):
                continue
    return found


def stalled_seconds(cgroup: Cgroup) -> float | None:
    """How long it had work for a CPU and none of it ran, averaged over its CPUs. Needs v2 with PSI."""
    pressure = None if cgroup.v1 else files.text_or_none(f"{cgroup.folder('cpu')}/cpu.pressure")
    match = _FULL_STALL.search(pressure or "")
    return int(match[1]) / 1e6 if match else None


def thread_times(cgroup: Cgroup, proc: Path) -> dict[str, tuple[float, float]]:
    """The seconds that each thread has run, and waited to run. We see only those of our PID namespace."""
    top, name = cgroup.folder("cpuset"), "tasks" if cgroup.v1 else "cgroup.threads"
    times = {}
    for folder in (top, *files.descendants(top)):
        for thread in (files.text_or_none(f"{folder}/{name}") or "").split():
            match (files.text_or_none(f"{proc}/{thread}/schedstat") or "").split():
                case [ran, waited, _] if ran.isdecimal() and waited.isdecimal():
                    times[thread] = (int(ran) / 1e9, int(waited) / 1e9)
    return times
