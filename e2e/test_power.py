"""The scheduler switches nodes off and on, under the shipped rights, and strands none."""

import json

from e2e.power_steps import (
    POLICY,
    all_marks,
    create_policy,
    powered_nodes,
    redfish,
    until_metric,
    until_reason,
    until_state,
)
from e2e.steps import node_of, place
from green_api import names
from green_api.kube import kinds
from green_sim.sandbox import manifests
from tests.scheduler.consolidation.bmc import PASSWORD

THEIRS = {"key": "example.com/rack", "value": "7", "effect": "PreferNoSchedule"}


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

        pod = manifests.pod("work", nodeSelector={"kubernetes.io/hostname": "left"})
        assert node_of(await place(cluster, pod)) == "left"
        assert bmc.power == {"left": "On", "right": "Off"}

        await cluster.plane.client.delete(kinds.CONSOLIDATION_POLICIES, POLICY)

        async def is_gone():
            return await cluster.get(kinds.CONSOLIDATION_POLICIES, POLICY) is None

        await cluster.until("the policy to go", is_gone)
        assert bmc.power == {"left": "On", "right": "On"}
        assert await all_marks(cluster) == {}
        assert (await cluster.get(kinds.NODES, "right"))["spec"]["taints"] == [THEIRS]
        assert {"Unneeded", "Draining", "PoweringOff", "PoweredOff", "Waking"} <= await node_events(
            cluster, "left"
        )
        assert PASSWORD not in cluster.scheduler.process.log()
