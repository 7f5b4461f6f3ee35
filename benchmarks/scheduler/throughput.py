"""Both schedulers bind the same waiting pods, each from the same copy of etcd."""

import argparse
import asyncio
import sys
import time
from typing import NamedTuple

from benchmarks.scheduler import fleet, rig
from green_api import names
from green_api.kube import kinds
from green_sim.sandbox.control_plane import start_kube_scheduler, start_scheduler
from green_sim.sandbox.processes import until

SCENARIOS = {
    "plain": fleet.plain,
    "all-different": fleet.all_different,
    "anti-affinity": fleet.anti_affinity,
    "spread": fleet.spread,
    "unschedulable": fleet.behind_unschedulable,
}
_WRITTEN = ("pods", "events", "podcarbons", "leases")
_QUIET_SECONDS = 3


class Result(NamedTuple):
    pods_per_second: float
    cpu_ms: float
    mib: float
    last_write_seconds: float
    writes: float
    api_server_ms: float


async def start_theirs(plane):
    return await start_kube_scheduler(plane, {"profiles": [{"schedulerName": names.SCHEDULER_NAME}]})


async def start_ours(plane):
    return (await start_scheduler(plane)).process


async def measure(plane, start, pods, to_last_write):
    """CPU counts from the start of the process. Time counts from its first write for a pod."""
    await rig.restore(plane, "waiting")
    async with (
        rig.sightings(plane, kinds.PODS, "spec.nodeName!=") as bound,
        rig.sightings(plane, kinds.EVENTS) as events,
        rig.sightings(plane, kinds.POD_CARBONS) as records,
        rig.sightings(plane, kinds.RESOURCE_CLAIMS) as claims,
    ):
        writes, api_server = await rig.writes(plane, _WRITTEN), rig.cpu_seconds(plane.api_server)
        process = await start(plane)
        await until("every pod to be bound", lambda: process.check() or len(bound) == pods, seconds=1800)

        def moments():
            return [*bound.values(), *events.values(), *records.values(), *claims.values()]

        while to_last_write and time.monotonic() < max(moments()) + _QUIET_SECONDS:
            await asyncio.sleep(1)
    began = min(moments())
    result = Result(
        pods_per_second=pods / (max(bound.values()) - began),
        cpu_ms=1000 * rig.cpu_seconds(process) / pods,
        mib=rig.peak_mib(process),
        last_write_seconds=max(moments()) - began,
        api_server_ms=1000 * (rig.cpu_seconds(plane.api_server) - api_server) / pods,
        writes=(await rig.writes(plane, _WRITTEN) - writes) / pods,
    )
    process.kill()
    if to_last_write and start is start_ours:
        assert min(len(events), len(records)) >= pods, "a cheap scheduler that left out writes proves nothing"
    return result


def show(name, result, in_full):
    line = f"  {name:15} {result.pods_per_second:5.0f} pods/s {result.mib:5.0f} MiB"
    details = (
        f" {result.cpu_ms:5.2f} ms CPU/pod, last write at {result.last_write_seconds:.0f} s,"
        f" {result.writes:.2f} writes/pod, API server {result.api_server_ms:.2f} ms CPU/pod"
    )
    print(line + details * in_full, flush=True)


async def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--nodes", type=int, default=5000)
    parser.add_argument("--pods", type=int, default=10_000)
    parser.add_argument("--scenarios", nargs="+", choices=SCENARIOS, default=SCENARIOS)
    options = parser.parse_args()
    targets = rig.Targets()
    async with rig.rig(options.nodes) as plane:
        await rig.save(plane, "empty")
        for scenario in options.scenarios:
            print(f"{scenario}: {options.pods} pods", flush=True)
            await rig.restore(plane, "empty")
            await rig.create(plane, SCENARIOS[scenario](options.pods))
            await rig.save(plane, "waiting")
            in_full = scenario == "plain"
            theirs = await measure(plane, start_theirs, options.pods, in_full)
            show("kube-scheduler", theirs, in_full)
            ours = await measure(plane, start_ours, options.pods, in_full)
            show("green-scheduler", ours, in_full)
            speed = ours.pods_per_second / theirs.pods_per_second
            targets.check(f"{scenario}, pods/s over kube-scheduler's", speed, least=2 if in_full else 1)
            if in_full:
                targets.check("CPU per pod over kube-scheduler's", ours.cpu_ms / theirs.cpu_ms, most=0.5)
                targets.check("peak memory over kube-scheduler's", ours.mib / theirs.mib, most=0.7)
    return targets.exit_status()


if __name__ == "__main__":
    sys.exit(asyncio.run(main()))
