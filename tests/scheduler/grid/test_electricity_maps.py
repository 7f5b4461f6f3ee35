import pytest

from green_api.resources.grid_zone import ElectricityMapsSource
from green_scheduler.grid.sources.electricity_maps import ElectricityMaps
from tests.scheduler.grid.provider import HOUR, fault_of, moment, recorded

TOKEN = "k3y-0f-the-z0ne"
FIVE_PM = moment("2026-08-22T17:00Z")


def source(provider, zone, path=""):
    spec = ElectricityMapsSource(zone=zone, secret_ref={"name": "grid"}, url=provider.url + path)
    return ElectricityMaps(spec, TOKEN)


def replay(provider, route, name, status=200, **changes):
    provider.serve(route, recorded(f"electricitymaps/{name}") | changes, status)


@pytest.fixture
def free_key(provider):
    replay(provider, "", "error-zone-unauthorized", 401)
    replay(provider, "/carbon-intensity/latest", "v3-latest_carbon_intensity", zone="DE")
    replay(provider, "/carbon-intensity/history", "v3-carbon_intensity_history")
    replay(provider, "/power-breakdown/latest", "v3-latest_power_breakdown")
    replay(provider, "/power-breakdown/history", "v3-power_breakdown_history")


@pytest.fixture
def paid_key(provider):
    for route in ("carbon-intensity/latest", "carbon-intensity/forecast", "renewable-energy/latest"):
        replay(provider, route, "v4-" + route.replace("/", "__"))


async def test_a_paid_key_gives_the_present_the_forecast_and_the_share(provider, paid_key):
    answer = await source(provider, "DK-DK2").poll()

    known = answer.intensity.known
    assert [known.at(FIVE_PM + hours * HOUR) for hours in (0, 1, 2, 24, 25)] == [75, 76, 73, 135, None]
    assert answer.renewable.known.at(FIVE_PM) == 97
    for request in provider.requests:
        assert request.headers["auth-token"] == TOKEN
        assert (request.query["zone"], request.query["disableCallerLookup"]) == ("DK-DK2", "true")


async def test_a_free_key_gives_a_day_of_history_and_is_not_asked_for_more_again(provider, free_key):
    maps = source(provider, "DE")
    answer = await maps.poll()

    first, last = moment("2024-03-05T20:00Z"), moment("2024-03-06T19:00Z")
    assert [answer.intensity.known.at(each) for each in (first, first + HOUR, last)] == [599, 607, 216]
    assert (answer.renewable.known.at(last), answer.caveat) == (33, "")

    provider.requests.clear()
    await maps.poll()
    assert [request.path for request in provider.requests] == ["/v3/carbon-intensity/latest"]


async def test_a_forecast_that_has_worked_is_asked_for_again_after_a_refusal(provider, paid_key):
    maps = source(provider, "DK-DK2")
    await maps.poll()
    replay(provider, "/forecast", "error-invalid-token", 401)
    assert "no new forecast" in (await maps.poll()).caveat

    replay(provider, "/forecast", "v4-carbon-intensity__forecast")
    assert (await maps.poll()).intensity.known.at(FIVE_PM + HOUR) == 76
    assert provider.asked("/forecast")[-1].query["horizonHours"] == "72"


@pytest.mark.parametrize(("path", "version"), [("", "v3"), ("/", "v3"), ("/v3/", "v3"), ("/v4", "v4")])
async def test_the_url_may_name_the_version(provider, paid_key, path, version):
    await source(provider, "DK-DK2", path).poll()
    assert provider.requests[0].path == f"/{version}/carbon-intensity/latest"


@pytest.mark.parametrize(
    ("name", "status", "changes", "reason", "words"),
    [
        ("error-invalid-token", 401, {}, "Unauthorized", "HTTP 401: Invalid auth-token"),
        ("error-zone-unauthorized", 401, {}, "Unauthorized", "unauthorized for zoneKey=IT"),
        ("error-invalid-token", 200, {"error": "No recent data for zone"}, "NoData", "No recent data"),
        ("co2signal-no-data-response", 200, {}, "Unreadable", "is not data"),
        ("v3-latest_carbon_intensity", 200, {}, "Mismatched", "zone is US-CAR-DUK, not DK-DK2"),
        ("v4-carbon-intensity__latest", 200, {"unit": "lb/MWh"}, "Mismatched", "unit is lb/MWh"),
        ("v4-carbon-intensity__latest", 200, {"carbonIntensity": None}, "NoData", "no intensity"),
        ("v4-carbon-intensity__latest", 200, {"estimationMethod": "SANDBOX_MODE_DATA"}, "SandboxData", "key"),
    ],
)
async def test_what_goes_wrong_is_said_in_words(provider, name, status, changes, reason, words):
    replay(provider, "/carbon-intensity/latest", name, status, **changes)
    fault = await fault_of(source(provider, "DK-DK2"))
    assert fault.reason == reason
    assert words in fault.message


async def test_null_is_a_gap_and_zero_is_a_value(provider, paid_key):
    reply = recorded("electricitymaps/v4-carbon-intensity__forecast")
    reply["forecast"][1]["carbonIntensity"], reply["forecast"][2]["carbonIntensity"] = None, 0
    del reply["forecast"][4]
    provider.serve("/carbon-intensity/forecast", reply)

    known = (await source(provider, "DK-DK2").poll()).intensity.known
    assert [known.at(FIVE_PM + hours * HOUR) for hours in range(1, 6)] == [None, 0, 72, None, 72]
