"""A gated pod gets its time from us, and its node from its own scheduler."""

import pytest

from e2e.deferral_steps import (
    GATE,
    PATIENT,
    add_grid,
    bound_at,
    bring_window_near,
    event_reasons,
    submit,
    until_planned,
)
from e2e.steps import until_bound, until_event
from green_api import names
from green_api.kube import kinds
from green_sim.sandbox.cluster import condition
from green_sim.sandbox.control_plane import start_kube_scheduler
from green_sim.sandbox.manifests import job, pod

OTHER_GATE = {"name": "example.com/approval"}


@pytest.fixture
async def kube_scheduler(plane):
    process = await start_kube_scheduler(plane)
    yield
    process.kill()


def gated(name, annotations=PATIENT, scheduler="default-scheduler", gates=(GATE,)):
    return pod(name, 1, annotations, schedulerName=scheduler, schedulingGates=gates)


@pytest.mark.usefixtures("kube_scheduler")
async def test_gated_pods_are_bound_in_the_window_each_by_its_own_scheduler(cluster):
    far = await add_grid(cluster)
    theirs = await submit(cluster, gated("theirs"), job(gated("train", {}), pods=2, annotations=PATIENT))
    impatient = await submit(
        cluster, gated("silent", {}), gated("urgent", PATIENT | {names.LATENCY_SENSITIVE: "true"})
    )
    await cluster.create(
        gated("ours", scheduler="green"),
        gated("theirs-twice", gates=(OTHER_GATE, GATE)),
        gated("ours-twice", scheduler="green", gates=(GATE, OTHER_GATE)),
    )
    for name in impatient:
        await until_bound(cluster, name)
    for name in (*theirs, "ours", "theirs-twice", "ours-twice"):
        waiting = await until_planned(cluster, name, far.start)
        assert GATE in waiting["spec"]["schedulingGates"]
        assert waiting["status"]["reason"] == "CarbonDeferred"
        await until_event(cluster, name, reason="CarbonDeferred")

    near = await bring_window_near(cluster)

    for name, scheduler in (dict.fromkeys(theirs, "default-scheduler") | {"ours": "green"}).items():
        assert bound_at(await until_bound(cluster, name)) in near
        await until_event(cluster, name, reason="Scheduled", reportingController=scheduler)
        assert await event_reasons(cluster, name) == ["CarbonDeferred", "Scheduled"]
        assert (await cluster.until_recorded(name))["node"] == "n1"
        await cluster.until_object(
            kinds.PODS, name, "to lose its reason", lambda found: "reason" not in found["status"]
        )

    for name in ("theirs-twice", "ours-twice"):
        left = await cluster.until_object(
            kinds.PODS, name, "to be let go", lambda found: "CarbonDeferred" not in str(found["status"])
        )
        assert left["spec"]["schedulingGates"] == [OTHER_GATE]
        assert condition(left, "PodScheduled")["reason"] == "SchedulingGated"
