"""Claimed GPUs through the real API server, scheduler and agent, on SIMULATED cards and a stand-in BMC."""

import re

import pytest

from e2e.device_steps import claim_template, claiming_pod, devices_of, request
from e2e.kernel.needs import needs_kubernetes
from e2e.plugin_steps import green
from e2e.steps import until_all_bound
from e2e.test_gpu_limits import restart_after_an_earlier_run
from green_api import names
from green_api.kube import kinds
from green_sim.hardware.gpus import DRIVER, TOP_WATTS
from green_sim.hardware.makes import INTEL
from green_sim.sandbox import manifests
from green_sim.sandbox.bmc import SECRET, stand_in_bmc

pytestmark = [pytest.mark.slow, needs_kubernetes("1.34", "device claims")]


async def test_a_claimed_card_is_measured_limited_and_put_on_the_receipt(cluster):
    await cluster.configure(manifests.grid_zone("home", manifests.fixed(400), nodeSelector={}))
    async with cluster:
        await cluster.add_node("n1", INTEL, gpus=3, gpu_model="V100", gpus_in_slices=True, power_control=True)
        await restart_after_an_earlier_run(cluster)
        train = claiming_pod("train", templates=["gpu"], labels={"app": "train"})
        await cluster.create(claim_template("gpu", request(class_name=DRIVER)))
        await cluster.create(manifests.job(train, 1, {names.MAX_SLOWDOWN: "10%"}))
        [pod] = await until_all_bound(cluster, 1, labelSelector="app=train")
        name, cards = pod["metadata"]["name"], cluster.nodes["n1"].gpus.cards

        def is_limited(record):
            return "Its GPU is limited to" in record.get("status", {}).get("power", "")

        receipt = (await cluster.until_object(kinds.POD_CARBONS, name, "to be limited", is_limited))["status"]
        [claim] = await cluster.all(kinds.RESOURCE_CLAIMS)
        limited = [(DRIVER, "n1", card.device) for card in cards if card.limit_watts < TOP_WATTS]
        assert (limited, receipt["heldGpus"]) == (devices_of(claim), 1)
        shown = (await green(cluster.plane, "top", "nodes", "n1")).out
        assert re.search(rf"100% .* V100 +{cluster.namespace}/{name}", shown)


async def test_a_node_whose_slice_went_with_its_power_is_woken_for_a_claim_by_a_new_leader(cluster):
    client = cluster.plane.client
    async with cluster:
        await cluster.add_node("cpus", INTEL)
        await cluster.add_node("gpus", INTEL, gpus=2, gpus_in_slices=True)
        await cluster.create(manifests.pod("anchor", nodeName="cpus"))
        await cluster.create(claim_template("gpus", request(class_name=DRIVER, count=2)))

        async def is_off():
            node = await cluster.get(kinds.NODES, "gpus")
            is_recorded = any(each.get("value") == "Off" for each in node["spec"].get("taints", ()))
            return is_recorded and not await cluster.all(kinds.RESOURCE_SLICES)

        async def is_policy_gone():
            return not await cluster.all(kinds.CONSOLIDATION_POLICIES)

        async with stand_in_bmc(cluster.hosts) as bmc:
            power = {"redfish": bmc.redfish}
            await cluster.create(bmc.secret)
            await cluster.create(manifests.consolidation_policy("all", after="1s", minNodes=1, power=power))
            await cluster.until("the node with GPUs to be off", is_off)
            await cluster.scheduler.process.stop()
            cluster.scheduler.process.start()
            await cluster.scheduler.until_ready()

            await cluster.create(claiming_pod("train", templates=["gpus"], labels={"app": "train"}))
            [pod] = await until_all_bound(cluster, 1, labelSelector="app=train")
            assert pod["spec"]["nodeName"] == "gpus"

            await client.delete(kinds.CONSOLIDATION_POLICIES, "all")
            await cluster.until("the policy to go", is_policy_gone)
            await client.delete(kinds.SECRETS, f"{names.NAMESPACE}/{SECRET}")
