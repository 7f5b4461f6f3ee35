"""Work waits for the clean window, says so, and can be released."""

import re
import time

import pytest

from e2e.deferral_steps import (
    CLEAN,
    DIRTY,
    FOR_JOBS,
    HOUR,
    MAX_DELAY,
    PATIENT,
    add_grid,
    add_zone,
    annotate,
    bound_at,
    bring_window_near,
    created_at,
    event_reasons,
    planned_start,
    submit,
    until_planned,
    until_pods_of,
    window_in,
)
from e2e.steps import add_bare_nodes, node_of, until_bound, until_event
from green_api import names
from green_api.kube import kinds
from green_api.times import parse_time
from green_sim.sandbox.cluster import condition
from green_sim.sandbox.manifests import job, manifest, node, pod
from tests.manifests import carbon_policy

WORKFLOWS = kinds.Kind("example.com/v1", "workflows")


async def test_a_job_waits_says_so_and_starts_together_in_the_clean_window(cluster):
    far = await add_grid(cluster)
    pods = await submit(cluster, job(pod("train"), pods=3, annotations=PATIENT))
    submitted = created_at(await cluster.get(kinds.JOBS, "train"))

    for name in pods:
        waiting = await until_planned(cluster, name, far.start)
        scheduled = condition(waiting, "PodScheduled")
        assert (scheduled["status"], scheduled["reason"]) == ("False", "CarbonDeferred")
        assert waiting["status"]["reason"] == "CarbonDeferred"
        record = await cluster.until_recorded(name, "Deferred")
        assert parse_time(record["latestStart"]) == submitted + MAX_DELAY
        assert record["expectedSavingPercent"] == 100 * (DIRTY - CLEAN) / DIRTY
        await until_event(cluster, name, reason="CarbonDeferred", type="Normal")
    listing = await cluster.plane.kubectl("get", "pods", "-n", cluster.namespace)
    assert len(re.findall(r"train-\w+ +0/1 +CarbonDeferred ", listing)) == 3

    near = await bring_window_near(cluster)

    starts = [bound_at(await until_bound(cluster, name)) for name in pods]
    assert all(start in near for start in starts)
    assert max(starts) - min(starts) <= 1
    for name in pods:
        # No kubelet runs here to write a status of its own.
        bound = await cluster.until_object(
            kinds.PODS, name, "to lose its reason", lambda found: "reason" not in found["status"]
        )
        assert "message" not in bound["status"]
        assert "reason" not in condition(bound, "PodScheduled")
        assert near.start <= planned_start(bound) <= bound_at(bound) + 1
        assert "Waiting" not in (await cluster.until_recorded(name))["message"]
        await until_event(cluster, name, reason="Scheduled")
        assert await event_reasons(cluster, name) == ["CarbonDeferred", "Scheduled"]


@pytest.mark.parametrize("rise", [0, 1], ids=["flat", "rising"])
async def test_a_series_that_never_falls_delays_nothing(cluster, rise):
    await add_bare_nodes(cluster, node("n1", cpus=100))
    now = time.time()
    await add_zone(cluster, {now + 2 * step: DIRTY + rise * step for step in range(100)})

    pods = await submit(cluster, job(pod("train"), annotations=PATIENT), pod("bare", 1, PATIENT))

    for name in pods:
        assert not planned_start(await until_bound(cluster, name))
        assert "Not deferred, since no cleaner start" in (await cluster.until_recorded(name))["message"]
        await until_event(cluster, name, reason="Scheduled")
        assert await event_reasons(cluster, name) == ["Scheduled"]


@pytest.fixture
async def workflow(cluster):
    """A patient owner of a custom kind, which the scheduler may read."""
    schema = {"openAPIV3Schema": {"type": "object"}}
    spec = {
        "group": WORKFLOWS.group,
        "scope": "Namespaced",
        "names": {"kind": "Workflow", "plural": WORKFLOWS.plural},
        "versions": [{"name": "v1", "served": True, "storage": True, "schema": schema}],
    }
    rbac = "rbac.authorization.k8s.io"
    rule = {"apiGroups": [WORKFLOWS.group], "resources": [WORKFLOWS.plural], "verbs": ["get"]}
    await cluster.create(
        manifest("apiextensions.k8s.io/v1", "CustomResourceDefinition", str(WORKFLOWS), spec=spec),
        manifest(f"{rbac}/v1", "Role", "reader", rules=[rule]),
        manifest(
            f"{rbac}/v1",
            "RoleBinding",
            "reader",
            roleRef={"apiGroup": rbac, "kind": "Role", "name": "reader"},
            subjects=[{"kind": "ServiceAccount", "name": "green-scheduler", "namespace": names.NAMESPACE}],
        ),
    )
    await cluster.plane.until_served(WORKFLOWS.path())
    [owner] = await cluster.create(
        manifest(WORKFLOWS.api_version, "Workflow", "flow", {"annotations": PATIENT})
    )
    reference = {"apiVersion": WORKFLOWS.api_version, "kind": "Workflow", "name": "flow", "controller": True}
    yield reference | {"uid": owner["metadata"]["uid"]}
    await cluster.plane.kubectl("delete", "crd", WORKFLOWS, "--wait=false")


async def test_an_annotation_or_a_policy_releases_a_waiting_pod(cluster, workflow):
    far = await add_grid(cluster)
    by_policy = {"matchLabels": {"team": "a"}}
    await cluster.configure(carbon_policy("team", podSelector=by_policy, deferral=FOR_JOBS))
    step = pod("step")
    step["metadata"]["ownerReferences"] = [workflow]
    control, *released = await submit(
        cluster,
        pod("control", 1, PATIENT),
        pod("bare", 1, PATIENT),
        step,
        job(pod("annotated"), pods=2, annotations=PATIENT),
        job(pod("governed", 1, {names.RUNTIME: "5s"}, {"team": "a"})),
    )
    for name in (control, *released):
        await until_planned(cluster, name, far.start)

    # One at a time, as any of them could make the scheduler look at all the pods again.
    advice = (await cluster.until_recorded("bare", "Deferred"))["message"].partition("now: kubectl ")[2]
    await cluster.plane.kubectl(*advice.split())
    await until_bound(cluster, "bare")
    await annotate(cluster, WORKFLOWS, "flow", {names.MAX_DELAY: "0"})
    await until_bound(cluster, "step")
    await annotate(cluster, kinds.JOBS, "annotated", {names.MAX_DELAY: "0"})
    for name in released[2:4]:
        await until_bound(cluster, name)
    impatient = {"spec": {"deferral": {"maxDelay": "0"}}}
    await cluster.plane.client.patch(kinds.CARBON_POLICIES, f"{cluster.namespace}/team", impatient)

    for name in released:
        assert "Released early" in (await cluster.until_recorded(name))["message"]
        await cluster.until_object(
            kinds.PODS,
            name,
            "to lose its old plan",
            lambda found: planned_start(found) < far.start - HOUR / 2,
        )
    assert not node_of(await cluster.get(kinds.PODS, control))


async def test_the_examples_do_what_they_say(cluster, pytestconfig):
    async def apply(example):
        path = pytestconfig.rootpath / "examples" / example
        await cluster.plane.kubectl("apply", f"--filename={path}", "-n", cluster.namespace)

    await add_bare_nodes(cluster, node("n1", cpus=100))
    await add_zone(cluster, {(clean_from := window_in(HOUR).start): CLEAN})
    await apply("deferred-job.yaml")
    await apply("gated-job.yaml")
    pods = [*await until_pods_of(cluster, "render", 2), *await until_pods_of(cluster, "reindex")]
    for name in pods:
        await until_planned(cluster, name, clean_from)

    await apply("observe.yaml")

    for name in pods[:2]:
        await until_bound(cluster, name)
    await cluster.until_object(
        kinds.PODS, pods[2], "to lose its gate", lambda found: "schedulingGates" not in found["spec"]
    )
