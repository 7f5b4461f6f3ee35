"""Starts the scheduler and the agent under their shipped ServiceAccounts, and the real kube-scheduler.

The differential tests and the benchmarks compare the two schedulers.
"""

import contextlib
import json
import ssl
import sysconfig
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

import aiohttp
from prometheus_client.parser import text_string_to_metric_families

from green_api import names
from green_sim.sandbox.control_plane import ControlPlane
from green_sim.sandbox.processes import LOOPBACK, NO_FLAGS, Flags, Process, free_port, spell_flags

SCHEDULER = "green-scheduler"
AGENT = "green-agent"

_KUBE_SCHEDULER = "kube-scheduler"
_NO_RATE_LIMIT = -1
_TIMEOUT = aiohttp.ClientTimeout(total=10)


@dataclass(frozen=True)
class Program:
    """A running scheduler or agent, and the address of its HTTP server."""

    process: Process
    url: str
    tls: ssl.SSLContext | bool = True  # What an HTTPS address is verified with.

    async def get(self, path: str) -> str | None:
        """Returns the body of a successful answer, or None."""
        with contextlib.suppress(aiohttp.ClientError, OSError):
            async with aiohttp.request("GET", self.url + path, timeout=_TIMEOUT, ssl=self.tls) as response:
                return await response.text() if response.ok else None
        return None

    async def metric(self, name: str, **labels: str) -> float:
        """Returns the sum of the samples that have these labels."""
        families = text_string_to_metric_families(await self.get("/metrics") or "")
        samples = (sample for family in families for sample in family.samples)
        return sum(s.value for s in samples if s.name == name and labels.items() <= s.labels.items())

    async def until_ready(self) -> None:
        await self.process.until("to be ready", lambda: self.get("/readyz"))

    async def restart(self) -> None:
        """Kills the program if it still runs, starts it as before, and waits until it is ready."""
        self.process.kill()
        self.process.start()
        await self.until_ready()


def executable(program: str) -> Path:
    """Finds a program that was installed with this Python, whose folder need not be on PATH."""
    beside_python = Path(sysconfig.get_path("scripts"), program)
    return beside_python if beside_python.exists() else Path(program)


async def start_scheduler(plane: ControlPlane, flags: Flags = NO_FLAGS) -> Program:
    return await _start(plane, SCHEDULER, SCHEDULER, flags)


async def start_agent(plane: ControlPlane, node: str, flags: Flags = NO_FLAGS) -> Program:
    return await _start(plane, AGENT, f"{AGENT}-{node}", {"node-name": node, **flags})


async def _start(plane: ControlPlane, program: str, name: str, flags: Flags) -> Program:
    """Returns at once, so that several programs can start side by side. Call `until_ready` next."""
    kubeconfig = await plane.token_kubeconfig(names.NAMESPACE, program)
    flags = {"kubeconfig": kubeconfig, "listen": f"{LOOPBACK}:{free_port()}", **flags}
    process = plane.spawn(name, [executable(program), *spell_flags(flags)])
    return Program(process, f"http://{flags['listen']}")


async def start_kube_scheduler(plane: ControlPlane, config: Mapping[str, object] = {}) -> Process:
    """Returns once kube-scheduler is ready. `config` holds fields of a KubeSchedulerConfiguration."""
    kubeconfig = plane.certificate_kubeconfig("system:kube-scheduler", "")
    defaults = {
        "apiVersion": "kubescheduler.config.k8s.io/v1",
        "kind": "KubeSchedulerConfiguration",
        "clientConnection": {"kubeconfig": str(kubeconfig), "qps": _NO_RATE_LIMIT},
        "leaderElection": {"leaderElect": False},
    }
    config_file = plane.folder / f"{_KUBE_SCHEDULER}.json"
    config_file.write_text(json.dumps({**defaults, **config}))
    port, serving = free_port(), plane.authority.issue(_KUBE_SCHEDULER, addresses=[LOOPBACK])
    flags = {
        "config": config_file,
        "bind-address": LOOPBACK,
        "secure-port": port,
        "tls-cert-file": serving.certificate,
        "tls-private-key-file": serving.key,
    }
    process = plane.spawn(_KUBE_SCHEDULER, [plane.binaries[_KUBE_SCHEDULER], *spell_flags(flags)])
    tls = ssl.create_default_context(cafile=plane.authority.certificate)
    await Program(process, f"https://{LOOPBACK}:{port}", tls).until_ready()
    return process
