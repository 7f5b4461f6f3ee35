"""The totals and the receipts, through a crash, a damaged store, a rescue and a meter that lies."""

import asyncio
import json
import time

import pytest

from e2e.deferral_steps import PATIENT, add_zone, annotate, clean_in, submit, until_planned, window_in
from e2e.energy_steps import (
    add_metered_node,
    assert_within,
    kubectl_green,
    pod_on,
    until_idle_is_known,
    until_it_has_used,
    until_reported,
)
from e2e.release_steps import green_release
from e2e.steps import add_bare_nodes, delete_pod, place, until_event
from green_api import names
from green_api.kube import kinds
from green_api.times import format_time
from green_sim.hardware.files import Tree
from green_sim.sandbox.cluster import sandbox
from green_sim.sandbox.manifests import RUN_FOR, node, pod
from green_sim.sandbox.processes import until
from tests.manifests import carbon_policy

pytestmark = pytest.mark.slow


async def stored(cluster, topic):
    path, selector = (
        kinds.CONFIG_MAPS.path(f"{names.NAMESPACE}/"),
        {"labelSelector": f"{names.STORE}={topic}"},
    )
    return json.loads(await cluster.plane.client.request("GET", path, params=selector))["items"]


def key_of(config_map):
    return f"{names.NAMESPACE}/{config_map['metadata']['name']}"


async def crash(cluster):
    """Without its lease, the successor need not wait."""
    cluster.scheduler.process.kill()
    await cluster.plane.client.delete(kinds.LEASES, f"{names.NAMESPACE}/")


async def until_gone(cluster, name):
    async def is_gone():
        return await cluster.get(kinds.PODS, name) is None

    await delete_pod(cluster, name)
    await cluster.until(f"{name} to be gone", is_gone)


async def test_pods_that_came_and_went_after_the_last_checkpoint_are_counted_under_their_workloads():
    async with sandbox() as cluster:
        client = cluster.plane.client
        await add_bare_nodes(cluster, node("bare", cpus=8))
        truth = await add_metered_node(cluster, "n1", "here")
        await until_idle_is_known(cluster, "n1")
        await until_reported(cluster, 1)  # the probe of the bare node
        checkpoint = await stored(cluster, "books")

        # Only its receipt will know the first, and only the agent the second.
        await place(cluster, pod_on("bare", "estimated", 4))
        foreign = {"labels": {"team": "theirs"}, "schedulerName": "another", "nodeName": "n1"}
        theirs = await place(cluster, pod_on("n1", "theirs", 12, **foreign))
        await until_it_has_used(truth, theirs, 12 * 4)
        await asyncio.gather(until_gone(cluster, "estimated"), until_gone(cluster, "theirs"))
        receipt = await cluster.until_recorded("estimated", "Finished")
        await crash(cluster)
        # As if no checkpoint had been written since.
        for config_map in await stored(cluster, "books") + await stored(cluster, "totals"):
            await client.delete(kinds.CONFIG_MAPS, key_of(config_map))
        for config_map in checkpoint:
            del config_map["metadata"]["resourceVersion"]
            await client.create(kinds.CONFIG_MAPS, names.NAMESPACE, config_map)
        await cluster.scheduler.restart()

        report = await until_reported(cluster, 3, "--by=workload")
        rows = {row["workload"]: row for row in report["rows"]}
        assert (rows["Pod/estimated"]["pods"], rows["Pod/theirs"]["pods"], report["total"]["pods"]) == (
            1,
            1,
            3,
        )
        assert_within(0.1, "by its receipt", rows["Pod/estimated"]["energyJoules"], receipt["energyJoules"])
        assert_within(0.1, "by the agent", rows["Pod/theirs"]["energyJoules"], truth.joules(theirs))
        assert (await until_reported(cluster, 1, "--by=team", "-n=default"))["rows"][0]["team"] == "theirs"

        await a_damaged_week_is_stored_again_once_it_is_deleted(cluster, report)


async def a_damaged_week_is_stored_again_once_it_is_deleted(cluster, before):
    client, kubeconfig = cluster.plane.client, cluster.plane.kubeconfig
    await crash(cluster)
    week = key_of((await stored(cluster, "totals"))[-1])
    await client.patch(kinds.CONFIG_MAPS, week, {"binaryData": {"packed": "Z2FyYmFnZQ=="}})
    await cluster.scheduler.restart()
    status, _, errors = await kubectl_green(kubeconfig, "report")
    assert (status, "it is damaged" in errors) == (1, True)

    await client.delete(kinds.CONFIG_MAPS, week)
    await place(cluster, pod_on("bare", "news", 1))

    after = await until_reported(cluster, 3)
    assert after["total"]["energyJoules"] >= before["total"]["energyJoules"]
    status, output, _ = await kubectl_green(
        kubeconfig, "report", "-ojson", "--from=2020-01-01", "--to=2020-01-31"
    )
    assert (status, json.loads(output)["total"]["energyJoules"]) == (1, None)


async def test_a_pod_whose_receipt_a_crash_prevented_gets_one_though_it_has_ended():
    async with sandbox() as cluster:
        await add_metered_node(cluster, "n1", "here")
        await place(cluster, pod("recorded", 1))
        reasons = (await cluster.until_recorded("recorded"))["message"]
        await delete_pod(cluster, "recorded")
        await until_reported(cluster, 1)
        await crash(cluster)

        # As if the scheduler had bound the first just before it crashed.
        brief = {RUN_FOR: "2s"}
        theirs = pod("theirs", 1, brief, nodeName="n1", schedulerName="another")
        await cluster.create(pod("ours", 2, brief, nodeName="n1"), theirs)

        async def both_have_ended():
            return len(await cluster.all(kinds.PODS, fieldSelector="status.phase=Succeeded")) == 2

        await until("both pods to end", both_have_ended)
        await cluster.scheduler.restart()

        receipt = await cluster.until_recorded("ours", "Finished")
        assert (receipt["node"], receipt["requestedCpus"], receipt["workload"]) == ("n1", 2, "Pod/ours")
        assert receipt["energyJoules"] > 0
        assert "it ended while no scheduler ran" in receipt["message"]
        assert (await until_reported(cluster, 3))["total"]["pods"] == 3
        assert await cluster.get(kinds.POD_CARBONS, "theirs") is None
        assert (await cluster.until_recorded("recorded", "Finished"))["message"] == reasons


async def test_a_lying_meter_a_rescue_and_a_lifted_pin_are_all_on_the_receipt():
    async with sandbox() as cluster:
        truth = await add_metered_node(cluster, "n1", "here")
        meter = {"name": "power_meter", "power1_average": 5_000_000}
        Tree(cluster.nodes["n1"].machine.roots["sys"] / "class/hwmon/hwmon9").write(meter)
        await (agent := cluster.nodes["n1"].agent).until_ready()
        agent.process.kill()  # since it looks for an absent meter only every 30 s
        await agent.restart()
        await until_idle_is_known(cluster, "n1")

        bound = await place(cluster, pod("pinned", 4, {names.PINNING: "always"}))
        reasons = (await cluster.until_recorded("pinned"))["message"]
        await until_it_has_used(truth, bound, 4 * 5)
        await cluster.configure(observing := carbon_policy("trial", mode="Observe"))
        await until_event(cluster, "pinned", reason="PinLifted", note="its policy only observes")
        await cluster.until_object(
            kinds.POD_CARBONS, "pinned", "to be unpinned", lambda r: not r["status"]["cpus"]
        )
        await delete_pod(cluster, "pinned")
        receipt = await cluster.until_recorded("pinned", "Finished")

        assert receipt["message"] == f"{reasons} Later: No longer pinned: its policy only observes."
        assert (await cluster.nodes["n1"].reading()).sensors["acpi"] == "failing"
        assert_within(0.1, "its joules, by RAPL", receipt["energyJoules"], truth.joules(bound))

        await cluster.plane.client.delete(kinds.CARBON_POLICIES, f"default/{observing['metadata']['name']}")
        await add_zone(cluster, clean_in(window_in(3600)))
        await submit(cluster, pod("planned", 1, PATIENT))
        await until_planned(cluster, "planned")
        await cluster.until_recorded("planned", "Deferred")
        await cluster.scheduler.process.stop()
        await annotate(cluster, kinds.PODS, "planned", {names.PLANNED_START: format_time(time.time())})
        await cluster.create(pod("unseen", 1))

        await green_release(cluster, "--rescue")

        rescued = [(await cluster.get(kinds.POD_CARBONS, name))["status"] for name in ("planned", "unseen")]
        for receipt in rescued:
            assert (receipt["phase"], receipt["message"].startswith("The rescue bound it")) == (
                "Running",
                True,
            )
            assert "Placed on n1" in receipt["message"]
        await cluster.plane.client.delete(kinds.POD_CARBONS, "default/unseen")
        await cluster.scheduler.restart()
        assert (await cluster.until_recorded("unseen"))["message"].startswith("The rescue bound it")
        await delete_pod(cluster, "planned")
        assert (await cluster.until_recorded("planned", "Finished"))["message"] == rescued[0]["message"]
