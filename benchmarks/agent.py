"""What the agent costs on a large, full node while it is connected, polled and scraped.

The hardware is a generated tree of plain files, whose counters advance. The API server is real.
"""

import argparse
import asyncio
import json
import os
import platform
import sys
import time
from collections import Counter
from pathlib import Path

import aiohttp
import psutil

from green_api import cpusets, names
from green_api.kube import kinds
from green_sim.sandbox import manifests
from green_sim.sandbox.control_plane import control_plane, start_agent
from tests.agent import trees

PACKAGES, CORES, CPUS = 2, 32, 128
PODS, PINNED = 110, 64
MAX_PERCENT, MAX_MIB = 1.0, 70.0
WARM_UP_SECONDS = 40


class Node:
    """Each pinned pod keeps one CPU to itself, and every pod works all the time."""

    def __init__(self, folder, v1):
        self.roots = roots = trees.roots_in(folder)
        self._v1 = v1
        self._pods = []
        self._began = time.monotonic()
        trees.write_cpus(roots, PACKAGES, CORES, threads=2)
        for cpu in range(CPUS):
            counts = {"core_throttle_count": 3, "package_throttle_count": 7}
            trees.write(roots.cpus / f"cpu{cpu}/thermal_throttle", counts)
        for package in range(PACKAGES):
            cores = {f"Core {core}": 50 + core for core in range(CORES)}
            trees.write_chip(roots, package, "coretemp", {f"Package id {package}": 82, **cores}, critical=100)
        trees.write(roots.kubelet, {"cpu_manager_state": '{"policyName":"none"}'})
        meter = {"name": "power_meter", "power1_average": 480_000_000}
        trees.write(roots.sys / f"class/hwmon/hwmon{PACKAGES}", meter)
        self._every = cpusets.format_cpus(range(CPUS))
        for parent in ("kubepods", "kubepods/burstable"):
            trees.write(roots.cgroup / ("cpuset" if v1 else "") / parent, {"cpuset.cpus": self._every})
        self.advance()

    def add_pod(self, uid):
        path = f"kubepods/burstable/pod{uid}"
        self._pods.append(path)
        if self._v1:
            groups = {f"cpuset/{path}/{child}/cpuset.cpus": self._every for child in (".", "pause", "main")}
            quota = {f"cpu/{path}/cpu.cfs_quota_us": 100000, f"cpu/{path}/cpu.cfs_period_us": 100000}
            trees.write(self.roots.cgroup, groups | quota)
        else:
            trees.write(self.roots.cgroup / path, {"cpuset.cpus": "", "cpu.max": "100000 100000"})

    def advance(self):
        seconds = 1000 + time.monotonic() - self._began
        trees.write_stat(self.roots, dict.fromkeys(range(CPUS), (int(seconds * 90), int(seconds * 10))))
        for package in range(PACKAGES):
            trees.write_zone(self.roots, f"intel-rapl:{package}", f"package-{package}", int(seconds * 150e6))
            trees.write_zone(self.roots, f"intel-rapl:{package}:0", "dram", int(seconds * 20e6))
        for path in self._pods:
            v1 = {f"cpuacct/{path}/cpuacct.usage": int(seconds * 0.9e9)}
            v2 = {f"{path}/cpu.stat": f"usage_usec {int(seconds * 0.9e6)}\nnr_periods 0\nnr_throttled 0"}
            trees.write(self.roots.cgroup, v1 if self._v1 else v2)


async def exercise(node, agent, seconds):
    """Poll every 2 s and scrape every 15 s. Gives the last reading."""
    async with aiohttp.ClientSession(agent.url, raise_for_status=True) as session:
        began = time.monotonic()
        for second in range(seconds):
            node.advance()
            if second % 2 == 0:
                reading = await (await session.get(names.READINGS_PATH)).read()
            if second % 15 == 0:
                await (await session.get("/metrics")).read()
            await asyncio.sleep(began + second + 1 - time.monotonic())
    return json.loads(reading)


def cpu_seconds(pid):
    """All its threads', to the nanosecond; /proc/PID/stat counts only in hundredths."""
    return (
        sum(int(path.read_text().split()[0]) for path in Path(f"/proc/{pid}/task").glob("*/schedstat")) / 1e9
    )


async def measure(plane, version, seconds):
    name = f"node-{version}"
    node = Node(plane.folder / name, v1=version == "v1")
    await plane.client.create(kinds.NODES, "", manifests.node(name, CPUS))
    for number in range(PODS):
        annotations = {names.CPUS: str(number) if number < PINNED else ""}
        pod = manifests.pod(f"{name}-{number}", 1, annotations, nodeName=name)
        node.add_pod(json.loads(await plane.client.create(kinds.PODS, "default", pod))["metadata"]["uid"])
    agent = await start_agent(
        plane, name, {f"{root}-root": path for root, path in node.roots._asdict().items()}
    )
    await agent.until_ready()
    await exercise(node, agent, WARM_UP_SECONDS)

    pid = agent.process.pid
    before, began = cpu_seconds(pid), time.monotonic()
    reading = await exercise(node, agent, seconds)
    percent = 100 * (cpu_seconds(pid) - before) / (time.monotonic() - began)
    mib = psutil.Process(pid).memory_info().rss / 2**20
    agent.process.kill()

    # A cheap agent that did not do the work proves nothing.
    pins = Counter(pod["pin"]["state"] for pod in reading["pods"] if pod["pin"])
    assert pins == {"pinned": PINNED}, pins
    assert sum(bool(pod["cpuSeconds"] and pod["energyJoules"]) for pod in reading["pods"]) == PODS
    assert sum(bool(cpu["temperatureCelsius"] and cpu["utilization"]) for cpu in reading["cpus"]) == CPUS
    assert reading["power"]["source"] == "acpi"
    assert reading["sensors"]["pods"] == "ok"
    print(f"cgroup {version}: {percent:.2f}% of a core, {mib:.1f} MiB resident")
    return percent < MAX_PERCENT and mib < MAX_MIB


async def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seconds", type=int, default=120, help="how long to measure")
    parser.add_argument("--cgroup", nargs="+", choices=("v2", "v1"), default=("v2", "v1"))
    options = parser.parse_args()
    print(f"{CPUS} generated CPUs, {PODS} pods of which {PINNED} are pinned, for {options.seconds} s")
    print(f"measured on {os.cpu_count()} {platform.machine()} CPUs, Python {platform.python_version()}")
    async with control_plane() as plane:
        await plane.install()
        passed = await asyncio.gather(
            *(measure(plane, version, options.seconds) for version in options.cgroup)
        )
    return None if all(passed) else f"over the budget of {MAX_PERCENT:g}% and {MAX_MIB:g} MiB"


if __name__ == "__main__":
    sys.exit(asyncio.run(main()))
