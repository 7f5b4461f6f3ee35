"""A node with a real kernel, of either kind. Starting one is slow, so each serves a whole module."""

import os

import pytest

from e2e.kernel.guest import qemu
from e2e.kernel.guest.joining import register_node, start_guest_agent
from e2e.kernel.kubelet.cluster import kubelet_cluster, start_node_agent
from e2e.kernel.node import Node, start_scheduler_for


@pytest.fixture(scope="module")
async def kubelet_node():
    async with kubelet_cluster() as (plane, machine):
        await plane.install()
        agent = await start_node_agent(plane, machine)
        scheduler = await start_scheduler_for(plane, agent)
        yield Node(plane, machine, agent, scheduler, frozenset(os.sched_getaffinity(0)))


@pytest.fixture(scope="module")
async def guest_node():
    async with qemu.guest_cluster() as (plane, guest):
        await plane.install()
        await register_node(plane)
        agent = await start_guest_agent(plane, guest)
        scheduler = await start_scheduler_for(plane, agent)
        yield Node(plane, guest, agent, scheduler, qemu.CPUS)
