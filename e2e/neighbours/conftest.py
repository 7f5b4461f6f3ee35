"""Each file has a `program` fixture, which installs its program, and then gets a cluster with no way out.

The network is needed because Argo CD's controller listens on every address, and cannot be told not to.
"""

import ctypes
import os
import subprocess

import pytest

from e2e.kernel.kubelet.namespaces import join_network
from e2e.kernel.needs import need, need_linux, need_program
from green_sim.sandbox import manifests
from green_sim.sandbox.binaries import find_binaries
from green_sim.sandbox.cluster import sandbox
from green_sim.sandbox.nodes import Pace

_CLONE_NEWNET = 0x40000000


@pytest.fixture(scope="module")
async def shared_cluster(program):
    need_linux()
    need(os.geteuid() == 0, "root, to make a network namespace")
    ip = need_program("ip", "iproute2")
    await find_binaries()
    with open("/proc/thread-self/ns/net") as host:
        need(not ctypes.CDLL(None).unshare(_CLONE_NEWNET), "the right to make a network namespace")
        try:
            with open("/proc/thread-self/ns/net") as own:
                join_network(own.fileno())
            subprocess.run([ip, "link", "set", "lo", "up"], check=True)
            async with sandbox() as cluster:
                yield cluster
        finally:
            join_network(host.fileno())


@pytest.fixture(autouse=True)
async def node(cluster):
    """Its kubelet is a stand-in, which runs no container."""
    await cluster.add_light_node(manifests.node("n1", cpus=100), Pace())
