"""`kubectl green report`: sums the stored totals for a period. What is unknown is None, and never zero."""

import csv
import io
import json
import textwrap
import time
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from datetime import UTC, date, datetime, timedelta
from http import HTTPStatus
from typing import Any

import yaml
from msgspec import Struct, to_builtins

from green_api import cpusets
from green_api.errors import SetupError
from green_api.kube import kinds
from green_api.kube.client import ApiError, Client
from green_api.objects.others import Namespace
from green_api.stored.config_maps import weeks_reader
from green_api.stored.totals import DAY_SECONDS, NO_PODS, OTHER, ZERO, Day, Figures, Group, Row, Week
from green_api.times import format_time, parse_time
from kubectl_green.cluster import Cluster, ForbiddenError
from kubectl_green.formatting import aligned, printable, significant
from kubectl_green.options import By

TOTAL = "(total)"
HEADINGS = {
    By.NAMESPACE: ("namespace",),
    By.WORKLOAD: ("namespace", "workload"),
    By.TEAM: ("team",),
    By.DAY: ("day", "part"),
}
_HOUR_SECONDS = 3600

Names = tuple[str, ...]  # one for each heading


@dataclass(frozen=True)
class Query:
    """What is asked for. The first and last days are included, and are in UTC."""

    by: By
    first: date | None = None
    last: date | None = None
    namespace: str | None = None

    def __post_init__(self) -> None:
        if self.first and self.last and self.first > self.last:
            raise SetupError(f"--from {self.first} is after --to {self.last}; swap them")

    def overlaps(self, first: date, last: date) -> bool:
        return first <= (self.last or date.max) and (self.first or date.min) <= last


def parse_day(flag: str, text: str | None) -> date | None:
    try:
        return None if text is None else date.fromisoformat(text)
    except ValueError:
        raise SetupError(f"{flag} {text!r} is not a date; write it as 2026-01-31") from None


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
    saved_by_power_off_grams: float | None = None
    saved_by_power_off_joules: float | None = None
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
    """Reads the stored weeks. One that cannot be read is an error, or the report would pass for whole."""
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
    """Refuses a mistyped namespace, which would otherwise be reported as having used nothing."""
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
    """Sorts real names first, then bracketed ones such as (other), and last the energy of no pod."""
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
        saved_by_power_off_grams=_power_off_grams(figures),
        saved_by_power_off_joules=_rounded(figures.saved_joules),
        sources=sorted({source for row in rows for source in row.sources}),
    )


def _power_off_grams(figures: Figures) -> float | None:
    """Unknown if the nodes that were off had no grid, even though the other rows of a total have one."""
    is_known = figures.saved_by_power_off or (figures.has_grams and not figures.saved_joules)
    return _rounded(figures.saved_by_power_off) if is_known else None


def _hours(seconds: float) -> float:
    return round(seconds / _HOUR_SECONDS, 6)


def _rounded(figure: float) -> float:
    """Removes only the noise of summing, so that the lines still add up to the total."""
    return float(f"{figure:.12g}")


_JOULES_PER_KWH = 3.6e6
_WIDTH = 100
_FORMULA_SIGNS = ("=", "+", "-", "@")
_POWER_OFF = ("SAVED BY", "OFF g")  # shown only if a node was off
_COLUMNS = (
    ("PODS", "ENDED"),
    ("ENERGY", "kWh"),
    ("CARBON", "g"),
    ("MARKET", "g"),
    ("EMBODIED", "g"),
    ("SAVED BY", "TIME g"),
    ("SAVED BY", "PLACE g"),
    _POWER_OFF,
    ("MEASURED", "%"),
    ("MISSING", "h"),
)


def as_table(report: Report) -> str:
    headings, sources = HEADINGS[report.query.by], report.total.sources
    blanks = [""] * (len(headings) - 1)
    columns = [*((each.upper(), "") for each in headings), *_COLUMNS, ("SOURCES", "")]
    lines = report.lines | {(TOTAL, *blanks): report.total}
    body = ([*map(printable, names), *_cells(line, sources)] for names, line in lines.items())
    rows = [*map(list, zip(*columns, strict=True)), *body]
    if not report.total.saved_by_power_off_joules:
        for row in rows:
            del row[columns.index(_POWER_OFF)]
    return "\n".join([*aligned(rows, len(headings)), "", *_notes(report)])


def _cells(line: Line, sources: list[str]) -> list[str]:
    return [
        "-" if line.pods is None else f"{line.pods:,}",
        significant(line.energy_joules and line.energy_joules / _JOULES_PER_KWH),
        *(_grams(grams, line) for grams in (line.carbon_grams, line.market_grams)),
        significant(line.embodied_grams),
        significant(line.saved_by_time_grams, sign="+"),
        significant(line.saved_by_place_grams, sign="+"),
        significant(line.saved_by_power_off_grams, sign="+"),
        "-" if line.measured_percent is None else f"{line.measured_percent:g}",
        significant(line.missing_grid_hours),
        cpusets.format_cpus([sources.index(source) + 1 for source in line.sources]),
    ]


def _grams(grams: float | None, line: Line) -> str:
    """Marks the grams as a lower bound if some of the energy had no known intensity."""
    return (">" if grams is not None and line.joules_without_intensity else "") + significant(grams)


def _notes(report: Report) -> Iterator[str]:
    period, coverage, total = report.period, report.coverage, report.total
    notes = [
        f"{period.first} to {period.last} in UTC, recorded up to {coverage.watermark}.",
        f"{significant(coverage.accounted_hours)} h are accounted for, and "
        f"{significant(coverage.unaccounted_hours)} h are not: those are in no row.",
        "CARBON is location-based. Savings are estimates, and are not taken off it. "
        "MISSING is pods' and nodes' time without grid data. A dash is unknown.",
    ]
    if saved := total.saved_by_power_off_joules:
        notes.append(
            "(off) is the standby power of the nodes that the scheduler switched off. Against leaving them "
            f"on and idle, that saved {significant(saved / _JOULES_PER_KWH, sign='+')} kWh."
        )
    if total.joules_without_intensity:
        kwh = significant(total.joules_without_intensity / _JOULES_PER_KWH)
        notes.append(f"{kwh} kWh had no known intensity, and are in no grams (>).")
    if report.may_lack_some:
        notes.append("On a crowded day the smallest namespaces were merged, and this may be one of them.")
    yield textwrap.fill(" ".join(notes), _WIDTH, break_on_hyphens=False)
    for number, source in enumerate(total.sources, start=1):
        yield f"{number:>3}  {printable(source)}"


def as_json(report: Report) -> str:
    scope = {"by": report.query.by, "namespace": report.query.namespace}
    rows = [_fields(report, names, line) for names, line in report.lines.items()]
    return json.dumps(scope | _context(report) | {"rows": rows, "total": to_builtins(report.total)}, indent=2)


def as_yaml(report: Report) -> str:
    return yaml.safe_dump(json.loads(as_json(report)), sort_keys=False).rstrip()


def as_csv(report: Report) -> str:
    """Repeats the period and its coverage in every row, so that they survive when files are joined."""
    lines = report.lines | {(TOTAL,) * len(HEADINGS[report.query.by]): report.total}
    rows = [_fields(report, names, line) | _context(report) for names, line in lines.items()]
    # Scripts read a CSV by position, so the newer columns go last.
    columns = sorted(rows[0], key=lambda name: name.startswith("savedByPowerOff"))
    text = io.StringIO()
    writer = csv.writer(text, lineterminator="\n")
    writer.writerow(columns)
    writer.writerows([_cell(row[name]) for name in columns] for row in rows)
    return text.getvalue().removesuffix("\n")


def _fields(report: Report, names: Names, line: Line) -> dict[str, Any]:
    return {**dict(zip(HEADINGS[report.query.by], names, strict=True)), **to_builtins(line)}


def _context(report: Report) -> dict[str, Any]:
    return {**to_builtins(report.period), **to_builtins(report.coverage)}


def _cell(value: object) -> object:
    """Formats a CSV cell. Tenants choose names, so text that a spreadsheet would run is quoted."""
    if isinstance(value, list):
        value = "; ".join(value)
    if not isinstance(value, str):
        return value
    text = printable(value)
    return f"'{text}" if text.lstrip().startswith(_FORMULA_SIGNS) else text


FORMATS = {"table": as_table, "csv": as_csv, "json": as_json, "yaml": as_yaml}
