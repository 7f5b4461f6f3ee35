"""Plays the soak, and keeps what the judge needs."""

import asyncio
import contextlib
import random
import shutil
import time
from collections import defaultdict

import psutil

from e2e.soak import judge
from e2e.soak.churn import Churn
from e2e.soak.killer import SPARED_NODE, Killer
from e2e.soak.stage import revise_forecasts
from e2e.soak.witness import Witness
from green_api.kube import kinds
from green_sim.sandbox.processes import NeverHappenedError, until

# As shares of the run. In between, one leader lives long enough for its memory to be judged.
_CALM_FROM, _CALM_UNTIL = 0.3, 0.7
_DRAIN_SECONDS = 180


class Soak:
    def __init__(self, cluster, replicas, seed):
        self._cluster = cluster
        self._programs = [*replicas, *(node.agent for node in cluster.nodes.values())]
        self._seed = seed
        self.witness = Witness()
        self.churn = Churn(cluster)
        self.killer = Killer(cluster, replicas, self.churn, self._dice("kills"))
        self.sizes = defaultdict(list)  # resident MiB, each second
        self.records = []
        self._weighed = {"agent": cluster.nodes[SPARED_NODE].agent}

    async def play(self, seconds):
        async with asyncio.TaskGroup() as tasks:
            background = [
                tasks.create_task(self.witness.watch(self._cluster.plane)),
                tasks.create_task(revise_forecasts(self._cluster, self._dice("grid"))),
                tasks.create_task(self._look_after_programs()),
            ]
            start = time.time()
            churning = tasks.create_task(self.churn.run(self._dice("work"), start + seconds))
            await self.killer.run(start + seconds * _CALM_FROM)
            self._weighed["leader"] = await until("a leader", self.killer.leader)
            await self.killer.run(start + seconds * _CALM_UNTIL, spare_the_leader=True)
            del self._weighed["leader"]
            await self.killer.run(start + seconds)
            await churning
            await self._drain()
            for task in background:
                task.cancel()

    def count_in_logs(self, text):
        return sum(program.process.log().count(text) for program in self._programs)

    def keep_logs(self, folder):
        for process in self._cluster.plane.processes:
            shutil.copy(process.log_file, folder)

    def _dice(self, purpose):
        return random.Random(f"{self._seed} {purpose}")

    async def _look_after_programs(self):
        """One that ends by itself ends the soak."""
        while True:
            for process in {program.process for program in self._programs} - self.killer.down:
                process.check()
            for name, program in self._weighed.items():
                program.process.check()
                self.sizes[name].append(psutil.Process(program.process.pid).memory_info().rss / 2**20)
            await asyncio.sleep(1)

    async def _drain(self):
        async def all_finished():
            await asyncio.sleep(2)  # the list is long
            self.records = await self._cluster.all(kinds.POD_CARBONS)
            return all(record["status"]["phase"] == "Finished" for record in self.records)

        with contextlib.suppress(NeverHappenedError):  # the judge names what is left
            await until("the pods", lambda: not judge.lost(self.churn.orders, self.witness), _DRAIN_SECONDS)
            await until("their records", all_finished)
