"""The part of `kubectl green status` that comes from the totals: the footprint, the savings and a trial."""

import asyncio
from collections.abc import Iterator, Sequence
from datetime import UTC, datetime, timedelta
from typing import Literal, NamedTuple

from msgspec import Struct
from msgspec.structs import replace
from rich.text import Text

from green_api.errors import SetupError
from green_api.kube import kinds
from green_api.resources.pod_carbon import PodCarbon
from green_api.stored.config_maps import weeks_reader
from green_api.stored.savings import CONSOLIDATE, DEFER, DISPATCH, PLACE
from green_api.stored.totals import DAY_SECONDS, Day, Week, week_of
from green_api.times import parse_time
from kubectl_green.cluster import Cluster, ForbiddenError, UnavailableError, explained
from kubectl_green.formatting import UNKNOWN, amounts, energy, figure, grams, percent, savings, span
from kubectl_green.options import By
from kubectl_green.published import read_published
from kubectl_green.report.query import Query
from kubectl_green.report.records import Records
from kubectl_green.report.savings import NONE_ACTED, Saved, Trial, known_sum
from kubectl_green.report.summary import Report
from kubectl_green.terminal import Cell, Page

_DAYS = 7
_TRIAL_DAYS = 28  # A trial is still shown for a while after it has ended.
_TOP_WORKLOADS = 5


class Savings(Struct, rename="camel"):
    source: Literal["Totals", "PodCarbons"]
    covers: str
    energy_joules: float | None
    measured_percent: float | None
    carbon_grams: float | None
    is_carbon_partial: bool  # some of the energy had no known intensity
    saved_by_time_grams: float | None
    saved_by_place_grams: float | None
    # These two are the whole cluster's, so they are None for one namespace.
    saved_by_power_off_grams: float | None = None
    saved_by_power_off_joules: float | None = None
    # Only the totals have the rest.
    cost: float | None = None
    currency: str | None = None
    cost_by_currency: dict[str, float] = {}
    is_cost_partial: bool = False
    marks: Sequence[str] = ()  # the list prices and stand-ins that the figures rest on
    saved: Saved | None = None  # by all levers together
    levers: Sequence[Saved] = ()


class Totals(NamedTuple):
    savings: Savings | None = None  # None if nothing is recorded
    trial: Trial | None = None  # with only its largest workloads


async def find_totals(cluster: Cluster, namespace: str | None, now: float) -> Totals:
    """A tenant gets what is published in its namespace or, failing that, the sum of its PodCarbons."""
    try:
        return summarize(await _stored_weeks(cluster, now), namespace, now)
    except ForbiddenError:
        weeks = await _published_weeks(cluster, namespace) if namespace else []
        return summarize(weeks, namespace, now) if weeks else Totals(await _by_records(cluster, namespace))


async def _stored_weeks(cluster: Cluster, now: float) -> list[Week]:
    """A week that cannot be read is an error, or the sums would pass for whole."""
    reader = weeks_reader(cluster.client, cluster.scheduler_namespace, cluster.scheduler_name)
    today = int(now // DAY_SECONDS)
    mondays = {Day(week_of(today - ago)).date for ago in range(_TRIAL_DAYS)}
    with explained("list", kinds.CONFIG_MAPS, cluster.scheduler_namespace):
        stored = await asyncio.gather(*map(reader.load, mondays))
    for week, why in reader.unreadable.items():
        raise UnavailableError(f"the totals of the week of {week} cannot be read: {why}")
    return [week for found in stored for week in found.values() if week.days]


async def _published_weeks(cluster: Cluster, namespace: str) -> list[Week]:
    try:
        return (await read_published(cluster, namespace)).weeks
    except SetupError:
        return []


def summarize(weeks: Sequence[Week], namespace: str | None, now: float) -> Totals:
    def last_days(count: int) -> Report:
        first = datetime.fromtimestamp(now, UTC).date() - timedelta(days=count - 1)
        return Report([Records.of(weeks, now)], Query(By.NAMESPACE, first, None, namespace))

    if not weeks:
        return Totals()
    report, trial = last_days(_DAYS), last_days(_TRIAL_DAYS).trial
    trial = trial and replace(trial, workloads=trial.workloads[:_TOP_WORKLOADS])
    total, recorded = report.total, span(report.coverage.accounted_hours * 3600)
    levers = [each for each in report.levers if each.saved_grams is not None or each.saved_joules]
    # A namespace that has slept for days, or whose work runs in other clusters, saves and uses nothing here.
    if not (total.energy_joules or any(each.saved_joules or each.lever == DISPATCH for each in levers)):
        return Totals(trial=trial)
    used = Savings(
        "Totals",
        f"over {recorded} of the last {_DAYS} days",
        total.energy_joules,
        total.measured_percent,
        total.carbon_grams,
        bool(total.joules_without_intensity),
        total.saved_by_time_grams,
        total.saved_by_place_grams,
        None if namespace else total.saved_by_power_off_grams,
        None if namespace else total.saved_by_power_off_joules,
        total.cost,
        total.currency,
        total.cost_by_currency,
        total.is_cost_partial,
        total.marks,
        report.saved,
        levers,
    )
    return Totals(used, trial)


async def _by_records(cluster: Cluster, namespace: str | None) -> Savings | None:
    records, is_cut = await cluster.list(kinds.POD_CARBONS, PodCarbon, namespace)
    counted = [each.status for each in records if each.status and each.status.energy_joules]
    if not (joules := known_sum(each.energy_joules for each in counted)):
        return None
    measured = sum((each.energy_joules or 0) * (each.measured_percent or 0) for each in counted)
    return Savings(
        "PodCarbons",
        f"for {'some' if is_cut else 'the'} pods that run, or ended within a day",
        joules,
        round(measured / joules, 1),
        known_sum(each.carbon_grams for each in counted),
        any(each.carbon_grams is None or each.is_carbon_partial for each in counted),
        known_sum(each.saved_by_time_grams for each in counted),
        known_sum(each.saved_by_place_grams for each in counted),
    )


def draw_savings(page: Page, used: Savings) -> None:
    carbon = "At least " * used.is_carbon_partial + f"{grams(used.carbon_grams)} CO2e"
    measured = "" if used.measured_percent is None else f" ({figure(used.measured_percent, '%')} measured)"
    page.field(
        "Footprint",
        f"{'Unknown carbon' if used.carbon_grams is None else carbon} from {energy(used.energy_joules)}"
        f"{measured}, {used.covers}.",
    )
    if used.cost_by_currency:
        marks = [mark for mark in used.marks if "price" in mark]
        basis = f" ({', '.join(marks)})" if marks else ""
        page.field("Cost", f"{'At least ' * used.is_cost_partial}{amounts(used.cost_by_currency)}{basis}.")
    is_known = used.saved_by_time_grams is not None and not (used.saved and used.saved.is_partial)
    nothing = f"Nothing. {NONE_ACTED}." if is_known else "Unknown."
    for at, sentence in enumerate(list(_saved(used)) or [nothing]):
        page.field("" if at else "Saved", sentence)


def _saved(used: Savings) -> Iterator[str]:
    """Yields a sentence on each lever that has acted."""
    if of_pods := savings(used.saved_by_time_grams or None, used.saved_by_place_grams or None):
        yield of_pods
    for lever in used.levers:
        if lever.lever not in (DEFER, PLACE) and (lever.saved_grams or lever.saved_joules):
            baseline = "leaving them on and idle" if lever.lever == CONSOLIDATE else lever.baseline
            yield f"By {_lowered(lever.title)}, an estimated {_figures(lever)} against {baseline}."


def draw_trial(page: Page, trial: Trial, namespace: str | None) -> None:
    total, whose = trial.total, f"{namespace}'s" if namespace else "the cluster's"
    when = (
        f"From {_minute(trial.since)} to {_minute(trial.until)} UTC, " if trial.since and trial.until else ""
    )
    if total.saved_grams is None and not total.saved_joules:
        page.field("Trial", f"{when}Observe has found no saving that it can put a figure on.")
    else:
        sentences = [f"{when}Enforce would have saved an estimated {_figures(total)}."]
        if total.saved_percent is not None:
            emitted = grams(trial.carbon_grams)
            sentences.append(f"That is {percent(total.saved_percent)} of {whose} {emitted} on those days.")
        if trial.is_partly_by_forecast:
            sentences.append("Part of it still goes by the forecast.")
        page.field("Trial", " ".join(sentences))
    for why in trial.unknown:
        page.field("", Text(f"Some work has no figure: {why}.", "dim"))


def draw_trial_tables(page: Page, trial: Trial) -> None:
    def cells(saved: Saved) -> list[Cell]:
        joules = energy(saved.saved_joules, "+") if round(saved.saved_joules or 0) else UNKNOWN
        money = [amounts(saved.saved_cost_by_currency, "+")] * has_money
        return [grams(saved.saved_grams, "+"), percent(saved.saved_percent), joules, *money]

    has_money = bool(trial.total.saved_cost_by_currency)
    columns = ["CO2e", "SHARE", "ENERGY", *["COST"] * has_money]
    page.gap()
    page.table(["WOULD SAVE BY", *columns], [[each.lever or "", *cells(each)] for each in trial.levers])
    if trial.workloads:
        rows = [
            [f"{each.namespace}/{each.workload}", each.lever or "", *cells(each)] for each in trial.workloads
        ]
        page.gap()
        page.table(["WOULD SAVE MOST ON", "BY", *columns], rows)


def _figures(saved: Saved) -> str:
    """Lists what is known of a saving: `+48.0 g, +120 Wh and +0.0360 EUR`."""
    parts = [grams(saved.saved_grams, "+")] * (saved.saved_grams is not None)
    parts += [energy(saved.saved_joules, "+")] * bool(round(saved.saved_joules or 0))
    parts += [amounts(saved.saved_cost_by_currency, "+")] * any(saved.saved_cost_by_currency.values())
    return " and ".join(filter(None, (", ".join(parts[:-1]), *parts[-1:]))) or energy(0)


def _minute(stamp: str) -> str:
    moment = datetime.fromtimestamp(parse_time(stamp), UTC)
    return f"{moment.day} {moment:%b %H:%M}"


def _lowered(title: str) -> str:
    return title[:1].lower() + title[1:]
