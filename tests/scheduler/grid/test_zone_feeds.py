"""What the engine is told about a zone, and when."""

import asyncio
import contextlib
import socket
import threading
import time

from aiohttp import web

from green_api.resources.grid_zone import GridZone
from green_api.times import format_time
from green_scheduler.forecast.zone_forecaster import ZoneForecaster
from green_scheduler.grid import polling
from green_scheduler.grid.source import Fault
from green_scheduler.grid.sources.neso import Neso
from green_scheduler.operator.inputs.zone_feeds import ZoneFeeds
from green_scheduler.operator.status.resources import zone_report
from tests.scheduler.accounting.config_maps import ConfigMaps
from tests.scheduler.grid.provider import HOUR, until


@contextlib.asynccontextmanager
async def running_feeds(cluster=None):
    cluster, signals = cluster or ConfigMaps(), []
    with contextlib.suppress(asyncio.CancelledError):
        async with asyncio.TaskGroup() as tasks:
            feeds = ZoneFeeds(cluster, tasks, lambda event: signals.append(event.signal), "ns", "green")
            yield feeds, signals, cluster
            raise asyncio.CancelledError  # which ends the feeds


def zone(name="gb", uid="1", **source):
    return GridZone(metadata={"name": name, "uid": uid}, spec={"source": source})


def slots(start, seconds, *grams):
    times = [format_time(start + step * seconds, "milliseconds") for step in range(len(grams) + 1)]
    rows = zip(times, times[1:], grams, strict=False)
    return {"data": [{"from": start, "to": end, "intensity": {"actual": each}} for start, end, each in rows]}


async def test_an_edit_keeps_the_old_signal_until_the_new_source_answers(provider):
    may_answer = asyncio.Event()

    async def slow_failure(_):
        await may_answer.wait()
        return web.Response(status=500)

    provider.route("", slow_failure)
    async with running_feeds() as (feeds, signals, _):
        feeds.follow([zone(fixed={"gramsPerKwh": 42})])
        await until("the first signal", lambda: signals)
        feeds.follow([zone(neso={"url": provider.url})])
        await until("a request", lambda: provider.requests)
        assert [signal.intensity.at(time.time()) for signal in signals] == [42]

        may_answer.set()
        await until("the fault", lambda: feeds.latest)
        assert signals[1:] == [None]


async def test_a_new_url_keeps_the_history(provider):
    name = "x" * 253
    provider.serve("/fw48h", slots(time.time() - 60, HOUR, 200))
    provider.serve("/down/.*", status=500)
    async with running_feeds() as (feeds, signals, cluster):
        feeds.follow([zone(name, neso={"url": provider.url})])
        await until("the history to be stored", lambda: cluster.items)
        feeds.follow([zone(name, neso={"url": f"{provider.url}/down"})])
        await until("the fault", lambda: feeds.latest)
    assert [signal.intensity.at(time.time()) for signal in signals] == [200]
    assert [len(stored) <= 253 for stored in cluster.items] == [True]


async def test_the_signal_is_reviewed_when_the_data_runs_out(provider):
    provider.serve("/fw48h", slots(time.time() - 0.1, 0.11, 200))
    async with running_feeds() as (feeds, _, _):
        feeds.follow([zone(neso={"url": provider.url})])
        await until("an answer", lambda: feeds.latest)
        await until("the grace to end", lambda: feeds.latest["gb"].forecast.expires > time.time() + 60)
        assert feeds.latest["gb"].forecast.signal.intensity.at(time.time()) is None


async def test_a_defect_is_one_zone_s_fault_and_stops_nothing(monkeypatch):
    monkeypatch.setattr(ZoneForecaster, "update", lambda *_: 1 / 0)
    async with running_feeds() as (feeds, signals, _):
        feeds.follow([zone(fixed={"gramsPerKwh": 42})])
        await until("the fault", lambda: feeds.latest)
        assert (feeds.latest["gb"].result.reason, signals) == ("InternalError", [None])


async def test_a_source_that_raises_keeps_its_last_good_data(provider, monkeypatch):
    monkeypatch.setattr(polling, "_poll_interval", lambda _: 0.01)
    provider.serve("/fw48h", slots(time.time() - 60, HOUR, 200))
    async with running_feeds() as (feeds, signals, _):
        feeds.follow([zone(neso={"url": provider.url})])
        await until("an answer", lambda: signals)
        monkeypatch.setattr(Neso, "poll", lambda _: 1 / 0)
        await until("the fault", lambda: isinstance(feeds.latest["gb"].result, Fault))
        assert feeds.latest["gb"].result.reason == "InternalError"
    assert [signal and signal.intensity.at(time.time()) for signal in signals] == [200]


async def test_sources_that_hang_hold_up_no_other_zone(provider):
    may_answer = asyncio.Event()

    async def hang(_):
        await may_answer.wait()
        return web.Response(status=500)

    provider.serve("/fw48h", slots(time.time() - 60, HOUR, 200))
    provider.route("/slow/.*", hang)
    slow = [zone(f"slow-{n}", neso={"url": f"{provider.url}/slow"}) for n in range(40)]
    async with running_feeds() as (feeds, _, _):
        feeds.follow(slow)
        await until("all to hang", lambda: len(provider.requests) == len(slow))
        feeds.follow([*slow, zone(neso={"url": provider.url})])
        await until("an answer", lambda: feeds.latest)
        assert list(feeds.latest) == ["gb"]
        may_answer.set()


async def test_names_that_do_not_resolve_hold_up_no_other_zone(provider, monkeypatch):
    given_up, look_up = threading.Event(), socket.getaddrinfo

    def name_server(host, *rest, **options):
        """No lookup leaves this process."""
        if host == "mirror.test":
            return look_up("127.0.0.1", *rest, **options)
        given_up.wait()
        raise socket.gaierror(socket.EAI_AGAIN, "timed out")

    monkeypatch.setattr(socket, "getaddrinfo", name_server)
    monkeypatch.setenv("no_proxy", "*")
    provider.serve("/fw48h", slots(time.time() - 60, HOUR, 200))
    silent = [zone(f"silent-{n}", neso={"url": "http://silent.test"}) for n in range(40)]
    async with running_feeds() as (feeds, signals, _):
        try:
            feeds.follow(silent)
            feeds.follow([*silent, zone(neso={"url": provider.url.replace("127.0.0.1", "mirror.test")})])
            await until("an answer", lambda: feeds.latest)
        finally:
            given_up.set()
        assert signals[0].intensity.at(time.time()) == 200
        await until("the lookups to fail", lambda: len(feeds.latest) == 41)
    assert "its name does not resolve" in feeds.latest["silent-0"].result.message


async def test_energy_charts_is_credited_in_the_status(provider):
    provider.serve("/co2eq", {"unix_seconds": [time.time() - 60], "co2eq": [300]})
    germany = zone("de", energyCharts={"country": "de", "url": provider.url})
    async with running_feeds() as (feeds, _, _):
        feeds.follow([germany])
        await until("an answer", lambda: feeds.latest)
    credit = zone_report(germany, feeds.latest["de"], 1, time.time()).fields["credit"]
    assert "Energy-Charts.info" in credit
    assert "CC BY 4.0" in credit
