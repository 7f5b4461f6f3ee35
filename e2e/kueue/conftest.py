"""One manager and two workers for all of these tests, and a namespace and queues of its own for each."""

import contextlib
import itertools

import pytest

from e2e.kueue.rig import green_cluster, kueue, worker_of
from e2e.kueue.steps import WORKERS, clear_queues, opt_in
from e2e.release_steps import bring_back_the_scheduler
from e2e.steps import clear_away, create_namespace
from green_api import names
from green_api.kube import kinds
from green_api.kube.client import ApiError, ignoring
from green_sim.sandbox.cluster import Cluster

_numbers = itertools.count(1)


@pytest.fixture(scope="package")
async def manager():
    """Kueue comes after the scheduler, so every test also shows that a late install is noticed."""
    async with green_cluster() as cluster, kueue(cluster.plane) as refused:
        yield cluster, refused


@pytest.fixture(scope="package")
async def worker_planes(manager):
    async with contextlib.AsyncExitStack() as stack:
        yield {name: await stack.enter_async_context(worker_of(manager[0], name)) for name in WORKERS}


@pytest.fixture
async def cluster(manager):
    """Its namespace has opted in."""
    shared, refused = manager
    logged_before = len(shared.scheduler.process.log())
    async with Cluster(shared.plane, shared.scheduler, f"test-{next(_numbers)}") as cluster:
        await create_namespace(cluster)
        await opt_in(cluster)
        yield cluster
    for kind, name in (kinds.CONFIG_MAPS, "green-pause"), (kinds.CARBON_POLICIES, "default"):
        with ignoring(ApiError.is_not_found):
            await cluster.plane.client.delete(kind, f"{names.NAMESPACE}/{name}")
    await bring_back_the_scheduler(cluster)
    await clear_away(cluster)
    await clear_queues(cluster)
    logged = shared.scheduler.process.log()[logged_before:]
    print(logged)  # pytest shows it beside a failure
    refusals = refused.copy()
    refused.clear()
    assert not refusals, "the API server refused a write of Kueue's"
    assert "Traceback" not in logged
    assert "forbidden" not in logged, "the shipped RBAC lacks something"


@pytest.fixture
async def workers(cluster, worker_planes):
    """By name. Each has the test's namespace."""
    found = {
        name: Cluster(plane, cluster.scheduler, cluster.namespace) for name, plane in worker_planes.items()
    }
    for worker in found.values():
        await create_namespace(worker)
    return found
