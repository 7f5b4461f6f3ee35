"""The whole sandbox: a control plane, our scheduler and simulated nodes, and ways to use and observe them."""

import asyncio
import contextlib
import json
import tempfile
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping
from http import HTTPStatus
from pathlib import Path
from typing import Any, Self, TypeVar

from green_api.kube import kinds
from green_api.kube.client import ApiError
from green_api.kube.kinds import Kind
from green_sim.hardware.machine import Machine
from green_sim.hardware.makes import Make
from green_sim.sandbox.control_plane import CONTROLLERS, VOLUME_CONTROLLERS, ControlPlane, control_plane
from green_sim.sandbox.manifests import Manifest
from green_sim.sandbox.nodes import SimulatedNode, simulated_node
from green_sim.sandbox.programs import Program, start_scheduler
from green_sim.sandbox.waiting import until

T = TypeVar("T")

_CLUSTER_SCOPED = {
    "clusterrolebindings",
    "clusterroles",
    "customresourcedefinitions",
    "gridzones",
    "namespaces",
    "nodes",
    "persistentvolumes",
    "powerprofiles",
    "priorityclasses",
    "storageclasses",
}


class Cluster:
    """Works in one namespace, on objects as plain JSON. Its simulated nodes run until it is left."""

    def __init__(self, plane: ControlPlane, scheduler: Program, namespace: str = "default") -> None:
        self.plane = plane
        self.scheduler = scheduler
        self.namespace = namespace
        self.nodes: dict[str, SimulatedNode] = {}
        self._running = contextlib.AsyncExitStack()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self._running.aclose()

    async def add_node(
        self, name: str, make: Make, labels: Mapping[str, str] = {}, **conditions: Any
    ) -> None:
        """`conditions` are the keywords of Machine. Follow the last node with `until_agents_heard`."""
        folder = Path(tempfile.mkdtemp(prefix=f"{name}-", dir=self.plane.folder))
        node = simulated_node(self.plane, name, Machine(make, folder, **conditions), labels)
        self.nodes[name] = await self._running.enter_async_context(node)

    async def create(self, *manifests: Manifest) -> list[Manifest]:
        """All at once."""

        async def create_one(manifest: Manifest) -> Manifest:
            kind = kind_of(manifest)
            namespace = manifest["metadata"].get("namespace") or self._namespace_of(kind)
            return dict(json.loads(await self.plane.client.create(kind, namespace, manifest)))

        return await asyncio.gather(*map(create_one, manifests))

    async def configure(self, *resources: Manifest) -> None:
        """Create GridZones, PowerProfiles or CarbonPolicies, and wait until they are in force."""
        for resource in await self.create(*resources):
            await self.until_ready(resource)

    async def get(self, kind: Kind, name: str) -> Manifest | None:
        """`name` may be `namespace/name`."""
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

    async def until(self, what: str, look: Callable[[], Awaitable[T | None]]) -> T:
        """Wait for something that needs the scheduler, but no longer than it lives."""

        async def look_while_alive() -> T | None:
            self.scheduler.process.check()
            return await look()

        return await until(what, look_while_alive)

    async def until_object(
        self, kind: Kind, name: str, what: str, holds: Callable[[Manifest], object]
    ) -> Manifest:
        async def look() -> Manifest | None:
            found = await self.get(kind, name)
            return found if found and holds(found) else None

        return await self.until(f"{kind}/{name} {what}", look)

    async def until_ready(self, resource: Manifest, status: str = "True") -> Manifest:
        """The resource, once the scheduler has judged its present spec so."""

        def judged(found: Manifest) -> bool:
            ready = condition(found, "Ready")
            verdict = ready.get("status"), ready.get("observedGeneration")
            return verdict == (status, found["metadata"]["generation"])

        metadata = resource["metadata"]
        key = f"{metadata.get('namespace', '')}/{metadata['name']}"
        return await self.until_object(kind_of(resource), key, f"to be Ready={status}", judged)

    async def until_recorded(self, pod: str, phase: str = "Running") -> Manifest:
        """The status of the pod's PodCarbon, once it is in this phase."""
        record = await self.until_object(
            kinds.POD_CARBONS, pod, f"to be {phase}", lambda found: found["status"]["phase"] == phase
        )
        return dict(record["status"])

    async def until_agents_heard(self) -> None:
        """The scheduler never waits for an agent, so whoever wants its readings to count must."""

        async def heard() -> bool:
            for node in self.nodes.values():
                node.agent.process.check()
            return await self.scheduler.metric("green_scheduler_agents", state="ok") == len(self.nodes)

        await self.until("the scheduler to hear from every agent", heard)

    def _namespace_of(self, kind: Kind) -> str:
        return "" if kind.plural in _CLUSTER_SCOPED else self.namespace


def kind_of(manifest: Manifest) -> Kind:
    singular = manifest["kind"].lower()
    stem = {"y": f"{singular[:-1]}ie", "s": f"{singular}e"}.get(singular[-1], singular)
    return Kind(manifest["apiVersion"], f"{stem}s")


def condition(manifest: Manifest, name: str) -> Manifest:
    """Empty if the object has none of this type."""
    conditions = manifest.get("status", {}).get("conditions", ())
    return next((found for found in conditions if found["type"] == name), {})


@contextlib.asynccontextmanager
async def sandbox() -> AsyncIterator[Cluster]:
    """A new cluster with our scheduler installed and ready, and no nodes yet."""
    async with control_plane(
        controller_flags={"controllers": f"{CONTROLLERS},{VOLUME_CONTROLLERS}"}
    ) as plane:
        await plane.install()
        scheduler = await start_scheduler(plane)
        await scheduler.until_ready()
        async with Cluster(plane, scheduler) as cluster:
            yield cluster
