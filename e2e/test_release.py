"""No pod is stranded: `kubectl green release`, the rescue and the uninstall, with a scheduler or none."""

import asyncio
import json
import time

import pytest

from e2e.deferral_steps import GATE, PATIENT, add_zone, annotate, clean_in, window_in
from e2e.device_steps import submit_unsupported_pod
from e2e.release_steps import (
    LEASE,
    all_pods,
    bring_back_the_scheduler,
    defer,
    green_release,
    holder,
    kubectl_release,
)
from e2e.scaling_steps import TIERS, brittle_job, marks_on, replicated, scaler, until_spec
from e2e.steps import (
    add_bare_nodes,
    events_of,
    kueue_gang,
    name_of,
    node_of,
    place,
    until_pinned,
    until_refused,
)
from e2e.test_volumes import add_class, claim_and_pod, local_volume
from green_api import cpusets, names
from green_api.kube import kinds
from green_api.times import format_time
from green_sim.hardware.makes import CLOUD_VM
from green_sim.sandbox.binaries import has_kubernetes
from green_sim.sandbox.cluster import condition
from green_sim.sandbox.manifests import job, manifest, node, pod
from tests.manifests import carbon_policy

THEIRS = {"schedulerName": "default-scheduler", "schedulingGates": [GATE]}
OTHER_GATE = {"name": "example.com/approval"}


@pytest.fixture(autouse=True)
async def scheduler_comes_back(cluster):
    yield
    await bring_back_the_scheduler(cluster)


async def two_nodes_and_a_dirty_grid(cluster):
    await add_bare_nodes(cluster, node("n1", cpus=4), node("n2", cpus=4))
    await add_zone(cluster, clean_in(window_in(3600)))


async def tenant(cluster):
    """Someone who may edit the pods of one namespace, and nothing else."""
    rules = [{"apiGroups": [""], "resources": ["pods"], "verbs": ["get", "list", "patch"]}]
    rbac, role = "rbac.authorization.k8s.io/v1", {"kind": "Role", "name": "pods"}
    subjects = [{"kind": "User", "name": "tenant"}]
    await cluster.create(
        manifest(rbac, "Role", "pods", rules=rules),
        manifest(rbac, "RoleBinding", "pods", roleRef=role, subjects=subjects),
    )
    return cluster.plane.certificate_kubeconfig("tenant", "")


async def test_a_living_scheduler_is_asked_and_not_raced(cluster):
    await two_nodes_and_a_dirty_grid(cluster)
    await defer(cluster, *(pod(name, 1, PATIENT, {"app": name}) for name in ("named", "labelled", "left")))
    await defer(cluster, pod("theirs", 1, PATIENT, **THEIRS))
    await cluster.create(pod("huge", 64))
    await until_refused(cluster, "huge")
    lease = (await cluster.get(kinds.LEASES, LEASE))["spec"]

    named, selected, mistyped, rescue = await asyncio.gather(
        kubectl_release(cluster, "pod/named", "theirs", "huge", "-o", "json"),
        kubectl_release(cluster, "-l", "app=labelled", kubeconfig=await tenant(cluster)),
        kubectl_release(cluster, "left", "lfet"),
        green_release(cluster, "--rescue", "--lookahead=5h"),
    )

    assert (named.status, json.loads(named.output)["scheduler"]) == (1, "running")
    assert named.results == {"named": "Bound", "theirs": "Ungated", "huge": "Pending"}
    assert "Insufficient cpu" in named.pods["huge"]["message"]
    assert (selected.status, selected.output.split()[4:6]) == (0, ["labelled", "Bound"])
    assert mistyped.status == 1
    assert "has no pod lfet" in mistyped.errors
    assert "nothing to do" in rescue.errors
    pods = await all_pods(cluster)
    assert {name for name in pods if node_of(pods[name])} == {"named", "labelled"}
    assert pods["left"]["status"]["reason"] == "CarbonDeferred"
    assert (await cluster.get(kinds.LEASES, LEASE))["spec"]["acquireTime"] == lease["acquireTime"]


@pytest.mark.slow
async def test_after_kill_9_a_release_binds_under_every_hard_rule(cluster):
    await two_nodes_and_a_dirty_grid(cluster)
    await add_class(cluster)
    await place(cluster, pod("resident", 3, nodeSelector={"kubernetes.io/hostname": "n1"}))
    await defer(cluster, pod("deferred", 1, PATIENT, nodeSelector={"kubernetes.io/hostname": "n1"}))
    cluster.scheduler.process.kill()
    on_n2 = {"nodeSelector": {"kubernetes.io/hostname": "n2"}}
    claim, stored = claim_and_pod(cluster, "stored")
    stored["spec"]["containers"][0]["resources"] = {}
    rivals = [pod(f"rival-{number}", 2, PATIENT, schedulingGates=[GATE], **on_n2) for number in range(3)]
    await cluster.create(
        *(local_volume(cluster, "n2"), claim, stored, *rivals),
        *kueue_gang("small", 2, cpus=0),
        *kueue_gang("large", 3, cpus=4),
        pod("theirs", 1, PATIENT, **THEIRS),
        pod("twice", 1, PATIENT, schedulingGates=[GATE, OTHER_GATE]),
    )
    before = await all_pods(cluster)

    rehearsed = await kubectl_release(cluster, "--dry-run", "-o", "json")
    assert await all_pods(cluster) == before
    # Two at once must take turns.
    released, _ = await asyncio.gather(
        kubectl_release(cluster, "-o", "json"), kubectl_release(cluster, *map(name_of, rivals))
    )

    pods = await all_pods(cluster)
    nodes = {name: node_of(each) for name, each in pods.items() if node_of(each)}
    rivals_bound = {name for name in nodes if name.startswith("rival")}
    assert len(rivals_bound) == 2
    assert nodes.keys() - rivals_bound == {"resident", "deferred", "stored", "small-0", "small-1"}
    assert (nodes["deferred"], nodes["stored"]) == ("n1", "n2")
    assert {name: each["node"] for name, each in released.pods.items() if each["node"]} | {
        "resident": "n1"
    } == nodes
    assert sorted(rehearsed.results.values()) == sorted(released.results.values())
    assert (released.status, released.results["theirs"], released.results["twice"]) == (1, "Ungated", "Gated")
    assert "the gang needs room for 3 pods" in released.pods["large-0"]["message"]
    assert condition(pods["large-0"], "PodScheduled")["reason"] == "Unschedulable"
    assert pods["twice"]["spec"]["schedulingGates"] == [OTHER_GATE]
    assert "reason" not in pods["deferred"]["status"]
    assert await holder(cluster) == ""

    await cluster.scheduler.restart()
    assert (await cluster.until_recorded("deferred"))["node"] == "n1"


async def test_one_pod_takes_its_job_along_even_when_the_schedulers_namespace_is_gone(cluster):
    await two_nodes_and_a_dirty_grid(cluster)
    first, second = await defer(cluster, job(pod("train", 1), pods=2, annotations=PATIENT))
    await defer(cluster, pod("left", 1, PATIENT))

    misled = await kubectl_release(cluster, first, "--scheduler-namespace=default")
    await cluster.scheduler.process.stop()
    await cluster.plane.client.delete(kinds.LEASES, LEASE)
    released = await kubectl_release(cluster, first, "--scheduler-namespace=gone", "-o", "json")

    assert misled.status == 1
    assert "add --scheduler-namespace green-system" in misled.errors
    assert (released.status, released.results) == (0, {first: "Bound", second: "Bound"})
    assert not node_of(await cluster.get(kinds.PODS, "left"))
    assert "green-release" in [each["reportingController"] for each in await events_of(cluster, second)]


async def test_the_rescue_starts_what_is_overdue_and_nothing_else(cluster):
    await two_nodes_and_a_dirty_grid(cluster)
    await cluster.configure(carbon_policy("batch", deferral={"maxDelay": "4h"}))
    await defer(cluster, pod("patient", 0.1, PATIENT), pod("planned", 0.1, PATIENT))
    await cluster.create(
        replicated("shrunk", 3), scaler("shrunk", tiers=[{"upToGramsPerKwh": 1, "maxReplicas": 1}])
    )
    await until_spec(cluster, kinds.DEPLOYMENTS, "shrunk", replicas=1)
    await cluster.scheduler.process.stop()
    await annotate(cluster, kinds.PODS, "planned", {names.PLANNED_START: format_time(time.time())})
    await cluster.create(
        pod("plain", 0.1),
        pod("soon", 0.1, {names.MAX_DELAY: "90s"}),
        pod("theirs-soon", 0.1, {names.MAX_DELAY: "90s"}, **THEIRS),
        pod("theirs-patient", 0.1, PATIENT, **THEIRS),
    )
    await cluster.create(job(pod("by-policy", 0.1)))

    await green_release(cluster, "--rescue")

    pods = await all_pods(cluster)
    waiting = {each["metadata"].get("generateName", name) for name, each in pods.items() if not node_of(each)}
    assert waiting == {"patient", "by-policy-", "theirs-soon", "theirs-patient"}
    assert (
        sum(name.startswith("shrunk") and "deletionTimestamp" not in pods[name]["metadata"] for name in pods)
        == 3
    )
    assert "schedulingGates" not in pods["theirs-soon"]["spec"]
    assert pods["theirs-patient"]["spec"]["schedulingGates"] == [GATE]
    assert pods["patient"]["status"]["reason"] == "CarbonDeferred"


@pytest.mark.slow
async def test_an_uninstall_beside_a_living_scheduler_leaves_nothing_of_ours(cluster):
    await cluster.add_node("n1", CLOUD_VM)
    await cluster.until_agents_heard()
    await add_zone(cluster, clean_in(window_in(3600)))
    pinned = await place(cluster, pod("pinned", 1, {names.PINNING: "always"}))
    pin = await until_pinned(cluster, pinned)
    await defer(cluster, pod("ours", 0.1, PATIENT), pod("theirs", 0.1, PATIENT, **THEIRS))
    stop = scaler("held", "Job", tiers=[{"upToGramsPerKwh": 1, "maxReplicas": 0}], minReplicas=0)
    await cluster.create(brittle_job("held", 2, 2), stop, pod("huge", 640))
    unsupported = {"dynamic"} if has_kubernetes("1.34") else set()
    for name in unsupported:
        await submit_unsupported_pod(cluster, name)
        await until_refused(cluster, name, "Unsupported")
    await until_spec(cluster, kinds.JOBS, "held", suspend=True)
    driven = {
        "scaleTargetRef": {"apiVersion": "apps/v1", "kind": "Deployment", "name": "web"},
        "maxReplicas": 9,
    }
    await cluster.create(
        replicated("web", 1), manifest("autoscaling/v2", "HorizontalPodAutoscaler", "web", spec=driven)
    )
    await cluster.create(scaler("web", tiers=TIERS))
    await until_spec(cluster, kinds.AUTOSCALERS, "web", maxReplicas=2)

    ran = await green_release(cluster, "--uninstall")

    cgroup = cluster.nodes["n1"].machine.pods[pinned["metadata"]["uid"]]
    assert cpusets.parse(cgroup.pin) != pin
    assert "no agent" not in ran.errors
    held = await cluster.get(kinds.JOBS, "held")
    assert (held["spec"]["suspend"], marks_on(held)) == (False, {})
    assert (await cluster.get(kinds.AUTOSCALERS, "web"))["spec"]["maxReplicas"] == 9
    pods = await all_pods(cluster)
    assert {name for name in pods if not node_of(pods[name])} == {"theirs", "huge", *unsupported}
    assert sum(name.startswith("held") for name in pods) == 2
    for each in pods.values():
        assert not each["spec"].get("schedulingGates")
        assert not each["status"].get("reason")
        assert not each["metadata"].get("annotations", {}).get(names.CPUS)
    assert "is uninstalled" in condition(pods["huge"], "PodScheduled")["message"]
    assert f"{cluster.namespace}/huge: Pending" in ran.errors
    assert (await holder(cluster)).startswith("green-release")
