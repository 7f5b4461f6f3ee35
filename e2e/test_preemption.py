"""Preemption from end to end, with the real disruption controller."""

from e2e.steps import add_bare_nodes, delete_pod, node_of, place, until_bound, until_event, until_refused
from e2e.witness import witnessed
from green_api.kube import kinds
from green_sim.sandbox.cluster import condition
from green_sim.sandbox.manifests import manifest, node, pod


async def add_priority(cluster, value):
    name = f"{cluster.namespace}-{value}"
    await cluster.create(manifest("scheduling.k8s.io/v1", "PriorityClass", name, value=value))
    return name


async def protect(cluster, name):
    """With a budget that the controller finds to allow no disruption."""
    ready = {"status": {"phase": "Running", "conditions": [{"type": "Ready", "status": "True"}]}}
    await cluster.plane.client.patch(kinds.PODS, f"{cluster.namespace}/{name}", ready, "status")
    spec = {"minAvailable": 1, "selector": {"matchLabels": {"app": name}}}
    await cluster.create(manifest("policy/v1", "PodDisruptionBudget", name, spec=spec))
    budget = await cluster.until_object(
        kinds.DISRUPTION_BUDGETS, name, "to count its pod", lambda found: found["status"]["currentHealthy"]
    )
    assert budget["status"]["disruptionsAllowed"] == 0


async def test_an_urgent_pod_evicts_the_unprotected_one_and_its_room_is_kept_for_it(cluster):
    middling, urgent = await add_priority(cluster, 10), await add_priority(cluster, 1000)
    await add_bare_nodes(cluster, node("n1", cpus=2), node("n2", cpus=2))
    async with witnessed(cluster):
        # But for its budget, the pod of the lowest priority would be the victim.
        await place(cluster, pod("protected", 2, labels={"app": "protected"}))
        await protect(cluster, "protected")
        room = node_of(await place(cluster, pod("victim", 2, priorityClassName=middling)))

        (preemptor,) = await cluster.create(pod("urgent", 2, priorityClassName=urgent))

        victim = await cluster.until_object(
            kinds.PODS, "victim", "to terminate", lambda found: found["metadata"].get("deletionTimestamp")
        )
        target = condition(victim, "DisruptionTarget")
        assert (target["status"], target["reason"]) == ("True", "PreemptionByScheduler")
        event = await until_event(cluster, "victim", reason="Preempted", type="Normal")
        assert event["note"] == f"Preempted by pod {preemptor['metadata']['uid']} on node {room}"
        assert (await until_refused(cluster, "urgent"))["status"]["nominatedNodeName"] == room

        await cluster.create(pod("squatter", 2))
        await until_refused(cluster, "squatter")
        await delete_pod(cluster, "victim")  # as its kubelet would

        assert node_of(await until_bound(cluster, "urgent")) == room
        assert "deletionTimestamp" not in (await cluster.get(kinds.PODS, "protected"))["metadata"]
