"""Reads the stored totals and sums them into a report. What is unknown is None, and never zero."""

import time
from collections import defaultdict
from collections.abc import Sequence
from datetime import UTC, date, datetime, timedelta
from http import HTTPStatus

from msgspec import Struct

from green_api.errors import SetupError
from green_api.kube import kinds
from green_api.kube.client import ApiError, Client
from green_api.objects.others import Namespace
from green_api.stored.config_maps import weeks_reader
from green_api.stored.totals import DAY_SECONDS, NO_PODS, OTHER, ZERO, Day, Group, Row, Week
from green_api.times import format_time, parse_time
from kubectl_green.cluster import Cluster, ForbiddenError
from kubectl_green.report.command import By, Query

TOTAL = "(total)"
HEADINGS = {
    By.NAMESPACE: ("namespace",),
    By.WORKLOAD: ("namespace", "workload"),
    By.TEAM: ("team",),
    By.DAY: ("day", "part"),
}
_HOUR_SECONDS = 3600

Names = tuple[str, ...]  # one for each heading


class Line(Struct, rename="camel"):
    pods: int | None = None
    energy_joules: float | None = None
    cpu_seconds: float | None = None
    carbon_grams: float | None = None
    market_grams: float | None = None
    embodied_grams: float | None = None
    saved_by_time_grams: float | None = None
    saved_by_place_grams: float | None = None
    measured_percent: float | None = None
    missing_grid_hours: float | None = None
    joules_without_intensity: float | None = None
    sources: list[str] = []


class Period(Struct, rename={"first": "from", "last": "to"}):
    first: date
    last: date


class Coverage(Struct, rename="camel"):
    watermark: str
    accounted_hours: float
    unaccounted_hours: float


class Report(Struct):
    query: Query
    period: Period
    coverage: Coverage
    lines: dict[Names, Line]
    total: Line
    may_lack_some: bool  # A crowded day has merged its smallest namespaces, perhaps the one asked for.
    complaint: str | None  # set if there is no figure at all, so that a script cannot take that for zero


async def gather(cluster: Cluster, query: Query) -> Report:
    weeks = await fetch_weeks(cluster.client, cluster.scheduler_namespace, cluster.scheduler_name, query)
    report = summarize(weeks, query, time.time())
    if query.namespace and not (report.lines or report.complaint):
        await _check_namespace(cluster, query.namespace, weeks)
    return report


async def fetch_weeks(client: Client, namespace: str, scheduler_name: str, query: Query) -> list[Week]:
    """A report with a week left out would pass for a whole one, so one that cannot be read is an error."""
    reader = weeks_reader(client, namespace, scheduler_name)
    try:
        weeks = await reader.load()
    except ApiError as error:
        if error.status == HTTPStatus.FORBIDDEN:
            raise SetupError(f"you may not list configmaps in {namespace}; ask for a Role that can") from None
        raise SetupError(error.advice(kinds.CONFIG_MAPS)) from None
    for name, fault in sorted(reader.unreadable.items()):
        if _may_matter(name, query):
            raise SetupError(
                f"cannot read the totals of the week of {name}: {fault}. "
                "Or leave that week out with --from and --to"
            )
    if not any(week.days for week in weeks.values()):
        raise SetupError(
            f"the scheduler {scheduler_name} has stored no totals in {namespace} yet; "
            "give it a minute with a node, or check --scheduler-name and --scheduler-namespace"
        )
    return list(weeks.values())


def _may_matter(week: str, query: Query) -> bool:
    try:
        monday = date.fromisoformat(week)
    except ValueError:
        return True
    return query.overlaps(monday, monday + timedelta(days=6))


async def _check_namespace(cluster: Cluster, name: str, weeks: list[Week]) -> None:
    """A namespace with no totals has used nothing, but a mistyped name must not pass for one."""
    if any(group.namespace == name for week in weeks for day in week.days for group in day.rows):
        return
    try:
        exists = await cluster.get(kinds.NAMESPACES, Namespace, name) is not None
    except ForbiddenError as error:
        raise SetupError(f"{name} has no totals, and its name cannot be checked: {error}") from None
    if not exists:
        raise SetupError(f"there is no namespace {name}, nor are there totals for it; check -n")


def summarize(weeks: Sequence[Week], query: Query, now: float) -> Report:
    watermark = max(week.watermark for week in weeks)
    now = max(now, watermark)  # the cluster's clock may be ahead of ours
    stored = {date.fromisoformat(day.date): day for week in weeks for day in week.days}
    period = _period(query, min(stored), datetime.fromtimestamp(now, UTC).date())
    days = [day for when, day in stored.items() if period.first <= when <= period.last]
    rows: dict[Names, list[Row]] = defaultdict(list)
    for day in days:
        for group, row in day.rows.items():
            if query.namespace in (None, group.namespace):
                rows[_names(query.by, day, group)].append(row)
    lines = {names: _line(rows[names]) for names in sorted(rows, key=_order)}
    is_merged = bool(query.namespace) and any(group.namespace == OTHER for day in days for group in day.rows)
    # A namespace with no row used nothing, but only if energy was recorded and no names were merged.
    has_energy = any(row.figures.joules for day in days for row in day.rows.values())
    is_known = bool(rows) or (has_energy and not is_merged)
    total = _line([row for same in rows.values() for row in same]) if is_known else Line()
    complaint = _complaint(query, period, weeks) if total.energy_joules is None else None
    return Report(query, period, _coverage(period, days, watermark, now), lines, total, is_merged, complaint)


def _complaint(query: Query, period: Period, weeks: Sequence[Week]) -> str:
    whose = f" for {query.namespace}" if query.namespace else ""
    days = sorted(day.date for week in weeks for day in week.days if day.rows)
    advice = f"those stored run from {days[0]} to {days[-1]}" if days else "give it a minute with a node"
    return f"there are no totals{whose} from {period.first} to {period.last}; {advice}"


def _period(query: Query, oldest: date, today: date) -> Period:
    if query.first and query.first > today:
        raise SetupError(f"--from {query.first} is in the future; today is {today} in UTC")
    last = min(query.last or today, today)
    return Period(query.first or min(oldest, last), last)


def _coverage(period: Period, days: Sequence[Day], watermark: float, now: float) -> Coverage:
    start, end = parse_time(str(period.first)), min(parse_time(str(period.last)) + DAY_SECONDS, now)
    accounted = sum(day.accounted_seconds for day in days)
    return Coverage(format_time(watermark), _hours(accounted), _hours(max(end - start - accounted, 0)))


def _names(by: By, day: Day, group: Group) -> Names:
    part = group.namespace if group in NO_PODS else "pods"
    every = group._asdict() | {"team": group.team or "(none)", "day": day.date, "part": part}
    return tuple(every[heading] for heading in HEADINGS[by])


def _order(names: Names) -> list[tuple[bool, bool, str]]:
    """Real names come first, then those in brackets such as (other), and last what is no pod's."""
    return [(any(name in group for group in NO_PODS), name.startswith("("), name) for name in names]


def _line(rows: Sequence[Row]) -> Line:
    figures = sum((row.figures for row in rows), ZERO)
    if rows and not (figures.joules or any(row.sources for row in rows)):
        return Line(pods=sum(row.pods for row in rows))  # they ended, but none of their time is accounted for

    def priced(grams: float) -> float | None:
        return _rounded(grams) if figures.has_grams else None

    return Line(
        pods=sum(row.pods for row in rows),
        energy_joules=_rounded(figures.joules),
        cpu_seconds=_rounded(figures.cpu_seconds),
        carbon_grams=priced(figures.grams),
        market_grams=priced(figures.market_grams),
        embodied_grams=_rounded(figures.embodied_grams) or None,
        saved_by_time_grams=priced(figures.saved_by_time),
        saved_by_place_grams=priced(figures.saved_by_place),
        measured_percent=round(100 * figures.measured_share, 1) if figures.joules else None,
        missing_grid_hours=_hours(figures.missing_seconds),
        joules_without_intensity=_rounded(figures.unpriced_joules),
        sources=sorted({source for row in rows for source in row.sources}),
    )


def _hours(seconds: float) -> float:
    return round(seconds / _HOUR_SECONDS, 6)


def _rounded(figure: float) -> float:
    """Removes only the noise of summing, so that the lines still add up to the total."""
    return float(f"{figure:.12g}")
