"""NESO, Energy-Charts and the Carbon Aware SDK."""

import asyncio
import re
import time

import pytest
import yaml
from aiohttp import web

from green_api.resources.grid_zone import CarbonAwareSdkSource, EnergyChartsSource, NesoSource
from green_api.times import format_time
from green_scheduler.grid import http, polling
from green_scheduler.grid.sources.carbon_aware_sdk import CarbonAwareSdk
from green_scheduler.grid.sources.energy_charts import EnergyCharts
from green_scheduler.grid.sources.neso import Neso
from tests.scheduler.grid.provider import DAY, HOUR, fault_of, following, moment, recorded, until
from tests.shared_data import shared_data

HALF_PAST_TEN = moment("2023-12-03T10:30Z")


def neso(provider, **region):
    return Neso(NesoSource(url=provider.url, **region))


def charts(provider, country="DE"):
    return EnergyCharts(EnergyChartsSource(url=provider.url, country=country))


def sdk(provider, location="northeurope"):
    return CarbonAwareSdk(CarbonAwareSdkSource(url=provider.url, location=location))


def cassette(name):
    (call, *_) = yaml.safe_load(shared_data(f"api/uk/vcr-{name}.yml").read_text())["http_interactions"]
    return call["response"]["body"]["string"].encode()


async def test_neso_gives_actuals_then_the_forecast_with_history_and_the_mix(provider):
    provider.serve("/intensity/.*Z/fw48h", recorded("uk/national-forecast"))
    provider.serve("/intensity/.*Z/.*Z", recorded("uk/national-2017"))
    provider.serve("/generation/.*Z/.*Z", cassette("get_mix"))

    answer = await neso(provider).poll()

    known = answer.intensity.known
    assert [known.at(HALF_PAST_TEN + hours * HOUR) for hours in (0, 0.5, 47.5, 48)] == [206, 216, 216, None]
    assert answer.intensity.actual.at(HALF_PAST_TEN + HOUR) is None
    assert known.at(moment("2017-10-01T11:30Z")) == 143
    assert answer.renewable.known.at(moment("2021-04-30T21:30Z")) == pytest.approx(7.8 + 1.2 + 0 + 3)
    assert re.fullmatch(r"/intensity/\d{4}-\d\d-\d\dT\d\d:\d\dZ/fw48h", provider.requests[0].path)


async def test_a_neso_region_has_a_forecast_of_its_renewable_share(provider):
    provider.serve("/fw48h/regionid/13", recorded("uk/regional-regionid13-forecast"))

    answer = await neso(provider, region_id=13).poll()

    assert answer.intensity.forecast.values[:2].tolist() == [134, 136]
    assert answer.renewable.forecast.at(HALF_PAST_TEN) == pytest.approx(0 + 0.5 + 0.6 + 34.2)


@pytest.mark.parametrize("wrapped", [lambda region: region, lambda region: [region]])
async def test_a_neso_postcode_comes_as_an_object_or_a_list(provider, wrapped):
    provider.serve(
        "/fw48h/postcode/BH1", {"data": wrapped(recorded("uk/regional-postcode-forecast")["data"])}
    )
    answer = await neso(provider, postcode="bh1").poll()
    assert answer.intensity.known.at(moment("2020-05-19T20:45Z")) == 311


async def test_neso_s_answer_for_another_region_is_refused(provider):
    provider.serve("", recorded("uk/regional-regionid13-forecast"))
    assert "region is 13, not 1" in (await fault_of(neso(provider, region_id=1))).message


@pytest.mark.parametrize("status", [200, 400, 500])
async def test_neso_s_error_is_quoted_whatever_its_status(provider, status):
    provider.serve("", {"error": {"code": "400 Bad Request", "message": "Please enter a valid date"}}, status)
    assert "Please enter a valid date" in (await fault_of(neso(provider))).message


NEW_YEAR = moment("2023-01-01T00:00Z")


@pytest.fixture
def neso_at_new_year(provider):
    """As carbon-intensity/api-definitions#12 and jnioche/carbonintensity-api#24 found it: a regional or
    generation range ends with the year of its start, and the old year's last slot ends at 23:30."""

    async def answer(request):
        first, last = re.search(r"/([^/]+Z)/([^/]+)", request.path).groups()
        start, end = moment(first), moment(first) + 2 * DAY if last == "fw48h" else moment(last)
        ends = range(int(-(-start // 1800) * 1800), int(end) + 1800, 1800)
        if not request.path.startswith("/intensity"):
            ends = [each for each in ends if format_time(each)[:4] == first[:4]]
        mix = [{"fuel": "wind", "perc": 40}]
        figures = {"intensity": {"forecast": 100, "actual": 100}, "generationmix": mix}
        slots = [{"from": format_time(each - 1800), "to": format_time(each), **figures} for each in ends]
        return web.json_response({"data": {"data": slots} if "regional" in request.path else slots})

    provider.route("", answer)


def known_hours(series, start, end):
    return sum(series.at(each) is not None for each in range(int(start) + 900, int(end), 1800)) / 2


@pytest.mark.usefixtures("neso_at_new_year")
@pytest.mark.parametrize("hours", [-30, -0.25, 0, 0.75, 1, 50, 167.75])
async def test_neso_s_data_goes_on_across_new_year(provider, monkeypatch, hours):
    now = NEW_YEAR + hours * HOUR
    monkeypatch.setattr(time, "time", lambda: now)

    region, nation = await neso(provider, region_id=13).poll(), await neso(provider).poll()

    half_hour = now // 1800 * 1800
    for track in region.intensity, region.renewable:
        assert known_hours(track.known, half_hour - 7 * DAY, half_hour + 46 * HOUR) == 7 * 24 + 46
    assert known_hours(nation.renewable.known, half_hour - 7 * DAY, half_hour) == 7 * 24


@pytest.mark.usefixtures("neso_at_new_year")
@pytest.mark.parametrize("days_after", [0, 6])
async def test_a_region_s_past_has_no_hole_at_new_year(provider, days_after):
    end = NEW_YEAR + days_after * DAY
    past = await neso(provider, postcode="BS7").past(end - 13 * DAY, end)
    assert known_hours(past, end - 13 * DAY, end) == 13 * 24


# There is no recording of Energy-Charts, so these answers follow the descriptions of its other clients.
QUARTERS = [HALF_PAST_TEN + quarter * 900 for quarter in range(4)]
CO2EQ = {"unix_seconds": QUARTERS, "co2eq": [0, None, None, None], "co2eq_forecast": [9, 310, None, 290]}


async def test_energy_charts_gives_actuals_else_the_forecast_and_a_share_of_at_most_all(provider):
    provider.serve("/co2eq", CO2EQ)
    provider.serve("/signal", {"unix_seconds": QUARTERS, "share": [55.5, 120, None, 0]})

    answer = await charts(provider).poll()

    assert [answer.intensity.known.at(each) for each in QUARTERS] == [0, 310, None, 290]
    assert [answer.renewable.known.at(each) for each in QUARTERS] == [55.5, 100, None, 0]
    assert provider.requests[0].query["country"] == "de"


async def test_all_zones_share_the_limit_of_energy_charts(provider):
    provider.serve("/co2eq", CO2EQ | {"co2eq": [1]})
    for country in ("de", "fr", "es"):
        assert "4 times for 1 values" in (await fault_of(charts(provider, country))).message

    provider.serve("/co2eq", CO2EQ)
    await charts(provider, "pl").poll()
    assert not provider.asked("/signal"), "a burst is four requests"


@pytest.mark.parametrize(
    ("status", "body", "words"),
    [
        (404, b"no content available", "HTTP 404: no content available"),
        (400, b'"country xx is not available"', "HTTP 400: country xx is not available"),
        (400, b"'xx' is not a country", "HTTP 400: 'xx' is not a country"),
        (500, b"Internal Server Error\n", "HTTP 500: Internal Server Error"),
        (200, b"no content available", "is not data: no content available"),
        (422, {"detail": [{"loc": ["query", "start"], "msg": "Field required"}]}, "HTTP 422: Field required"),
        (502, b"<html><body>Bad Gateway</body></html>", "HTTP 502"),
    ],
)
async def test_energy_charts_errors_keep_their_words(provider, status, body, words):
    provider.serve("", body, status)
    assert (await fault_of(charts(provider))).message.endswith(words)


async def test_a_failing_zone_leaves_some_of_the_shared_limit_to_the_others(provider, monkeypatch):
    waits = []

    class Waiting:
        """Notes that the budget makes someone wait, and never lets them go on."""

        async def sleep(self, seconds):
            waits.append(seconds)
            await asyncio.Event().wait()

    monkeypatch.setattr(polling, "_MIN_WAIT_SECONDS", 0.001)
    monkeypatch.setattr(http, "asyncio", Waiting())
    provider.serve("/co2eq", b"no content available", 404)
    async with following(charts(provider, "xx")):
        await until("the failing zone to run into the limit", lambda: waits)
        provider.serve("/co2eq", CO2EQ)
        async with following(charts(provider)) as results:
            await until("the other zone to answer or wait", lambda: results or waits[1:])
    assert [each.intensity.known.at(QUARTERS[1]) for each in results] == [310]


async def test_the_sdk_s_points_last_as_long_as_they_say(provider):
    provider.serve("/emissions/forecasts/current", recorded("carbon-aware-sdk/doc-forecasts-current"))
    provider.serve("/emissions/bylocation", status=204)

    answer = await sdk(provider).poll()

    times = ("2022-07-19T14:09Z", "2022-07-19T14:10Z", "2022-07-20T04:25Z")
    assert [answer.intensity.known.at(moment(each)) for each in times] == [
        532.02293146,
        None,
        535.7318741001667,
    ]
    assert dict(provider.requests[0].query) == {"location": "northeurope"}
    assert not answer.caveat
    assert "location is northeurope, not eastus" in (await fault_of(sdk(provider, "eastus"))).message


async def test_the_sdk_s_ratings_are_read(provider):
    provider.serve("/emissions/forecasts/current", status=501)
    provider.serve("/emissions/bylocation", recorded("carbon-aware-sdk/doc-bylocation"))
    assert (await sdk(provider, "eastus").poll()).intensity.known.at(moment("2022-05-17T20:46Z")) == 70


async def test_an_sdk_that_does_not_know_the_location_says_so(provider):
    provider.serve("", {"title": "ArgumentException", "detail": "Unknown Location: 'mars' not found"}, 400)
    assert "Unknown Location" in (await fault_of(sdk(provider, "mars"))).message


@pytest.mark.parametrize(
    ("status", "problem"),
    [
        (400, {"title": "ArgumentException", "detail": "ForecastDataSource is not configured"}),
        (501, {"title": "NotImplementedException"}),
    ],
)
async def test_an_sdk_that_cannot_forecast_gives_its_ratings(provider, status, problem):
    provider.serve("/emissions/forecasts/current", problem, status)
    provider.serve("/emissions/bylocation", [{"time": "2022-05-17T20:45:00Z", "rating": 70}])
    source = sdk(provider, "eastus")

    for _ in range(2):
        assert (await source.poll()).intensity.known.at(moment("2022-05-17T20:46Z")) == 70
    assert len(provider.asked("/current")) == 1
