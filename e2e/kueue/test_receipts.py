"""What a user of MultiKueue's manager sees of a dispatched Job."""

import json

import pytest

from e2e.deferral_steps import CLEAN, DIRTY
from e2e.kueue.steps import add_multikueue, finish, queued_job, runs_in, workload_of, zone_of
from e2e.plugin_steps import green
from green_api import names
from green_api.kube import kinds

pytestmark = pytest.mark.slow

# A typical CPU adds 3.5 - 0.74 W, by Cloud Carbon Footprint.
KWH_AN_HOUR = 0.00276


async def until_receipt(cluster, job, phase):
    name = (await workload_of(cluster, job))["metadata"]["name"]
    found = await cluster.until_object(
        kinds.POD_CARBONS, name, f"to be {phase}", lambda found: found["status"]["phase"] == phase
    )
    return found["status"]


async def test_a_stated_capacity_spares_the_wait_and_the_saving_outlives_a_restart(cluster, workers):
    async def plugin(*words):
        return (await green(cluster.plane, *words, "-n", cluster.namespace)).out

    await add_multikueue(cluster, workers, {"north": DIRTY, "south": CLEAN})
    room = {"spec": {"clusters": [{"name": "south", "capacity": {"cpu": 1, "memory": "1Ti"}}]}}
    await cluster.plane.client.patch(kinds.GRID_ZONES, south := zone_of(cluster, "south"), room)
    await cluster.until_object(
        kinds.GRID_ZONES,
        south,
        "to be read",
        lambda z: z["status"]["conditions"][0]["observedGeneration"] == 2,
    )
    saving = pytest.approx(KWH_AN_HOUR * (DIRTY - CLEAN) / 2, rel=1e-3)

    for job, worker in (("first", "south"), ("second", "north")):
        await cluster.create(queued_job(job, {names.RUNTIME: "1h"}))
        assert await runs_in(cluster, job) == worker

    assert (await until_receipt(cluster, "first", "Running"))["savedGrams"] == saving
    assert -(await until_receipt(cluster, "second", "Running"))["savedGrams"] == saving
    assert "It would emit less in south" in await plugin("explain", "job/second")

    await cluster.scheduler.restart()
    await finish(workers["south"], "first")

    final = await until_receipt(cluster, "first", "Finished")
    assert 0 < final["savedGrams"] < KWH_AN_HOUR * DIRTY / 10
    assert (await until_receipt(cluster, "second", "Running"))["cluster"] == "north"

    async def reported():
        levers = json.loads(await plugin("report", "-o", "json") or "{}").get("levers", ())
        return [each["savedGrams"] for each in levers if each["lever"] == "dispatch"]

    assert await cluster.until("the saving to be stored", reported) == [
        pytest.approx(final["savedGrams"], rel=0.01)
    ]
