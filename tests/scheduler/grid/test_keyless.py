"""NESO, Energy-Charts and the Carbon Aware SDK."""

import re

import pytest
import yaml

from green_api.resources.grid_source import CarbonAwareSdkSource, EnergyChartsSource, NesoSource
from green_scheduler.grid.carbon_aware_sdk import CarbonAwareSdk
from green_scheduler.grid.energy_charts import EnergyCharts
from green_scheduler.grid.neso import Neso
from tests.scheduler.grid.provider import HOUR, fault_of, moment, recorded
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


async def test_an_sdk_that_cannot_forecast_gives_its_ratings(provider):
    provider.serve("/emissions/forecasts/current", {"title": "NotImplementedException"}, 501)
    provider.serve("/emissions/bylocation", recorded("carbon-aware-sdk/doc-bylocation"))
    source = sdk(provider, "eastus")

    for _ in range(2):
        assert (await source.poll()).intensity.known.at(moment("2022-05-17T20:46Z")) == 70
    assert len(provider.asked("/current")) == 1
