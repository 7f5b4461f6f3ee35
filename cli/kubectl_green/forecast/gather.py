"""Reads each zone's forecast from its GridZone's status. These types are also the command's JSON output."""

from itertools import pairwise
from typing import Self

from msgspec import Struct

from green_api.errors import SetupError
from green_api.kube import kinds
from green_api.resources.grid_zone import GridZone
from green_api.times import format_time, parse_time
from green_scheduler.core.model.series import HOUR
from kubectl_green.cluster import Cluster
from kubectl_green.formatting import first_few
from kubectl_green.installation import Leader, find_leader, readiness


class Step(Struct, rename="camel"):
    start: str
    end: str
    grams_per_kwh: float


class Forecast(Struct, rename="camel"):
    name: str
    nodes: int | None
    grams_per_kwh: float | None
    signal: str | None
    is_fixed: bool
    source: str | None
    error_percent: float | None
    ready: bool | None
    message: str
    steps: list[Step]  # in order of time; a gap in the forecast has no step
    credit: str | None

    @classmethod
    def of(cls, zone: GridZone, now: float, hours: int) -> Self:
        status, condition, horizon = zone.status, readiness(zone), now + hours * HOUR
        steps = [
            Step(step.time, format_time(min(parse_time(following.time), horizon)), step.grams_per_kwh)
            for step, following in pairwise(status.forecast or ())
            if step.grams_per_kwh is not None
            and parse_time(following.time) > now
            and parse_time(step.time) < horizon
        ]
        return cls(
            zone.metadata.name,
            status.nodes,
            status.grams_per_kwh,
            status.signal,
            zone.spec.source.fixed is not None,
            status.forecast_source,
            status.forecast_error_percent,
            condition.ready,
            condition.message,
            steps,
            zone.spec.source.credit,
        )

    @property
    def cleanest(self) -> Step | None:
        return min(self.steps, key=lambda step: step.grams_per_kwh, default=None)


class Forecasts(Struct, rename="camel"):
    time: str
    scheduler: Leader
    zones: list[Forecast]


async def gather(cluster: Cluster, name: str | None, hours: int) -> Forecasts:
    now = await cluster.now()
    zones, _ = await cluster.list(kinds.GRID_ZONES, GridZone)
    wanted = [zone for zone in zones if name in (None, zone.metadata.name)]
    if name is not None and not wanted:
        others = first_few([zone.metadata.name for zone in zones])
        raise SetupError(f"there is no GridZone {name!r}; " + (f"try {others}" if others else "create one"))
    forecasts = [Forecast.of(zone, now, hours) for zone in wanted]
    return Forecasts(format_time(now), await find_leader(cluster, now), forecasts)
