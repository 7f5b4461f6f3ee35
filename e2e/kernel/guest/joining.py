"""Makes the guest a node of the cluster, with the real agent on it."""

import asyncio
import os
import shlex
import subprocess

from e2e.kernel.guest.qemu import API_ADDRESS, CPUS, Guest
from e2e.kernel.node import MAKE_SYS_ROOT, NODE_NAME, SYS_ROOT
from green_api import names
from green_api.kube import kinds
from green_sim.sandbox.control_plane import AGENT, ControlPlane, Program, executable
from green_sim.sandbox.processes import spell_flags


async def register_node(plane: ControlPlane) -> None:
    room = {"cpu": str(len(CPUS)), "memory": "512Mi", "pods": "110"}
    status = {"capacity": room, "allocatable": room, "conditions": [{"type": "Ready", "status": "True"}]}
    await plane.client.create(kinds.NODES, "", {"metadata": {"name": NODE_NAME}, "status": status})


async def start_guest_agent(plane: ControlPlane, guest: Guest) -> Program:
    """The host's installation runs unchanged, since the guest sees the host's files."""
    on_host = await plane.token_kubeconfig(names.NAMESPACE, AGENT)
    kubeconfig = on_host.with_stem("guest")
    kubeconfig.write_text(on_host.read_text().replace(plane.url, f"https://{API_ADDRESS}"))

    # Compiling the agent's imports would take the emulator minutes, so the host does it.
    bytecode = plane.folder / "bytecode"
    compiling = os.environ | {"PYTHONPYCACHEPREFIX": str(bytecode), "PYTHONDONTWRITEBYTECODE": ""}
    await asyncio.to_thread(
        subprocess.run, [executable(AGENT), "--help"], env=compiling, capture_output=True, check=True
    )

    flags = {"node-name": NODE_NAME, "kubeconfig": kubeconfig, "sys-root": SYS_ROOT}
    flags["kubelet-root"] = "/run/kubelet"  # /var/lib/kubelet would be the host's
    # aiohttp parses all the public authorities on import, slowly. The agent trusts its kubeconfig's alone.
    variables = [f"PYTHONPYCACHEPREFIX={bytecode}", "SSL_CERT_FILE=/dev/null"]
    command = ["env", *variables, str(executable(AGENT)), *spell_flags(flags)]
    await guest.run(f"{MAKE_SYS_ROOT}; {shlex.join(command)} >/dev/console 2>&1 &")
    return Program(guest.process, guest.agent_url)
