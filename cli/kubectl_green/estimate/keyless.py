"""The past of a grid, from a source that needs no key."""

import time

from pydantic import ValidationError

from green_api.errors import SetupError
from green_api.resources.grid_source import EnergyChartsSource, NesoSource, Source
from green_scheduler.core.model.series import DAY, EMPTY, Series, is_empty, overlay
from green_scheduler.grid.source import SourceError
from green_scheduler.grid.sources.energy_charts import EnergyCharts
from green_scheduler.grid.sources.neso import Neso

# The days that one answer can hold, and the requests that the rate limit allows without a pause.
_REACH = {Neso: (13, 29), EnergyCharts: (49, 4)}


async def fetch_past(name: str, url: str | None, notes: list[str]) -> Series:
    """From today backwards, until the source has no more."""
    spec, past, end = _spec(name, url), EMPTY, time.time() // DAY * DAY
    source = EnergyCharts(spec.energy_charts) if spec.energy_charts else Neso(spec.neso or NesoSource())
    days, requests = _REACH[type(source)]
    for _ in range(requests):
        try:
            part = await source.past(end - days * DAY, end)
        except SourceError as error:
            if is_empty(past):
                raise SetupError(f"cannot read {name}: {error}") from None
            notes.append(f"Older data of {name} could not be read: {error}.")
            break
        if is_empty(part):
            break
        past, end = overlay(past, part), end - days * DAY
    if is_empty(past):
        raise SetupError(f"{name} has no data for the last {days} days")
    notes += filter(None, [spec.credit])
    return past


def _spec(name: str, url: str | None) -> Source:
    kind, _, place = name.lower().partition(":")
    fields = {"url": url} if url else {}
    try:
        if kind == "neso":
            region = {"regionId" if place.isdecimal() else "postcode": place} if place else {}
            return Source(neso=NesoSource.model_validate(fields | region))
        if kind == "energy-charts":
            return Source(energy_charts=EnergyChartsSource.model_validate(fields | {"country": place}))
    except ValidationError as error:
        if error.errors()[0]["loc"] == ("url",):
            raise SetupError("--source-url is not a base URL such as https://mirror.example") from None
    raise SetupError(f"--source {name!r} is not like neso, neso:13, neso:RG10 or energy-charts:de")
