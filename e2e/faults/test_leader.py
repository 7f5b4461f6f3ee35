"""A leader whose API server is slow, and one that holds the Lease but does not do its work."""

import asyncio
import json
import time
from functools import partial
from pathlib import Path

import aiohttp
import pytest

from e2e.deferral_steps import GATE
from e2e.faults import strikes
from e2e.faults.steps import add_room, submit, until_exactly_full
from e2e.plugin_steps import green
from e2e.release_steps import LEASE, green_release
from e2e.steps import node_of, place, until_all_bound, until_bound
from green_api import names
from green_api.kube import kinds
from green_api.times import format_time
from green_sim.sandbox.control_plane import SCHEDULER, Program, executable
from green_sim.sandbox.manifests import fixed, grid_zone, pod
from green_sim.sandbox.processes import LOOPBACK, free_port, until

pytestmark = pytest.mark.slow


async def term_of(cluster):
    spec = (await cluster.get(kinds.LEASES, LEASE))["spec"]
    return spec["holderIdentity"], spec["acquireTime"]


async def test_with_a_slow_api_server_it_starts_binds_and_keeps_its_lease(cluster, proxy):
    seconds = 2.2

    async def slowly(call):
        await asyncio.sleep(seconds)  # the fault itself
        return await call.forward()

    await add_room(cluster, nodes=1, cpus=45)
    proxy.inject(strikes.anything, slowly)
    await submit(cluster, "batch", 40)
    await cluster.scheduler.restart()
    await until_all_bound(cluster, 40)
    term = await term_of(cluster)

    seconds = (
        6  # more than a request for the lease may take at first, and over half of what it is trusted for
    )
    await cluster.until_object(
        kinds.LEASES, LEASE, "to last longer", lambda lease: lease["spec"]["leaseDurationSeconds"] > 30
    )
    await submit(cluster, "slower", 5)
    await until_all_bound(cluster, 45)

    assert await term_of(cluster) == term
    assert await cluster.scheduler.get("/healthz")
    assert not any("dryRun" in call.query for call in proxy.calls), "slowness was taken for a hanging webhook"


async def test_a_leader_that_cannot_bind_says_so_and_the_rescue_takes_over(cluster, proxy):
    async def complaint():
        async with aiohttp.request("GET", f"{cluster.scheduler.url}/healthz") as answer:
            return answer.status == 503 and await answer.text()

    async def is_on_the_lease():
        annotations = (await cluster.get(kinds.LEASES, LEASE))["metadata"]["annotations"]
        return "fault" in json.loads(annotations[f"{names.PREFIX}leader-report"])

    await add_room(cluster, nodes=1, cpus=3)
    broken = proxy.inject(strikes.binding, strikes.refuse(503))
    await submit(cluster, "batch", 2)

    assert "no Binding has passed" in await until("/healthz to fail", complaint)
    assert await cluster.scheduler.metric("green_scheduler_stuck")
    await until("the leader's report", is_on_the_lease)
    assert "is stuck" in (await green(cluster.plane, "doctor")).out
    assert "which is stuck" in (await green_release(cluster, "--rescue")).errors
    assert all(map(node_of, await cluster.all(kinds.PODS)))

    broken.lift()
    await submit(cluster, "afterwards", 1)
    await until_exactly_full(cluster, 3)


async def test_a_holder_that_only_renews_the_lease_is_judged_by_its_pods(cluster):
    async def renew():
        lease = await cluster.get(kinds.LEASES, LEASE)
        while lease["spec"]["holderIdentity"] == "zombie":
            patch = {"spec": {"renewTime": format_time(time.time(), "microseconds")}}
            lease = json.loads(await cluster.plane.client.patch(kinds.LEASES, LEASE, patch))
            await asyncio.sleep(0.5)

    async def plan(start):
        waiting = {"conditions": [{"type": "PodScheduled", "status": "False", "reason": names.DEFERRED}]}
        patch = {"metadata": {"annotations": {names.PLANNED_START: format_time(start)}}, "status": waiting}
        await cluster.plane.client.patch(kinds.PODS, f"{cluster.namespace}/planned", patch, "status")

    await add_room(cluster, nodes=1, cpus=1)
    await cluster.scheduler.process.stop()
    zombie = {"spec": {"holderIdentity": "zombie", "leaseDurationSeconds": 5}}
    await cluster.plane.client.patch(kinds.LEASES, LEASE, zombie)
    renewing = asyncio.create_task(renew())
    await cluster.create(pod("planned"))

    await plan(time.time() + 3600)
    assert "nothing to do" in (await green_release(cluster, "--rescue")).errors

    await plan(time.time() - 60)
    await green_release(cluster, "--rescue")
    await renewing
    assert node_of(await cluster.get(kinds.PODS, "planned"))


async def test_a_bug_in_a_decision_a_write_or_a_task_ends_nothing(cluster, plane, kubeconfig):
    await add_room(cluster, nodes=1, cpus=2)
    await cluster.scheduler.process.stop()
    address = f"{LOOPBACK}:{free_port()}"
    command = [executable(SCHEDULER), f"--kubeconfig={kubeconfig}", f"--listen={address}"]
    process = plane.spawn("defective", command, {"PYTHONPATH": str(Path(__file__).parent / "defective")})
    cluster.scheduler = Program(process, f"http://{address}")
    try:
        await cluster.create(pod("poison"), pod("poison-gated", schedulingGates=[GATE]))
        await until_bound(cluster, "poison")

        await place(cluster, pod("sound"))
        await cluster.until_recorded("sound")
        await cluster.configure(grid_zone("afterwards", fixed(1)))  # the task that writes its status is back

        for where in ("decision", "write", "task"):
            await until(
                where, partial(cluster.scheduler.metric, "green_scheduler_defects_total", where=where)
            )
        assert process.log().count("\nZeroDivisionError") == 1
        assert "met a defect" in (await green(plane, "doctor")).out
        assert await cluster.scheduler.get("/healthz")
    finally:
        process.kill()
