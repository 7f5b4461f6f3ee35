"""Simulated nodes. Each has a model of a machine, a stand-in for the kubelet, and the real agent.

No container runs. The stand-in makes a cgroup for each pod, which puts load on the model, and reports the
pod's status as a kubelet would. The agent then reads the model's files as if they were /sys and /proc.
"""

import asyncio
import contextlib
import logging
import time
from collections.abc import AsyncIterator, Mapping
from dataclasses import dataclass
from http import HTTPStatus
from typing import Literal

import msgspec

from green_api import names, quantities, times
from green_api.errors import SetupError
from green_api.kube import kinds
from green_api.kube.backoff import retry
from green_api.kube.client import STRATEGIC_PATCH, ApiError, Client
from green_api.kube.watch import Watch
from green_api.objects.meta import Metadata, Part
from green_api.objects.pod import PodSpec
from green_api.readings import Reading
from green_sim.hardware.machine import Machine
from green_sim.sandbox import manifests
from green_sim.sandbox.control_plane import ControlPlane, Program, start_agent
from green_sim.sandbox.manifests import RUN_FOR

_TICK_SECONDS = 0.1

log = logging.getLogger(__name__)


class Status(Part):
    phase: str
    qos_class: str


class Pod(Part):
    """A pod, with the two fields of its status that the stand-in kubelet reads."""

    metadata: Metadata
    spec: PodSpec
    status: Status

    @property
    def run_seconds(self) -> float | None:
        """How long the pod runs, or None if it runs until it is deleted."""
        if (text := self.metadata.annotations.get(RUN_FOR)) is None:
            return None
        try:
            return times.parse_duration(text)
        except ValueError as error:
            log.warning("ignoring %s on %s: %s", RUN_FOR, self.metadata.key, error)
            return None


def busy_cpus(spec: PodSpec) -> float:
    """Returns the load of a simulated pod. Each container uses all of its limit, or else of its request."""
    amounts = (container.resources.requests | container.resources.limits for container in spec.containers)
    return sum(quantities.nanos(each.get("cpu", "0")) / quantities.NANO for each in amounts)


def _status(pod: Pod, phase: Literal["Running", "Succeeded"], since: float) -> dict[str, object]:
    ready, started = phase == "Running", {"startedAt": times.format_time(since)}
    ended = {"exitCode": 0, "reason": "Completed", "finishedAt": times.format_time(time.time())}
    state = {"running": started} if ready else {"terminated": started | ended}
    container = {"imageID": "", "ready": ready, "restartCount": 0, "state": state}
    return {
        "phase": phase,
        "startTime": times.format_time(since),
        # A Binding does not clear what a scheduler wrote in these two, so the kubelet must.
        "reason": None,
        "message": None,
        "conditions": [{"type": kind, "status": str(ready)} for kind in ("Ready", "ContainersReady")],
        "containerStatuses": [{"name": c.name, "image": c.image, **container} for c in pod.spec.containers],
    }


class Kubelet:
    """Starts and ends the pods that are bound to one node, and reports their status."""

    def __init__(self, client: Client, node: str, machine: Machine) -> None:
        self._client = client
        self._machine = machine
        self._pods: dict[str, Pod] = {}
        self._started: dict[str, float] = {}  # Start times by UID, while the pod has a cgroup.
        self._queue: asyncio.Queue[str] = asyncio.Queue()
        self._watch = Watch(
            client, kinds.PODS, Pod, self._changed, self._deleted, fields=f"spec.nodeName={node}"
        )

    async def run(self) -> None:
        async with asyncio.TaskGroup() as tasks:
            tasks.create_task(self._watch.run())
            while True:
                await self._sync_with_retries(await self._queue.get())

    def _changed(self, pod: Pod) -> None:
        key = pod.metadata.key
        if key in self._pods and self._pods[key].metadata.uid != pod.metadata.uid:
            self._deleted(key)
        self._pods[key] = pod
        self._queue.put_nowait(key)

    def _deleted(self, key: str) -> None:
        self._stop(self._pods.pop(key))

    async def _sync_with_retries(self, key: str) -> None:
        try:
            await retry(lambda: self._sync(key))
        except ApiError as error:
            # These two mean that the pod has changed meanwhile, and the watch will bring the change.
            if error.status not in (HTTPStatus.NOT_FOUND, HTTPStatus.CONFLICT):
                raise

    async def _sync(self, key: str) -> None:
        if not (pod := self._pods.get(key)):
            return
        if pod.metadata.deletion_timestamp:
            self._stop(pod)
            options = {"gracePeriodSeconds": 0, "preconditions": {"uid": pod.metadata.uid}}
            await self._client.delete(kinds.PODS, key, options)
        elif pod.status.phase == "Pending":
            await self._report(pod, _status(pod, "Running", self._start(pod)))
        elif pod.status.phase != "Running":
            self._stop(pod)
        elif (run_seconds := pod.run_seconds) is not None:
            since = self._start(pod)
            if (left := since + run_seconds - time.time()) > 0:
                asyncio.get_running_loop().call_later(left, self._queue.put_nowait, key)
            else:
                await self._report(pod, _status(pod, "Succeeded", since))

    def _start(self, pod: Pod) -> float:
        """Starts the pod unless it runs already, and returns its start time."""
        if (uid := pod.metadata.uid) not in self._started:
            self._started[uid] = time.time()
            self._machine.start_pod(uid, pod.status.qos_class, busy_cpus(pod.spec))
        return self._started[uid]

    def _stop(self, pod: Pod) -> None:
        if self._started.pop(pod.metadata.uid, None):
            self._machine.stop_pod(pod.metadata.uid)

    async def _report(self, pod: Pod, status: object) -> None:
        # The resourceVersion makes the patch fail with a conflict if the pod has changed meanwhile.
        patch = {"metadata": {"resourceVersion": pod.metadata.resource_version}, "status": status}
        await self._client.patch(kinds.PODS, pod.metadata.key, patch, "status", STRATEGIC_PATCH)


@dataclass(frozen=True)
class SimulatedNode:
    name: str
    machine: Machine
    agent: Program

    async def reading(self) -> Reading:
        """Fetches the agent's present reading of the machine."""
        if not (body := await self.agent.get(names.READINGS_PATH)):
            raise SetupError(f"the agent of {self.name} gives no reading")
        return msgspec.json.decode(body, type=Reading)


@contextlib.asynccontextmanager
async def simulated_node(
    plane: ControlPlane, name: str, machine: Machine, labels: Mapping[str, str] = {}
) -> AsyncIterator[SimulatedNode]:
    """Runs a node until exit, which leaves its Node object behind.

    It does not wait for the agent to be ready, so that several nodes can start side by side.
    """
    make = machine.make
    agent = await start_agent(plane, name, {f"{root}-root": path for root, path in machine.roots.items()})
    running = asyncio.create_task(_run(machine, Kubelet(plane.client, name, machine)))
    try:
        node = manifests.node(name, len(make.cpus), make.memory_gib, make.architecture, labels, agent.url)
        await plane.client.create(kinds.NODES, "", node)
        yield SimulatedNode(name, machine, agent)
    finally:
        agent.process.kill()
        running.cancel()
        await asyncio.wait([running])
        if not running.cancelled():
            running.result()


async def _run(machine: Machine, kubelet: Kubelet) -> None:
    async with asyncio.TaskGroup() as tasks:
        tasks.create_task(kubelet.run())
        then = time.monotonic()
        while True:
            await asyncio.sleep(_TICK_SECONDS)
            now = time.monotonic()
            machine.advance(now - then)
            then = now
