"""The source `electricityMaps`. Only the latest intensity is required; the rest depends on the key's plan."""

import re
from functools import partial

import msgspec

from green_api.resources.grid_zone import ElectricityMapsSource
from green_scheduler.core.model.series import HOUR, Series, between, is_empty, overlay
from green_scheduler.forecast.history import Answer, Track
from green_scheduler.grid import polling
from green_scheduler.grid.http import HttpClient, RateLimit
from green_scheduler.grid.secret import WithSecret
from green_scheduler.grid.source import Source, SourceContext, SourceError

HOSTS = ("api.electricitymaps.com", "api.electricitymap.org")
_INTENSITY = "carbon-intensity"
_RENEWABLE = "renewable-energy"
_BREAKDOWN = "power-breakdown"  # where a free key finds the renewable share
_LATEST_SHARE_SECONDS = 300


class _Row(msgspec.Struct, rename="camel"):
    datetime: str = ""
    zone: str | None = None
    unit: str | None = None
    estimation_method: str | None = None
    carbon_intensity: float | None = None
    renewable_percentage: float | None = None
    value: float | None = None

    @property
    def number(self) -> float | None:
        given = (self.carbon_intensity, self.renewable_percentage, self.value)
        return next((each for each in given if each is not None), None)


class _Reply(_Row):
    """One row, or a list under a name that depends on the route and the version."""

    error: str | None = None
    history: list[_Row] | None = None
    forecast: list[_Row] | None = None
    data: list[_Row] | None = None


def create(spec: ElectricityMapsSource, context: SourceContext) -> Source:
    secret, start = spec.secret_ref, partial(ElectricityMaps, spec)
    return WithSecret(context, secret.name, [secret.key], start, url=spec.url, provider_hosts=HOSTS)


class ElectricityMaps(polling.PolledSource):
    def __init__(self, spec: ElectricityMapsSource, token: str) -> None:
        base = spec.url.rstrip("/")
        # A free key has 50 requests an hour.
        super().__init__(
            HttpClient(base if re.search(r"/v\d+$", base) else f"{base}/v3", RateLimit(20, per_hour=30))
        )
        self._http.redactor.hide("token", token)
        self._headers = {"auth-token": token}
        self._zone = spec.zone.upper()
        self._step = HOUR  # how long the latest value holds; the history shows the real step

    async def _fetch(self, now: float) -> Answer:
        latest = await self._series(_INTENSITY, "latest")
        history = await self._optional_series(_INTENSITY, "history", every=HOUR)
        forecast = await self._fetch_optional(
            "forecast", partial(self._longest_forecast, partial(self._series, _INTENSITY, "forecast"))
        )
        return Answer(Track(self._joined(latest, history), forecast), await self._renewable())

    async def _renewable(self) -> Track:
        """Fetches the renewable share from the first of its two routes that the plan includes."""
        for signal in (_RENEWABLE, _BREAKDOWN):
            latest = await self._optional_series(signal, "latest", every=_LATEST_SHARE_SECONDS)
            if not self._is_outside_plan(f"{signal}/latest"):
                actual = self._joined(latest, await self._optional_series(signal, "history", every=HOUR))
                if signal == _BREAKDOWN:
                    return Track(actual)
                return Track(actual, await self._optional_series(signal, "forecast", every=HOUR))
        return Track()

    def _joined(self, latest: Series, history: Series) -> Series:
        """Lays the latest value, cut to the length of one step, over the history."""
        return overlay(between(latest, end=latest.edges[0] + self._step), history)

    async def _optional_series(self, signal: str, span: str, every: float) -> Series:
        return await self._fetch_optional(f"{signal}/{span}", partial(self._series, signal, span), every)

    async def _series(self, signal: str, span: str, hours: int | None = None) -> Series:
        # Without disableCallerLookup, an unknown zone gets the data of wherever our IP address is.
        params = {"zone": self._zone, "disableCallerLookup": "true"}
        if hours:
            params["horizonHours"] = str(hours)
        reply: _Reply = await self._http.get(f"/{signal}/{span}", _Reply, params, self._headers)
        if reply.error:
            raise SourceError("NoData", f"Electricity Maps says: {self._http.redactor.quote(reply.error)}")
        rows = reply.history or reply.forecast or reply.data or ([reply] if reply.datetime else [])
        starts = polling.parse_times([row.datetime for row in rows])
        for row in (reply, *rows):
            self._check("zone", row.zone, self._zone)
            self._check("unit", row.unit, "gCO2eq/kWh" if signal == _INTENSITY else "%")
            if row.estimation_method == "SANDBOX_MODE_DATA":
                raise SourceError(
                    "SandboxData", "the key is a sandbox key, whose synthetic data we do not use"
                )
        unit = polling.INTENSITY if signal == _INTENSITY else polling.SHARE
        series = polling.to_series(starts, [row.number for row in rows], unit)
        if signal == _INTENSITY and len(rows) > 1 and not is_empty(series):
            self._step = float(series.edges[-1] - series.edges[-2])
        return series
