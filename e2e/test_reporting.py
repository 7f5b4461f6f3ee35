"""What a user sees of a pod: its events, its condition and its PodCarbon."""

from e2e.device_steps import submit_unsupported_pod
from e2e.kernel.needs import needs_kubernetes
from e2e.steps import add_bare_nodes, delete_pod, node_of, place, until_bound, until_event
from green_api import names
from green_api.kube import kinds
from green_sim.hardware.makes import INTEL
from green_sim.sandbox.cluster import condition
from green_sim.sandbox.manifests import RUN_FOR, node, pod


async def until_held(cluster, name):
    return await cluster.until_object(
        kinds.PODS, name, "to be held", lambda one: condition(one, "PodScheduled").get("status") == "False"
    )


async def test_a_pod_that_fits_nowhere_says_why_and_is_bound_once_there_is_room(cluster):
    cordoned = node("cordoned", cpus=64) | {"spec": {"unschedulable": True}}
    await add_bare_nodes(cluster, cordoned, node("small", cpus=2))
    await place(cluster, pod("first", cpus=2))

    await cluster.create(pod("second", cpus=2))

    failure = await until_event(cluster, "second", reason="FailedScheduling", type="Warning")
    tally = "0/2 nodes are available: 1 Insufficient cpu, 1 node(s) were unschedulable."
    assert failure["note"].startswith(tally)
    assert condition(await until_held(cluster, "second"), "PodScheduled")["reason"] == "Unschedulable"
    assert tally in (await cluster.until_recorded("second", "Pending"))["message"]

    await delete_pod(cluster, "first")

    assert node_of(await until_bound(cluster, "second")) == "small"
    success = await until_event(cluster, "second", reason="Scheduled", type="Normal")
    assert success["note"] == f"Successfully assigned {cluster.namespace}/second to small"
    assert (await cluster.until_recorded("second", "Running"))["node"] == "small"


@needs_kubernetes("1.34", "device claims")
async def test_a_pod_that_needs_a_later_kube_scheduler_is_refused_as_unsupported(cluster):
    await add_bare_nodes(cluster, node("n1", cpus=4))

    await submit_unsupported_pod(cluster, "claims")

    held = await until_held(cluster, "claims")
    assert not node_of(held)
    assert condition(held, "PodScheduled")["reason"] == "Unsupported"
    assert "deviceclass.resource.kubernetes.io/" in condition(held, "PodScheduled")["message"]
    assert "Unsupported" in await cluster.plane.kubectl("get", "pods", "--namespace", cluster.namespace)


async def test_another_schedulers_pod_is_left_alone(cluster):
    await add_bare_nodes(cluster, node("n1", cpus=4))

    (theirs,) = await cluster.create(pod("theirs", schedulerName="default-scheduler"))
    await cluster.create(pod("ours"))
    await cluster.until_recorded("ours")

    assert await cluster.get(kinds.PODS, "theirs") == theirs
    assert await cluster.get(kinds.POD_CARBONS, "theirs") is None


async def test_a_pod_carbon_follows_its_pod_and_outlives_it(cluster):
    await cluster.add_node("n1", INTEL)
    await cluster.until_agents_heard()
    key = f"{cluster.namespace}/batch"

    metadata = (await place(cluster, pod("batch", cpus=2)))["metadata"]
    cpus = metadata["annotations"][names.CPUS]

    running = await cluster.until_recorded("batch", "Running")
    assert (running["podUID"], running["node"], running["cpus"]) == (metadata["uid"], "n1", cpus)
    assert "n1" in running["message"]

    await cluster.plane.client.patch(kinds.PODS, key, {"metadata": {"annotations": {RUN_FOR: "0"}}})
    await cluster.until_recorded("batch", "Finished")
    await cluster.plane.kubectl("delete", "pod", "batch", "--namespace", cluster.namespace)

    row = await cluster.plane.kubectl(
        "get", "podcarbon", "batch", "--namespace", cluster.namespace, "--no-headers"
    )
    assert row.split()[:4] == ["batch", "Finished", "n1", cpus]
    assert "ownerReferences" not in (await cluster.get(kinds.POD_CARBONS, "batch"))["metadata"]


async def test_a_running_pod_that_is_deleted_is_finished_and_its_namesake_takes_the_record(cluster):
    await cluster.add_node("n1", INTEL)
    await cluster.create(pod("twin"))
    await cluster.until_object(kinds.PODS, "twin", "to run", lambda one: one["status"]["phase"] == "Running")

    await cluster.plane.kubectl("delete", "pod", "twin", "--namespace", cluster.namespace)
    await cluster.until_recorded("twin", "Finished")
    assert not cluster.nodes["n1"].machine.pods

    (namesake,) = await cluster.create(pod("twin"))
    assert (await cluster.until_recorded("twin", "Running"))["podUID"] == namesake["metadata"]["uid"]
