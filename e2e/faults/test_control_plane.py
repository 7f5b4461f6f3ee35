"""A control plane that restarts, loses a CRD or stops accepting our token."""

import asyncio
import json

import pytest

from e2e.faults import strikes
from e2e.faults.proxy import Call
from e2e.faults.steps import add_room, submit, until_exactly_full, until_healthy, until_zone_is_gone
from e2e.steps import delete_pod, until_all_bound
from green_api import names
from green_api.kube import kinds
from green_api.kube.kinds import Kind
from green_sim.sandbox.control_plane import SCHEDULER
from green_sim.sandbox.manifests import fixed, grid_zone, manifest
from green_sim.sandbox.processes import until

pytestmark = pytest.mark.slow


@pytest.mark.parametrize("victim", ["api_server", "etcd"])
async def test_kill_9_with_bindings_in_flight(cluster, plane, proxy, victim):
    await add_room(cluster, nodes=3, cpus=10)
    await submit(cluster, "before", 10)
    await until_all_bound(cluster, 10)
    gate = asyncio.Event()
    in_flight = proxy.inject(strikes.binding, strikes.hold_until(gate), times=10)
    await submit(cluster, "during", 10)
    await in_flight.until_struck(10)

    process = getattr(plane, victim)
    process.kill()
    gate.set()
    await until(
        "the Bindings to fail", lambda: not set(in_flight.struck) & set(proxy.open_calls(strikes.binding))
    )
    assert not any(call.status == 201 for call in in_flight.struck)
    process.start()
    await plane.until_served("/readyz")
    await plane.until_served(kinds.GRID_ZONES.path())

    await delete_pod(cluster, "before-0")
    await submit(cluster, "after", 11)
    await until_exactly_full(cluster, 30)
    await cluster.configure(grid_zone("afterwards", fixed(1)))
    await until_healthy(cluster.scheduler)


async def test_a_crd_that_is_removed_and_installed_again(cluster, plane, proxy):
    def asks_what_is_served(call):
        return call.path == kinds.GRID_ZONES.root

    await cluster.configure(grid_zone("before", fixed(1)))
    discovery = proxy.inject(asks_what_is_served, Call.forward)

    await plane.kubectl("delete", "crd", kinds.GRID_ZONES)
    try:
        call = await discovery.until_struck()
        await until("kopf to find the CRD missing", lambda: call.status)
    finally:
        await plane.install()

    await cluster.configure(grid_zone("afterwards", fixed(1)))
    await until_zone_is_gone(cluster, "before")


async def use_token(cluster, kubeconfig, anchor):
    """A token that is valid only while the Secret `anchor` exists."""
    await cluster.create(manifest("v1", "Secret", anchor, {"namespace": names.NAMESPACE}))
    request = {"spec": {"boundObjectRef": {"apiVersion": "v1", "kind": "Secret", "name": anchor}}}
    path = kinds.SERVICE_ACCOUNTS.path(f"{names.NAMESPACE}/{SCHEDULER}", "token")
    token = json.loads(await cluster.plane.client.request("POST", path, request))["status"]["token"]
    config = json.loads(kubeconfig.read_text())
    config["users"][0]["user"]["token"] = token
    draft = kubeconfig.with_suffix(".draft")
    draft.write_text(json.dumps(config))
    draft.replace(kubeconfig)


async def test_a_rotated_token(cluster, plane, proxy, kubeconfig):
    def refused(matches):
        return any(call.status == 401 and matches(call) for call in proxy.calls)

    await use_token(cluster, kubeconfig, "old")
    await cluster.scheduler.restart()
    await add_room(cluster, nodes=2, cpus=2)
    await cluster.configure(grid_zone("before", fixed(1)))

    await plane.client.delete(Kind("v1", "secrets"), f"{names.NAMESPACE}/old")
    await until("the API server to refuse the old token", lambda: refused(strikes.anything))
    for call in proxy.open_calls(strikes.watch):  # an open watch is not authenticated again
        call.hang_up()
    await until(
        "our watch and kopf's to be refused", lambda: refused(strikes.pod_watch) and refused(strikes.zones)
    )
    await submit(cluster, "batch", 4)
    await use_token(cluster, kubeconfig, "new")

    await until_exactly_full(cluster, 4)
    await cluster.configure(grid_zone("afterwards", fixed(1)))
    await until_healthy(cluster.scheduler)
