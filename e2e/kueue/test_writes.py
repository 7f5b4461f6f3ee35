"""Our watches and writes on Kueue's real CRDs, with the shipped rights. The tests play Kueue's part."""

import json

import pytest
from msgspec import convert

from e2e.kueue.rig import install_crds, remove_crds
from e2e.kueue.stand_in import CHECKS, CLUSTER_QUEUES, GATED_BY, VERSION, WORKLOADS, gates_of, is_true
from e2e.kueue.steps import CARBON
from e2e.plugin_steps import green
from green_api import names
from green_api.kube import kinds
from green_api.kube.client import ApiError, Client
from green_api.kube.credentials import Credentials
from green_api.kube.kinds import Kind
from green_api.objects.kueue import KueueWorkload, PodSetUpdate
from green_scheduler.core.model.kueue import AnswerCheck, Nominate
from green_scheduler.operator.writers.kueue_api import KueueApi
from green_sim.sandbox.cluster import sandbox
from green_sim.sandbox.manifests import job, manifest, pod

pytestmark = pytest.mark.slow

OLD_VERSION = "kueue.x-k8s.io/v1beta1"
THEIR_GATE = "example.com/budget"
NOON, ONE = "2026-01-01T12:00:00Z", "2026-01-01T13:00:00Z"
ADMISSION = {"clusterQueue": "main", "podSetAssignments": [{"name": "main", "flavors": {"cpu": "any"}}]}


@pytest.fixture(scope="module")
async def bare():
    """It starts with no CRD of Kueue."""
    async with sandbox() as cluster:
        yield cluster


@pytest.fixture(scope="module")
async def account(bare):
    kubeconfig = await bare.plane.token_kubeconfig(names.NAMESPACE, "green-scheduler")
    async with Client(Credentials(str(kubeconfig)), "green-scheduler") as client:
        yield client


@pytest.fixture
async def cluster(bare):
    if not await bare.get(Kind("apiextensions.k8s.io/v1", "customresourcedefinitions"), f"/{WORKLOADS}"):
        await install_crds(bare.plane)
    return bare


async def until_state(cluster, state):
    async def has_state():
        return await cluster.scheduler.metric("green_scheduler_kueue_state", state=state) == 1

    await cluster.until(f"Kueue to count as {state}", has_state)


async def submit(cluster, name, gates="", version=VERSION):
    """A suspended Job, and its Workload."""
    annotations = {GATED_BY: gates} if gates else {}
    made = job(pod(name), annotations=annotations)
    made["spec"]["suspend"] = True
    [made] = await cluster.create(made)
    owner = {"apiVersion": "batch/v1", "kind": "Job", "name": name, "uid": made["metadata"]["uid"]}
    metadata = {"annotations": annotations, "ownerReferences": [owner | {"controller": True}]}
    spec = {
        "queueName": "main",
        "podSets": [{"name": "main", "count": 1, "template": {"spec": pod(name)["spec"]}}],
    }
    [workload] = await cluster.create(manifest(version, "Workload", name, metadata, spec=spec))
    return convert(workload, KueueWorkload)


def condition(name, status="True", at=NOON):
    return {"type": name, "status": status, "reason": name, "message": "", "lastTransitionTime": at}


def entry(name, state="Pending"):
    return {"name": name, "state": state, "message": "", "lastTransitionTime": NOON}


def reserved(at=NOON):
    checks = [entry("carbon"), entry("multikueue")]
    return {
        "admission": ADMISSION,
        "conditions": [condition("QuotaReserved", at=at)],
        "admissionChecks": checks,
    }


async def apply(cluster, name, status, manager="kueue-admission"):
    """As Kueue writes: whatever it owns and leaves out is deleted."""
    answer = await cluster.plane.client.request(
        "PATCH",
        WORKLOADS.path(f"default/{name}", "status"),
        manifest(VERSION, "Workload", name, status=status),
        params={"fieldManager": manager, "force": "true"},
        content_type="application/apply-patch+yaml",
    )
    return convert(json.loads(answer), KueueWorkload)


async def status_of(cluster, name):
    return (await cluster.get(WORKLOADS, name))["status"]


async def test_kueue_may_come_late_at_another_version_and_go_again(bare):
    await until_state(bare, "Absent")
    await install_crds(bare.plane, OLD_VERSION)
    await until_state(bare, "OtherVersion")

    await submit(bare, "old", CARBON, OLD_VERSION)

    async def has_said_why():
        events = await bare.all(kinds.EVENTS)
        return [
            each
            for each in events
            if (each["reason"], each["regarding"]["kind"]) == ("UnsupportedKueue", "Job")
        ]

    [event] = await bare.until("an event on the Job", has_said_why)
    assert OLD_VERSION in event["note"]
    for kind in (kinds.JOBS, Kind(OLD_VERSION, "workloads")):
        await bare.until_object(kind, "old", "to lose the gate", lambda o: "annotations" not in o["metadata"])
    assert OLD_VERSION in (await green(bare.plane, "doctor")).out

    await remove_crds(bare.plane)
    await until_state(bare, "Absent")
    await install_crds(bare.plane)
    await bare.plane.client.create(
        CHECKS, "", manifest(VERSION, "AdmissionCheck", "late", spec={"controllerName": CARBON})
    )
    await bare.until_object(CHECKS, "/late", "to be Active", lambda found: is_true(found, "Active"))
    await until_state(bare, "Followed")
    await remove_crds(bare.plane)
    await until_state(bare, "Absent")
    assert "Traceback" not in bare.scheduler.process.log()


async def test_only_our_gate_is_lifted(cluster):
    """This Job has not asked to wait, so the scheduler lifts the gate at once."""
    await submit(cluster, "shared", f"{THEIR_GATE}, {CARBON}")

    for kind in (kinds.JOBS, WORKLOADS):
        await cluster.until_object(kind, "shared", "to have one gate", lambda o: gates_of(o) == [THEIR_GATE])


async def test_a_nomination_changes_nothing_else_and_kueue_can_clear_it(cluster, account):
    api, _ = KueueApi(account), await submit(cluster, "sent")
    await apply(cluster, "sent", {"conditions": [condition("Other")]}, "another-controller")
    workload = await apply(cluster, "sent", reserved())
    await api.write(AnswerCheck(workload, "carbon", True, "now"))
    before = await status_of(cluster, "sent")

    await api.write(Nominate(workload, ("south",)))
    await api.write(Nominate(workload, ("north",)))

    assert await status_of(cluster, "sent") == before | {"nominatedClusterNames": ["south", "north"]}
    await apply(cluster, "sent", {}, "another-controller")
    assert [each["type"] for each in (await status_of(cluster, "sent"))["conditions"]] == ["QuotaReserved"]
    admitted = await apply(cluster, "sent", reserved() | {"clusterName": "north"})
    assert (admitted.status.cluster_name, admitted.status.nominated_cluster_names) == ("north", ())
    assert not await api.write(Nominate(workload, ("west",)))


async def test_an_answer_does_not_outlive_an_eviction(cluster, account):
    api, _ = KueueApi(account), await submit(cluster, "evicted")
    first = await apply(cluster, "evicted", reserved())
    steered = AnswerCheck(first, "carbon", True, "", (PodSetUpdate("main", node_selector={"zone": "north"}),))
    await api.write(steered)
    ours, theirs = (await status_of(cluster, "evicted"))["admissionChecks"]
    assert (ours["state"], ours["podSetUpdates"]) == (
        "Ready",
        [{"name": "main", "nodeSelector": {"zone": "north"}}],
    )
    assert theirs == entry("multikueue")

    second = await apply(cluster, "evicted", reserved(ONE))

    assert not await api.write(steered)
    assert not await api.write(Nominate(first, ("north",)))
    assert await api.write(AnswerCheck(second, "carbon", True, ""))
    ours, _ = (await status_of(cluster, "evicted"))["admissionChecks"]
    assert ours["state"] == "Ready"
    assert "podSetUpdates" not in ours


async def test_the_admission_policy_refuses_all_else(cluster, account):
    await submit(cluster, "guarded", THEIR_GATE)
    await apply(cluster, "guarded", reserved())
    theirs = manifest(VERSION, "AdmissionCheck", "theirs", spec={"controllerName": "example.com/other"})
    await cluster.plane.client.create(CHECKS, "", theirs)
    strategy = {"admissionChecksStrategy": {"admissionChecks": [{"name": "theirs"}, {"name": "carbon"}]}}
    await cluster.plane.client.create(
        CLUSTER_QUEUES, "", manifest(VERSION, "ClusterQueue", "q", spec=strategy)
    )
    workload, status = WORKLOADS.path("default/guarded"), WORKLOADS.path("default/guarded", "status")
    retry = [entry("carbon", "Retry"), entry("multikueue")]
    more = {"admissionChecksStrategy": {"admissionChecks": [{"name": "new"}]}}

    for path, patch, why in (
        (
            kinds.JOBS.path("default/guarded"),
            {"metadata": {"annotations": {GATED_BY: None}}},
            "its own admission gate",
        ),
        (workload, {"metadata": {"annotations": {GATED_BY: f"{THEIR_GATE},{CARBON}"}}}, "add none"),
        (workload, {"spec": {"active": False}}, "only the fields"),
        (status, {"status": {"conditions": [condition("Finished")]}}, "only the fields"),
        (status, {"status": {"admissionChecks": retry}}, "only pass an admission check"),
        (status, {"status": {"admissionChecks": [entry("carbon")]}}, "only pass an admission check"),
        (
            CHECKS.path("theirs", "status"),
            {"status": {"conditions": [condition("Active")]}},
            "its own admission checks",
        ),
        (CLUSTER_QUEUES.path("q"), {"spec": {"stopPolicy": "Hold"}}, "only the fields"),
        (CLUSTER_QUEUES.path("q"), {"spec": more}, "only take admission checks out"),
    ):
        with pytest.raises(ApiError, match=why):
            await account.request("PATCH", path, patch, content_type="application/merge-patch+json")

    await KueueApi(account).drop_checks("q", frozenset({"carbon"}))
    kept = (await cluster.get(CLUSTER_QUEUES, "/q"))["spec"]["admissionChecksStrategy"]["admissionChecks"]
    assert kept == [{"name": "theirs"}]
