"""One real control plane and one scheduler for the whole run; a namespace and new nodes for each test."""

import itertools
import signal

import pytest

from green_api.kube import kinds
from green_sim.sandbox.cluster import Cluster, sandbox
from green_sim.sandbox.manifests import manifest

_numbers = itertools.count(1)
_NOW = {"gracePeriodSeconds": 0, "propagationPolicy": "Background"}


@pytest.fixture(scope="session")
async def shared_cluster():
    # pytest tears its fixtures down after Ctrl-C, but not after SIGTERM.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    async with sandbox() as cluster:
        yield cluster


@pytest.fixture
def plane(shared_cluster):
    return shared_cluster.plane


@pytest.fixture
async def cluster(plane, shared_cluster):
    scheduler, namespace = shared_cluster.scheduler, f"test-{next(_numbers)}"
    logged_before = len(scheduler.process.log())
    async with Cluster(plane, scheduler, namespace) as cluster:
        await cluster.create(manifest("v1", "Namespace", namespace))
        await plane.until_served(kinds.SERVICE_ACCOUNTS.path(f"{namespace}/default"))
        yield cluster

    for kind in (kinds.CRON_JOBS, kinds.JOBS, kinds.DEPLOYMENTS, kinds.REPLICA_SETS, kinds.PODS):
        await plane.client.delete(kind, f"{namespace}/", _NOW)
    for kind in (kinds.NODES, kinds.GRID_ZONES, kinds.POWER_PROFILES):
        await plane.client.delete(kind, "")

    async def agents_forgotten():
        return not await scheduler.metric("green_scheduler_agents")

    await cluster.until("the scheduler to forget this test's agents", agents_forgotten)
    logged = scheduler.process.log()[logged_before:]
    print(logged)  # pytest shows it beside a failure
    assert "Traceback" not in logged
    assert "forbidden" not in logged, "the shipped RBAC lacks something"
