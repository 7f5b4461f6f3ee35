"""A control plane that may be broken. Each test has a new scheduler, which reaches it through a proxy."""

import contextlib
import itertools
import re

import pytest

from e2e.faults.proxy import proxy_for
from e2e.faults.strikes import pod_watch, zone_watch
from e2e.steps import clear_away, create_namespace
from e2e.witness import witnessed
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
        yield plane


@pytest.fixture
async def proxy(plane):
    async with proxy_for(plane) as proxy:
        yield proxy


@pytest.fixture
async def kubeconfig(plane, proxy, tmp_path):
    return proxy.reroute(await plane.token_kubeconfig(names.NAMESPACE, SCHEDULER), tmp_path / "kubeconfig")


@pytest.fixture
async def start_replica(plane):
    replicas, api_server = [], plane.api_server.pid

    async def start(**flags):
        replicas.append(replica := await start_scheduler(plane, flags))
        await replica.until_ready()
        return replica

    yield start
    for replica in replicas:
        replica.process.kill()
    await plane.client.delete(kinds.LEASES, f"{names.NAMESPACE}/")
    for log in (replica.process.log() for replica in replicas):
        print(log)  # pytest shows it beside a failure
        assert "Traceback" not in log
        if plane.api_server.pid == api_server:  # a new one forbids everything until it has read the roles
            assert not re.search(r"forbidden: (User|.*Policy '(?!freeze'))", log), (
                "the shipped rights lack something"
            )


@pytest.fixture
async def scheduler(request, proxy, kubeconfig, start_replica):
    """With the parameter `direct`, it talks straight to the API server."""
    if getattr(request, "param", None) == "direct":
        return await start_replica()
    scheduler = await start_replica(kubeconfig=kubeconfig)
    await until("the watches", lambda: proxy.open_calls(pod_watch) and proxy.open_calls(zone_watch))
    return scheduler


@pytest.fixture
async def cluster(plane, scheduler):
    """Fails its test if a node is ever overcommitted."""
    cluster = Cluster(plane, scheduler, f"faults-{next(_numbers)}")
    await create_namespace(cluster)
    async with contextlib.AsyncExitStack() as stack:
        stack.push_async_callback(clear_away, cluster)
        await stack.enter_async_context(witnessed(cluster))
        yield cluster


@pytest.fixture
def report(capsys):
    def say(line):
        with capsys.disabled():
            print(f"\n{line}")

    return say
