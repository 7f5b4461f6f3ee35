"""The off switch, and the cluster's Observe: each gives back all that we hold, whatever a tenant asks."""

import contextlib
import json

import pytest

from e2e.deferral_steps import GATE, PATIENT, add_running_node, add_zone, clean_in, window_in
from e2e.plugin_steps import green
from e2e.release_steps import all_pods, bring_back_the_scheduler, defer, green_release
from e2e.scaling_steps import TIERS, brittle_job, marks_on, replicated, scaler, until_spec
from e2e.steps import node_of, place, until_bound, until_pinned
from green_api import cpusets, names
from green_api.kube import kinds
from green_api.kube.client import ApiError
from green_sim.sandbox.cluster import condition
from green_sim.sandbox.manifests import manifest, pod
from tests.manifests import carbon_policy

PAUSE = f"{names.NAMESPACE}/green-pause"
CLUSTER_POLICY = f"{names.NAMESPACE}/default"
PINNED = {names.PINNING: "always"}


@pytest.fixture(autouse=True)
async def back_to_work(cluster):
    yield
    for kind, key in ((kinds.CONFIG_MAPS, PAUSE), (kinds.CARBON_POLICIES, CLUSTER_POLICY)):
        with contextlib.suppress(ApiError):
            await cluster.plane.client.delete(kind, key)
    await bring_back_the_scheduler(cluster)


async def hold_one_of_everything(cluster):
    """Returns the pinned pod and its CPUs."""
    await add_running_node(cluster)
    await add_zone(cluster, clean_in(window_in(3600)))
    await cluster.configure(carbon_policy("own", mode="Enforce"))
    pinned = await place(cluster, pod("pinned", 1, PINNED))
    theirs = pod("theirs", 0.1, PATIENT, schedulerName="default-scheduler", schedulingGates=[GATE])
    await defer(cluster, pod("ours", 0.1, PATIENT), theirs)
    target = {"apiVersion": "apps/v1", "kind": "Deployment", "name": "web"}
    await cluster.create(
        brittle_job("held", 2, 2),
        scaler("held", "Job", tiers=[{"upToGramsPerKwh": 1, "maxReplicas": 0}], minReplicas=0),
        replicated("web", 1),
        manifest(
            "autoscaling/v2",
            "HorizontalPodAutoscaler",
            "web",
            spec={"scaleTargetRef": target, "maxReplicas": 9},
        ),
    )
    await cluster.create(scaler("web", tiers=TIERS))
    await until_spec(cluster, kinds.JOBS, "held", suspend=True)
    await until_spec(cluster, kinds.AUTOSCALERS, "web", maxReplicas=2)
    return pinned, await until_pinned(cluster, pinned)


async def still_held(cluster, pinned, pin):
    """Read from the objects and the cgroup, not from the plugin."""
    pods, job = await all_pods(cluster), await cluster.get(kinds.JOBS, "held")
    autoscaler = await cluster.get(kinds.AUTOSCALERS, "web")
    cgroup = cluster.nodes["n1"].machine.pods[pinned["metadata"]["uid"]]
    held = {
        "ours": not node_of(pods["ours"]),
        "theirs": pods["theirs"]["spec"].get("schedulingGates"),
        "pinned": pods["pinned"]["metadata"]["annotations"].get(names.CPUS),
        "cgroup": cpusets.parse(cgroup.pin) == pin,
        "job": job["spec"]["suspend"] or marks_on(job),
        "autoscaler": autoscaler["spec"]["maxReplicas"] != 9,
    }
    return {name for name, is_held in held.items() if is_held}


async def until_nothing_held(cluster, pinned, pin):
    async def is_free():
        return not await still_held(cluster, pinned, pin)

    await cluster.until("everything to be given back", is_free)


async def until_policy(cluster, reason):
    found = await cluster.until_object(
        kinds.CARBON_POLICIES, "own", reason, lambda found: condition(found, "Ready").get("reason") == reason
    )
    return condition(found, "Ready")["message"]


@pytest.mark.slow
async def test_a_pause_gives_everything_back_survives_a_restart_and_ends_on_resume(cluster, plane):
    pinned, pin = await hold_one_of_everything(cluster)
    elsewhere = await green(plane, "release")
    assert "Found no pod that waits for the scheduler in default" in elsewhere.errors
    assert f"Still held in {cluster.namespace}: 2 waiting pods, 2 scaled workloads." in elsewhere.errors

    paused = await green(plane, "pause", "--reason", "incident 42")

    assert paused.status == 0
    assert "Nothing is held." in paused.out
    assert await still_held(cluster, pinned, pin) <= {"cgroup"}  # the agent follows a moment later
    await until_nothing_held(cluster, pinned, pin)
    await until_policy(cluster, "Paused")
    assert await cluster.scheduler.metric("green_scheduler_paused") == 1
    assert "until kubectl green resume: incident 42" in (await green(plane, "status")).out

    await cluster.scheduler.restart()
    later = await place(cluster, pod("later", 0.1, PATIENT | PINNED))
    assert not later["metadata"]["annotations"][names.CPUS]
    assert "paused" in (await cluster.until_recorded("later"))["message"]
    assert not await still_held(cluster, pinned, pin)

    assert (await green(plane, "resume")).out == "Resumed.\n"

    await until_policy(cluster, "InForce")
    await defer(cluster, pod("last", 0.1, PATIENT))
    await until_spec(cluster, kinds.AUTOSCALERS, "web", maxReplicas=2)
    status = json.loads((await green(plane, "status", "-o", "json")).out)
    assert (status["mode"]["name"], status["pause"]) == ("Enforce", None)


@pytest.mark.slow
async def test_a_pause_works_with_no_scheduler_and_the_rescue_keeps_to_it(cluster, plane):
    pinned, pin = await hold_one_of_everything(cluster)
    await cluster.scheduler.process.stop()

    paused = await green(plane, "pause", "-o", "json")

    given = {(each["name"], each["how"]) for each in json.loads(paused.out)["givenBack"]}
    assert paused.status == 0
    assert given >= {("ours", "waiting"), ("theirs", "waiting"), ("pinned", "pinned")}
    assert not await still_held(cluster, pinned, pin)

    await cluster.create(pod("later", 0.1, PATIENT))
    await green_release(cluster, "--rescue")
    assert node_of(await cluster.get(kinds.PODS, "later"))


async def test_a_pause_ends_by_itself_when_its_time_is_up(cluster, plane):
    await add_running_node(cluster)
    await add_zone(cluster, clean_in(window_in(3600)))
    await cluster.configure(carbon_policy("own"))
    await defer(cluster, pod("first", 0.1, PATIENT))

    assert (await green(plane, "pause", "--for", "6s")).status == 0

    await until_bound(cluster, "first")
    await until_policy(cluster, "InForce")
    await defer(cluster, pod("second", 0.1, PATIENT))


async def test_the_clusters_observe_overrules_a_tenants_enforce(cluster, plane):
    pinned, pin = await hold_one_of_everything(cluster)
    observe = carbon_policy("default", mode="Observe")
    observe["metadata"]["namespace"] = names.NAMESPACE

    await cluster.create(observe)

    await until_nothing_held(cluster, pinned, pin)
    assert "limits.enforceNamespaces" in await until_policy(cluster, "PartlyInForce")

    exception = {"spec": {"limits": {"enforceNamespaces": [cluster.namespace]}}}
    await plane.client.patch(kinds.CARBON_POLICIES, CLUSTER_POLICY, exception)
    await until_policy(cluster, "InForce")
    await defer(cluster, pod("later", 0.1, PATIENT))


@pytest.mark.parametrize(
    ("words", "said"),
    [
        (["--for", "2 hours"], "expected a duration"),
        (["--scheduler-name", "gren"], "no scheduler named gren"),
        (["--scheduler-namespace", "default"], "add --scheduler-namespace green-system"),
    ],
)
async def test_a_pause_that_would_stop_nothing_is_refused(cluster, plane, words, said):
    ran = await green(plane, "pause", *words)

    assert ran.status == 1
    assert said in ran.errors
