"""The whole sandbox: a control plane, the scheduler and simulated nodes, and helpers to use them."""

import asyncio
import contextlib
import json
import tempfile
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping
from http import HTTPStatus
from pathlib import Path
from typing import Any, TypeVar

from green_api.kube import kinds
from green_api.kube.client import ApiError
from green_api.kube.kinds import Kind
from green_sim.hardware.gpus import Gpus
from green_sim.hardware.machine import Machine
from green_sim.hardware.makes import Make
from green_sim.sandbox.control_plane import (
    CONTROLLERS,
    VOLUME_CONTROLLERS,
    ControlPlane,
    Program,
    control_plane,
    start_scheduler,
)
from green_sim.sandbox.manifests import Manifest
from green_sim.sandbox.nodes import Host, Pace, SimulatedNode, simulated_node
from green_sim.sandbox.processes import NO_FLAGS, Flags, NeverHappenedError, Progress, until

T = TypeVar("T")

_CLUSTER_SCOPED = {
    "clusterrolebindings",
    "clusterroles",
    "consolidationpolicies",
    "customresourcedefinitions",
    "deviceclasses",
    "gridzones",
    "namespaces",
    "nodes",
    "persistentvolumes",
    "powerprofiles",
    "priorityclasses",
    "resourceslices",
    "storageclasses",
}


class Cluster(contextlib.AsyncExitStack):
    """Creates and reads objects as plain JSON, in one namespace. Its simulated nodes stop when it exits."""

    def __init__(
        self,
        plane: ControlPlane,
        scheduler: Program,
        namespace: str = "default",
        progress: Progress = contextlib.nullcontext,
    ) -> None:
        super().__init__()
        self.plane = plane
        self.scheduler = scheduler
        self.namespace = namespace
        self.nodes: dict[str, SimulatedNode] = {}
        self.hosts: dict[str, Host] = {}  # the power switches, of the light nodes too
        self._progress = progress

    async def add_node(
        self,
        name: str,
        make: Make,
        labels: Mapping[str, str] = {},
        *,
        gpus: int = 0,
        gpu_model: str = "Stand-in GPU",
        gpus_in_slices: bool = False,
        power_control: bool = False,
        agent_flags: Flags = NO_FLAGS,
        **conditions: Any,
    ) -> None:
        """Adds a simulated node. `conditions` are the keywords of `Machine`.

        With `power_control` its agent may set the power limits of the simulated processor and GPUs. With
        `gpus_in_slices` pods get its GPUs through ResourceClaims, of the class `gpu.amd.com`.

        Its agent starts in the background, so call `until_agents_heard` after adding the last node.
        """
        folder = Path(tempfile.mkdtemp(prefix=f"{name}-", dir=self.plane.folder))
        machine = Machine(make, folder, **conditions)
        roots = machine.roots["sys"], machine.roots["kubelet"]
        cards = Gpus(*roots, gpus, gpu_model, in_slices=gpus_in_slices) if gpus else None
        flags = {"state-dir": folder / "state", **agent_flags} if power_control else agent_flags
        node = simulated_node(self.plane, name, machine, labels, cards, flags)
        self.nodes[name] = await self.enter_async_context(node)
        self.hosts[name] = self.nodes[name].host

    async def add_light_node(self, node: Manifest, pace: Pace) -> None:
        """Creates the Node, with a stand-in kubelet but no model of a machine and no agent."""
        name = node["metadata"]["name"]
        self.hosts[name] = Host(self.plane.client, name, pace)
        await self.enter_async_context(self.hosts[name].running(node))

    async def create(self, *manifests: Manifest) -> list[Manifest]:
        """Creates the objects concurrently, and returns them as the API server stored them."""

        async def create_one(manifest: Manifest) -> Manifest:
            kind = kind_of(manifest)
            namespace = manifest["metadata"].get("namespace") or self._namespace_of(kind)
            return dict(json.loads(await self.plane.client.create(kind, namespace, manifest)))

        return await asyncio.gather(*map(create_one, manifests))

    async def configure(self, *resources: Manifest) -> None:
        """Creates GridZones, PowerProfiles or CarbonPolicies, and waits until they are in force."""
        for resource in await self.create(*resources):
            await self.until_ready(resource)

    async def get(self, kind: Kind, name: str) -> Manifest | None:
        """Returns None if there is no such object. `name` may be `namespace/name`."""
        key = name if "/" in name else f"{self._namespace_of(kind)}/{name}"
        try:
            return dict(json.loads(await self.plane.client.get(kind, key)))
        except ApiError as error:
            if error.status == HTTPStatus.NOT_FOUND:
                return None
            raise

    async def all(self, kind: Kind, **selectors: str) -> list[Manifest]:
        path = kind.path(f"{self._namespace_of(kind)}/")
        return list(json.loads(await self.plane.client.request("GET", path, params=selectors))["items"])

    async def until(self, what: str, probe: Callable[[], Awaitable[T | None]], seconds: float = 60) -> T:
        """Waits for something that the scheduler brings about, and fails at once if the scheduler dies."""

        async def probe_while_alive() -> T | None:
            self.scheduler.process.check()
            return await probe()

        with self._progress(f"Waiting for {what}"):
            return await until(what, probe_while_alive, seconds)

    async def until_object(
        self, kind: Kind, name: str, what: str, holds: Callable[[Manifest], object]
    ) -> Manifest:
        found: Manifest | None = None

        async def probe() -> Manifest | None:
            nonlocal found
            found = await self.get(kind, name)
            return found if found and holds(found) else None

        try:
            return await self.until(f"{kind}/{name} {what}", probe)
        except NeverHappenedError as error:
            error.add_note(f"Its status is {found.get('status')}." if found else "It does not exist.")
            raise

    async def until_ready(self, resource: Manifest, status: str = "True") -> Manifest:
        """Waits until the Ready condition for the present spec has this status. Returns the resource."""

        def has_status(found: Manifest) -> bool:
            ready = condition(found, "Ready")
            verdict = ready.get("status"), ready.get("observedGeneration")
            return verdict == (status, found["metadata"]["generation"])

        metadata = resource["metadata"]
        key = f"{metadata.get('namespace', '')}/{metadata['name']}"
        return await self.until_object(kind_of(resource), key, f"to be Ready={status}", has_status)

    async def until_recorded(self, pod: str, phase: str = "Running") -> Manifest:
        """Waits until the pod's PodCarbon is in this phase, and returns its status."""
        record = await self.until_object(
            kinds.POD_CARBONS, pod, f"to be {phase}", lambda found: found["status"]["phase"] == phase
        )
        return dict(record["status"])

    async def until_agents_heard(self) -> None:
        """Waits until the scheduler has read every agent. It would place pods without their readings."""

        async def are_all_read() -> bool:
            for node in self.nodes.values():
                node.agent.process.check()
            return await self.scheduler.metric("green_scheduler_agents", state="ok") == len(self.nodes)

        await self.until("the scheduler to hear from every agent", are_all_read)

    def _namespace_of(self, kind: Kind) -> str:
        return "" if kind.plural in _CLUSTER_SCOPED else self.namespace


def kind_of(manifest: Manifest) -> Kind:
    """Derives a manifest's resource by making its kind plural, as in `carbonpolicies`."""
    singular = manifest["kind"].lower()
    stem = {"y": f"{singular[:-1]}ie", "s": f"{singular}e"}.get(singular[-1], singular)
    return Kind(manifest["apiVersion"], f"{stem}s")


def condition(manifest: Manifest, name: str) -> Manifest:
    """Returns the object's condition of this type, or an empty dict."""
    conditions = manifest.get("status", {}).get("conditions", ())
    return next((found for found in conditions if found["type"] == name), {})


@contextlib.asynccontextmanager
async def sandbox(progress: Progress = contextlib.nullcontext) -> AsyncIterator[Cluster]:
    """Starts a new cluster with the scheduler installed and ready, and no nodes yet."""
    async with control_plane(
        controller_flags={"controllers": f"{CONTROLLERS},{VOLUME_CONTROLLERS}"}, progress=progress
    ) as plane:
        with progress("Starting the scheduler"):
            await plane.install()
            scheduler = await start_scheduler(plane)
            await scheduler.until_ready()
        async with Cluster(plane, scheduler, progress=progress) as cluster:
            yield cluster
