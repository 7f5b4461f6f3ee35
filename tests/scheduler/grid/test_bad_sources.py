"""What every HTTP source does about a provider that is dead, slow, lying or oversized."""

import asyncio
import json
import time
from email.utils import formatdate

import pytest
from aiohttp import web

from green_api.resources.grid_zone import ElectricityMapsSource
from green_api.times import format_time
from green_scheduler.forecast.history import Answer
from green_scheduler.grid import http, polling
from green_scheduler.grid.sources.electricity_maps import ElectricityMaps
from tests.scheduler.grid.provider import HOUR, fault_of, following, running_provider, until

TOKEN = "Zx81-s3cret/T0KEN+value"


def source(url):
    return ElectricityMaps(ElectricityMapsSource(zone="DE", secret_ref={"name": "grid"}, url=url), TOKEN)


def row(value="300", when='"2024-03-06T19:00:00.000Z"'):
    return f'{{"carbonIntensity": {value}, "datetime": {when}}}'.encode()


BAD_ANSWERS = {
    "empty": (b"", "Unreadable"),
    "html": (b"<html>Sign in to the guest network</html>", "Unreadable"),
    "not utf-8": (b'{"zone": "\xff"}', "Unreadable"),
    "cut short": (row()[:-9], "Unreadable"),
    "null": (b"null", "Unreadable"),
    "nan": (row("NaN"), "Unreadable"),
    "infinite": (row("1e999"), "Unreadable"),
    "text": (row('"300"'), "Unreadable"),
    "negative": (row("-1"), "Implausible"),
    "wrong unit": (row("300000"), "Implausible"),
    "no time": (row(when='"yesterday"'), "Unreadable"),
    "far future": (row(when='"9999-12-31T23:59:59Z"'), "Implausible"),
    "far past": (row(when='"0001-01-01T00:00:00+14:00"'), "Implausible"),
    "deep": (b'{"x":' + b"[" * 200_000 + b"]" * 200_000 + b"}", "Unreadable"),
    "many rows": (b'{"data": [' + b",".join([row()] * 6000) + b"]}", "Oversized"),
    "many empty rows": (b'{"data": [' + b",".join([b"{}"] * 300_000) + b"]}", "Oversized"),
}


@pytest.mark.parametrize("name", BAD_ANSWERS)
async def test_a_bad_answer_is_a_fault(provider, name):
    body, reason = BAD_ANSWERS[name]
    provider.serve("", body)
    assert (await fault_of(source(provider.url))).reason == reason


async def test_a_bad_forecast_leaves_the_present_in_use(provider):
    provider.serve("/carbon-intensity/latest", row())
    provider.serve("/carbon-intensity/forecast", row("-5"))

    answer = await source(provider.url).poll()
    assert answer.intensity.known.values.tolist() == [300]
    assert "no new forecast, as the data has the value -5" in answer.caveat


@pytest.mark.parametrize(
    ("chunk", "pause", "words"), [(b" " * 65536, 0, "over 1 MiB"), (b" ", 0.01, "timed out")]
)
async def test_an_answer_without_end_is_cut_off(provider, monkeypatch, chunk, pause, words):
    async def endless(request):
        response = web.StreamResponse()
        await response.prepare(request)
        while True:
            await response.write(chunk)
            await asyncio.sleep(pause)

    if pause:
        monkeypatch.setattr(http, "TIMEOUT_SECONDS", 0.1)
    provider.route("", endless)
    assert words in (await fault_of(source(provider.url))).message


async def test_a_dead_source_is_named_without_the_password_in_its_url():
    async with running_provider() as gone:
        host = gone.url.removeprefix("http://")
    fault = await fault_of(source(f"http://ada:hunter2@{host}"))
    assert fault == ("Unreachable", f"no answer from {host}: connection refused")


async def test_a_redirect_is_not_followed(provider):
    async with running_provider() as elsewhere:
        provider.serve("", status=307, headers={"Location": f"{elsewhere.url}/?{TOKEN}"})
        fault = await fault_of(source(provider.url))
    assert (fault.reason, elsewhere.requests) == ("Redirected", [])


@pytest.mark.parametrize(
    ("status", "body"),
    [
        (401, {"error": f"Invalid auth-token {TOKEN}"}),
        (401, {"message": f"{TOKEN[:12]}... is wrong, and so is hunter2"}),
        (500, {"error": "x" * 290 + TOKEN.upper()}),
        (403, f"no such key as {TOKEN}".encode()),
        (200, {"error": TOKEN}),
        (200, {"zone": TOKEN, "datetime": "2024-03-06T19:00Z"}),
        (200, {"datetime": TOKEN}),
    ],
)
async def test_an_echoed_secret_is_hidden(provider, status, body):
    provider.serve("", body, status)
    message = (await fault_of(source(provider.url.replace("//", "//ada:hunter2@")))).message.lower()
    assert "zx81" not in message
    assert "hunter2" not in message


async def test_the_proxy_of_the_environment_is_used(provider, monkeypatch):
    async with running_provider() as proxy:
        proxy.serve("", status=407)
        for name, value in {"https_proxy": proxy.url, "no_proxy": ""}.items():
            monkeypatch.setenv(name, value)
        fault = await fault_of(source(provider.url.replace("http:", "https:")))
    assert "the proxy answered HTTP 407" in fault.message
    assert [(each.method, each.headers.get("auth-token")) for each in proxy.requests] == [("CONNECT", None)]


@pytest.mark.parametrize("spell", [str, lambda seconds: formatdate(time.time() + seconds, usegmt=True)])
async def test_retry_after_is_obeyed(provider, spell):
    provider.serve("", status=429, headers={"Retry-After": spell(120)})
    allowance = http.RateLimit(10, per_hour=60)

    with pytest.raises(http.SourceError, match="HTTP 429"):
        await http.HttpClient(provider.url, allowance).get("/", dict)
    assert allowance.seconds_to_wait == pytest.approx(120, abs=5)


async def test_a_free_key_s_limit_is_kept_however_fast_the_data_changes(provider, monkeypatch):
    class Clock:
        now = 0.0

        def monotonic(self):
            return self.now

        async def sleep(self, seconds):
            self.now += seconds

    clock = Clock()
    monkeypatch.setattr(http, "time", clock)
    monkeypatch.setattr(http, "asyncio", clock)
    provider.serve("/latest", row())
    maps = source(provider.url)
    while clock.now < HOUR:
        await maps.poll()
    assert len(provider.requests) == 50


async def test_a_source_recovers_by_itself_and_then_keeps_the_pace_of_its_data(provider, monkeypatch):
    async def quarter_seconds(_):
        rows = [{"datetime": format_time(time.time() + n / 4, "milliseconds"), "value": n} for n in range(9)]
        return web.Response(text=json.dumps({"data": rows}))

    monkeypatch.setattr(polling, "_MIN_WAIT_SECONDS", 0.01)
    provider.serve("", status=503)
    async with following(source(provider.url)) as results:
        await until("a fault", lambda: results)
        provider.route("/carbon-intensity/latest", quarter_seconds)
        provider.serve("/(forecast|history|renewable-energy/latest|power-breakdown/latest)", status=401)
        await until("two answers", lambda: sum(isinstance(each, Answer) for each in results) >= 2)
    assert results[0].reason == "Unavailable"


@pytest.mark.parametrize("login", ["", "ada:hunter2@", "ada:hun/ter2@"])
async def test_an_at_sign_in_the_path_does_not_send_the_key_elsewhere(provider, login):
    async with running_provider() as elsewhere:
        path = f"/team@{elsewhere.url.removeprefix('http://')}"
        await fault_of(source(provider.url.replace("//", f"//{login}") + path))
    assert elsewhere.requests == []
    assert provider.requests[0].path == f"{path}/v3/carbon-intensity/latest"
    assert ("Authorization" in provider.requests[0].headers) == bool(login)
