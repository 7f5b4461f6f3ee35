"""Plans, windows and learned run times live in the cluster, so `kill -9` loses none."""

import base64
import time
import zlib

from e2e.deferral_steps import (
    DIRTY,
    GATE,
    HOUR,
    MAX_DELAY,
    PATIENT,
    add_running_node,
    add_zone,
    bound_at,
    clean_in,
    created_at,
    event_reasons,
    forecast,
    planned_start,
    submit,
    until_planned,
    window_in,
)
from e2e.steps import add_bare_nodes, until_bound, until_event
from green_api import names
from green_api.kube import kinds
from green_api.times import format_time, parse_time
from green_sim.sandbox.manifests import RUN_FOR, job, node, pod
from green_sim.sandbox.processes import until

MIDDLING = 300  # g/kWh


async def test_kill_9_loses_no_plan_restarts_no_window_and_rewrites_nothing(cluster):
    async def as_stored():
        return [await cluster.get(kind, name) for name in pods for kind in (kinds.PODS, kinds.POD_CARBONS)]

    far, dip = window_in(HOUR), window_in(HOUR / 4)
    await add_bare_nodes(cluster, node("n1", cpus=100))
    await add_zone(cluster, {dip.start: MIDDLING, dip.stop: DIRTY} | clean_in(far))
    gated = pod("gated", 1, PATIENT, schedulerName="default-scheduler", schedulingGates=[GATE])
    pods = await submit(cluster, pod("bare", 1, PATIENT), gated, job(pod("train"), 2, PATIENT))
    await cluster.create(pod("due", 1, PATIENT | {names.MAX_DELAY: "30m"}))
    for name in pods:
        await until_planned(cluster, name, far.start)
        await until_event(cluster, name, reason="CarbonDeferred")
    await until_planned(cluster, "due", dip.start)
    before = await as_stored()

    # One pod's start passes while there is no scheduler.
    dip = window_in(3)
    await forecast(cluster, {dip.start: MIDDLING, dip.stop: DIRTY} | clean_in(far))
    await cluster.until_object(kinds.PODS, "due", "to move", lambda found: planned_start(found) < dip.stop)
    cluster.scheduler.process.kill()
    await until("its start to pass", lambda: time.time() > dip.start)
    await cluster.scheduler.restart()

    assert bound_at(await until_bound(cluster, "due")) in dip
    # Writes keep their order, so once a later pod has had its own there are none to come for these.
    await cluster.create(pod("later", 1, PATIENT))
    await until_planned(cluster, "later", far.start)
    await until_event(cluster, "later", reason="CarbonDeferred")
    assert await as_stored() == before

    # A new plan shows the window as the new process sees it.
    await forecast(cluster, clean_in(further := window_in(2 * HOUR)))
    for name in pods:
        waiting = await until_planned(cluster, name, further.start)
        submitted = await cluster.get(kinds.JOBS, "train") if name.startswith("train") else waiting
        record = await cluster.until_recorded(name, "Deferred")
        assert parse_time(record["latestStart"]) == created_at(submitted) + MAX_DELAY
        assert await event_reasons(cluster, name) == ["CarbonDeferred"]


async def test_a_learned_run_time_outlives_its_jobs_and_the_scheduler(cluster):
    def is_learned(stored):
        packed = base64.b64decode(stored["binaryData"]["packed"])
        return f"{cluster.namespace}/Job/report".encode() in zlib.decompress(packed)

    await add_running_node(cluster)
    await add_zone(cluster, clean_in(window := window_in(HOUR / 4)))
    [first] = await submit(cluster, job(pod("report", 1, {RUN_FOR: "1s"})))
    await cluster.until_object(kinds.CONFIG_MAPS, f"{names.NAMESPACE}/green-runs", "to hold it", is_learned)
    await cluster.plane.client.delete(
        kinds.JOBS, f"{cluster.namespace}/report", {"propagationPolicy": "Background"}
    )
    await until("its pod to go", lambda: is_gone(cluster, first))

    await cluster.scheduler.restart()

    # Too soon for a run of an hour, which is what an unknown one is taken for.
    deadline = {names.DEADLINE: format_time(time.time() + HOUR / 2)}
    known, unknown = await submit(cluster, job(pod("report", 1, deadline)), job(pod("stranger", 1, deadline)))
    await until_planned(cluster, known, window.start)
    assert "its deadline allows no more waiting" in (await cluster.until_recorded(unknown))["message"]


async def is_gone(cluster, name):
    return await cluster.get(kinds.PODS, name) is None
