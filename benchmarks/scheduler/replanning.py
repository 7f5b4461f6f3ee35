"""Ten thousand waiting pods and a new forecast: how long the plan takes, and what that does to other pods."""

import argparse
import asyncio
import itertools
import json
import math
import sys
import time
from random import Random

import numpy as np

from benchmarks.scheduler import fleet, rig
from benchmarks.scheduler.latency import lone_pods, p99
from green_api import names
from green_api.kube import kinds
from green_sim.sandbox import manifests
from green_sim.sandbox.processes import until

HOUR = 3600
ROUNDS = 5


def forecast(region, origin, *, cleanest_in, scaled=1.0):
    """Three days in half hours, with the same shape each day."""
    hours = np.arange(-1, 72, 0.5)
    grams = fleet.GRIDS[region] / 4 + 300 - 150 * np.cos((hours - cleanest_in) / 24 * 2 * math.pi)
    return manifests.grid_series(region, dict(zip(origin + hours * HOUR, grams * scaled, strict=True)))


def patient_pods(count):
    """No two alike in size, run time and delay."""
    dice = Random(1)
    for number in range(count):
        pod = fleet.pod(f"patient-{number}", cpu=f"{dice.randrange(500, 2000)}m")
        asked = {names.MAX_DELAY: dice.randrange(900, 1440), names.RUNTIME: dice.randrange(10, 240)}
        pod["metadata"]["annotations"] = {name: f"{minutes}m" for name, minutes in asked.items()}
        yield pod


class Bench:
    def __init__(self, plane, scheduler, origin):
        self.plane, self.scheduler, self.origin = plane, scheduler, origin

    async def metric(self, name):
        return await self.scheduler.metric(f"green_scheduler_{name}")

    async def until_written(self):
        async def is_written():
            return not await self.metric("write_backlog")

        await until("all to be written", is_written, 900)

    async def plans(self):
        """The version and the planned start of every pod and PodCarbon."""
        plans = {}
        for kind in (kinds.PODS, kinds.POD_CARBONS):
            async for page in self.plane.client.pages(kind.path()):
                for item in map(json.loads, map(bytes, page.items)):
                    metadata = item["metadata"]
                    start = item["status"].get("plannedStart") or metadata["annotations"][names.PLANNED_START]
                    plans[kind, metadata["name"]] = metadata["resourceVersion"], start
        return plans

    async def revise(self, regions=fleet.GRIDS, **shape):
        """Seconds for the revision that follows a new forecast in these zones."""
        for region in regions:
            revisions = await self.metric("plan_revisions")  # only one after the last zone's change counts
            series = forecast(region, self.origin, **shape)
            await self.plane.client.patch(kinds.CONFIG_MAPS, f"{names.NAMESPACE}/{region}", series)

        async def is_revised():
            return await self.metric("plan_revisions") > revisions

        await until("the revision", is_revised)
        return await self.metric("plan_revision_seconds")

    async def beside_lone_pods(self, shapes):
        """The seconds of each revision, and the milliseconds of each pod that was bound meanwhile."""

        async def revise_all():
            return [await self.revise(**shape) for shape in shapes]

        revising = asyncio.create_task(revise_all())
        latencies = await lone_pods(self.plane, lambda _: not revising.done())
        return await revising, latencies


async def prepare(plane, pods):
    origin = time.time() // HOUR * HOUR
    for region in fleet.GRIDS:
        await plane.client.create(kinds.CONFIG_MAPS, names.NAMESPACE, forecast(region, origin, cleanest_in=9))
        source = {"fixed": None, "configMap": {"name": region}}
        await plane.client.patch(kinds.GRID_ZONES, region, {"spec": {"source": source}})
    await rig.create(plane, patient_pods(pods))
    bench = Bench(plane, await rig.ready_scheduler(plane), origin)

    async def all_wait():
        return await bench.metric("deferred_pods") == pods

    await until("every pod to wait", all_wait, 300)
    await bench.until_written()
    return bench


async def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--nodes", type=int, default=300, help="few enough that the clean hours fill up")
    parser.add_argument("--pods", type=int, default=10_000)
    options = parser.parse_args()
    targets = rig.Targets()
    async with rig.rig(options.nodes) as plane:
        bench = await prepare(plane, options.pods)

        # Several zones at once could move a plan and move it back, unseen by the lists.
        print("new forecasts of the same shape, a zone at a time", flush=True)
        seconds, moved, needless = [], 0, 0
        events, after = await rig.writes(plane, ["events"]), await bench.plans()
        for scaled, region in itertools.product((1.01, 1.02), fleet.GRIDS):
            seconds.append(await bench.revise([region], cleanest_in=9, scaled=scaled))
            await bench.until_written()
            before, after = after, await bench.plans()
            moved += sum(before[key][1] != after[key][1] for key in before) // 2
            needless += sum(before[key] != after[key] and before[key][1] == after[key][1] for key in before)
        print(f"  {moved} plans moved to room that had come free")
        targets.check("longest revision, s", max(seconds), most=1)
        needless += await rig.writes(plane, ["events"]) - events
        targets.check("writes for pods whose plan stood", needless, most=0)

        print("lone pods, with no new forecast", flush=True)
        quiet = p99(await lone_pods(plane, lambda count: count < 200))

        print("lone pods, beside forecasts that each move the clean hours", flush=True)
        shapes = [{"cleanest_in": 9 + 2 * (turn % 2 == 0)} for turn in range(ROUNDS)]
        seconds, latencies = await bench.beside_lone_pods(shapes)
        print(f"  99th percentile over that with no new forecast: {p99(latencies) / quiet:.2f}")
        targets.check("longest revision, s", max(seconds), most=1)
    return targets.exit_status()


if __name__ == "__main__":
    sys.exit(asyncio.run(main()))
