"""The scheduler as MultiKueue's dispatcher, with two workers that each have room for one Job."""

import pytest

from e2e.deferral_steps import CLEAN, DIRTY, HOUR, PATIENT, clean_in, window_in
from e2e.kueue.stand_in import CLUSTER_QUEUES, CLUSTERS, is_true
from e2e.kueue.steps import (
    add_multikueue,
    add_worker_zone,
    fill,
    finish,
    nominated,
    queued_job,
    runs_in,
    since,
    until_admitted,
    until_gated,
    until_gating,
    until_nominated,
    until_workload,
    workload_of,
    zone_of,
)
from green_api import names
from green_api.kube import kinds

pytestmark = pytest.mark.slow

# The cleaner one is neither the first in the MultiKueueConfig nor the first by name.
SOUTH_IS_CLEANER = {"north": DIRTY, "south": CLEAN}
AN_HOUR = {names.RUNTIME: "1h"}


async def until_receipt(cluster, job, holds=lambda status: True):
    async def found():
        owned = (each for each in await cluster.all(kinds.POD_CARBONS) if job in each["metadata"]["name"])
        return next((each["status"] for each in owned if holds(each["status"])), None)

    return await cluster.until(f"a receipt for {job}", found)


async def test_the_cleanest_cluster_gets_the_job_and_the_receipt_says_so(cluster, workers):
    await add_multikueue(cluster, workers, SOUTH_IS_CLEANER)

    await cluster.create(queued_job("train", AN_HOUR))

    assert await runs_in(cluster, "train") == "south"
    assert not await workload_of(workers["north"], "train")
    receipt = await until_receipt(cluster, "train", lambda status: status["phase"] == "Running")
    mean = (DIRTY + CLEAN) / 2
    assert (receipt["cluster"], receipt["source"]) == ("south", "Estimated")
    assert receipt["savedGrams"] / receipt["baselineGrams"] == pytest.approx((mean - CLEAN) / mean, rel=0.01)
    await finish(workers["south"], "train")
    await until_receipt(cluster, "train", lambda status: status["phase"] == "Finished")


async def test_the_next_cluster_is_added_when_the_cleanest_is_full(cluster, workers):
    await add_multikueue(cluster, workers, SOUTH_IS_CLEANER, next_cluster_after="5s")
    await fill(workers["south"])

    await cluster.create(queued_job("train", AN_HOUR))

    waiting = await until_nominated(cluster, "train", "south")
    admitted = await until_admitted(cluster, "train")
    assert admitted["status"]["clusterName"] == "north"
    assert since(admitted, "Admitted") >= since(waiting, "QuotaReserved") + 5


async def test_a_nomination_outlives_the_scheduler_and_the_next_cluster_still_comes(cluster, workers):
    await add_multikueue(cluster, workers, SOUTH_IS_CLEANER)
    await fill(workers["south"])
    await cluster.create(queued_job("train", AN_HOUR))
    await until_nominated(cluster, "train", "south")
    copy = await until_workload(workers["south"], "train", "to be copied", bool)

    cluster.scheduler.process.kill()
    await cluster.create(queued_job("meanwhile", AN_HOUR))
    await cluster.scheduler.restart()

    await until_nominated(cluster, "meanwhile", "south")
    assert nominated(await workload_of(cluster, "train")) == ["south"]
    assert (await workload_of(workers["south"], "train"))["metadata"]["uid"] == copy["metadata"]["uid"]
    await cluster.plane.client.delete(
        kinds.JOBS, f"{cluster.namespace}/meanwhile", {"propagationPolicy": "Background"}
    )
    sooner = {"spec": {"dispatch": {"nextClusterAfter": "1s"}}}
    await cluster.plane.client.patch(kinds.CARBON_POLICIES, f"{names.NAMESPACE}/default", sooner)
    assert await runs_in(cluster, "train") == "north"


async def test_the_cluster_and_the_hour_are_chosen_together(cluster, workers):
    """The south is cleaner now, but the north will be cleaner still."""
    await add_multikueue(cluster, workers, {"south": 300})
    await add_worker_zone(cluster, "north", clean_in(far := window_in(HOUR)))
    await until_gating(cluster)

    await cluster.create(queued_job("patient", PATIENT), queued_job("urgent"))

    assert await runs_in(cluster, "urgent") == "south"
    await finish(workers["south"], "urgent")
    await until_gated(cluster, "patient", far.start)
    await add_worker_zone(cluster, "north", clean_in(near := window_in(5)))
    admitted = await until_admitted(cluster, "patient")
    assert admitted["status"]["clusterName"] == "north"
    assert since(admitted, "Admitted") in near


async def test_a_job_stays_with_its_data_if_moving_that_would_cost_more(cluster, workers):
    """A million gigabytes take 1,000 kWh to move, and the run itself far less than one."""
    await add_multikueue(cluster, workers, SOUTH_IS_CLEANER)
    data = {names.DATA_GIGABYTES: "1000000", names.DATA_ZONE: zone_of(cluster, "north")}

    await cluster.create(queued_job("train", AN_HOUR | data))

    assert await runs_in(cluster, "train") == "north"


async def test_without_grid_data_every_cluster_is_nominated(cluster, workers):
    await add_multikueue(cluster, workers)
    for worker in workers.values():
        await fill(worker)

    await cluster.create(queued_job("train"))

    await until_nominated(cluster, "train", "north", "south")


async def test_an_evicted_job_is_dispatched_afresh(cluster, workers):
    """It drains the queue, since Kueue 0.19.2 never frees a running Workload that is deactivated."""

    async def set_stop_policy(policy):
        await cluster.plane.client.patch(CLUSTER_QUEUES, cluster.namespace, {"spec": {"stopPolicy": policy}})

    await add_multikueue(cluster, workers, SOUTH_IS_CLEANER)
    await cluster.create(queued_job("train", AN_HOUR))
    assert await runs_in(cluster, "train") == "south"
    await cluster.until_object(kinds.JOBS, "train", "to run", lambda job: job["status"].get("active"))

    await set_stop_policy("HoldAndDrain")
    evicted = await until_workload(
        cluster, "train", "to lose its quota", lambda w: not is_true(w, "QuotaReserved")
    )
    await add_worker_zone(cluster, "north", {since(evicted, "Evicted") - 60: 10})
    await cluster.until_object(
        kinds.GRID_ZONES,
        zone_of(cluster, "north"),
        "to be clean",
        lambda zone: zone["status"]["gramsPerKwh"] == 10,
    )
    await set_stop_policy("None")

    assert await runs_in(cluster, "train") == "north"


async def test_a_lost_worker_is_passed_over_at_once(cluster, workers):
    def until_south(is_active):
        return cluster.until_object(
            CLUSTERS,
            "/south",
            f"to be Active={is_active}",
            lambda found: is_true(found, "Active") == is_active,
        )

    await add_multikueue(cluster, workers, SOUTH_IS_CLEANER)
    await fill(south := workers["south"])
    await cluster.create(queued_job("waiting", AN_HOUR, cpus=0.5))
    await until_nominated(cluster, "waiting", "south")

    south.plane.api_server.kill()
    try:
        await until_south(False)
        await cluster.create(queued_job("later", AN_HOUR, cpus=0.5))

        assert [await runs_in(cluster, job) for job in ("waiting", "later")] == ["north", "north"]
    finally:
        south.plane.api_server.start()
        await south.plane.until_served("/readyz")
        await until_south(True)
