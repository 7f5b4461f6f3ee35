"""One control plane, and one scheduler behind a proxy. Each test has new nodes and slices."""

import itertools

import pytest

from e2e.device_steps import device_class
from e2e.devices.steps import succeed_the_scheduler
from e2e.devices.witness import witnessed
from e2e.faults.proxy import proxy_for
from e2e.steps import clear_away, create_namespace
from green_api import names
from green_api.kube import kinds
from green_sim.sandbox.cluster import Cluster
from green_sim.sandbox.control_plane import SCHEDULER, control_plane, start_scheduler
from green_sim.sandbox.processes import until

_numbers = itertools.count(1)


@pytest.fixture(scope="package")
async def plane():
    async with control_plane() as plane:
        await plane.install()
        await plane.client.create(kinds.DEVICE_CLASSES, "", device_class())
        yield plane


@pytest.fixture(scope="package")
async def proxy(plane):
    async with proxy_for(plane) as proxy:
        yield proxy


@pytest.fixture(scope="package")
async def scheduler(plane, proxy):
    kubeconfig = await plane.token_kubeconfig(names.NAMESPACE, SCHEDULER)
    scheduler = await start_scheduler(
        plane, {"kubeconfig": proxy.reroute(kubeconfig, plane.folder / "proxied")}
    )
    await scheduler.until_ready()
    return scheduler


@pytest.fixture
def inject(proxy):
    """As `proxy.inject`, for the length of the test."""
    faults = []

    def inject(*arguments, **options):
        faults.append(proxy.inject(*arguments, **options))
        return faults[-1]

    yield inject
    for fault in faults:
        fault.lift()


@pytest.fixture
async def cluster(plane, scheduler):
    """Fails its test if any device stays allocated once the pods are gone."""
    cluster, logged_before = (
        Cluster(plane, scheduler, f"devices-{next(_numbers)}"),
        len(scheduler.process.log()),
    )
    await create_namespace(cluster)
    yield cluster
    print(logged := scheduler.process.log()[logged_before:])  # pytest shows it beside a failure
    await clear_away(cluster)
    await plane.client.delete(kinds.RESOURCE_SLICES, "")
    if not scheduler.process.pid:
        await succeed_the_scheduler(cluster)

    async def are_all_free():
        return not any(claim["status"] for claim in await cluster.all(kinds.RESOURCE_CLAIMS))

    async def are_all_gone():
        return not await cluster.all(kinds.RESOURCE_CLAIMS)

    await until("every claim to be freed", are_all_free, 20)
    await plane.client.delete(kinds.RESOURCE_CLAIMS, f"{cluster.namespace}/")
    await until("every claim to go", are_all_gone, 20)
    assert "Traceback" not in logged
    assert "forbidden: User" not in logged, "the shipped RBAC lacks something"
    assert "Policy 'green-scheduler" not in logged, "the shipped admission policy refuses a write of ours"


@pytest.fixture
async def witness(cluster):
    async with witnessed(cluster) as witness:
        yield witness
