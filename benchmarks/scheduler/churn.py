"""Many short pods: what the scheduler keeps in the cluster stays bounded, and its totals miss none.

No kubelet runs them: the benchmark ends each pod soon after it is bound.
"""

import argparse
import asyncio
import base64
import hashlib
import json
import sys
import time
from collections import Counter

import psutil

from benchmarks.scheduler import fleet, rig
from green_api import names
from green_api.kube import kinds
from green_api.stored.config_maps import weeks_reader
from green_api.stored.totals import OTHER
from green_sim.sandbox.processes import until

MAX_RECORDS, MAX_KIB, MAX_ROWS = 20_000, 256, 5000
PODS_PER_WORKLOAD, TEAMS, AT_ONCE = 5, 1500, 64
# The longest pause between two checkpoints, and then some.
SAVED_WITHIN_SECONDS = 330


def workload(number):
    """A name that hardly compresses."""
    return hashlib.sha256(str(number // PODS_PER_WORKLOAD).encode()).hexdigest()[:32]


async def live_briefly(plane, number, bound):
    """One in ten succeeds before it is deleted."""
    pod = fleet.pod(name := f"short-{number}")
    pod["metadata"]["generateName"] = f"{workload(number)}-"
    pod["metadata"]["labels"]["team"] = f"team-{number // PODS_PER_WORKLOAD % TEAMS}"
    await plane.client.create(kinds.PODS, "default", pod)
    await until(f"{name} to be bound", lambda: name in bound, 300)
    if number % 10 == 0:
        await plane.client.patch(kinds.PODS, f"default/{name}", {"status": {"phase": "Succeeded"}}, "status")
    await plane.client.delete(kinds.PODS, f"default/{name}", {"gracePeriodSeconds": 0})


class Bench:
    def __init__(self, plane, scheduler, pods):
        self.plane, self.scheduler, self.pods = plane, scheduler, pods
        self.ended = self.most_records = self.most_kib = 0
        self._began = time.monotonic()

    async def churn(self):
        async def work(numbers):
            for number in numbers:
                await live_briefly(self.plane, number, bound)
                self.ended += 1

        async with rig.sightings(self.plane, kinds.PODS, "spec.nodeName!=") as bound:
            numbers = iter(range(self.pods))
            await asyncio.gather(*(work(numbers) for _ in range(AT_ONCE)))

    async def listed(self, path, **params):
        return json.loads(await self.plane.client.request("GET", path, params=params))

    async def look(self):
        self.scheduler.process.check()
        page = await self.listed(kinds.POD_CARBONS.path(), limit="1")
        records = len(page["items"]) + page["metadata"].get("remainingItemCount", 0)
        maps = await self.listed(kinds.CONFIG_MAPS.path(f"{names.NAMESPACE}/"), labelSelector=names.STORE)
        kib = [len(base64.b64decode(each["binaryData"]["packed"])) / 1024 for each in maps["items"]]
        self.most_records, self.most_kib = max(self.most_records, records), max([self.most_kib, *kib])
        print(
            f"  {time.monotonic() - self._began:4.0f} s: {self.ended:6} pods ended, {records:5} PodCarbons,"
            f" {len(kib)} ConfigMaps of {sum(kib):3.0f} KiB in all, the scheduler at"
            f" {psutil.Process(self.scheduler.process.pid).memory_info().rss / 2**20:.0f} MiB",
            flush=True,
        )

    async def watched(self, work):
        """Do it, with a look at the cluster every half minute and at its end."""
        task = asyncio.create_task(work)
        while not task.done():
            await asyncio.wait([task], timeout=30)
            await self.look()
        return task.result()

    async def stored_days(self):
        """As soon as they count every pod, or else when they should."""
        store = weeks_reader(self.plane.client, names.NAMESPACE, names.SCHEDULER_NAME)
        deadline = time.monotonic() + SAVED_WITHIN_SECONDS
        while True:
            days = [day for week in (await store.load()).values() for day in week.days]
            counted = sum(row.pods for day in days for row in day.rows.values())
            if counted >= self.pods or time.monotonic() > deadline:
                return days
            await asyncio.sleep(5)

    async def until_written(self):
        while await self.scheduler.metric("green_scheduler_write_backlog"):
            await asyncio.sleep(5)


def check_totals(days, pods, targets):
    rows = [each for day in days for each in day.rows.items()]
    counted = sum(row.pods for _, row in rows)
    print(f"  the stored totals count {counted} pods")
    targets.check("pods missed or counted twice", abs(counted - pods), most=0)
    targets.check("rows of a day", max(len(day.rows) for day in days), most=MAX_ROWS)
    free = sum(1 for _, row in rows if row.pods and not row.figures.grams)
    targets.check("rows with pods and no carbon", free, most=0)
    if len(days) == 1:  # across midnight, a workload may have its name on one day only
        ran = Counter(f"Pod/{workload(number)}" for number in range(pods))
        wrong = sum(row.pods != ran[group.workload] for group, row in rows if group.workload != OTHER)
        targets.check("named rows with a wrong count", wrong, most=0)


async def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--nodes", type=int, default=100)
    parser.add_argument("--pods", type=int, default=100_000)
    options = parser.parse_args()
    targets = rig.Targets()
    async with rig.rig(options.nodes) as plane:
        scheduler = await rig.ready_scheduler(plane)
        bench = Bench(plane, scheduler, options.pods)
        await bench.watched(bench.churn())
        check_totals(await bench.watched(bench.stored_days()), options.pods, targets)
        await bench.watched(bench.until_written())
        skipped = await scheduler.metric("green_scheduler_podcarbons_skipped_total")
        print(f"  {skipped:.0f} pods got no PodCarbon; peak memory {rig.peak_mib(scheduler.process):.0f} MiB")
        targets.check("most PodCarbons seen", bench.most_records, most=MAX_RECORDS)
        targets.check("largest ConfigMap seen, KiB", bench.most_kib, most=MAX_KIB)
    return targets.exit_status()


if __name__ == "__main__":
    sys.exit(asyncio.run(main()))
