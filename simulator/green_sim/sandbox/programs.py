"""Our own two programs, as processes under their shipped ServiceAccounts."""

import contextlib
import sysconfig
from dataclasses import dataclass
from pathlib import Path

import aiohttp
from prometheus_client.parser import text_string_to_metric_families

from green_api import names
from green_sim.sandbox.control_plane import ControlPlane
from green_sim.sandbox.processes import LOOPBACK, NO_FLAGS, Flags, Process, free_port, spell_flags

SCHEDULER = "green-scheduler"
AGENT = "green-agent"


@dataclass(frozen=True)
class Program:
    process: Process
    url: str

    async def get(self, path: str) -> str | None:
        """The body of a 200 answer, else None."""
        timeout = aiohttp.ClientTimeout(total=10)
        with contextlib.suppress(aiohttp.ClientError, OSError):
            async with aiohttp.request("GET", self.url + path, timeout=timeout) as response:
                return await response.text() if response.ok else None
        return None

    async def metric(self, name: str, **labels: str) -> float:
        """The sum of the samples that have these labels."""
        families = text_string_to_metric_families(await self.get("/metrics") or "")
        samples = (sample for family in families for sample in family.samples)
        return sum(s.value for s in samples if s.name == name and labels.items() <= s.labels.items())

    async def until_ready(self) -> None:
        await self.process.until("to be ready", lambda: self.get("/readyz"))

    async def restart(self) -> None:
        """`kill -9` if it still runs, then start it as before."""
        self.process.kill()
        self.process.start()
        await self.until_ready()


def executable(program: str) -> Path:
    """The one installed with this Python, which need not be on PATH."""
    beside_python = Path(sysconfig.get_path("scripts"), program)
    return beside_python if beside_python.exists() else Path(program)


async def start_scheduler(plane: ControlPlane, flags: Flags = NO_FLAGS) -> Program:
    return await _start(plane, SCHEDULER, SCHEDULER, flags)


async def start_agent(plane: ControlPlane, node: str, flags: Flags = NO_FLAGS) -> Program:
    return await _start(plane, AGENT, f"{AGENT}-{node}", {"node-name": node, **flags})


async def _start(plane: ControlPlane, program: str, name: str, flags: Flags) -> Program:
    """Returns at once, so that several can start side by side. Follow with `until_ready`."""
    kubeconfig = await plane.token_kubeconfig(names.NAMESPACE, program)
    flags = {"kubeconfig": kubeconfig, "listen": f"{LOOPBACK}:{free_port()}", **flags}
    process = plane.spawn(name, [executable(program), *spell_flags(flags)])
    return Program(process, f"http://{flags['listen']}")
