"""Reads all that `status` shows. A part that cannot be seen is None, with the reason beside it."""

import asyncio
from collections.abc import Awaitable, Iterable
from datetime import UTC, datetime, timedelta
from typing import Literal, Self, TypeVar

from msgspec import Struct

from green_api.kube import kinds
from green_api.pause import Pause
from green_api.resources.carbon_aware_scaler import CarbonAwareScaler
from green_api.resources.grid_zone import GridZone
from green_api.resources.pod_carbon import PodCarbon
from green_api.stored.config_maps import weeks_reader
from green_api.stored.totals import DAY_SECONDS, Day, week_of
from green_api.times import format_time
from kubectl_green.cluster import Cluster, ForbiddenError, UnavailableError, explained
from kubectl_green.forecast.gather import Forecast
from kubectl_green.formatting import span
from kubectl_green.installation import (
    Leader,
    Mode,
    PendingPod,
    find_leader,
    find_mode,
    find_pause,
    find_pending,
    readiness,
)
from kubectl_green.report.command import By, Query
from kubectl_green.report.gather import summarize

T = TypeVar("T")

_DAYS = 7
_HOURS_AHEAD = 24


class Scaler(Struct, rename="camel"):
    namespace: str
    name: str
    replicas: int | None
    next_change: str | None
    next_replicas: int | None
    saving_percent: float | None
    ready: bool | None
    message: str

    @classmethod
    def of(cls, scaler: CarbonAwareScaler) -> Self:
        metadata, status, said = scaler.metadata, scaler.status, readiness(scaler)
        plan = status.replicas, status.next_change, status.next_replicas, status.saving_percent
        return cls(metadata.namespace, metadata.name, *plan, said.ready, said.message)


class Savings(Struct, rename="camel"):
    source: Literal["Totals", "PodCarbons"]
    covers: str
    energy_joules: float | None
    measured_percent: float | None
    carbon_grams: float | None
    is_carbon_partial: bool  # some of the energy had no known intensity
    saved_by_time_grams: float | None
    saved_by_place_grams: float | None


class Status(Struct, rename="camel"):
    time: str
    namespace: str | None
    scheduler: Leader
    mode: Mode | None
    pause: Pause | None  # also None while no pause holds
    zones: list[Forecast] | None
    waiting: list[PendingPod] | None
    has_more_waiting: bool
    scalers: list[Scaler] | None
    savings: Savings | None
    unseen: dict[str, str]  # why a part cannot be seen, by its name


async def gather(cluster: Cluster, namespace: str | None = None) -> Status:
    unseen: dict[str, str] = {}

    async def seen(part: str, reading: Awaitable[T]) -> T | None:
        try:
            return await reading
        except UnavailableError as error:
            unseen[part] = str(error)
            return None

    now = await cluster.now()
    leader, pending, zones, scalers, savings = await asyncio.gather(
        find_leader(cluster, now),
        seen("waiting", find_pending(cluster, namespace)),
        seen("zones", cluster.list(kinds.GRID_ZONES, GridZone)),
        seen("scalers", cluster.list(kinds.SCALERS, CarbonAwareScaler, namespace)),
        seen("savings", _find_savings(cluster, namespace, now)),
    )
    mode, pause = await asyncio.gather(
        seen("mode", find_mode(cluster)), seen("pause", find_pause(cluster, now))
    )
    if leader.state == "Unknown" and not (pending or zones or scalers or savings):
        raise UnavailableError(f"{unseen['waiting']}; give -n a namespace of yours")
    return Status(
        format_time(now),
        namespace,
        leader,
        mode,
        pause,
        [Forecast.of(zone, now, _HOURS_AHEAD) for zone in zones.items] if zones else None,
        pending.items if pending else None,
        bool(pending and pending.is_cut),
        list(map(Scaler.of, scalers.items)) if scalers else None,
        savings,
        dict(sorted(unseen.items())),
    )


async def _find_savings(cluster: Cluster, namespace: str | None, now: float) -> Savings | None:
    """Sums the stored totals or, for a tenant who may not read those, its own PodCarbons.

    Returns None if nothing is recorded yet.
    """
    try:
        return await _by_totals(cluster, namespace, now)
    except ForbiddenError:
        return await _by_records(cluster, namespace)


async def _by_totals(cluster: Cluster, namespace: str | None, now: float) -> Savings | None:
    reader = weeks_reader(cluster.client, cluster.scheduler_namespace, cluster.scheduler_name)
    today = int(now // DAY_SECONDS)
    mondays = {Day(week_of(day)).date for day in (today - _DAYS + 1, today)}
    with explained("list", kinds.CONFIG_MAPS, cluster.scheduler_namespace):
        stored = await asyncio.gather(*map(reader.load, mondays))
    for week, why in reader.unreadable.items():
        raise UnavailableError(f"the totals of the week of {week} cannot be read: {why}")
    weeks = [week for found in stored for week in found.values() if week.days]
    if not weeks:
        return None
    first = datetime.fromtimestamp(now, UTC).date() - timedelta(days=_DAYS - 1)
    report = summarize(weeks, Query(By.NAMESPACE, first, None, namespace), now)
    total, recorded = report.total, span(report.coverage.accounted_hours * 3600)
    if not total.energy_joules:
        return None
    return Savings(
        "Totals",
        f"over {recorded} of the last {_DAYS} days",
        total.energy_joules,
        total.measured_percent,
        total.carbon_grams,
        bool(total.joules_without_intensity),
        total.saved_by_time_grams,
        total.saved_by_place_grams,
    )


async def _by_records(cluster: Cluster, namespace: str | None) -> Savings | None:
    records, is_cut = await cluster.list(kinds.POD_CARBONS, PodCarbon, namespace)
    counted = [each.status for each in records if each.status and each.status.energy_joules]
    if not (joules := _sum(each.energy_joules for each in counted)):
        return None
    measured = sum((each.energy_joules or 0) * (each.measured_percent or 0) for each in counted)
    return Savings(
        "PodCarbons",
        f"for {'some' if is_cut else 'the'} pods that run, or ended within a day",
        joules,
        round(measured / joules, 1),
        _sum(each.carbon_grams for each in counted),
        any(each.carbon_grams is None for each in counted),
        _sum(each.saved_by_time_grams for each in counted),
        _sum(each.saved_by_place_grams for each in counted),
    )


def _sum(values: Iterable[float | None]) -> float | None:
    known = [value for value in values if value is not None]
    return sum(known) if known else None
