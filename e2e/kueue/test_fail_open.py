"""A pause, the rescue and the uninstall each lift our gates, pass our checks and nominate every cluster."""

import re

import pytest

from e2e.deferral_steps import CLEAN, DIRTY, HOUR, PATIENT, add_grid, clean_in, window_in
from e2e.kueue.stand_in import CLUSTER_QUEUES, GATED_BY, gates_of, is_true
from e2e.kueue.steps import (
    CARBON,
    add_check,
    add_multikueue,
    add_queue,
    add_worker_zone,
    fill,
    gates_given,
    queued_job,
    runs_in,
    until_admitted,
    until_gated,
    until_gating,
    until_nominated,
    until_workload,
)
from e2e.plugin_steps import green
from e2e.release_steps import green_release, kubectl_release
from green_api import names
from green_api.kube import kinds

pytestmark = pytest.mark.slow


def has_quota(workload):
    return is_true(workload, "QuotaReserved") and workload["status"].get("admissionChecks")


async def test_a_pause_lifts_the_gate_and_nominates_every_cluster(cluster, workers):
    await add_multikueue(cluster, workers, {"north": DIRTY + 100})
    await add_worker_zone(cluster, "south", clean_in(far := window_in(HOUR)))
    await fill(workers["south"])
    await until_gating(cluster)
    await cluster.create(queued_job("patient", PATIENT, cpus=0.5), queued_job("nominated", cpus=0.5))
    await until_gated(cluster, "patient", far.start)
    await until_nominated(cluster, "nominated", "south")

    assert (await green(cluster.plane, "pause")).status == 0

    assert [await runs_in(cluster, job) for job in ("patient", "nominated")] == ["north", "north"]
    assert await gates_given(cluster, queued_job("later", PATIENT)) == []


async def test_the_rescue_lifts_a_gate_that_is_due_and_passes_our_check(cluster):
    far = await add_grid(cluster)
    await add_queue(cluster, cpus=9, checks=[await add_check(cluster)])
    await until_gating(cluster)
    await cluster.create(queued_job("patient", PATIENT))
    await until_gated(cluster, "patient", far.start)
    await cluster.scheduler.process.stop()
    await cluster.create(queued_job("due", {GATED_BY: CARBON, names.MAX_DELAY: "1s"}), queued_job("checked"))
    await until_workload(cluster, "checked", "to have quota", has_quota)
    await until_workload(cluster, "due", "to be gated", gates_of)

    await green_release(cluster, "--rescue")

    await until_admitted(cluster, "checked")
    await until_admitted(cluster, "due")
    await until_gated(cluster, "patient", far.start)


@pytest.mark.parametrize("errand", ["--rescue", "--uninstall"])
async def test_work_is_dispatched_without_the_scheduler(cluster, workers, errand):
    await add_multikueue(cluster, workers, {"north": DIRTY, "south": CLEAN})
    await fill(workers["south"])
    await cluster.create(queued_job("nominated", cpus=0.5))
    await until_nominated(cluster, "nominated", "south")
    await cluster.scheduler.process.stop()
    await cluster.create(queued_job("new", cpus=0.5))
    await until_workload(cluster, "new", "to have quota", has_quota)

    await green_release(cluster, errand)

    assert [await runs_in(cluster, job) for job in ("nominated", "new")] == ["north", "north"]


async def test_the_uninstall_lifts_every_gate_and_passes_our_check(cluster):
    far = await add_grid(cluster)
    await add_queue(cluster, cpus=9, checks=[await add_check(cluster)])
    await until_gating(cluster)
    await cluster.create(queued_job("patient", PATIENT))
    await until_gated(cluster, "patient", far.start)

    unseen = queued_job("unseen", {GATED_BY: CARBON})
    del unseen["metadata"]["labels"]  # So it has no Workload, as when Kueue is behind.
    await cluster.create(unseen)

    await green_release(cluster, "--uninstall")

    await until_admitted(cluster, "patient")
    assert not gates_of(await cluster.get(kinds.JOBS, "unseen"))
    assert not gates_of(await cluster.get(kinds.JOBS, "patient"))
    assert is_true(await cluster.get(CLUSTER_QUEUES, f"/{cluster.namespace}"), "Active")
    await cluster.create(queued_job("later"))  # Nobody is left to answer a check.
    await until_admitted(cluster, "later")


@pytest.mark.parametrize("by_name", [False, True])
async def test_a_user_can_release_a_gated_job(cluster, by_name):
    far = await add_grid(cluster)
    await add_queue(cluster, cpus=9)
    await until_gating(cluster)
    await cluster.create(queued_job("patient", PATIENT))
    name = (await until_gated(cluster, "patient", far.start))["metadata"]["name"]

    assert (await kubectl_release(cluster, *[f"workload/{name}"] * by_name)).status == 0

    await until_admitted(cluster, "patient")


async def test_a_release_of_one_job_needs_no_scheduler(cluster):
    far = await add_grid(cluster)
    await add_queue(cluster, cpus=9, checks=[await add_check(cluster)])
    await until_gating(cluster)
    await cluster.create(queued_job("chosen", PATIENT), queued_job("patient", PATIENT))
    for job in ("chosen", "patient"):
        await until_gated(cluster, job, far.start)
    await cluster.scheduler.process.stop()

    ran = await kubectl_release(cluster, "job/chosen")

    assert ran.status == 0
    assert re.search(r"Job/chosen +Released", ran.output)
    await until_admitted(cluster, "chosen")
    await until_gated(cluster, "patient", far.start)
