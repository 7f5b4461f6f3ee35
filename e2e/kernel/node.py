"""A node with a real kernel, and our two programs at work on it."""

import contextlib
import json
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol

from green_api import names
from green_api.kube import kinds
from green_sim.sandbox.control_plane import ControlPlane, Program, start_scheduler

NODE_NAME = "real-kernel"
SYS_ROOT = "/run/stand-in-sys"
MAKE_SYS_ROOT = f"sh {Path(__file__).with_name('stand_in_sys.sh')} {SYS_ROOT}"


class Machine(Protocol):
    cpuset_root: str

    async def run(self, script: str) -> str:
        """Runs a shell script as root and returns its output. A command that fails fails the test."""


@dataclass(frozen=True)
class Node:
    plane: ControlPlane
    machine: Machine
    agent: Program
    scheduler: Program
    cpus: frozenset[int]

    async def readings(self) -> dict:
        return json.loads(await self.agent.get(names.READINGS_PATH) or "{}")

    @contextlib.contextmanager
    def watching_logs(self) -> Iterator[None]:
        """Fails if either program crashes or lacks a permission meanwhile. pytest then shows the logs."""
        processes = (self.agent.process, self.scheduler.process)
        starts = [len(process.log()) for process in processes]
        yield
        logged = "".join(process.log()[start:] for process, start in zip(processes, starts, strict=True))
        print(logged)
        assert "Traceback" not in logged
        assert "forbidden" not in logged, "the shipped RBAC lacks something"


async def start_scheduler_for(plane: ControlPlane, agent: Program) -> Program:
    """Starts the scheduler, and waits until it has the agent's readings. It binds pods without them too."""
    scheduler = await start_scheduler(plane)
    await agent.until_ready()
    annotations = {names.AGENT_URL: agent.url}
    await plane.client.patch(kinds.NODES, NODE_NAME, {"metadata": {"annotations": annotations}})
    await scheduler.process.until(
        "to hear from the agent", lambda: scheduler.metric("green_scheduler_agents", state="ok")
    )
    return scheduler
