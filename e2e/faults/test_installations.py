"""Two installations in one cluster, under different names and in different namespaces."""

import asyncio

import pytest

from e2e.deferral_steps import FOR_JOBS, GATE, PATIENT, add_grid, planned_start, submit, until_planned
from e2e.release_steps import run
from e2e.steps import create_namespace, delete_pod, node_of, place
from green_api import names
from green_api.kube import kinds
from green_sim.sandbox.cluster import Cluster
from green_sim.sandbox.control_plane import start_scheduler
from green_sim.sandbox.manifests import job, pod
from tests.manifests import carbon_policy

BRIEF = {names.RUNTIME: "5s"}
BLUE = {"scheduler-name": "blue", "namespace": "blue-system"}


async def versions(cluster, pods):
    """Any write to one of these pods or to its PodCarbon changes them."""
    found = [await cluster.get(kind, name) for name in pods for kind in (kinds.PODS, kinds.POD_CARBONS)]
    return [each["metadata"]["resourceVersion"] for each in found]


async def until_caught_up(cluster, scheduler_name):
    """Writes keep their order, so a scheduler that has recorded a new pod has dealt with the earlier ones."""
    await place(cluster, pod(f"probe-of-{scheduler_name}", schedulerName=scheduler_name))
    await cluster.until_recorded(f"probe-of-{scheduler_name}")
    await delete_pod(cluster, f"probe-of-{scheduler_name}")


@pytest.mark.slow
async def test_neither_installation_touches_the_others_gates_plans_or_records(cluster):
    plane, home = cluster.plane, Cluster(cluster.plane, cluster.scheduler, names.NAMESPACE)
    await add_grid(cluster)
    # Only the first installation's policy lets these wait, so the second would see no reason to.
    await home.configure(carbon_policy("default", deferral=FOR_JOBS))
    gated = pod("gated", annotations=BRIEF, schedulerName="default-scheduler", schedulingGates=[GATE])
    greens = await submit(cluster, job(gated), job(pod("own", annotations=BRIEF)))
    await asyncio.gather(*(until_planned(cluster, name) for name in greens))
    before = await versions(cluster, greens)

    await create_namespace(Cluster(plane, cluster.scheduler, BLUE["namespace"]))
    blue = await start_scheduler(plane, {**BLUE, "kubeconfig": plane.kubeconfig})
    try:
        await blue.until_ready()
        await cluster.create(pod("blues", annotations=PATIENT, schedulerName="blue"))
        await until_planned(cluster, "blues")
        await until_caught_up(cluster, "blue")
        assert await versions(cluster, greens) == before

        blues = await versions(cluster, ["blues"])
        await cluster.scheduler.restart()
        await until_caught_up(cluster, names.SCHEDULER_NAME)
        assert await versions(cluster, ["blues"]) == blues

        await blue.process.stop()
        flags = (f"--{flag}={value}" for flag, value in BLUE.items())
        assert (
            await run("green-release", "--uninstall", f"--kubeconfig={plane.kubeconfig}", *flags)
        ).status == 0
        assert node_of(await cluster.get(kinds.PODS, "blues"))
        waiting = [await cluster.get(kinds.PODS, name) for name in greens]
        assert all(planned_start(each) and each["status"]["reason"] == names.DEFERRED for each in waiting)
        assert waiting[0]["spec"]["schedulingGates"] == [GATE]
    finally:
        blue.process.kill()
        await plane.client.delete(kinds.LEASES, f"{BLUE['namespace']}/")
        await plane.client.delete(kinds.CARBON_POLICIES, f"{names.NAMESPACE}/")
