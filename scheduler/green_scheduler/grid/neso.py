"""NESO's Carbon Intensity API, for Great Britain or one of its regions."""

import time
from collections.abc import Callable
from functools import partial

import msgspec

from green_api.resources.grid_source import NesoSource
from green_api.times import spell_time
from green_scheduler.core.forecast.history import Answer, Track
from green_scheduler.core.forecast.series import Series
from green_scheduler.core.forecast.splice import DAY, HOUR, begun, overlay
from green_scheduler.grid import points
from green_scheduler.grid.budget import Budget
from green_scheduler.grid.http import Http
from green_scheduler.grid.polling import Polled

_RENEWABLE_FUELS = {"biomass", "hydro", "solar", "wind"}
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


class Neso(Polled):
    def __init__(self, spec: NesoSource) -> None:
        super().__init__(Http(spec.url, Budget(30, per_hour=3600)))  # no limit is published
        self._spec = spec
        self._is_regional = bool(spec.region_id or spec.postcode)

    async def past(self, start: float, end: float) -> Series:
        """Up to 14 days."""
        span = f"{_spell(start)}/{_spell(end)}"
        if self._is_regional:
            return _forecast(await self._regional_slots(span))
        return _actual(await self._national_slots(f"/intensity/{span}"))

    async def _ask(self, now: float) -> Answer:
        # From an hour ago, since a slot's actual value comes after it has ended.
        ahead = f"{_spell(now - HOUR)}/fw48h"
        past = f"{_spell(now - _BACKFILL_SECONDS)}/{_spell(now)}"
        return await (self._regional if self._is_regional else self._national)(ahead, past)

    async def _national(self, ahead: str, past: str) -> Answer:
        async def ask(path: str, read: Callable[[list[_Slot]], Series]) -> Series:
            return read(await self._national_slots(path))

        slots = await self._national_slots(f"/intensity/{ahead}")
        actual, forecast = _actual(slots), _forecast(slots)
        history = await self._extra(
            "history", partial(ask, f"/intensity/{past}", _actual), _BACKFILL_EVERY_SECONDS
        )
        share = await self._extra("generation mix", partial(ask, f"/generation/{past}", _share), HOUR / 4)
        return Answer(Track(overlay(actual, history), forecast), Track(share))

    async def _regional(self, ahead: str, past: str) -> Answer:
        """Regions have forecasts only."""
        slots = await self._regional_slots(ahead)
        forecast, share = _forecast(slots), _share(slots)

        async def ask_history() -> Series:
            nonlocal share
            earlier = await self._regional_slots(past)
            share = overlay(share, _share(earlier))
            return _forecast(earlier)

        history = await self._extra("history", ask_history, _BACKFILL_EVERY_SECONDS)
        now = time.time()
        return Answer(Track(begun(overlay(forecast, history), now), forecast), Track.of_estimates(share, now))

    async def _national_slots(self, path: str) -> list[_Slot]:
        reply: _National = await self._http.get(path, _National)
        return reply.data if isinstance(reply.data, list) else [reply.data]

    async def _regional_slots(self, span: str) -> list[_Slot]:
        region_id, postcode = self._spec.region_id, self._spec.postcode
        place = f"postcode/{postcode.upper()}" if postcode else f"regionid/{region_id}"
        reply: _Regional = await self._http.get(f"/regional/intensity/{span}/{place}", _Regional)
        regions = reply.data if isinstance(reply.data, list) else [reply.data]
        for region in regions:
            self._check("region", region.postcode if postcode else region.regionid, postcode or region_id)
        return [slot for region in regions for slot in region.data]


def _spell(moment: float) -> str:
    return spell_time(moment, "minutes")


def _actual(slots: list[_Slot]) -> Series:
    """A zero is a fault of theirs, and becomes a gap."""
    return _series(slots, [slot.intensity.actual or None for slot in slots], points.INTENSITY)


def _forecast(slots: list[_Slot]) -> Series:
    return _series(slots, [slot.intensity.forecast for slot in slots], points.INTENSITY)


def _share(slots: list[_Slot]) -> Series:
    def renewable(mix: list[_Fuel]) -> float | None:
        parts = [each.perc for each in mix if each.fuel in _RENEWABLE_FUELS and each.perc is not None]
        # The parts are rounded, and so can add up to just over the whole.
        return min(round(sum(parts), 1), 100) if parts else None

    return _series(slots, [renewable(slot.generationmix or []) for slot in slots], points.SHARE)


def _series(slots: list[_Slot], values: list[float | None], scale: points.Scale) -> Series:
    starts = points.moments([slot.start for slot in slots])
    ends = points.moments([slot.to for slot in slots])
    return points.series(
        starts, values, scale, [end - start for start, end in zip(starts, ends, strict=True)]
    )
