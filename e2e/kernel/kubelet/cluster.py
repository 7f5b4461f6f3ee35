"""A one-node cluster with a real kubelet and containerd, on a network of its own."""

import contextlib
import json
import os
from collections.abc import AsyncIterator
from pathlib import Path

from e2e.kernel.kubelet.image import busybox_archive
from e2e.kernel.kubelet.namespaces import Namespaces, namespaces, need_namespaces
from e2e.kernel.needs import need, need_program, need_static_busybox
from e2e.kernel.node import MAKE_SYS_ROOT, NODE_NAME, SYS_ROOT
from green_api import names
from green_api.kube import kinds
from green_api.kube.client import ApiError
from green_sim.sandbox.binaries import find_binaries
from green_sim.sandbox.control_plane import (
    AGENT,
    CONTROLLERS,
    ControlPlane,
    Program,
    control_plane,
    executable,
)
from green_sim.sandbox.processes import LOOPBACK, free_port, spell_flags

NODE_ADDRESS = "10.200.0.1"
# The API server listens at its Service's address itself, so that pods reach it without kube-proxy.
API_SERVICE_ADDRESS = "10.96.0.1"

_HERE = Path(__file__).parent
_API_FLAGS = {
    "bind-address": "0.0.0.0",
    "secure-port": 443,
    "advertise-address": NODE_ADDRESS,
    "authorization-mode": "Node,RBAC",
    "kubelet-preferred-address-types": "InternalIP",
    "allow-privileged": "true",
    "enable-aggregator-routing": "true",  # so it calls a webhook at its pods, again without kube-proxy
}
# A real pod does not start before it can mount the cluster's certificate. The API server finds a
# webhook's pods by EndpointSlices, and in Kubernetes 1.30 by Endpoints.
_CONTROLLER_FLAGS = {"controllers": f"{CONTROLLERS},root-ca-cert-publisher,endpoint,endpointslice"}


@contextlib.asynccontextmanager
async def kubelet_cluster() -> AsyncIterator[tuple[ControlPlane, Namespaces]]:
    """Yields a cluster whose node is Ready and has the busybox image. Nothing of ours is installed."""
    _check_machine()
    busybox = Path(need_static_busybox())
    await find_binaries()  # while there is still a network to download them from
    addresses = [NODE_ADDRESS, API_SERVICE_ADDRESS]
    with namespaces(addresses) as machine:
        async with control_plane(
            api_flags=_API_FLAGS, controller_flags=_CONTROLLER_FLAGS, addresses=addresses
        ) as plane:
            await _start_containerd(plane, machine)
            archive = plane.folder / "busybox.tar"
            archive.write_bytes(busybox_archive(busybox))
            await machine.run(f"ctr --namespace k8s.io images import {archive}")
            await _start_kubelet(plane, machine)
            yield plane, machine


async def start_node_agent(plane: ControlPlane, machine: Namespaces) -> Program:
    """Starts the agent on the node, with its real /proc, cgroups and kubelet state."""
    await machine.run(MAKE_SYS_ROOT)
    flags = {
        "node-name": NODE_NAME,
        "kubeconfig": await plane.token_kubeconfig(names.NAMESPACE, AGENT),
        "listen": f"{LOOPBACK}:{free_port()}",
        "sys-root": SYS_ROOT,
    }
    process = plane.spawn(AGENT, machine.inside(executable(AGENT), *spell_flags(flags)))
    return Program(process, f"http://{flags['listen']}")


def _check_machine() -> None:
    need_namespaces()
    need(len(os.sched_getaffinity(0)) > 1, "two CPUs, to tell a pinned pod from an unpinned one")
    need_program("containerd", "containerd")
    need_program("runc", "runc")
    need(Path("/usr/lib/cni/bridge").exists(), "/usr/lib/cni (Debian package containernetworking-plugins)")


async def _start_containerd(plane: ControlPlane, machine: Namespaces) -> None:
    await machine.run(f"install -D --target-directory /run/cni-config {_HERE / 'pods.conflist'}")
    containerd = plane.spawn(
        "containerd", machine.inside("containerd", "--config", _HERE / "containerd.toml")
    )
    await containerd.until("to listen", lambda: machine.run("find /run -name containerd.sock"))


async def _start_kubelet(plane: ControlPlane, machine: Namespaces) -> None:
    flags = {
        "config": _HERE / "kubelet.yaml",
        "kubeconfig": plane.certificate_kubeconfig(f"system:node:{NODE_NAME}", "system:nodes"),
        "hostname-override": NODE_NAME,
        "node-ip": NODE_ADDRESS,
    }
    kubelet = plane.spawn("kubelet", machine.inside(plane.binaries["kubelet"], *spell_flags(flags)))

    async def ready() -> bool:
        with contextlib.suppress(ApiError):
            status = json.loads(await plane.client.get(kinds.NODES, NODE_NAME))["status"]
            return any(c["type"] == "Ready" and c["status"] == "True" for c in status["conditions"])
        return False

    await kubelet.until("to report its node Ready", ready)
