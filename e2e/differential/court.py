"""One API server, both schedulers, and the comparison of what they say."""

import asyncio
import contextlib
from typing import NamedTuple

from green_api.kube import kinds
from green_sim.sandbox.control_plane import control_plane, start_kube_scheduler, start_scheduler
from green_sim.sandbox.manifests import Manifest, manifest

from . import props
from .extender import Extender
from .freeze import freeze
from .probes import Probes
from .random_objects.dice import NAMESPACES
from .random_objects.scenario import Scenario
from .stage import Stage
from .witnesses import KubeScheduler, Opinion, OurScheduler

# Without these, a scenario's objects are stored as they are written, priorities and overhead included.
_NO_ADMISSION = "TaintNodesByCondition,ServiceAccount,Priority,RuntimeClass,StorageObjectInUseProtection"
_API_FLAGS = {
    "disable-admission-plugins": _NO_ADMISSION,
    "enable-priority-and-fairness": "false",
    "runtime-config": "events.k8s.io/v1=false",
}
# Either scheduler may judge a pod before it has seen the last change, but not time after time.
_REPEATS = 4
DEVICE_ERROR = 'running "DynamicResources" filter plugin'
_ADMIN_ACCESS = {"resource.kubernetes.io/admin-access": "true"}


class Case(NamedTuple):
    seed: int
    pod: Manifest
    nodes: int
    theirs: Opinion
    ours: Opinion
    their_message: str

    @property
    def agrees(self):
        return self.theirs == self.ours


class Court:
    def __init__(self, stage, theirs, ours):
        self._stage = stage
        self._theirs = theirs
        self._ours = ours

    async def hear(self, seed, with_devices=False):
        scenario = Scenario(seed, with_devices)
        props.hand_out_tickets(scenario.objects)
        async with self._stage.showing(scenario.objects):
            return [await self._at_rest(seed, scenario, pod) for pod in scenario.cases]

    async def _at_rest(self, seed, scenario, pod):
        pod = props.with_beacon(pod, scenario.objects)
        for _ in range(_REPEATS):
            theirs, message = await self._theirs.opinion(pod)
            if DEVICE_ERROR in message:
                theirs = await self._theirs.node_by_node(pod, scenario)
                ours = await self._ours.node_by_node(pod, scenario, scenario.nodes)
            else:
                ours = await self._ours.opinion(pod, scenario, guess=theirs.feasible)
            # Claims are seen in order, so a wrong allocation cannot be put down to a scheduler that lags.
            if theirs == ours or ours.faults:
                break
        return Case(seed, pod, len(scenario.nodes), theirs, ours, message)


@contextlib.asynccontextmanager
async def court():
    async with control_plane(api_flags=_API_FLAGS) as plane, Extender().serving() as extender:
        plane.controller_manager.kill()  # it would rewrite the budgets' statuses
        await plane.install()
        stage = Stage(plane.client)
        namespaces = (
            manifest("v1", "Namespace", name, {"labels": each | _ADMIN_ACCESS})
            for name, each in NAMESPACES.items()
        )
        for item in (*namespaces, *props.BEACON_OBJECTS):
            await stage.add(item)
        program = await start_scheduler(plane)
        await start_kube_scheduler(plane, {"extenders": [extender.config]})
        await program.until_ready()
        # Records and events of pods that live for a moment would double the API server's work.
        await plane.kubectl("delete", "crd", kinds.POD_CARBONS)
        await freeze(plane.client)
        probes = Probes(plane.client, stage)
        watches = probes.watch, probes.own_claims.watch
        await asyncio.gather(*(watch.sync() for watch in watches))
        watching = [asyncio.create_task(watch.run()) for watch in watches]
        try:
            yield Court(stage, KubeScheduler(probes, extender), OurScheduler(probes, stage, program))
        finally:
            for task in watching:
                task.cancel()
        assert "Traceback" not in program.process.log(), program.process.log()
