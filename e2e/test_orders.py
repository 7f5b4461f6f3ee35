"""The cluster's queue order, from `apply` to which pods are bound."""

import pytest

from e2e.steps import add_bare_nodes, delete_pod, node_of, place, until_all_bound, until_bound, until_refused
from green_api import names
from green_api.kube import kinds
from green_sim.sandbox.manifests import manifest, node, pod
from tests.manifests import carbon_policy


@pytest.fixture
async def set_order(cluster):
    async def set_order(order):
        policy = carbon_policy("default", queue={"order": order}, placement={"strategy": "FirstFit"})
        policy["metadata"]["namespace"] = names.NAMESPACE
        await cluster.configure(policy)

    yield set_order
    await cluster.plane.client.delete(kinds.CARBON_POLICIES, f"{names.NAMESPACE}/default")


async def test_only_a_pod_that_will_be_gone_in_time_passes_the_head(cluster, set_order):
    await add_bare_nodes(cluster, node("only", 4))
    await set_order("Backfill")
    await place(cluster, pod("running", 2, activeDeadlineSeconds=3600))
    await cluster.create(pod("head", 4))
    await until_refused(cluster, "head")

    await cluster.create(pod("long", 1, {names.RUNTIME: "1m"}, activeDeadlineSeconds=7200))
    await until_refused(cluster, "long", "Queued", saying="ahead in the queue")
    await place(cluster, pod("short", 1, activeDeadlineSeconds=600))

    for name in ("short", "running"):
        await delete_pod(cluster, name)
    await until_bound(cluster, "head")
    await until_refused(cluster, "long")


async def test_drf_shares_a_node_as_in_its_paper(cluster, set_order):
    await set_order("DRF")
    other = f"{cluster.namespace}-b"
    await cluster.create(manifest("v1", "Namespace", other))
    await cluster.plane.until_served(kinds.SERVICE_ACCOUNTS.path(f"{other}/default"))
    for namespace, cpus, memory in ((cluster.namespace, 1, "4Gi"), (other, 3, "1Gi")):
        for number in range(5):
            task = pod(f"task-{number}", cpus)
            task["metadata"]["namespace"] = namespace
            task["spec"]["containers"][0]["resources"]["limits"]["memory"] = memory
            await cluster.create(task)
    await until_refused(cluster, f"{other}/task-4")

    await cluster.create(node("only", 9, memory_gib=18))
    await until_bound(cluster, f"{other}/task-1")
    await until_all_bound(cluster, 3)
    await until_refused(cluster, "task-3", saying="Insufficient cpu")
    assert node_of(await cluster.get(kinds.PODS, f"{other}/task-2")) is None
    await cluster.plane.client.delete(kinds.PODS, f"{other}/", {"gracePeriodSeconds": 0})
