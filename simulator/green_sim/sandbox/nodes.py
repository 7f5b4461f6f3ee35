"""Simulated nodes: a modelled machine, a stand-in kubelet and the real agent, under one Node object."""

import asyncio
import contextlib
import time
from collections.abc import AsyncIterator, Mapping
from dataclasses import dataclass

import msgspec

from green_api import names
from green_api.errors import SetupError
from green_api.kube import kinds
from green_api.readings import Reading
from green_sim.hardware.machine import Machine
from green_sim.sandbox import manifests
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


@contextlib.asynccontextmanager
async def simulated_node(
    plane: ControlPlane, name: str, machine: Machine, labels: Mapping[str, str] = {}
) -> AsyncIterator[SimulatedNode]:
    """Its agent is still starting on entry, so that several start side by side. The Node object stays."""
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
