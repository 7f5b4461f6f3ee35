"""What it costs the scheduler to read an agent on every node of a large, full cluster, and to keep the books.

The scheduler and the API server are real. The agents are stand-ins.
"""

import argparse
import asyncio
import sys
import time

import uvloop

from benchmarks.scheduler import rig, running
from benchmarks.scheduler.readings_stand_in import CPUS, stand_ins
from green_sim.sandbox.processes import until

PODS_PER_NODE = 20


async def tally(scheduler, nodes):
    """The joules that the stand-ins have told, that are in the totals, and that are there as measured."""
    # Parsing every pod's metrics would keep the stand-ins from answering.
    told, text = sum(node.joules_told for node in nodes), await scheduler.get("/metrics")
    lines = [line for line in text.splitlines() if line.startswith("green_scheduler_energy_joules_total")]
    joules = {line: float(line.split()[-1]) for line in lines}
    return told, sum(joules.values()), sum(joules[line] for line in lines if '"measured"' in line)


async def measure(scheduler, nodes, seconds, targets):
    ready = time.monotonic()
    for node in nodes:
        node.read_at, node.longest_gap = max(node.read_at, ready), 0
    await until(
        "a first round", lambda: all(node.joules_told and node.read_at > ready for node in nodes), 300
    )
    before = await tally(scheduler, nodes)
    began, used = time.monotonic(), rig.cpu_seconds(scheduler.process)
    await asyncio.sleep(seconds)
    cores = (rig.cpu_seconds(scheduler.process) - used) / (time.monotonic() - began)
    gap = max(max(node.longest_gap, time.monotonic() - node.read_at) for node in nodes)
    told, booked, measured = (b - a for a, b in zip(before, await tally(scheduler, nodes), strict=True))
    targets.check("longest gap between two reads of a node, s", gap, most=30)
    targets.check(f"CPU over {seconds} s, % of a core", 100 * cores, most=25)
    targets.check("peak memory, MiB", rig.peak_mib(scheduler.process), most=600)
    print(f"  the stand-ins counted {told / 1e6:.2f} MJ, and the totals {booked / 1e6:.2f} MJ")
    # Only the few readings that are under way at either end may differ.
    targets.check("their difference, %", 100 * abs(booked / told - 1), most=0.1)
    targets.check("measured, % of the totals", 100 * measured / booked, least=99.9)


async def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--nodes", type=int, default=5000)
    parser.add_argument("--seconds", type=int, default=300, help="so long always holds a checkpoint")
    options = parser.parse_args()
    targets, pods = rig.Targets(), options.nodes * PODS_PER_NODE
    async with stand_ins(options.nodes, pods) as (url, nodes), rig.rig(options.nodes, url) as plane:
        print(f"{pods} pods running; stand-in agents for nodes of {CPUS} CPUs", flush=True)
        await running.seed(plane, pods, options.nodes)
        plane.api_server.start()
        await plane.until_served("/readyz")
        await measure(await rig.ready_scheduler(plane), nodes, options.seconds, targets)
    return targets.exit_status()


if __name__ == "__main__":
    sys.exit(uvloop.run(main()))
