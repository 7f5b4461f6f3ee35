"""How busy each CPU is, from /proc/stat."""

import os
import re
import time
from collections.abc import Mapping
from typing import NamedTuple

import msgspec

from green_agent.files import HeldFile
from green_agent.roots import Roots
from green_agent.sensors.probe import AbsentError
from green_agent.sensors.smoothing import Smoother

# Ticks since boot: those that a CPU worked, and the rest.
Ticks = tuple[int, int]
_TICKS_PER_SECOND = os.sysconf("SC_CLK_TCK")

# A CPU's number and eight columns. The two guest columns after them are already inside user and nice.
_LINE = re.compile(r"\ncpu" + " +".join([r"([1-9][0-9]*|0)"] * 9))


def parse(stat: bytes) -> dict[int, Ticks]:
    lines = _LINE.findall("\n" + stat.decode(errors="replace"))
    rows = msgspec.convert(lines, list[tuple[int, ...]], strict=False)  # far quicker than `int` on each
    return {
        cpu: (user + nice + system + irq + soft, idle + io + steal)
        for cpu, user, nice, system, idle, io, irq, soft, steal in rows
    }


def busy_shares(before: Mapping[int, Ticks], after: Mapping[int, Ticks]) -> dict[int, float]:
    """Leaves out a CPU whose clock has not ticked."""
    shares = {}
    for cpu, (busy, rest) in after.items():
        if earlier := before.get(cpu):
            worked, rested = busy - earlier[0], rest - earlier[1]
            if worked > 0:
                shares[cpu] = worked / (worked + rested) if rested > 0 else 1.0  # iowait can run backwards
            elif rested > 0:
                shares[cpu] = 0.0
    return shares


class Load(NamedTuple):
    shares: dict[int, float]  # smoothed, by CPU. A share takes two reads, so the first gives none.
    busy_seconds: float  # of all CPUs, since the first read


class Utilization:
    def __init__(self, roots: Roots) -> None:
        self._stat = HeldFile(roots.proc / "stat")
        self._ticks: dict[int, Ticks] = {}
        self._busy_ticks = 0
        self._smoother = Smoother[int]()

    def read(self) -> Load:
        try:
            ticks = parse(self._stat.read())
        except FileNotFoundError:
            raise AbsentError(f"there is no {self._stat.path}") from None
        if not ticks:
            raise ValueError(f"{self._stat.path} lists no CPUs")
        shares = busy_shares(self._ticks, ticks)
        # CPU by CPU, since one that goes offline takes its ticks away.
        self._busy_ticks += sum(max(ticks[cpu][0] - self._ticks[cpu][0], 0) for cpu in shares)
        self._ticks = ticks
        if len(shares) < len(ticks):
            shares = {cpu: share for cpu, share in self._smoother.values.items() if cpu in ticks} | shares
        return Load(self._smoother.add(shares, time.monotonic()), self._busy_ticks / _TICKS_PER_SECOND)
