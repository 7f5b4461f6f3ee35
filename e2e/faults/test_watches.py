"""Watches that expire, fail or fall silent."""

import asyncio

import aiohttp
import pytest

from e2e.faults import strikes
from e2e.faults.steps import add_room, intruder, submit, until_exactly_full, until_healthy, until_zone_is_gone
from e2e.faults.strikes import error_event, hold_until, pod_list, pod_watch, refuse, zone_watch
from e2e.steps import delete_pod, node_of, place, until_all_bound, until_refused
from green_api.kube import kinds
from green_sim.sandbox.manifests import fixed, grid_zone, pod
from green_sim.sandbox.processes import until


def later_page(call):
    return pod_list(call) and call.query["continue"]


@pytest.mark.parametrize("expire", [refuse(410), error_event(410)], ids=["status", "event"])
async def test_410_with_changes_and_deletions_in_the_gap(cluster, proxy, expire):
    await add_room(cluster, nodes=2, cpus=3)
    await submit(cluster, "old", 3)
    await until_all_bound(cluster, 3)
    await cluster.configure(grid_zone("doomed", fixed(1)), edited := grid_zone("edited", fixed(1)))

    gap = proxy.interrupt(strikes.watch, refuse(503))
    await delete_pod(cluster, "old-0")
    await delete_pod(cluster, "old-1")
    await cluster.create(pod("old-1"), intruder("x-1", on="n1"), intruder("x-2", on="n2"))
    await submit(cluster, "new", 2)
    await cluster.plane.client.delete(kinds.GRID_ZONES, "doomed")
    await cluster.plane.client.patch(kinds.GRID_ZONES, "edited", {"spec": {"source": fixed(2)}})
    expiries = [proxy.inject(watch, expire, times=1) for watch in (pod_watch, zone_watch)]
    gap.lift()

    await until_exactly_full(cluster, 6)
    await until_zone_is_gone(cluster, "doomed")
    assert (await cluster.until_ready(edited))["status"]["gramsPerKwh"] == 2
    assert all(expiry.struck for expiry in expiries)
    await cluster.configure(grid_zone("afterwards", fixed(3)))
    assert await cluster.scheduler.get("/healthz")


async def test_pods_come_and_go_during_a_relist_of_several_pages(cluster, proxy):
    await add_room(cluster, nodes=2, cpus=4)
    await submit(cluster, "old", 6)
    await until_all_bound(cluster, 6)

    gate = asyncio.Event()
    second_page = proxy.inject(later_page, hold_until(gate), times=1)
    proxy.inject(pod_list, strikes.in_pages_of_two)
    (stream,) = await until("the watch", lambda: proxy.open_calls(lambda c: pod_watch(c) and c.response))
    await stream.response.write(strikes.error_line(410))
    await second_page.until_struck()
    await delete_pod(cluster, "old-5")  # the page that is held back still has it
    assert node_of(await place(cluster, pod("meanwhile")))
    gate.set()

    await until("the last page", lambda: not proxy.open_calls(later_page))
    await submit(cluster, "new", 2)
    await until_exactly_full(cluster, 8)


async def test_after_an_outage_no_pod_is_placed_before_the_last_page(cluster, proxy):
    await add_room(cluster, nodes=1, cpus=3)
    gap = proxy.interrupt(pod_watch, refuse(503))
    await gap.until_struck()
    await cluster.create(*(intruder(f"x-{number}", on="n1") for number in range(3)))

    async def slowly(call):
        await cluster.create(pod("meanwhile"))
        await asyncio.sleep(1)  # the fault itself: a slow page
        return await call.forward()

    second_page = proxy.inject(later_page, slowly, times=1)
    proxy.inject(pod_list, strikes.in_pages_of_two)
    proxy.inject(pod_watch, error_event(410), times=1)
    gap.lift()

    await second_page.until_struck()
    await until_refused(cluster, "meanwhile")


@pytest.mark.slow
async def test_a_silent_watch_is_replaced(cluster, proxy):
    await add_room(cluster, nodes=2, cpus=2)
    silenced = await until("the pod watch", lambda: proxy.open_calls(pod_watch))
    for call in silenced + proxy.open_calls(zone_watch):
        call.muted = True

    await submit(cluster, "unheard", 4)
    await cluster.configure(grid_zone("unheard", fixed(1)))

    await until_exactly_full(cluster, 4)
    assert not set(silenced) & set(proxy.open_calls(pod_watch))
    assert await cluster.scheduler.get("/healthz")


@pytest.mark.slow
@pytest.mark.parametrize(
    ("watch", "death", "complaint"),
    [
        pytest.param(pod_watch, strikes.fall_silent, "the watch of pods", id="pods"),
        pytest.param(strikes.zones, refuse(400), "kopf", id="kopf"),
    ],
)
async def test_healthz_fails_while_a_watch_is_dead(cluster, proxy, watch, death, complaint):
    async def failure():
        async with aiohttp.request("GET", f"{cluster.scheduler.url}/healthz") as answer:
            return answer.status == 503 and await answer.text()

    await add_room(cluster, nodes=2, cpus=2)
    fault = proxy.interrupt(watch, death)
    await submit(cluster, "batch", 4)

    assert complaint in await until("/healthz to fail", failure, seconds=70)
    fault.lift()

    await until_healthy(cluster.scheduler)
    await until_exactly_full(cluster, 4)
    await cluster.configure(grid_zone("afterwards", fixed(1)))
