"""What was used and saved lately: by the stored totals, or for a tenant by its own PodCarbons."""

import asyncio
from collections.abc import Iterable
from datetime import UTC, datetime, timedelta
from typing import Literal

from msgspec import Struct

from green_api.kube import kinds
from green_api.resources.pod_carbon import PodCarbon
from green_scheduler.core.controllers.accounting.totals import DAY_SECONDS, Day, week_of
from green_scheduler.operator.persistence.totals import weeks_store
from kubectl_green.cluster import Cluster, ForbiddenError, UnavailableError, explained
from kubectl_green.formatting import span
from kubectl_green.report.query import By, Query
from kubectl_green.report.summary import summarize

_DAYS = 7


class Savings(Struct, rename="camel"):
    source: Literal["Totals", "PodCarbons"]
    covers: str
    energy_joules: float | None
    measured_percent: float | None
    carbon_grams: float | None
    is_carbon_partial: bool  # some of the energy had no known intensity
    saved_by_time_grams: float | None
    saved_by_place_grams: float | None


async def find_savings(cluster: Cluster, namespace: str | None, now: float) -> Savings | None:
    """None if nothing is recorded yet."""
    try:
        return await _by_totals(cluster, namespace, now)
    except ForbiddenError:
        return await _by_records(cluster, namespace)


async def _by_totals(cluster: Cluster, namespace: str | None, now: float) -> Savings | None:
    store = weeks_store(cluster.client, cluster.scheduler_namespace, cluster.scheduler_name)
    today = int(now // DAY_SECONDS)
    mondays = {Day(week_of(day)).date for day in (today - _DAYS + 1, today)}
    with explained("list", kinds.CONFIG_MAPS, cluster.scheduler_namespace):
        stored = await asyncio.gather(*map(store.load, mondays))
    for week, why in store.unreadable.items():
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
