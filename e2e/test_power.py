"""The scheduler switches nodes off and on, under the shipped rights, and strands none."""

import json

import pytest

from e2e.plugin_steps import green
from e2e.power_steps import (
    POLICY,
    SECRET,
    all_marks,
    create_policy,
    edit_policy,
    powered_nodes,
    redfish,
    until_metric,
    until_open,
    until_reason,
    until_state,
)
from e2e.release_steps import bring_back_the_scheduler, green_release, run
from e2e.steps import node_of, place
from green_api import names
from green_api.kube import kinds
from green_sim.sandbox import manifests
from tests.scheduler.builders import HOST, expression, node_affinity
from tests.scheduler.consolidation.bmc import PASSWORD, error

THEIRS = {"key": "example.com/rack", "value": "7", "effect": "PreferNoSchedule"}


ADDRESSES, PAUSE = f"{names.NAMESPACE}/green-power", f"{names.NAMESPACE}/green-pause"


@pytest.fixture(autouse=True)
async def back_to_work(cluster):
    yield
    if await cluster.get(kinds.CONFIG_MAPS, PAUSE):
        await cluster.plane.client.delete(kinds.CONFIG_MAPS, PAUSE)
    await bring_back_the_scheduler(cluster)


def pod_for(node, **spec):
    return manifests.pod(f"for-{node}", nodeSelector={"kubernetes.io/hostname": node}, **spec)


def failing(node):
    async def intercept(request):
        return error(503, "the BMC is restarting") if f"/{node}" in request.path else None

    return intercept


async def until_policy_is_gone(cluster):
    async def is_gone():
        return await cluster.get(kinds.CONSOLIDATION_POLICIES, POLICY) is None

    await cluster.until("the policy to go", is_gone)


async def node_events(cluster, node):
    listed = await cluster.plane.client.request("GET", kinds.EVENTS.path("default/"))
    return {each["reason"] for each in json.loads(listed)["items"] if each["regarding"]["name"] == node}


async def test_empty_nodes_go_off_one_wakes_for_a_pod_and_the_policys_deletion_wakes_the_other(cluster):
    async with powered_nodes(cluster, "left", "right") as bmc:
        await cluster.plane.client.patch(kinds.NODES, "right", {"spec": {"taints": [THEIRS]}})
        await create_policy(cluster, redfish(bmc))
        await until_state(cluster, "Off", "left", "right")
        assert sorted(bmc.resets) == [("left", "GracefulShutdown"), ("right", "GracefulShutdown")]
        policy = await until_reason(cluster, "InForce", "0 of 2", poweredOff=2, running=0)
        assert policy["metadata"]["finalizers"] == [names.HOLDS_NODES]
        await until_metric(cluster, "pool_nodes", 2, pool="pool", state="Off")

        assert node_of(await place(cluster, pod_for("left"))) == "left"
        assert bmc.power == {"left": "On", "right": "Off"}

        await cluster.plane.client.delete(kinds.CONSOLIDATION_POLICIES, POLICY)
        await until_policy_is_gone(cluster)
        assert bmc.power == {"left": "On", "right": "On"}
        assert await all_marks(cluster) == {}
        assert (await cluster.get(kinds.NODES, "right"))["spec"]["taints"] == [THEIRS]
        assert {"Unneeded", "Draining", "PoweringOff", "PoweredOff", "Waking"} <= await node_events(
            cluster, "left"
        )
        assert PASSWORD not in cluster.scheduler.process.log()


@pytest.mark.slow
async def test_a_new_process_wakes_the_nodes_whose_address_or_power_the_policy_has_lost(cluster):
    async with powered_nodes(cluster, "left", "right") as bmc:
        systems = {node: bmc.address(node) for node in bmc.power}
        await create_policy(cluster, {"redfish": {"secretRef": {"name": "bmc"}, "systems": systems}})
        await until_state(cluster, "Off", "left", "right")
        await cluster.scheduler.process.stop()
        await edit_policy(cluster, power={"redfish": {"systems": {"left": None}}}, after="1h")
        await cluster.scheduler.restart()

        assert node_of(await place(cluster, pod_for("left"))) == "left"
        assert bmc.power == {"left": "On", "right": "Off"}

        await edit_policy(cluster, power=None)
        await until_open(cluster, "right")
        assert bmc.power == {"left": "On", "right": "On"}


@pytest.mark.slow
async def test_a_policy_that_is_deleted_with_its_secret_wakes_its_nodes(cluster):
    async with powered_nodes(cluster, "left") as bmc:
        await create_policy(cluster, redfish(bmc))
        await until_state(cluster, "Off", "left")
        await cluster.plane.client.delete(kinds.SECRETS, SECRET)
        await until_reason(cluster, "PowerUnavailable", "green-system/bmc does not exist")

        await cluster.plane.client.delete(kinds.CONSOLIDATION_POLICIES, POLICY)

        await until_policy_is_gone(cluster)
        assert (bmc.power, await all_marks(cluster)) == ({"left": "On"}, {})


@pytest.mark.slow
async def test_the_rescue_wakes_the_nodes_that_pods_need_and_passes_over_a_dead_bmc(cluster):
    async with powered_nodes(cluster, "a", "b", "c", "d") as bmc:
        await create_policy(cluster, redfish(bmc))
        await until_state(cluster, "Off", *bmc.power)
        await cluster.scheduler.process.stop()
        bmc.intercept = failing("a")
        not_on_d = node_affinity({"matchExpressions": [expression(HOST, "NotIn", "d")]})
        await cluster.create(
            manifests.pod("ours", 4, affinity=not_on_d), pod_for("d", schedulerName="default-scheduler")
        )

        ran = await green_release(cluster, "--rescue")

        assert node_of(await cluster.get(kinds.PODS, "ours")) == "b"
        assert bmc.power == {"a": "Off", "b": "On", "c": "Off", "d": "On"}
        marks = await all_marks(cluster)
        assert {node: marks[node][names.CLOSED] for node in marks} == {"a": "Waking", "c": "Off"}
        assert "a is not back yet: its power could not be controlled" in ran.errors
        assert "Waking" in await node_events(cluster, "d")


@pytest.mark.slow
async def test_the_uninstall_fails_while_a_node_cannot_be_woken_and_then_leaves_nothing(cluster):
    async with powered_nodes(cluster, "left", "right") as bmc:
        await create_policy(cluster, redfish(bmc))
        await until_state(cluster, "Off", "left", "right")
        assert await cluster.get(kinds.CONFIG_MAPS, ADDRESSES)
        await cluster.scheduler.process.stop()
        bmc.intercept = failing("right")
        kubeconfig = await cluster.plane.token_kubeconfig(names.NAMESPACE, "green-scheduler")

        failed = await run("green-release", f"--kubeconfig={kubeconfig}", "--uninstall")

        assert failed.status == 1
        assert "1 node(s) are not back, such as right: its power could not be controlled" in failed.errors
        assert list(await all_marks(cluster)) == ["right"]

        bmc.intercept = bmc.switched = None  # It gets power, and takes long to boot.
        await cluster.plane.client.delete(kinds.LEASES, f"{names.NAMESPACE}/")
        await green_release(cluster, "--uninstall")

        assert (bmc.power, await all_marks(cluster)) == ({"left": "On", "right": "On"}, {})
        assert "finalizers" not in (await cluster.get(kinds.CONSOLIDATION_POLICIES, POLICY))["metadata"]
        assert await cluster.get(kinds.CONFIG_MAPS, ADDRESSES) is None


@pytest.mark.slow
async def test_a_pause_names_the_node_that_it_could_not_wake(cluster):
    async with powered_nodes(cluster, "left", "right") as bmc:
        await create_policy(cluster, redfish(bmc))
        await until_state(cluster, "Off", "left", "right")
        bmc.intercept = failing("right")

        paused = await green(cluster.plane, "pause", "-o", "json")

        answer = json.loads(paused.out)
        assert [[each["name"] for each in answer[key]] for key in ("givenBack", "stillHeld")] == [
            ["left"],
            ["right"],
        ]
        assert paused.status == 1
        await until_reason(cluster, "PowerFailed", "the BMC is restarting")
        await until_metric(cluster, "pool_node_problem", 1, node="right", reason="PowerFailed")

        bmc.intercept = None
        await until_reason(cluster, "Paused", "it holds no node")
        await until_metric(cluster, "pool_node_problem", 0)


@pytest.mark.slow
async def test_the_scheduler_runs_without_the_crd_and_follows_it_once_it_is_installed(cluster):
    plane = cluster.plane
    async with powered_nodes(cluster, "left") as bmc:
        await plane.kubectl("delete", f"crd/{kinds.CONSOLIDATION_POLICIES}")
        try:
            await cluster.scheduler.restart()
            assert node_of(await place(cluster, pod_for("home"))) == "home"
        finally:
            await plane.install()
            await plane.until_served(kinds.CONSOLIDATION_POLICIES.path())

        await create_policy(cluster, redfish(bmc))
        await until_state(cluster, "Off", "left")
