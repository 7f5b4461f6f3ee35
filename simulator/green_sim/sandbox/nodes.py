"""Simulated nodes: a modelled machine, a stand-in kubelet and the real agent, under one Node object."""

import asyncio
import contextlib
import time
from collections.abc import AsyncIterator, Mapping
from dataclasses import dataclass
from typing import Any

import msgspec

from green_api import names
from green_api.errors import SetupError
from green_api.kube import kinds
from green_api.readings import Reading
from green_sim.hardware.machine import Machine
from green_sim.sandbox.binaries import KUBERNETES_VERSION
from green_sim.sandbox.control_plane import ControlPlane
from green_sim.sandbox.kubelet import Kubelet
from green_sim.sandbox.programs import Program, start_agent

_TICK_SECONDS = 0.1


@dataclass(frozen=True)
class SimulatedNode:
    name: str
    machine: Machine
    agent: Program

    async def reading(self) -> Reading:
        """What the agent makes of the machine."""
        if not (body := await self.agent.get(names.READINGS_PATH)):
            raise SetupError(f"the agent of {self.name} gives no reading")
        return msgspec.json.decode(body, type=Reading)


def node_object(
    name: str,
    cpus: int,
    memory_gib: int = 64,
    architecture: str = "amd64",
    labels: Mapping[str, str] = {},
    agent_url: str = "",
) -> dict[str, Any]:
    """A Ready Node. Alone it is enough to bind pods to, though none will start."""
    usual = {"kubernetes.io/hostname": name, "kubernetes.io/os": "linux", "kubernetes.io/arch": architecture}
    return {
        "apiVersion": "v1",
        "kind": "Node",
        "metadata": {
            "name": name,
            "labels": {**usual, **labels},
            "annotations": {names.AGENT_URL: agent_url} if agent_url else {},
        },
        "status": {
            "capacity": {"cpu": str(cpus), "memory": f"{memory_gib}Gi", "pods": "110"},
            "conditions": [{"type": "Ready", "status": "True", "reason": "Simulated"}],
            "nodeInfo": {"architecture": architecture, "kubeletVersion": f"v{KUBERNETES_VERSION}-simulated"},
        },
    }


@contextlib.asynccontextmanager
async def simulated_node(
    plane: ControlPlane, name: str, machine: Machine, labels: Mapping[str, str] = {}
) -> AsyncIterator[SimulatedNode]:
    """Its agent is still starting on entry, so that several start side by side. The Node object stays."""
    make = machine.make
    agent = await start_agent(plane, name, {f"{root}-root": path for root, path in machine.roots.items()})
    running = asyncio.create_task(_run(machine, Kubelet(plane.client, name, machine)))
    try:
        node = node_object(name, len(make.cpus), make.memory_gib, make.architecture, labels, agent.url)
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
