"""One server that stands in for every node's agent. Its readings are made up, in the real agent's form.

Each node has two packages, 32 CPUs and RAPL, and a load that swings slowly.
"""

import asyncio
import contextlib
import math
import time
from random import Random

import msgspec

from benchmarks.scheduler import fleet, running
from green_api.readings import Cpu, Fan, PodReading, Power, PowerZone, Reading, Shares
from green_api.times import format_time
from green_sim.sandbox.processes import LOOPBACK

CPUS = 32
_SWING, _RADIANS_PER_SECOND = 0.2, 0.01
_IN_PODS = 0.95  # of the busy time
_ZONES = [("package-0", 0, 0.45), ("dram", 0, 0.05), ("package-1", 1, 0.45), ("dram", 1, 0.05)]
_SENSORS = ("topology", "utilization", "hwmon", "throttling", "rapl", "fans", "cpuManager", "pods")
# Real agents have an address each, so that one's connection cannot serve for the next.
_HEAD = (
    b"HTTP/1.1 200 OK\r\nContent-Type: application/json\r\nConnection: close\r\nContent-Length: %d\r\n\r\n"
)


class Node:
    def __init__(self, number, uids):
        self.read_at = self.longest_gap = 0.0
        self.joules_told = 0.0
        self._number, self._uids = number, uids
        self._idle, self._peak = list(fleet.MAKES.values())[number % len(fleet.MAKES)]

    def read(self, uptime, cpus):
        now = time.monotonic()
        self.read_at, self.longest_gap = now, max(self.longest_gap, now - self.read_at)
        mean, angle = 0.25 + self._number % 50 / 100, self._number + uptime * _RADIANS_PER_SECOND
        load = mean + _SWING * math.sin(angle)
        busy = mean * uptime + _SWING * (math.cos(self._number) - math.cos(angle)) / _RADIANS_PER_SECOND
        watts = self._idle + (self._peak - self._idle) * load
        self.joules_told = joules = self._idle * uptime + (self._peak - self._idle) * busy
        zones = tuple(
            PowerZone(name, True, package, round(watts * part, 2), round(joules * part, 3))
            for name, package, part in _ZONES
        )
        part = _IN_PODS / sum(range(len(self._uids) + 1))
        return Reading(
            node=fleet.name(self._number),
            time=format_time(time.time(), "milliseconds"),
            epoch=f"{self._number:032x}",
            uptime_seconds=uptime,
            busy_cpu_seconds=round(busy * CPUS, 2),
            cpu_manager_policy="none",
            cpus=cpus,
            power=Power(round(watts, 2), "rapl", round(joules, 3), zones),
            fans=(Fan("fan1", 4200), Fan("fan2", 4260)),
            pods=tuple(
                PodReading(uid, round(busy * CPUS * part * rank, 6), round(joules * part * rank, 3))
                for rank, uid in enumerate(self._uids, 1)
            ),
            sensors=dict.fromkeys(_SENSORS, "ok"),
            shares=Shares(round(joules, 3), round(joules * (1 - _IN_PODS), 3)),
        )


def _cpus(dice):
    return tuple(
        Cpu(
            id=cpu,
            package=cpu % 16 // 8,
            core=cpu % 8,
            numa_node=cpu % 16 // 8,
            siblings=(cpu % 16, cpu % 16 + 16),
            utilization=round(dice.uniform(0.1, 0.9), 4),
            temperature_celsius=round(dice.uniform(45, 75), 2),
            critical_celsius=100.0,
            temperature_scope="core",
            core_throttles=0,
            package_throttles=0,
        )
        for cpu in range(CPUS)
    )


@contextlib.asynccontextmanager
async def stand_ins(node_count, pod_count):
    """The URL under which each node's name is its agent, and the nodes."""
    nodes = {
        fleet.name(number): Node(number, list(map(running.uid, range(number, pod_count, node_count))))
        for number in range(node_count)
    }
    dice, began = Random(1), time.monotonic() - 3600
    processors = [_cpus(dice) for _ in range(100)]

    async def answer(reader, writer):
        with contextlib.closing(writer), contextlib.suppress(OSError, EOFError):
            name = (await reader.readuntil(b"\r\n\r\n")).split(b"/")[1].decode()
            sampled = (time.monotonic() - began) // 1
            body = msgspec.json.encode(nodes[name].read(sampled, dice.choice(processors)))
            writer.write(_HEAD % len(body) + body)

    async with await asyncio.start_server(answer, LOOPBACK, backlog=1024) as server:
        yield f"http://{LOOPBACK}:{server.sockets[0].getsockname()[1]}", list(nodes.values())
