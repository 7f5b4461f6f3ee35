"""Simulated nodes. Each has a model of a machine, a stand-in for the kubelet, and the real agent.

No container runs. The stand-in makes a cgroup for each pod, which puts load on the model, and reports the
pod's status as a kubelet would. The agent then reads the model's files as if they were /sys and /proc.
A light node has only the kubelet. Either kind can be switched off and on.
"""

import asyncio
import contextlib
import logging
import os
import signal
import time
from collections.abc import AsyncIterator, Collection, Mapping
from dataclasses import dataclass
from http import HTTPStatus
from pathlib import Path
from typing import Literal, NamedTuple

import msgspec

from green_api import names, quantities, times
from green_api.errors import SetupError
from green_api.kube import kinds
from green_api.kube.backoff import retry
from green_api.kube.client import STRATEGIC_PATCH, ApiError, Client, ignoring
from green_api.kube.watch import Watch
from green_api.objects.devices import ResourceClaim
from green_api.objects.meta import Condition, Metadata, Part
from green_api.objects.pod import PodResourceClaim, PodSpec
from green_api.readings import Reading
from green_sim.hardware.gpus import DRIVER, Gpus
from green_sim.hardware.gpus import RESOURCE as GPU
from green_sim.hardware.machine import Machine
from green_sim.sandbox import manifests
from green_sim.sandbox.control_plane import ControlPlane, Program, start_agent
from green_sim.sandbox.manifests import GPU_LOAD, RUN_FOR
from green_sim.sandbox.processes import NO_FLAGS, Flags, Process

_TICK_SECONDS = 0.1
_LEASE_NAMESPACE = "kube-node-lease"
_HEARTBEATS_PER_STATUS = 3

log = logging.getLogger(__name__)


class Pace(NamedTuple):
    """How many seconds things take on a node."""

    pod_start: float = 0  # from a pod's start until it is Ready
    pod_stop: float = 0  # from its deletion until it has ended
    boot: float = 1  # from power on until the kubelet runs
    # Between renewals of the node's Lease, which the node lifecycle controller needs. Without that controller
    # nothing would notice a node's going. So one with no heartbeat reports its own shutdown, as a kubelet
    # does that is set up for a graceful one.
    heartbeat: float | None = None


class Status(Part):
    phase: str
    qos_class: str
    resource_claim_statuses: tuple[PodResourceClaim, ...] = ()


class Pod(Part):
    """A pod, with the fields of its status that the stand-in kubelet reads."""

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

    @property
    def gpus(self) -> int:
        limits = (container.resources.limits.get(GPU, "0") for container in self.spec.containers)
        return sum(map(quantities.nanos, limits)) // quantities.NANO

    @property
    def gpu_load(self) -> float:
        text = self.metadata.annotations.get(GPU_LOAD, "1")
        with contextlib.suppress(ValueError):
            if 0 <= (load := float(text)) <= 1:
                return load
        log.warning("ignoring %s on %s: expected a number from 0 to 1", GPU_LOAD, self.metadata.key)
        return 1


def busy_cpus(spec: PodSpec) -> float:
    """Returns the load of a simulated pod. Each container uses all of its limit, or else of its request."""
    amounts = (container.resources.requests | container.resources.limits for container in spec.containers)
    return sum(quantities.nanos(each.get("cpu", "0")) / quantities.NANO for each in amounts)


def _status(
    pod: Pod, phase: Literal["Running", "Succeeded", "Failed"], since: float, ready: bool = False
) -> dict[str, object]:
    started, now = {"startedAt": times.format_time(since)}, times.format_time(time.time())
    code, reason = (0, "Completed") if phase == "Succeeded" else (128 + signal.SIGTERM, "Error")
    ended = {"exitCode": code, "reason": reason, "finishedAt": now}
    state = {"running": started} if phase == "Running" else {"running": None, "terminated": started | ended}
    # Controllers count a workload's minReadySeconds from the time of this condition.
    readiness = {"status": str(ready), "lastTransitionTime": now}
    container = {"imageID": "", "ready": ready, "restartCount": 0, "state": state}
    return {
        "phase": phase,
        "startTime": times.format_time(since),
        # A Binding does not clear what a scheduler wrote in these two, so the kubelet must.
        "reason": None,
        "message": None,
        "conditions": [{"type": kind, **readiness} for kind in ("Ready", "ContainersReady")],
        "containerStatuses": [{"name": c.name, "image": c.image, **container} for c in pod.spec.containers],
    }


class Kubelet:
    """Starts and ends the pods that are bound to one node, and reports their status."""

    def __init__(
        self, client: Client, node: str, machine: Machine | None, gpus: Gpus | None, pace: Pace
    ) -> None:
        self._client = client
        self._machine = machine
        self._gpus = gpus
        self._pace = pace
        self._pods: dict[str, Pod] = {}
        self._started: dict[str, float] = {}  # Start times by UID, while the pod has a cgroup.
        self._ready: set[str] = set()  # The UIDs of those that it has reported Ready.
        self._stopping: dict[str, float] = {}  # By UID, when it saw that the pod was deleted.
        self._queue: asyncio.Queue[str] = asyncio.Queue()
        self._watch = Watch(
            client, kinds.PODS, Pod, self._changed, self._deleted, fields=f"spec.nodeName={node}"
        )

    async def run(self) -> None:
        """Cancelling it is a loss of power: the pods stop, and nothing is reported."""
        try:
            async with asyncio.TaskGroup() as tasks:
                tasks.create_task(self._watch.run())
                while True:
                    await self._sync_with_retries(await self._queue.get())
        finally:
            for pod in self._pods.values():
                self._stop(pod)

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
            await self._terminate(pod)
        elif pod.status.phase not in ("Pending", "Running"):
            self._stop(pod)
        elif pod.metadata.uid not in self._ready:
            devices = await self._claimed_gpus(pod)
            if self._pods.get(key) is not pod:  # It changed or went meanwhile.
                return
            since = self._start(pod, devices)
            is_ready = self._is_time(since + self._pace.pod_start, key)
            if is_ready or pod.status.phase == "Pending":
                await self._report(pod, _status(pod, "Running", since, is_ready))
            if is_ready and pod.metadata.uid in self._started:
                self._ready.add(pod.metadata.uid)
        elif (run_seconds := pod.run_seconds) is not None:
            since = self._start(pod)
            lost_seconds = self._gpus.lost_seconds.get(pod.metadata.uid, 0) if self._gpus else 0
            if self._is_time(since + run_seconds + lost_seconds, key):
                await self._report(pod, _status(pod, "Succeeded", since))

    async def _terminate(self, pod: Pod) -> None:
        key, uid = pod.metadata.key, pod.metadata.uid
        if self._pace.pod_stop and pod.status.phase == "Running" and uid in self._started:
            if self._is_time(self._stopping.setdefault(uid, time.time()) + self._pace.pod_stop, key):
                await self._report(pod, _status(pod, "Failed", self._started[uid]))
            return
        self._stop(pod)
        await self._client.delete(kinds.PODS, key, {"gracePeriodSeconds": 0, "preconditions": {"uid": uid}})

    def _is_time(self, moment: float, key: str) -> bool:
        """Whether the moment has come. If not, the pod is looked at again when it has."""
        if (left := moment - time.time()) > 0:
            asyncio.get_running_loop().call_later(left, self._queue.put_nowait, key)
        return left <= 0

    async def _claimed_gpus(self, pod: Pod) -> list[str]:
        """The names of the stand-in GPUs that are allocated to the pod's ResourceClaims."""
        entries = pod.spec.resource_claims + pod.status.resource_claim_statuses if self._gpus else ()
        devices: list[str] = []
        for name in filter(None, (each.resource_claim_name for each in entries)):
            body = await self._client.get(kinds.RESOURCE_CLAIMS, f"{pod.metadata.namespace}/{name}")
            allocation = msgspec.json.decode(body, type=ResourceClaim).status.allocation
            results = allocation.devices.results if allocation else ()
            devices += (each.device for each in results if each.driver == DRIVER and not each.admin_access)
        return devices

    def _start(self, pod: Pod, claimed_gpus: Collection[str] = ()) -> float:
        """Starts the pod unless it runs already, and returns its start time."""
        if (uid := pod.metadata.uid) not in self._started:
            self._started[uid] = time.time()
            if self._gpus and pod.gpus:
                self._gpus.start_pod(uid, pod.gpus, pod.gpu_load)
            if self._gpus and claimed_gpus:
                self._gpus.start_claiming_pod(uid, claimed_gpus, pod.gpu_load)
            if self._machine:
                self._machine.start_pod(uid, pod.status.qos_class, busy_cpus(pod.spec))
        return self._started[uid]

    def _stop(self, pod: Pod) -> None:
        self._ready.discard(pod.metadata.uid)
        self._stopping.pop(pod.metadata.uid, None)
        if self._gpus:
            self._gpus.stop_pod(pod.metadata.uid)
        if self._started.pop(pod.metadata.uid, None) and self._machine:
            self._machine.stop_pod(pod.metadata.uid)

    async def _report(self, pod: Pod, status: object) -> None:
        # The resourceVersion makes the patch fail with a conflict if the pod has changed meanwhile.
        patch = {"metadata": {"resourceVersion": pod.metadata.resource_version}, "status": status}
        await self._client.patch(kinds.PODS, pod.metadata.key, patch, "status", STRATEGIC_PATCH)


class _NodeStatus(Part):
    conditions: tuple[Condition, ...] = ()


class _Node(Part):
    status: _NodeStatus


class Host:
    """A node's power switch, and all that runs only while it is on: the kubelet, the model and the agent."""

    def __init__(
        self,
        client: Client,
        name: str,
        pace: Pace,
        machine: Machine | None = None,
        agent: Process | None = None,
        gpus: Gpus | None = None,
    ) -> None:
        self.name = name
        self.is_on = True
        self._client, self._pace, self._machine, self._agent = client, pace, machine, agent
        self._gpus = gpus
        self._switched = asyncio.Queue[None]()

    def switch(self, on: bool) -> None:
        if on != self.is_on:
            self.is_on = on
            self._switched.put_nowait(None)

    @contextlib.asynccontextmanager
    async def running(self, node: manifests.Manifest) -> AsyncIterator[None]:
        """Creates the Node, and runs until exit, which leaves that object behind."""
        await self._client.create(kinds.NODES, "", node)
        await self._offer_gpus(True)
        task = asyncio.create_task(self._run())
        try:
            yield
        finally:
            task.cancel()
            await asyncio.wait([task])
            if not task.cancelled():
                task.result()

    async def _run(self) -> None:
        start = self._work
        while True:
            async with asyncio.TaskGroup() as tasks:
                working = tasks.create_task(start())
                await self._switched.get()
                working.cancel()
            if self._agent:
                self._agent.kill()
            await self._offer_gpus(False)
            if not self._pace.heartbeat:
                await self._report("False", "KubeletNotReady", "node is shutting down")
            await self._switched.get()
            start = self._boot

    async def _boot(self) -> None:
        await asyncio.sleep(self._pace.boot)
        if self._machine:
            self._machine.boot()
        if self._agent:
            self._agent.start()
        await self._report_ready()
        await self._offer_gpus(True)
        await self._work()

    async def _offer_gpus(self, is_on: bool) -> None:
        """Plays the DRA driver, whose slice is there only while the machine runs."""
        if not (self._gpus and self._gpus.in_slices):
            return
        offer = manifests.gpu_slice(self.name, self._gpus)
        with ignoring(ApiError.is_not_found):
            await retry(lambda: self._client.delete(kinds.RESOURCE_SLICES, offer["metadata"]["name"]))
        if is_on:
            await self._client.create(kinds.RESOURCE_SLICES, "", offer)
            with ignoring(ApiError.is_conflict):
                await self._client.create(kinds.DEVICE_CLASSES, "", manifests.gpu_class())

    async def _work(self) -> None:
        async with asyncio.TaskGroup() as tasks:
            tasks.create_task(Kubelet(self._client, self.name, self._machine, self._gpus, self._pace).run())
            if self._machine:
                tasks.create_task(_keep_time(self._machine))
            if self._gpus:
                tasks.create_task(_keep_time(self._gpus))
            if self._pace.heartbeat:
                tasks.create_task(self._send_heartbeats(self._pace.heartbeat))

    async def _send_heartbeats(self, seconds: float) -> None:
        """Now and then it checks the status too, which the controller changes if heartbeats come late."""

        def lease() -> manifests.Manifest:
            # The controller would never see a renewal of a Lease that it had first seen without a time.
            spec = {"holderIdentity": self.name, "renewTime": times.format_time(time.time(), "microseconds")}
            return manifests.manifest(kinds.LEASES.api_version, "Lease", self.name, spec=spec)

        with ignoring(ApiError.is_conflict):
            await retry(lambda: self._client.create(kinds.LEASES, _LEASE_NAMESPACE, lease()))
        while True:
            for _ in range(_HEARTBEATS_PER_STATUS):
                await retry(
                    lambda: self._client.patch(kinds.LEASES, f"{_LEASE_NAMESPACE}/{self.name}", lease())
                )
                await asyncio.sleep(seconds)
            await self._report_ready()

    async def _report_ready(self) -> None:
        await self._report("True", "KubeletReady", "kubelet is posting ready status")

    async def _report(self, status: str, reason: str, message: str) -> None:
        """Sets the Ready condition unless it has that status, so a boot that is quick leaves no trace."""

        async def report() -> None:
            node = msgspec.json.decode(await self._client.get(kinds.NODES, self.name), type=_Node)
            if not any((each.type, each.status) == ("Ready", status) for each in node.status.conditions):
                now = times.format_time(time.time())
                ready = {"type": "Ready", "status": status, "reason": reason, "message": message}
                conditions = [ready | {"lastHeartbeatTime": now, "lastTransitionTime": now}]
                patch = {"status": {"conditions": conditions}}
                await self._client.patch(kinds.NODES, self.name, patch, "status", STRATEGIC_PATCH)

        with ignoring(ApiError.is_not_found):
            await retry(report)


async def _keep_time(model: Machine | Gpus) -> None:
    then = time.monotonic()
    while True:
        await asyncio.sleep(_TICK_SECONDS)
        now = time.monotonic()
        model.advance(now - then)
        then = now


@dataclass(frozen=True)
class SimulatedNode:
    name: str
    machine: Machine
    agent: Program
    host: Host
    gpus: Gpus | None

    async def reading(self) -> Reading:
        """Fetches the agent's present reading of the machine."""
        if not (body := await self.agent.get(names.READINGS_PATH)):
            raise SetupError(f"the agent of {self.name} gives no reading")
        return msgspec.json.decode(body, type=Reading)


def _hide_nvml(folder: Path) -> dict[str, str]:
    """Returns an environment in which the agent cannot reach the real GPUs of the user's machine.

    NVIDIA's library heeds no --sys-root. The loader stops at the first file of its name, even an empty one.
    """
    (libraries := folder / "no-nvml").mkdir(exist_ok=True)
    (libraries / "libnvidia-ml.so.1").touch()
    return {"LD_LIBRARY_PATH": ":".join(filter(None, (str(libraries), os.getenv("LD_LIBRARY_PATH"))))}


@contextlib.asynccontextmanager
async def simulated_node(
    plane: ControlPlane,
    name: str,
    machine: Machine,
    labels: Mapping[str, str] = {},
    gpus: Gpus | None = None,
    agent_flags: Flags = NO_FLAGS,
) -> AsyncIterator[SimulatedNode]:
    """Runs a node until exit, which leaves its Node object behind.

    It does not wait for the agent to be ready, so that several nodes can start side by side.
    """
    make = machine.make
    flags = {f"{root}-root": path for root, path in machine.roots.items()} | dict(agent_flags)
    env = _hide_nvml(plane.folder) if gpus or "state-dir" in flags else {}
    agent = await start_agent(plane, name, flags, env)
    host = Host(plane.client, name, Pace(), machine, agent.process, gpus)
    cards = len(gpus.cards) if gpus and not gpus.in_slices else 0
    node = manifests.node(name, len(make.cpus), make.memory_gib, make.architecture, labels, agent.url, cards)
    try:
        async with host.running(node):
            yield SimulatedNode(name, machine, agent, host, gpus)
    finally:
        agent.process.kill()
