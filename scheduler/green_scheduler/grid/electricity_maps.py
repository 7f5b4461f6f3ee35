"""Electricity Maps. Only the latest intensity is needed; the rest is taken where the key's plan has it."""

import re
from functools import partial

import msgspec

from green_api.resources.grid_source import ElectricityMapsSource
from green_scheduler.core.model.series import HOUR, Series, between, is_empty, overlay
from green_scheduler.forecast.history import Answer, Track
from green_scheduler.grid import points
from green_scheduler.grid.budget import Budget
from green_scheduler.grid.http import Http
from green_scheduler.grid.polling import Polled
from green_scheduler.grid.source import SourceError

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


class ElectricityMaps(Polled):
    HOSTS = ("api.electricitymaps.com", "api.electricitymap.org")

    def __init__(self, spec: ElectricityMapsSource, token: str) -> None:
        base = spec.url.rstrip("/")
        # A free key has 50 requests an hour.
        super().__init__(Http(base if re.search(r"/v\d+$", base) else f"{base}/v3", Budget(20, per_hour=30)))
        self._http.redactor.hide("token", token)
        self._headers = {"auth-token": token}
        self._zone = spec.zone.upper()
        self._step = HOUR  # a lone row does not tell

    async def _ask(self, now: float) -> Answer:
        latest = await self._series(_INTENSITY, "latest")
        history = await self._optional(_INTENSITY, "history", every=HOUR)
        forecast = await self._extra(
            "forecast", partial(self._longest_forecast, partial(self._series, _INTENSITY, "forecast"))
        )
        return Answer(Track(self._joined(latest, history), forecast), await self._renewable())

    async def _renewable(self) -> Track:
        for signal in (_RENEWABLE, _BREAKDOWN):
            latest = await self._optional(signal, "latest", every=_LATEST_SHARE_SECONDS)
            if not self._is_outside_plan(f"{signal}/latest"):
                actual = self._joined(latest, await self._optional(signal, "history", every=HOUR))
                if signal == _BREAKDOWN:
                    return Track(actual)
                return Track(actual, await self._optional(signal, "forecast", every=HOUR))
        return Track()

    def _joined(self, latest: Series, history: Series) -> Series:
        return overlay(between(latest, end=latest.edges[0] + self._step), history)

    async def _optional(self, signal: str, span: str, every: float) -> Series:
        return await self._extra(f"{signal}/{span}", partial(self._series, signal, span), every)

    async def _series(self, signal: str, span: str, hours: int | None = None) -> Series:
        # Else a zone that they do not know is answered for wherever our IP address is.
        params = {"zone": self._zone, "disableCallerLookup": "true"}
        if hours:
            params["horizonHours"] = str(hours)
        reply: _Reply = await self._http.get(f"/{signal}/{span}", _Reply, params, self._headers)
        if reply.error:
            raise SourceError("NoData", f"Electricity Maps says: {self._http.redactor.quote(reply.error)}")
        rows = reply.history or reply.forecast or reply.data or ([reply] if reply.datetime else [])
        starts = points.moments([row.datetime for row in rows])
        for row in (reply, *rows):
            self._check("zone", row.zone, self._zone)
            self._check("unit", row.unit, "gCO2eq/kWh" if signal == _INTENSITY else "%")
            if row.estimation_method == "SANDBOX_MODE_DATA":
                raise SourceError(
                    "SandboxData", "the key is a sandbox key, whose synthetic data we do not use"
                )
        scale = points.INTENSITY if signal == _INTENSITY else points.SHARE
        series = points.series(starts, [row.number for row in rows], scale)
        if signal == _INTENSITY and len(rows) > 1 and not is_empty(series):
            self._step = float(series.edges[-1] - series.edges[-2])
        return series
