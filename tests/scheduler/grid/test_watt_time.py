import base64

import pytest
from aiohttp import web

from green_api.resources.grid_zone import WattTimeSource
from green_scheduler.grid.sources import watt_time
from tests.scheduler.grid.provider import fault_of, moment, recorded
from tests.shared_data import shared_data

MIDNIGHT = moment("2022-07-15T00:00Z")
PASSWORD = "correct horse/battery"
BASIC = base64.b64encode(f"ada:{PASSWORD}".encode()).decode()


def source(provider, region="CAISO_NORTH", path="", **more):
    spec = WattTimeSource(region=region, secret_ref={"name": "grid"}, url=provider.url + path, **more)
    return watt_time.WattTime(spec, "ada", PASSWORD)


@pytest.fixture(autouse=True)
def valid_tokens(provider):
    valid = set()

    async def login(request):
        assert (request.path, request.headers["Authorization"]) == ("/login", f"Basic {BASIC}")
        valid.add(token := f"eyJhbGciOi.{len(provider.asked('/login'))}")
        return web.json_response({"token": token})

    provider.route("/login", login)
    return valid


@pytest.fixture
def recordings(provider, valid_tokens):
    # Read here, and not in the handler: without the recordings, the server would swallow the skip.
    replies = {name: recorded(f"watttime/{name}_emissions_response") for name in ("forecasted", "historical")}

    async def data(request):
        if request.headers["Authorization"].removeprefix("Bearer ") not in valid_tokens:
            return web.Response(status=401)
        return web.json_response(replies["forecasted" if request.path == "/v3/forecast" else "historical"])

    provider.route("/v3/(forecast|historical)", data)


@pytest.mark.parametrize("path", ["", "/v3/"])
@pytest.mark.usefixtures("recordings")
async def test_pounds_become_grams_and_history_corrects_the_forecast(provider, path):
    known = (await source(provider, path=path).poll()).intensity.known

    # 870, 860 and 870 lb/MWh.
    grams = [known.at(MIDNIGHT + minutes * 60) for minutes in (0, 5, 10, 15)]
    assert grams == pytest.approx([394.625, 390.089, 394.625, None], abs=0.001)


async def test_a_flat_forecast_keeps_a_real_zero(provider):
    reply = recorded("watttime/historical_emissions_response")
    reply["data"][0]["value"], reply["data"][1]["value"] = 0, 1000
    provider.serve("/v3/forecast", reply)

    forecast = (await source(provider).poll()).intensity.forecast
    assert forecast.values.tolist() == pytest.approx([0, 453.59237])


async def test_the_average_signal_does_without_a_forecast(provider):
    reply = recorded("watttime/historical_emissions_response")
    reply["meta"]["signal_type"] = "co2_aoer"
    provider.serve("/v3/historical", reply)
    provider.serve("/v3/forecast", recorded("watttime/invalid_scope_response"), 403)

    answer = await source(provider, signal_type="co2_aoer").poll()
    assert answer.intensity.known.at(MIDNIGHT) == pytest.approx(394.625, abs=0.001)


@pytest.mark.usefixtures("recordings")
async def test_a_token_is_kept_until_it_is_refused_or_old(provider, valid_tokens, monkeypatch):
    watt = source(provider)
    await watt.poll()
    await watt.poll()
    assert len(provider.asked("/login")) == 1

    valid_tokens.clear()
    await watt.poll()
    assert len(provider.asked("/login")) == 2

    monkeypatch.setattr(watt_time, "RENEWAL_SECONDS", 0)
    await watt.poll()
    assert len(provider.asked("/login")) == 3


@pytest.mark.parametrize("status", [401, 403])
async def test_a_refusal_is_explained_and_starts_no_login_loop(provider, status):
    provider.serve("/v3/forecast", recorded("watttime/invalid_scope_response"), status)
    watt = source(provider, "PSCO")

    for _ in range(3):
        assert "Invalid scope" in (await fault_of(watt)).message
    assert len(provider.asked("/login")) == 1


async def test_a_wrong_password_is_answered_in_html(provider):
    provider.serve("/login", shared_data("api/watttime/403_forbidden_response.html").read_bytes(), 403)

    fault = await fault_of(source(provider))
    assert fault == ("Forbidden", f"the login failed: {provider.url[7:]} answered HTTP 403")
    assert len(provider.requests) == 1


async def test_a_percentile_is_no_intensity(provider):
    provider.serve("/v3/forecast", recorded("watttime/realtime_emissions_response"))
    assert "unit is percentile" in (await fault_of(source(provider, "PSCO"))).message


@pytest.mark.usefixtures("recordings")
async def test_another_region_is_refused(provider):
    assert "region is CAISO_NORTH, not PSCO" in (await fault_of(source(provider, "PSCO"))).message


async def test_an_echo_of_the_password_or_token_is_hidden(provider):
    provider.serve("/v3/forecast", {"error": f"{PASSWORD}, {BASIC}, eyJhbGciOi.1 are wrong"}, 500)
    assert (await fault_of(source(provider))).message.endswith("HTTP 500: ***, ***, *** are wrong")
