"""`kubectl green doctor` on clusters that are broken in known ways."""

import asyncio
import contextlib
import json

from e2e.deferral_steps import add_grid
from e2e.plugin_steps import as_admin, green
from e2e.steps import add_bare_nodes, until_refused
from green_api import names
from green_api.kube import kinds
from green_api.times import format_time
from green_sim.sandbox.manifests import grid_zone, manifest, node, pod
from green_sim.sandbox.processes import LOOPBACK, free_port
from kubectl_green.cluster import Cluster
from kubectl_green.doctor.diagnosis import examine


def said(findings, level):
    return {each["check"]: each["message"] for each in findings if each["level"] == level}


@contextlib.asynccontextmanager
async def existing(cluster, kind, key, body):
    """For what no fixture clears away."""
    await cluster.plane.client.create(kind, key.rpartition("/")[0], body)
    try:
        yield
    finally:
        await cluster.plane.client.delete(kind, key, {"gracePeriodSeconds": 0})


async def test_a_sound_cluster_has_no_fault(cluster, plane):
    await add_grid(cluster)

    ran = await green(plane, "doctor")

    assert ran.status == 0
    assert "No agent runs on n1" in ran.out
    assert ran.out.endswith("0 faults, 1 warning.\n")


async def test_each_fault_is_named_with_what_to_do(cluster, plane):
    await add_bare_nodes(cluster, node("mute", cpus=1, agent_url=f"http://{LOOPBACK}:{free_port()}"))
    [zone, _] = await cluster.create(grid_zone("lost", {"configMap": {"name": "absent"}}), pod("huge", 9))
    await asyncio.gather(cluster.until_ready(zone, "False"), until_refused(cluster, "huge"))
    hook = {
        "name": "defer.green-scheduler.io",
        "admissionReviewVersions": ["v1"],
        "sideEffects": "None",
        "clientConfig": {"service": {"namespace": names.NAMESPACE, "name": "absent"}},
    }
    powerless = pod("powerless", labels={"app.kubernetes.io/name": "green-scheduler"}, schedulerName="none")

    async with (
        existing(
            cluster, kinds.MUTATING_WEBHOOKS, "closed", {"metadata": {"name": "closed"}, "webhooks": [hook]}
        ),
        existing(cluster, kinds.PODS, f"{names.NAMESPACE}/powerless", powerless),
    ):
        ran = await green(plane, "doctor", "-o", "json")

    findings = json.loads(ran.out)["findings"]
    faults, warnings = said(findings, "fault"), said(findings, "warning")
    assert ran.status == 1
    assert faults.keys() == {"Zones", "Nodes", "Webhook", "RBAC"}
    assert "absent" in faults["Zones"]
    assert "No reading from mute" in faults["Nodes"]
    assert "failurePolicy is Fail" in faults["Webhook"]
    assert "green-system/default may not list nodes" in faults["RBAC"]
    assert warnings["Pods"] == f"Unschedulable: {cluster.namespace}/huge."
    assert all(each["advice"] for each in findings if each["level"] in ("fault", "warning"))


async def test_a_dead_scheduler_of_another_release_and_its_overdue_pod(cluster, plane):
    now = await as_admin(plane).now()
    spec = {
        "holderIdentity": "a_1",
        "leaseDurationSeconds": 15,
        "renewTime": format_time(now - 600, "microseconds"),
    }
    old = {"annotations": {names.RELEASE: "0.0.1"}}
    await cluster.create(
        manifest(kinds.LEASES.api_version, "Lease", "dead-scheduler", old, spec=spec),
        pod("late", 1, {names.PLANNED_START: format_time(now - 300)}, schedulerName="dead"),
    )
    waiting = {"conditions": [{"type": "PodScheduled", "status": "False", "reason": names.DEFERRED}]}
    await plane.client.patch(kinds.PODS, f"{cluster.namespace}/late", {"status": waiting}, "status")

    diagnosis = await examine(Cluster(plane.client, cluster.namespace, "dead"), None)

    found = {(each.check, each.level): each.message for each in diagnosis.findings}
    assert not diagnosis.healthy
    assert found["Scheduler", "fault"].startswith("No replica has led for 10m")
    assert found["Versions", "warning"].endswith("the scheduler 0.0.1.")
    assert found["Pods", "fault"] == f"Past the planned start: {cluster.namespace}/late."
