"""What `status`, `doctor`, `pause` and `release` make of Kueue's Workloads."""

import contextlib
import re
import time

import pytest

from e2e.plugin_steps import drawn
from green_api import names
from green_api.errors import SetupError
from green_sim.sandbox import manifests
from kubectl_green import installation, release, status
from kubectl_green.doctor.checks import Checkup, check_zones
from kubectl_green.doctor.kueue import check_kueue
from tests.cli.stand_in import lease, serving
from tests.scheduler.kueue_objects import CARBON, GATED_BY, dispatching, setup, workload

READY = {"carbon": "Ready", "multikueue": "Pending"}


@pytest.fixture
async def cluster_of(tmp_path):
    async with contextlib.AsyncExitStack() as stack:
        yield lambda *objects, **server: stack.enter_async_context(
            serving(tmp_path, lease(), *objects, **server)
        )


def minutes(count):
    return int(time.time()) + 60 * count


def job(name, gates=None, **labels):
    made = manifests.job(manifests.pod(name), annotations={GATED_BY: gates} if gates else {})
    labels["kueue.x-k8s.io/queue-name"] = "main"
    made["metadata"] |= {"namespace": "default", "uid": name, "labels": labels}
    return made


def zone_of(*workers):
    spec = {"clusters": [{"name": each} for each in workers], "source": {"fixed": {"gramsPerKwh": 50}}}
    ready = {"type": "Ready", "status": "True", "reason": "InForce", "message": "", "observedGeneration": 0}
    status = {"nodes": 0, "conditions": [ready | {"lastTransitionTime": "2030-01-01T00:00:00Z"}]}
    return manifests.manifest(names.API_VERSION, "GridZone", "far", spec=spec, status=status)


def busy():
    return [
        *setup(),
        dispatching(),
        workload("night", minutes(-10), CARBON, minutes(120) + 30),
        workload("offered", minutes(-3), checks=READY, nominatedClusterNames=["south"]),
        workload("running", minutes(-60), checks={}, conditions=["Admitted"]),
    ]


async def findings(cluster, check=check_kueue):
    now = time.time()
    checkup = Checkup(cluster, None, now, *await installation.find_leader_and_report(cluster, now))
    return [each async for each in check(checkup)]


async def test_status_and_doctor_count_what_waits(cluster_of):
    cluster = await cluster_of(*busy())

    text = drawn(status.draw, await status.gather(cluster))

    tally = "2 Workloads: 1 gated, 1 to be dispatched."
    assert tally in text
    assert re.search(r"default/Job/night +gated +10m.*\(in 2h", text)
    assert re.search(r"default/Job/offered +offered to south +3m", text)
    assert await findings(cluster) == [("ok", tally, None)]
    assert [each.name for each in await installation.find_all_held(cluster)] == ["job-night", "job-offered"]


async def test_a_zone_of_worker_clusters_is_not_expected_to_have_nodes(cluster_of):
    cluster = await cluster_of(*busy(), zone_of("north", "south"))
    found = [*await findings(cluster), *await findings(cluster, check_zones)]
    assert [each.level for each in found] == ["ok", "ok"]


async def test_without_kueue_status_does_not_mention_it(cluster_of):
    cluster = await cluster_of()
    assert "Kueue" not in drawn(status.draw, await status.gather(cluster))
    assert [each.level for each in await findings(cluster)] == ["ok"]


async def test_a_user_who_may_not_list_workloads_gets_the_rest(cluster_of):
    cluster = await cluster_of(*busy(), forbidden=["workloads"])
    assert (await status.gather(cluster)).unseen["kueue"] == "you may not list workloads across the cluster"
    assert await installation.find_all_held(cluster) == []


@pytest.mark.parametrize(
    ("objects", "level", "message", "advice"),
    [
        ([*setup(), workload("a", minutes(-9), CARBON, minutes(-5))], "fault", "Still gated", "release -A"),
        (
            [*setup(), workload("a", minutes(-5), checks={"carbon": "Pending"})],
            "fault",
            "Job/a in",
            "release",
        ),
        ([*setup(), workload("a", minutes(-5), checks=READY)], "fault", "nobody nominates", "`dispatch: {}`"),
        (
            [*setup(connected=()), dispatching(), workload("a", minutes(-5), checks=READY)],
            "fault",
            "nobody nominates",
            "None of their worker clusters",
        ),
        (
            [*setup(lost=["west"]), dispatching()],
            "warning",
            "not connected to west",
            "multikueuecluster west",
        ),
        ([*setup(), dispatching(), zone_of("north", "suoth")], "warning", "lists south,", "spec.clusters"),
        ([*setup(), zone_of("north", "south")], "warning", "has no `dispatch`", "Add `dispatch: {}`"),
        (setup(is_active=False), "fault", "carbon is not Active", "kueue.enabled"),
        ([job("a", CARBON), workload("a", minutes(-5), checks={})], "warning", "gate of default/a", "0.19"),
        (
            [workload("a", minutes(0)) | {"apiVersion": "kueue.x-k8s.io/v1beta1"}],
            "warning",
            "v1beta1",
            "0.19",
        ),
    ],
)
async def test_doctor_says_what_is_wrong(cluster_of, objects, level, message, advice):
    if not any(each["kind"] == "Workload" for each in objects):
        objects = [*objects, workload("queued", minutes(0))]

    [finding] = [each for each in await findings(await cluster_of(*objects)) if each.level != "ok"]

    assert finding.level == level
    assert message in finding.message
    assert advice in finding.advice


@pytest.mark.parametrize(
    ("words", "selector", "results"),
    [
        ([], None, {"Job/night": "Released", "Job/shared": "Gated"}),
        (["job/night"], None, {"Job/night": "Released"}),
        (["workload/job-night"], None, {"Job/night": "Released"}),
        ([], "team=ml", {"Job/shared": "Gated"}),
    ],
)
async def test_release_picks_workloads_by_their_jobs(cluster_of, words, selector, results):
    shared = workload("shared", minutes(-1), f"{CARBON},example.com/budget")
    cluster = await cluster_of(*busy(), shared, job("night"), job("shared", team="ml"))

    answer = await release.run(cluster, release.Query.of(words, selector, "default", False, True))

    assert {each.owner: each.result for each in answer.workloads} == results


@pytest.mark.parametrize("kind", ["Job", "Workload"])
async def test_release_refuses_a_name_that_does_not_exist(cluster_of, kind):
    with pytest.raises(SetupError, match=f"has no {kind} nihgt"):
        await release.run(
            await cluster_of(*busy()), release.Query.of([f"{kind}/nihgt"], None, "default", False, True)
        )
