"""What the scheduler relies on in Kueue. With `GREEN_KUEUE`, this checks the stand-in against Kueue."""

import pytest

from e2e.kueue.stand_in import GATED_BY, WORKLOADS, is_true, key_of
from e2e.kueue.steps import (
    add_multikueue_check,
    add_queue,
    finish,
    nominated,
    queued_job,
    until_admitted,
    until_workload,
    workload_of,
)
from e2e.test_examples import NEED_KUEUE, complaint_about
from green_api.kube import kinds
from green_api.kube.client import ApiError
from green_sim.sandbox.cluster import condition

pytestmark = pytest.mark.slow


async def test_a_gate_holds_no_quota_and_can_only_be_lifted(cluster):
    def gate(job, value):
        patch = {"metadata": {"annotations": {GATED_BY: value}}}
        return cluster.plane.client.patch(kinds.JOBS, f"{cluster.namespace}/{job}", patch)

    def says(reason):
        return lambda found: condition(found, "QuotaReserved").get("reason") == reason

    await add_queue(cluster, cpus=1)
    await cluster.create(queued_job("gated", {GATED_BY: "example.com/approval"}))
    await until_workload(cluster, "gated", "to be gated", says("AdmissionGated"))
    await cluster.create(queued_job("other"))
    await until_admitted(cluster, "other")
    with pytest.raises(ApiError, match="gate"):
        await gate("other", "example.com/approval")

    await gate("gated", None)
    await until_workload(cluster, "gated", "to wait for quota", says("Pending"))
    await finish(cluster, "other")
    await until_admitted(cluster, "gated")


async def test_a_workload_goes_only_where_it_is_nominated(cluster, workers):
    for worker in workers.values():
        await add_queue(worker, cpus=1)
    await add_queue(cluster, cpus=9, checks=[await add_multikueue_check(cluster)])
    await cluster.create(queued_job("train"))

    def awaits_dispatch(found):
        return is_true(found, "QuotaReserved") and found["status"].get("admissionChecks")

    waiting = await until_workload(cluster, "train", "to have quota", awaits_dispatch)
    assert not nominated(waiting), (
        "without `dispatch` in the cluster's policy, the scheduler nominates nothing"
    )
    metadata = {part: waiting["metadata"][part] for part in ("name", "namespace")}
    status = waiting["status"] | {"nominatedClusterNames": ["south"]}
    await cluster.plane.client.request(
        "PATCH",
        WORKLOADS.path(key_of(waiting), "status"),
        {"apiVersion": WORKLOADS.api_version, "kind": "Workload", "metadata": metadata, "status": status},
        params={"fieldManager": "kueue-admission", "force": "true"},
        content_type="application/apply-patch+yaml",
    )

    admitted = await until_admitted(cluster, "train")
    assert (admitted["status"]["clusterName"], nominated(admitted)) == ("south", [])
    assert not await workload_of(workers["north"], "train")
    await finish(workers["south"], "train")
    await until_workload(cluster, "train", "to finish", lambda found: is_true(found, "Finished"))
    assert not await cluster.all(kinds.PODS)


@pytest.mark.parametrize("sample", NEED_KUEUE, ids=lambda sample: sample.place)
async def test_the_manuals_objects_are_accepted(sample, cluster, tmp_path):
    assert await complaint_about(sample, cluster.plane, tmp_path) is None
