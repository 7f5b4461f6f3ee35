"""One real control plane and one scheduler for the whole run; a namespace and new nodes for each test."""

import itertools
import signal

import pytest

from e2e.steps import clear_away, create_namespace
from green_sim.sandbox.cluster import Cluster, sandbox

_numbers = itertools.count(1)


@pytest.fixture(scope="session", autouse=True)
def tear_down_after_sigterm():
    """pytest does so only after Ctrl-C."""
    signal.signal(signal.SIGTERM, signal.default_int_handler)


@pytest.fixture(scope="session")
async def shared_cluster():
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
        await create_namespace(cluster)
        yield cluster
    await clear_away(cluster)

    async def agents_forgotten():
        return not await scheduler.metric("green_scheduler_agents")

    await cluster.until("the scheduler to forget this test's agents", agents_forgotten)
    logged = scheduler.process.log()[logged_before:]
    print(logged)  # pytest shows it beside a failure
    assert "Traceback" not in logged
    assert "forbidden" not in logged, "the shipped RBAC lacks something"
