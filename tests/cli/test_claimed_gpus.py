"""The plugin gives the same answers for GPUs in ResourceSlices as for those of a device plugin."""

from copy import deepcopy

import pytest

from green_api import names
from kubectl_green import explain, top
from kubectl_green.cluster import ForbiddenError
from kubectl_green.consolidate.plan import gather
from kubectl_green.consolidate.trial import Trial
from kubectl_green.snapshot import read_snapshot
from tests.cli import test_estimate_gpus as plain
from tests.cli.stand_in import policy, serving
from tests.cli.test_estimate import cron_job, write_grid
from tests.cli.test_estimate_levers import ZONE, service
from tests.cli.test_explain_workload import pod_of
from tests.gpu_drivers import PLAIN, Translator

ask = plain.ask


def gpu_node(name):
    made = plain.gpu_node()
    made["metadata"]["name"] = name
    return made


def both(*objects):
    return objects, Translator()(*map(deepcopy, objects))


@pytest.mark.parametrize("is_full", [False, True], ids=["in free room", "on a node that is added"])
async def test_estimate_gives_the_same_footprint_and_savings(ask, tmp_path, is_full):
    machine = plain.gpu_node(**{names.REMOVABLE: "true"} if is_full else {})
    nightly = cron_job("nightly", annotations={names.RUNTIME: "1h"})
    nightly["metadata"] |= {"namespace": "ml", "uid": "nightly", "creationTimestamp": "2024-05-01T00:00:00Z"}
    [container] = nightly["spec"]["jobTemplate"]["spec"]["template"]["spec"]["containers"]
    container["resources"]["limits"][PLAIN] = "2"
    grids = [write_grid(tmp_path / "grid.csv")]

    expected, found = [
        await ask(*objects, grids=grids)
        for objects in both(machine, plain.PROFILE, ZONE, *plain.holder("ml", 4 if is_full else 2), nightly)
    ]

    assert expected.lever("power-limits")["savedKgPerYear"] > 0 < expected.lever("defer")["savedKgPerYear"]
    for part in ("cluster", "levers", "together", "workloads"):
        assert found[part] == expected[part]


async def test_top_estimates_the_same_watts(tmp_path):
    rows = []
    for objects in both(plain.gpu_node(), plain.PROFILE, *plain.holder("ml")):
        async with serving(tmp_path, *objects) as cluster:
            found = await top.node_rows(cluster, top.Query()), await top.pod_rows(cluster, "ml", top.Query())
        rows.append([each.items[0].estimate.watts for each in found])

    # The node has 200 W and 25 W for each of two busy CPUs, two cards at 260 W, and two at 50 W.
    assert rows[1] == rows[0] == [250 + 2 * 260 + 2 * 50, 2 * 25 + 2 * 25 + 2 * 260]


@pytest.mark.parametrize(("gpus", "going"), [(2, 2), (3, 1)])
async def test_consolidate_frees_the_same_nodes(tmp_path, gpus, going):
    """Two pods, on two of three nodes with four GPUs each."""
    pool = policy(minNodes=1, headroomPercent=0)
    for objects in both(*map(gpu_node, "abc"), pool, plain.PROFILE, *service("ml", "ab", gpus=gpus)):
        async with serving(tmp_path, *objects) as cluster:
            plan = await gather(cluster, Trial())
        assert sum(each.can_go for pool in plan.pools for each in pool.nodes) == going


async def test_the_right_to_list_devices_is_needed_only_if_a_pod_has_a_claim(tmp_path):
    without, with_claims = both(plain.gpu_node(), *plain.holder("ml"))
    async with serving(tmp_path, *without, forbidden=["resourceslices"]) as cluster:
        assert (await read_snapshot(cluster)).notes == []
    async with serving(tmp_path, *with_claims, forbidden=["resourceslices"]) as cluster:
        with pytest.raises(ForbiddenError, match="you may not list resourceslices"):
            await read_snapshot(cluster)


async def test_a_pod_whose_claim_is_not_made_yet_does_not_blame_the_scheduler(tmp_path):
    pod = pod_of(None, "task", "Pending", resourceClaims=[{"name": "gpu", "resourceClaimTemplateName": "t"}])

    async with serving(tmp_path, pod) as cluster:
        reasons = (await explain.gather(cluster, "default", "task")).reasons

    assert reasons.why == "It waits for Kubernetes to make its ResourceClaims."
