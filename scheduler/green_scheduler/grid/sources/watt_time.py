"""The source `wattTime`, through version 3 of WattTime's API."""

import math
import time
from functools import partial
from http import HTTPStatus
from typing import Annotated

import msgspec

from green_api.resources.grid_zone import WattTimeSource
from green_api.times import format_time
from green_scheduler.core.model.series import DAY, HOUR, Series, begun, overlay
from green_scheduler.forecast.history import Answer, Track
from green_scheduler.grid import polling
from green_scheduler.grid.http import HttpClient, RateLimit
from green_scheduler.grid.secret import WithSecret
from green_scheduler.grid.source import Source, SourceContext, SourceError

HOSTS = ("api.watttime.org",)
_KILOGRAMS_PER_POUND = 0.45359237  # This also converts lb/MWh to g/kWh.
RENEWAL_SECONDS = 25 * 60  # a token lasts for 30 minutes
# If a token is refused from the start, logging in again will not help, and is not tried for this long.
_REFUSED_TOKEN_SECONDS = 60


class _Login(msgspec.Struct):
    token: Annotated[str, msgspec.Meta(pattern=r"^[!-~]{1,8192}\Z")]


class _Point(msgspec.Struct):
    point_time: str = ""
    value: float | None = None
    forecast: "list[_Point] | None" = None  # some replies group their points by when they were made


class _Meta(msgspec.Struct):
    units: str
    region: str | None = None
    signal_type: str | None = None
    data_point_period_seconds: float | None = None


class _Reply(msgspec.Struct):
    data: list[_Point]
    meta: _Meta


def create(spec: WattTimeSource, context: SourceContext) -> Source:
    keys, start = ["username", "password"], partial(WattTime, spec)
    return WithSecret(context, spec.secret_ref.name, keys, start, url=spec.url, provider_hosts=HOSTS)


class WattTime(polling.PolledSource):
    def __init__(self, spec: WattTimeSource, username: str, password: str) -> None:
        super().__init__(HttpClient(spec.url.rstrip("/").removesuffix("/v3"), RateLimit(100, per_hour=7200)))
        self._spec = spec
        self._login = {"Authorization": self._http.redactor.basic("password", username, password)}
        self._bearer: dict[str, str] = {}
        self._logged_in_at = -math.inf
        self._token_has_worked = False

    async def _fetch(self, now: float) -> Answer:
        ask_history = partial(
            self._series, "historical", start=format_time(now - 7 * DAY), end=format_time(now)
        )
        ask_forecast = partial(
            self._longest_forecast, lambda hours: self._series("forecast", horizon_hours=str(hours))
        )
        if self._spec.signal_type == "co2_aoer":
            return Answer(Track(await ask_history(), await self._fetch_optional("forecast", ask_forecast)))
        forecast = await ask_forecast()  # its first point is the real-time value
        history = await self._fetch_optional("history", ask_history, every=6 * HOUR)
        return Answer(Track(overlay(history, begun(forecast, time.time())), forecast))

    async def _series(self, route: str, **params: str) -> Series:
        spec = self._spec
        reply = await self._get(
            f"/v3/{route}", params | {"region": spec.region, "signal_type": spec.signal_type}
        )
        self._check("unit", reply.meta.units, "lbs_co2_per_mwh")
        self._check("region", reply.meta.region, spec.region)
        self._check("signal type", reply.meta.signal_type, spec.signal_type)
        data = (reply.data and reply.data[-1].forecast) or reply.data
        return polling.to_series(
            polling.parse_times([point.point_time for point in data]),
            [point.value and point.value * _KILOGRAMS_PER_POUND for point in data],
            polling.INTENSITY,
            reply.meta.data_point_period_seconds,
        )

    async def _get(self, path: str, params: dict[str, str]) -> _Reply:
        """Makes a request with the bearer token, which is renewed if it is old or is refused."""
        if time.monotonic() > self._logged_in_at + RENEWAL_SECONDS:
            await self._log_in()
        try:
            reply: _Reply = await self._http.get(path, _Reply, params, self._bearer)
        except SourceError as error:
            is_new = time.monotonic() < self._logged_in_at + _REFUSED_TOKEN_SECONDS
            if error.status != HTTPStatus.UNAUTHORIZED or (is_new and not self._token_has_worked):
                raise
            await self._log_in()
            reply = await self._http.get(path, _Reply, params, self._bearer)
        self._token_has_worked = True
        return reply

    async def _log_in(self) -> None:
        try:
            login: _Login = await self._http.get("/login", _Login, headers=self._login)
        except SourceError as error:  # Drop the status, which would be read as a route outside the plan.
            raise SourceError(error.fault.reason, f"the login failed: {error}") from None
        self._http.redactor.hide("token", login.token)
        self._bearer = {"Authorization": f"Bearer {login.token}"}
        self._logged_in_at, self._token_has_worked = time.monotonic(), False
