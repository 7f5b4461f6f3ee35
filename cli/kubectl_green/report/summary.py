"""Sums the stored days into a report. What is unknown is None, and never zero."""

from collections import defaultdict
from collections.abc import Sequence
from datetime import UTC, date, datetime

from msgspec import Struct

from green_api.errors import SetupError
from green_api.times import format_time, parse_time
from green_scheduler.core.controllers.accounting.figures import Figures
from green_scheduler.core.controllers.accounting.totals import (
    DAY_SECONDS,
    NO_PODS,
    OTHER,
    Day,
    Group,
    Row,
    Week,
)
from kubectl_green.report.query import By, Query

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
    may_lack_some: bool  # of one namespace, as a crowded day has merged the smallest ones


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
    # A namespace with no row used nothing, but only if books were kept and its name cannot have been merged.
    has_books = any(row.figures.joules for day in days for row in day.rows.values())
    is_known = bool(rows) or (has_books and not is_merged)
    total = _line([row for same in rows.values() for row in same]) if is_known else Line()
    return Report(query, period, _coverage(period, days, watermark, now), lines, total, is_merged)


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
    """By name, then ours, which are in brackets, and last what is no pod's."""
    return [(any(name in group for group in NO_PODS), name.startswith("("), name) for name in names]


def _line(rows: Sequence[Row]) -> Line:
    figures = Figures()
    for row in rows:
        figures.add(row.figures)
    if rows and not (figures.joules or any(row.factors for row in rows)):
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
        sources=sorted({factor for row in rows for factor in row.factors}),
    )


def _hours(seconds: float) -> float:
    return round(seconds / _HOUR_SECONDS, 6)


def _rounded(figure: float) -> float:
    """Only the noise of summing goes, so that the lines still add up to the total."""
    return float(f"{figure:.12g}")
