"""The real kube-scheduler, which judges ours in the differential tests and the benchmarks."""

import contextlib
import json
import ssl
from collections.abc import Mapping

import aiohttp

from green_sim.sandbox.control_plane import ControlPlane
from green_sim.sandbox.processes import LOOPBACK, Process, free_port, spell_flags

_NAME = "kube-scheduler"
_NO_RATE_LIMIT = -1


async def start_kube_scheduler(plane: ControlPlane, config: Mapping[str, object] = {}) -> Process:
    """Returns once it is scheduling. `config` holds fields of a KubeSchedulerConfiguration."""
    kubeconfig = plane.certificate_kubeconfig("system:kube-scheduler", "")
    usual = {
        "apiVersion": "kubescheduler.config.k8s.io/v1",
        "kind": "KubeSchedulerConfiguration",
        "clientConnection": {"kubeconfig": str(kubeconfig), "qps": _NO_RATE_LIMIT},
        "leaderElection": {"leaderElect": False},
    }
    config_file = plane.folder / f"{_NAME}.json"
    config_file.write_text(json.dumps({**usual, **config}))
    port, serving = free_port(), plane.authority.issue(_NAME, addresses=[LOOPBACK])
    flags = {
        "config": config_file,
        "bind-address": LOOPBACK,
        "secure-port": port,
        "tls-cert-file": serving.certificate,
        "tls-private-key-file": serving.key,
    }
    process = plane.spawn(_NAME, [plane.binaries[_NAME], *spell_flags(flags)])
    trust = ssl.create_default_context(cafile=plane.authority.certificate)

    async def has_synced() -> bool:
        with contextlib.suppress(aiohttp.ClientError, OSError):
            async with (
                aiohttp.ClientSession() as session,
                session.get(f"https://{LOOPBACK}:{port}/readyz", ssl=trust) as response,
            ):
                return response.ok
        return False

    await process.until("to be ready", has_synced)
    return process
