"""Requests that are refused, and Bindings whose fate the scheduler cannot know."""

import asyncio
import itertools

import pytest

from e2e.faults import strikes
from e2e.faults.steps import add_room, submit, until_exactly_full
from e2e.faults.strikes import binding, refuse
from e2e.steps import kueue_gang, name_of, until_all_bound, until_bound, until_event, until_refused
from green_api.kube import kinds
from green_sim.sandbox.manifests import fixed, grid_zone, pod


@pytest.mark.slow
async def test_429_is_retried_no_sooner_than_retry_after(cluster, proxy):
    await add_room(cluster, nodes=2, cpus=2)
    throttled_bindings = proxy.inject(binding, refuse(429, retry_after=1), times=4)
    throttled_watch = proxy.interrupt(strikes.pod_watch, refuse(429, retry_after=4), times=1)

    await submit(cluster, "batch", 4)

    await until_exactly_full(cluster, 4)
    for fault, seconds in ((throttled_bindings, 1), (throttled_watch, 4)):
        assert len(fault.struck) == fault.times
        for refused in fault.struck:
            same = (call for call in proxy.calls if fault.matches(call) and call.path == refused.path)
            assert next(call.time for call in same if call.time > refused.time) >= refused.time + seconds


async def test_no_write_is_lost_to_the_403s_of_an_api_server_that_is_starting(cluster, proxy):
    def writes_a_status(call):
        return call.path.endswith("/pods/too-large/status")

    def writes_a_record(call):
        return call.path == kinds.POD_CARBONS.path(f"{cluster.namespace}/")

    await add_room(cluster, nodes=1, cpus=1)
    await cluster.until_recorded("probe", "Finished")
    faults = [
        proxy.inject(write, strike, times=1)
        for write in (writes_a_status, writes_a_record)
        for strike in (strikes.hang_up, refuse(403))
    ]

    await cluster.create(pod("too-large", cpus=2))

    await until_refused(cluster, "too-large", saying="Insufficient cpu")
    await cluster.until_recorded("too-large", "Pending")
    assert all(fault.struck for fault in faults)


async def test_5xx_and_lost_answers_on_every_kind_of_request(cluster, proxy):
    async def fail_after_the_write(call):
        await call.deliver()
        return await refuse(504)(call)

    await add_room(cluster, nodes=3, cpus=5)
    turn = itertools.count()
    faults = [
        refuse(500),
        refuse(502),
        refuse(503),
        strikes.hang_up,
        strikes.lose_the_answer,
        fail_after_the_write,
    ]
    on_bindings = [proxy.inject(binding, strike, times=2) for strike in faults]
    on_others = [
        proxy.inject(lambda call: not strikes.watch(call) and next(turn) % 3 == 0, strike, times=2)
        for strike in faults
    ]
    on_watches = proxy.interrupt(strikes.watch, strikes.error_event(500), times=30)

    await submit(cluster, "batch", 15)

    for name, node in (await until_exactly_full(cluster, 15)).items():
        assert (await cluster.until_recorded(name))["node"] == node
        await until_event(cluster, name, reason="Scheduled")
    assert all(fault.struck for fault in (*on_bindings, *on_others, on_watches))
    await cluster.configure(grid_zone("afterwards", fixed(1)))


async def test_a_binding_whose_answer_is_lost_keeps_its_room_while_the_watch_lags(cluster, proxy):
    await add_room(cluster, nodes=1, cpus=1)
    gate = asyncio.Event()

    async def lose_later(call):
        await gate.wait()
        return await strikes.lose_the_answer(call)

    lost = proxy.inject(binding, lose_later, times=1)
    await cluster.create(pod("first"))
    call = await lost.until_struck()
    await cluster.create(pod("rival"))
    await until_refused(cluster, "rival")
    lag = proxy.interrupt(strikes.pod_watch, refuse(503))
    inquiry = proxy.inject(lambda each: each.path.endswith("/pods/first"), refuse(503), times=3)
    gate.set()

    await inquiry.until_struck(3)
    lag.lift()
    assert (await cluster.until_recorded("first"))["node"] == "n1"
    assert call.status == 201
    assert [each for each in proxy.calls if binding(each) and each.time >= call.time] == [call]


async def test_a_binding_that_is_delivered_late_is_void(cluster, proxy):
    await add_room(cluster, nodes=1, cpus=1)
    delayed = proxy.inject(lambda call: call.path.endswith("/first/binding"), strikes.hang_up)
    await cluster.create(pod("first"))
    late = await delayed.until_struck()
    await cluster.create(pod("rival"))
    await until_bound(cluster, "rival")

    await late.deliver()

    assert late.status == 409
    await until_refused(cluster, "first")


async def test_a_gang_member_keeps_its_room_while_its_bindings_fail(cluster, proxy):
    def first_member(call):
        return call.path.endswith("/gang-0/binding")

    async def outdate(call):
        await gate.wait()
        edit = {"metadata": {"annotations": {"edited": str(call.time)}}}
        await cluster.plane.client.patch(kinds.PODS, f"{cluster.namespace}/gang-0", edit)
        return await call.forward()

    await add_room(cluster, nodes=1, cpus=3)
    gate = asyncio.Event()
    outdated = proxy.inject(first_member, outdate, times=2)
    unanswered = proxy.inject(first_member, strikes.hang_up, times=2)
    await cluster.create(*kueue_gang("gang", 3))
    await until_all_bound(cluster, 2)
    await cluster.create(pod("rival"))
    await until_refused(cluster, "rival")
    gate.set()

    assert "rival" not in map(name_of, await until_all_bound(cluster, 3))
    assert [call.status for call in outdated.struck + unanswered.struck] == [409, 409, None, None]
