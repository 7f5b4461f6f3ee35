"""Measures how busy each CPU is, from /proc/stat.

psutil would fit the agent's budget (0.4 ms a read for 128 CPUs, against 0.14 ms), but it cannot say which CPU
a time belongs to. `cpu_times(percpu=True)` drops each line's CPU number, and the kernel leaves out offline
CPUs. With CPU 1 offline, CPU 2's load would be reported as CPU 1's.
"""

import os
import re
import time
from collections.abc import Mapping
from typing import NamedTuple

import msgspec

from green_agent.files import HeldFile
from green_agent.sensors.sensor import AbsentError, Host, Sensor, Smoother
from green_api.readings import Reading

# A CPU's clock ticks since boot: the busy ones, and all the others.
Ticks = tuple[int, int]
_TICKS_PER_SECOND = os.sysconf("SC_CLK_TCK")

# A CPU's number and eight columns. The two guest columns after them are already inside user and nice.
_LINE = re.compile(r"\ncpu" + " +".join([r"([1-9][0-9]*|0)"] * 9))


def parse_stat(stat: bytes) -> dict[int, Ticks]:
    lines = _LINE.findall("\n" + stat.decode(errors="replace"))
    rows = msgspec.convert(lines, list[tuple[int, ...]], strict=False)  # far quicker than `int` on each
    return {
        cpu: (user + nice + system + irq + soft, idle + io + steal)
        for cpu, user, nice, system, idle, io, irq, soft, steal in rows
    }


def busy_shares(before: Mapping[int, Ticks], after: Mapping[int, Ticks]) -> dict[int, float]:
    """Returns the share of the interval for which each CPU was busy. A CPU with no new tick is left out."""
    shares = {}
    for cpu, (busy, rest) in after.items():
        if earlier := before.get(cpu):
            worked, rested = busy - earlier[0], rest - earlier[1]
            if worked > 0:
                shares[cpu] = worked / (worked + rested) if rested > 0 else 1.0  # iowait can run backwards
            elif rested > 0:
                shares[cpu] = 0.0
    return shares


class CpuUsage(NamedTuple):
    shares: dict[int, float]  # smoothed, by CPU. A share takes two reads, so the first gives none.
    busy_seconds: float  # of all CPUs, since the first read


class Utilization(Sensor[CpuUsage]):
    name = "utilization"

    def __init__(self, host: Host) -> None:
        super().__init__(host)
        self._stat = HeldFile(host.roots.proc / "stat")
        self._ticks: dict[int, Ticks] = {}
        self._busy_ticks = 0
        self._smoother = Smoother[int]()

    def read(self) -> CpuUsage:
        try:
            ticks = parse_stat(self._stat.read())
        except FileNotFoundError:
            raise AbsentError(f"there is no {self._stat.path}") from None
        if not ticks:
            raise ValueError(f"{self._stat.path} lists no CPUs")
        shares = busy_shares(self._ticks, ticks)
        # The increases are summed per CPU, because an offline CPU's ticks vanish from the file.
        self._busy_ticks += sum(max(ticks[cpu][0] - self._ticks[cpu][0], 0) for cpu in shares)
        self._ticks = ticks
        if len(shares) < len(ticks):
            shares = {cpu: share for cpu, share in self._smoother.values.items() if cpu in ticks} | shares
        return CpuUsage(self._smoother.add(shares, time.monotonic()), self._busy_ticks / _TICKS_PER_SECOND)

    def report(self, value: CpuUsage, reading: Reading) -> None:
        for cpu in reading.cpus:
            if (share := value.shares.get(cpu.id)) is not None:
                cpu.utilization = round(share * 1000) / 1000
