"""Sees every Binding in order, so that a moment's overcommitment cannot hide between two polls."""

import asyncio
import contextlib
from collections import Counter

from green_api.kube import kinds
from green_api.kube.watch import Watch
from green_api.objects.meta import Metadata, Part
from green_api.objects.pod import PodSpec
from green_sim.sandbox.nodes import busy_cpus
from green_sim.sandbox.processes import until


class _Pod(Part):
    metadata: Metadata
    spec: PodSpec


class Witness:
    def __init__(self):
        self.history = []  # after each change, the names of the pods that hold room
        self.peak_cpus = Counter()  # by node
        self._placed = {}

    def changed(self, pod):
        if node := pod.spec.node_name:
            self._placed[pod.metadata.key] = pod
            neighbours = (each for each in self._placed.values() if each.spec.node_name == node)
            cpus = sum(busy_cpus(each.spec) for each in neighbours)
            self.peak_cpus[node] = max(self.peak_cpus[node], cpus)
            self.history.append(self.holding_room)

    def deleted(self, key):
        if self._placed.pop(key, None):
            self.history.append(self.holding_room)

    @property
    def holding_room(self):
        return {pod.metadata.name for pod in self._placed.values()}


@contextlib.asynccontextmanager
async def witnessed(cluster):
    """Watches the namespace's pods. On leaving, it checks that no node ever held more than its CPUs."""
    witness, unfinished = Witness(), "status.phase!=Succeeded,status.phase!=Failed"
    watch = Watch(
        cluster.plane.client,
        kinds.PODS,
        _Pod,
        witness.changed,
        witness.deleted,
        namespace=cluster.namespace,
        fields=unfinished,
        last=lambda _: True,  # after a gap, departures come before arrivals
    )

    async def caught_up():
        pods = await cluster.all(kinds.PODS, fieldSelector=f"{unfinished},spec.nodeName!=")
        return witness.holding_room == {pod["metadata"]["name"] for pod in pods}

    await watch.sync()
    watching = asyncio.create_task(watch.run())
    try:
        yield witness
        await until("the witness to catch up", caught_up)
    finally:
        watching.cancel()
    for node in await cluster.all(kinds.NODES):
        name, cpus = node["metadata"]["name"], int(node["status"]["capacity"]["cpu"])
        assert witness.peak_cpus[name] <= cpus, f"{name} was overcommitted"
