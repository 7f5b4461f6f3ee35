"""The source `neso`: NESO's Carbon Intensity API, for Great Britain or one of its regions."""

import time
from collections.abc import Awaitable, Callable
from datetime import UTC, datetime
from functools import partial

import msgspec

from green_api.resources.grid_zone import NesoSource
from green_api.times import format_time
from green_scheduler.core.model.series import DAY, HOUR, Series, begun, between, overlay
from green_scheduler.forecast.history import Answer, Track
from green_scheduler.grid import polling
from green_scheduler.grid.http import HttpClient, RateLimit
from green_scheduler.grid.source import Source, SourceContext, SourceError

_RENEWABLE_FUELS = {"biomass", "hydro", "solar", "wind"}
_SLOT_SECONDS = HOUR / 2
_LAG_SECONDS = HOUR  # a slot's actual value comes after the slot has ended
_BACKFILL_SECONDS = 7 * DAY
_BACKFILL_EVERY_SECONDS = 6 * HOUR


class _Intensity(msgspec.Struct, frozen=True):
    forecast: float | None = None
    actual: float | None = None


class _Fuel(msgspec.Struct):
    fuel: str
    perc: float | None = None


class _Slot(msgspec.Struct):
    start: str = msgspec.field(name="from")
    to: str
    intensity: _Intensity = _Intensity()
    generationmix: list[_Fuel] | None = None


class _National(msgspec.Struct):
    data: list[_Slot] | _Slot


class _Region(msgspec.Struct):
    data: list[_Slot]
    regionid: int | None = None
    postcode: str | None = None


class _Regional(msgspec.Struct):
    data: list[_Region] | _Region


def create(spec: NesoSource, context: SourceContext) -> Source:
    return Neso(spec)


class Neso(polling.PolledSource):
    def __init__(self, spec: NesoSource) -> None:
        super().__init__(HttpClient(spec.url, RateLimit(30, per_hour=3600)))  # no limit is published
        self._spec = spec
        self._is_regional = bool(spec.region_id or spec.postcode)

    async def past(self, start: float, end: float) -> Series:
        """Fetches the intensity of a past period. NESO serves up to 14 days at a time."""
        if self._is_regional:
            return between(_forecast(await _by_year(self._regional_slots, start, end)), end=end)
        return _actual(await self._national_slots("intensity", _span(start, end)))

    async def _fetch(self, now: float) -> Answer:
        return await (self._regional if self._is_regional else self._national)(now)

    async def _national(self, now: float) -> Answer:
        async def ask_share() -> Series:
            ask = partial(self._national_slots, "generation")
            return _share(await _by_year(ask, now - _BACKFILL_SECONDS, now))

        slots = await self._national_slots("intensity", _two_days_from(now - _LAG_SECONDS))
        actual, forecast = _actual(slots), _forecast(slots)
        ask_history = partial(self.past, now - _BACKFILL_SECONDS, now)
        history = await self._fetch_optional("history", ask_history, _BACKFILL_EVERY_SECONDS)
        share = await self._fetch_optional("generation mix", ask_share, HOUR / 4)
        return Answer(Track(overlay(actual, history), forecast), Track(share))

    async def _regional(self, now: float) -> Answer:
        """A region has no actual values, so the forecast of a slot that has begun counts as actual."""
        slots = await self._regional_slots_ahead(now)
        forecast, share = _forecast(slots), _share(slots)

        async def ask_history() -> Series:
            nonlocal share
            earlier = await _by_year(self._regional_slots, now - _BACKFILL_SECONDS, now)
            share = overlay(share, _share(earlier))
            return _forecast(earlier)

        history = await self._fetch_optional("history", ask_history, _BACKFILL_EVERY_SECONDS)
        now = time.time()
        return Answer(Track(begun(overlay(forecast, history), now), forecast), Track.of_estimates(share, now))

    async def _regional_slots_ahead(self, now: float) -> list[_Slot]:
        start, *later = _starts_by_year(now - _LAG_SECONDS, now - _LAG_SECONDS + 2 * DAY)
        slots = await self._regional_slots(_two_days_from(start))
        for new_year in later:
            try:
                slots += await self._regional_slots(_two_days_from(new_year))
            except SourceError as error:  # What the old year has is still good.
                self._caveats.append(f"no forecast for the new year, as {error}")
        return slots

    async def _national_slots(self, route: str, span: str) -> list[_Slot]:
        reply: _National = await self._http.get(f"/{route}/{span}", _National)
        return reply.data if isinstance(reply.data, list) else [reply.data]

    async def _regional_slots(self, span: str) -> list[_Slot]:
        region_id, postcode = self._spec.region_id, self._spec.postcode
        place = f"postcode/{postcode.upper()}" if postcode else f"regionid/{region_id}"
        reply: _Regional = await self._http.get(f"/regional/intensity/{span}/{place}", _Regional)
        regions = reply.data if isinstance(reply.data, list) else [reply.data]
        for region in regions:
            self._check("region", region.postcode if postcode else region.regionid, postcode or region_id)
        return [slot for region in regions for slot in region.data]


async def _by_year(ask: Callable[[str], Awaitable[list[_Slot]]], start: float, end: float) -> list[_Slot]:
    spans = (_span(each, max(end, each + _SLOT_SECONDS)) for each in _starts_by_year(start, end))
    return [slot for span in spans for slot in await ask(span)]


def _starts_by_year(start: float, end: float) -> list[float]:
    """Returns the start of each request for a regional or generation range, which NESO cuts off at New Year.

    The old year's reply stops at 23:30. Its last half hour comes with the request that begins at midnight,
    since every reply begins with the slot that ends at the requested start.
    """
    new_year = datetime(datetime.fromtimestamp(start, UTC).year + 1, 1, 1, tzinfo=UTC).timestamp()
    cut = new_year - _SLOT_SECONDS
    if end <= cut:
        return [start]
    return [start, new_year] if start < cut else [new_year]


def _span(start: float, end: float) -> str:
    return f"{format_time(start, 'minutes')}/{format_time(end, 'minutes')}"


def _two_days_from(start: float) -> str:
    return f"{format_time(start, 'minutes')}/fw48h"


def _actual(slots: list[_Slot]) -> Series:
    """Returns the actual intensities. NESO writes zero for a missing reading, so that becomes a gap."""
    return _series(slots, [slot.intensity.actual or None for slot in slots], polling.INTENSITY)


def _forecast(slots: list[_Slot]) -> Series:
    return _series(slots, [slot.intensity.forecast for slot in slots], polling.INTENSITY)


def _share(slots: list[_Slot]) -> Series:
    def renewable(mix: list[_Fuel]) -> float | None:
        parts = [each.perc for each in mix if each.fuel in _RENEWABLE_FUELS and each.perc is not None]
        # The parts are rounded, and so can add up to just over the whole.
        return min(round(sum(parts), 1), 100) if parts else None

    return _series(slots, [renewable(slot.generationmix or []) for slot in slots], polling.SHARE)


def _series(slots: list[_Slot], values: list[float | None], unit: polling.Unit) -> Series:
    starts = polling.parse_times([slot.start for slot in slots])
    ends = polling.parse_times([slot.to for slot in slots])
    return polling.to_series(
        starts, values, unit, [end - start for start, end in zip(starts, ends, strict=True)]
    )
