"""The source `carbonAwareSdk`: the web API of the Green Software Foundation's Carbon Aware SDK."""

import time
from collections.abc import Sequence
from functools import partial
from http import HTTPStatus

import msgspec

from green_api.resources.grid_zone import CarbonAwareSdkSource
from green_api.times import format_time
from green_scheduler.core.model.series import DAY, EMPTY, HOUR, Series, begun, between, overlay
from green_scheduler.forecast.history import Answer, Track
from green_scheduler.grid import polling
from green_scheduler.grid.http import HttpClient, RateLimit
from green_scheduler.grid.source import Source, SourceContext, SourceError

# With no ForecastDataSource the SDK raises an ArgumentException, which it answers with 400. A data source
# that has no forecasts raises a NotImplementedException, which is 501.
_NO_FORECAST = (HTTPStatus.BAD_REQUEST, HTTPStatus.NOT_IMPLEMENTED)


class Point(msgspec.Struct):
    timestamp: str
    duration: float = 0  # minutes
    value: float | None = None


class _Forecast(msgspec.Struct, rename="camel"):
    forecast_data: list[Point]
    location: str | None = None


class _Rating(msgspec.Struct):
    time: str
    rating: float | None = None


def series_of(data: Sequence[Point]) -> Series:
    starts = polling.parse_times([point.timestamp for point in data])
    seconds = [point.duration * 60 for point in data]
    values = [point.value for point in data]
    return polling.to_series(starts, values, polling.INTENSITY, seconds if all(seconds) else None)


def create(spec: CarbonAwareSdkSource, context: SourceContext) -> Source:
    return CarbonAwareSdk(spec)


class CarbonAwareSdk(polling.PolledSource):
    def __init__(self, spec: CarbonAwareSdkSource) -> None:
        super().__init__(HttpClient(spec.url, RateLimit(30, per_hour=3600)))
        self._location = spec.location
        self._no_forecast_until = 0.0

    async def _fetch(self, now: float) -> Answer:
        if now < self._no_forecast_until:
            return Answer(Track(await self._history(now)))
        try:
            return await self._with_forecast(now)
        except SourceError as error:
            if error.status not in _NO_FORECAST:
                raise
        # An unknown location is a 400 too. Then the ratings fail as well, and say so.
        ratings = await self._history(now)
        self._no_forecast_until = now + HOUR
        return Answer(Track(ratings))

    async def _with_forecast(self, now: float) -> Answer:
        replies: list[_Forecast] = await self._http.get(
            "/emissions/forecasts/current", list[_Forecast], {"location": self._location}
        )
        forecast = EMPTY
        if replies:
            self._check("location", replies[0].location, self._location)
            forecast = series_of(replies[0].forecast_data)
        history = await self._fetch_optional("history", partial(self._history, now), every=HOUR)
        # A rating does not say how long it holds, so the forecast takes over from its first point.
        earlier = history if forecast is EMPTY else between(history, end=forecast.edges[0])
        return Answer(Track(overlay(begun(forecast, time.time()), earlier), forecast))

    async def _history(self, now: float) -> Series:
        params = {"location": self._location, "time": format_time(now - 2 * DAY), "toTime": format_time(now)}
        ratings: list[_Rating] = await self._http.get("/emissions/bylocation", list[_Rating], params)
        starts = polling.parse_times([each.time for each in ratings])
        return polling.to_series(starts, [each.rating for each in ratings], polling.INTENSITY)
