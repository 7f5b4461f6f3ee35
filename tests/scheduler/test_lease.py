"""The lease and the fence that it puts around writes, against a mock API server and a fake clock."""

import asyncio
from types import SimpleNamespace

import pytest

from green_api.errors import SetupError
from green_api.kube import kinds
from green_api.leader_report import LeaderReport, read_report
from green_scheduler.operator.leader import lease as leases
from green_scheduler.operator.leader.lease import LeaderClient, Lease
from green_scheduler.operator.writers.rate_limiter import Latency
from green_sim.sandbox.processes import until
from tests.api.api_server import api_server, running, status

LEASES, CONFIG_MAPS = kinds.LEASES.path("ns/"), kinds.CONFIG_MAPS.path("ns/")


@pytest.fixture
def clock(monkeypatch):
    clock = SimpleNamespace(now=1_900_000_000.0)
    monkeypatch.setattr(leases, "time", SimpleNamespace(time=lambda: clock.now, monotonic=lambda: clock.now))
    monkeypatch.setattr(leases, "LATENCY", Latency())
    monkeypatch.setattr(leases, "_POLL_SECONDS", 0.005)
    monkeypatch.setattr(leases, "_RENEW_SECONDS", 0.005)
    return clock


@pytest.fixture
async def api(tmp_path, clock):
    async with api_server(tmp_path) as (api, client):
        api.client = client
        api.replica = lambda name, **options: Lease(client, "ns", "lease", name, **options)
        api.spec = lambda: api.objects[LEASES]["lease"]["spec"]
        yield api


async def tried(lease):
    await lease.try_acquire()
    return lease


async def test_of_replicas_that_start_together_one_leads(api):
    replicas = await asyncio.gather(*(tried(api.replica(name)) for name in "abcd"))
    assert [name for name, each in zip("abcd", replicas, strict=True) if each.is_held] == [
        api.spec()["holderIdentity"]
    ]


async def test_the_leader_stops_trusting_its_lease_five_seconds_before_a_standby_takes_it(api, clock):
    leader, standby, began = await tried(api.replica("a")), await tried(api.replica("b")), clock.now
    holders = []
    for seconds in (9.9, 10.1, 14.9, 15.1):
        clock.now = began + seconds
        holders.append((leader.is_held, (await tried(standby)).is_held))
    assert holders == [(True, False), (False, False), (False, False), (False, True)]
    assert api.spec()["leaseTransitions"] == 1


async def test_the_times_in_the_lease_count_for_nothing(api):
    spec = {"holderIdentity": "a", "renewTime": "2001-01-01T00:00:00.000000Z", "leaseDurationSeconds": 15}
    api.put(LEASES, "lease", spec=spec)
    assert not (await tried(api.replica("b"))).has_won


async def test_a_missed_renewal_shows_until_the_next_and_the_wait_then_begins_anew(api, clock, monkeypatch):
    monkeypatch.setattr(leases, "_RENEW_SECONDS", 2)
    leader, standby = await tried(api.replica("a")), await tried(api.replica("b"))
    clock.now += 2.5
    assert not (await tried(standby)).is_overdue
    clock.now += 1
    assert (await tried(standby)).is_overdue
    await tried(leader)
    assert not (await tried(standby)).is_overdue
    clock.now += 14
    assert not (await tried(standby)).has_won


async def test_a_released_lease_is_taken_at_once_and_so_is_ones_own_after_a_restart(api):
    leader = await tried(api.replica("a"))
    await leader.release()
    assert not leader.is_held
    assert (await tried(api.replica("b"))).is_held
    assert (await tried(api.replica("b"))).is_held


async def test_a_lease_that_is_deleted_is_waited_out(api, clock):
    await tried(api.replica("a"))
    standby = await tried(api.replica("b"))
    api.delete(LEASES, "lease")
    assert not (await tried(standby)).has_won
    clock.now += 15.1
    assert (await tried(standby)).has_won


async def test_a_leader_outlasts_an_outage_and_writes_nothing_while_it_is_in_doubt(api, clock):
    leader = await tried(api.replica("a"))
    async with running(leader.keep()), LeaderClient(api.client.credentials, "tests", leader) as fenced:
        api.intercept, asked = (
            lambda request: status(503) if "leases" in request.path else None,
            len(api.requests),
        )
        await until("a failed renewal", lambda: len(api.requests) > asked + 1)
        clock.now += 11
        async with running(fenced.create(kinds.CONFIG_MAPS, "ns", {"metadata": {"name": "m"}})) as write:
            await fenced.request("GET", CONFIG_MAPS, params={"limit": "1"})  # reads go on
            assert (leader.has_won, leader.is_held, write.done()) == (True, False, False)
            assert CONFIG_MAPS not in api.objects
            api.intercept = lambda request: None
            await write
    assert "m" in api.objects[CONFIG_MAPS]


async def test_a_write_is_fenced_if_the_lease_runs_out_while_it_waits_for_credentials(
    api, clock, monkeypatch
):
    leader, credentials = await tried(api.replica("a")), api.client.credentials
    renewed, fenced_off = credentials.current, asyncio.Event()

    async def slowly():
        clock.now += 20
        return await renewed()

    async def wait_for_lease(condition):
        fenced_off.set()
        await asyncio.Future()

    monkeypatch.setattr(credentials, "current", slowly)
    monkeypatch.setattr(leader, "until", wait_for_lease)
    async with (
        LeaderClient(credentials, "tests", leader) as fenced,
        running(fenced.create(kinds.CONFIG_MAPS, "ns", {"metadata": {"name": "m"}})) as write,
    ):
        await until("the write to stop or end", lambda: fenced_off.is_set() or write.done())
    assert CONFIG_MAPS not in api.objects


@pytest.mark.parametrize("holder", ["b", "a"], ids=["another", "ours, of a later term"])
async def test_keeping_ends_once_another_has_led(api, holder):
    leader = await tried(api.replica("a"))
    api.put(LEASES, "lease", spec=api.spec() | {"holderIdentity": holder, "acquireTime": "later"})
    await asyncio.wait_for(leader.keep(), 10)
    assert (leader.has_won, leader.is_held, api.spec()["acquireTime"]) == (False, False, "later")


async def test_trust_counts_from_the_start_of_a_slow_renewal_and_the_next_lasts_longer(api, clock):
    def slowly(request):
        clock.now += 8 * (request.method != "GET")

    api.intercept, began = slowly, clock.now
    leader = await tried(api.replica("a"))
    clock.now = began + 10.1
    assert not leader.is_held
    await tried(leader)
    assert api.spec()["leaseDurationSeconds"] == 6 * 8


async def test_each_write_carries_the_leaders_report(api):
    await tried(api.replica("a", report=lambda: LeaderReport(fault="stuck")))
    annotations = api.objects[LEASES]["lease"]["metadata"]["annotations"]
    assert read_report(annotations, api.spec()["renewTime"]).fault == "stuck"


@pytest.mark.parametrize(
    ("code", "advice"), [(403, "helm upgrade"), (404, "the namespace ns does not exist")]
)
async def test_what_only_the_administrator_can_mend_ends_the_process(api, code, advice):
    api.intercept = lambda request: status(code)
    with pytest.raises(SetupError, match=advice):
        await tried(api.replica("a"))
