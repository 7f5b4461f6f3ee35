"""`kubectl green status`. A part that the user cannot see is None, with the reason in `unseen`."""

import asyncio
from collections import Counter
from collections.abc import Sequence
from typing import Literal, Self

from msgspec import Struct
from rich.text import Text

from green_api import names
from green_api.idle_gpus import IdleGpuSummary
from green_api.kube import kinds
from green_api.money import Money
from green_api.pause import Pause
from green_api.resources.carbon_aware_scaler import CarbonAwareScaler
from green_api.resources.consolidation_policy import ConsolidationPolicy
from green_api.resources.grid_zone import GridZone
from green_api.resources.power_profile import PowerProfile
from green_api.times import format_time, parse_time
from kubectl_green import gpus, installation, kueue
from kubectl_green.bounds import BoundingProfile, draw_profiles
from kubectl_green.cluster import Cluster, UnavailableError, Unseen
from kubectl_green.forecast import Forecast, sparkline
from kubectl_green.formatting import (
    UNKNOWN,
    counted,
    figure,
    first_few,
    moment,
    relative,
    span,
)
from kubectl_green.kueue import WaitingWorkload
from kubectl_green.pools import find_policies
from kubectl_green.report.savings import Trial
from kubectl_green.status_totals import (
    Savings,
    Totals,
    draw_savings,
    draw_trial,
    draw_trial_tables,
    find_totals,
)
from kubectl_green.terminal import Cell, Page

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
    sleep: Literal["Asleep", "Awake"] | None  # None in the other modes
    asleep_workloads: int | None

    @classmethod
    def of(cls, scaler: CarbonAwareScaler) -> Self:
        metadata, status, said = scaler.metadata, scaler.status, installation.readiness(scaler)
        plan = status.replicas, status.next_change, status.next_replicas, status.saving_percent
        sleep = (status.sleep.state, status.sleep.asleep) if status.sleep else (None, None)
        return cls(metadata.namespace, metadata.name, *plan, said.ready, said.message, *sleep)


class Pool(Struct, rename="camel"):
    """A ConsolidationPolicy, as its status has it."""

    name: str
    nodes: int | None
    running: int | None
    unneeded: int | None
    draining: int | None
    empty: int | None
    powered_off: int | None
    waking: int | None
    saved_watts: float | None  # An estimate, against the nodes that are off being on and idle.
    ready: bool | None
    reason: str
    message: str

    @classmethod
    def of(cls, policy: ConsolidationPolicy) -> Self:
        said = policy.status
        counts = (
            said.nodes,
            said.running,
            said.unneeded,
            said.draining,
            said.empty,
            said.powered_off,
            said.waking,
        )
        return cls(policy.metadata.name, *counts, said.saved_watts, *installation.readiness(policy))


class ZonePrice(Struct, rename="camel"):
    zone: str
    per_kwh: float | None
    currency: str
    kind: str  # fixed, time-of-use or market
    problem: str | None
    credit: str | None

    @classmethod
    def of_each(cls, zones: Sequence[GridZone]) -> list[Self]:
        found = []
        for zone in zones:
            if price := zone.spec.price:
                state = installation.readiness(zone, "Priced")
                per_kwh = None if state.ready is None else zone.status.price_per_kwh
                problem = state.message if state.ready is False else None
                found.append(
                    cls(zone.metadata.name, per_kwh, price.currency_code, price.kind, problem, price.credit)
                )
        return found


class Status(Struct, rename="camel"):
    time: str
    namespace: str | None
    scheduler: installation.Leader
    mode: installation.Mode | None
    pause: Pause | None  # also None while no pause holds
    zones: list[Forecast] | None
    waiting: list[installation.PendingPod] | None
    has_more_waiting: bool
    scalers: list[Scaler] | None
    pools: list[Pool] | None
    savings: Savings | None
    unseen: dict[str, str]  # why a part cannot be seen, by its name
    prices: Sequence[ZonePrice] = ()  # of electricity, now
    trial: Trial | None = None  # what Enforce would have saved where the mode was Observe
    idle_gpus: IdleGpuSummary | None = None  # None unless the leader knows of some
    bounds: list[BoundingProfile] | None = None
    kueue: list[WaitingWorkload] | None = None  # also None without Kueue


async def gather(cluster: Cluster, namespace: str | None = None) -> Status:
    now, unseen = await cluster.now(), Unseen()
    (leader, report), pending, zones, scalers, totals = await asyncio.gather(
        installation.find_leader_and_report(cluster, now),
        unseen.read("waiting", installation.find_pending(cluster, namespace)),
        unseen.read("zones", cluster.list(kinds.GRID_ZONES, GridZone)),
        unseen.read("scalers", cluster.list(kinds.SCALERS, CarbonAwareScaler, namespace)),
        unseen.read("savings", find_totals(cluster, namespace, now)),
    )
    profiles, pools, mode, pause, workloads = await asyncio.gather(
        unseen.read("bounds", cluster.list(kinds.POWER_PROFILES, PowerProfile)),
        unseen.read("pools", find_policies(cluster)),
        unseen.read("mode", installation.find_mode(cluster, report)),
        unseen.read("pause", installation.find_pause(cluster, now)),
        unseen.read("kueue", _waiting_workloads(cluster, namespace)),
    )
    savings, trial = totals or Totals()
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
        None if pools is None else list(map(Pool.of, pools)),
        savings,
        dict(sorted(unseen.items())),
        ZonePrice.of_each(zones.items if zones else ()),
        trial,
        _idle_gpus_in(namespace, report.idle_gpus if report else None),
        BoundingProfile.of_each(profiles.items) if profiles else None,
        workloads,
    )


async def _waiting_workloads(cluster: Cluster, namespace: str | None) -> list[WaitingWorkload] | None:
    state = await kueue.read_kueue(cluster, namespace) if await installation.is_main(cluster) else None
    return kueue.waiting_workloads(state) if state else None


def _idle_gpus_in(namespace: str | None, summary: IdleGpuSummary | None) -> IdleGpuSummary | None:
    """The leader names only some pods, so a namespace may have more than those. `top pods` shows all."""
    if not (summary and namespace):
        return summary
    own = [each for each in summary.pods if each.pod.startswith(f"{namespace}/")]
    return IdleGpuSummary.of(own) if own else None


_MAX_ROWS = 10
_COLOURS = {"Running": "green", "Down": "red", "Absent": "red", "Unknown": "yellow"}


def draw(page: Page, status: Status) -> None:
    now = parse_time(status.time)
    _scheduler(page, status.scheduler)
    _mode(page, status, now)
    if status.namespace:
        page.field("Namespace", status.namespace)
    if status.savings:
        draw_savings(page, status.savings)
    elif "savings" not in status.unseen:
        page.field("Savings", "Nothing is recorded yet.")
    _trial(page, status)
    _waiting(page, status)
    if sleeping := [each for each in status.scalers or () if each.asleep_workloads]:
        workloads = counted(sum(each.asleep_workloads or 0 for each in sleeping), "workload")
        page.field("Asleep", f"{workloads} in {first_few(sorted({each.namespace for each in sleeping}))}.")
    draw_profiles(page, status.bounds or ())
    if status.idle_gpus:
        page.field("Idle GPUs", Text(gpus.describe_idle(status.idle_gpus), "yellow"))
    if status.zones == []:
        page.field("Zones", "None, so no pod waits for a cleaner hour. Create a GridZone.")
    if status.prices:
        _prices(page, status.prices)
    for part, why in status.unseen.items():
        page.field(part.title(), Text.assemble(("Unknown", "yellow"), f": {why}."))
    _tables(page, status, now)


def _waiting(page: Page, status: Status) -> None:
    if status.waiting is not None:
        page.field("Waiting", _tally(status.waiting, status.has_more_waiting))
    if status.kueue is not None:
        page.field("Kueue", kueue.tally(status.kueue))


def _tables(page: Page, status: Status, now: float) -> None:
    if status.trial:
        draw_trial_tables(page, status.trial)
    if status.zones:
        _zones(page, status.zones, now)
    if status.pools:
        _pools(page, status.pools)
    if status.waiting:
        _rows(
            page, ("WAITING POD", "REASON", "AGE", "STARTS"), [_pending(each, now) for each in status.waiting]
        )
    if status.kueue:
        _rows(page, ("IN KUEUE", "WAITS", "AGE", "UNTIL"), [_workload(each, now) for each in status.kueue])
    if status.scalers:
        header = ("SCALER", "REPLICAS", "NEXT", "EST. SAVING", "STATE")
        _rows(page, header, [_scaler(each, now) for each in status.scalers])
    if idle := status.idle_gpus:
        _rows(page, gpus.IDLE_HEADER, list(map(gpus.idle_row, idle.pods)))
        if idle.more_pods:
            page.note(
                f"The scheduler names {len(idle.pods)} pods. kubectl green top pods -A shows the others."
            )


def _scheduler(page: Page, leader: installation.Leader) -> None:
    advice = " Zones, plans and bounds may be stale; run kubectl green doctor." * leader.is_missing
    state = Text(leader.state, _COLOURS[leader.state])
    page.field("Scheduler", Text.assemble(state, f": {leader.message}.{advice}"))


def _mode(page: Page, status: Status, now: float) -> None:
    if status.pause:
        page.field("Pause", Text(installation.describe_pause(status.pause, now), "yellow"))
    if mode := status.mode:
        page.field("Mode", f"{mode.name}, once the pause is over." if status.pause else str(mode))


def _trial(page: Page, status: Status) -> None:
    has_totals = status.savings is not None and status.savings.source == "Totals"
    if status.trial:
        draw_trial(page, status.trial, status.namespace)
    elif has_totals and status.mode and status.mode.name == "Observe":
        page.field(
            "Trial", "Nothing would have been saved yet. The sum begins with new pods, scalers and pools."
        )


def _tally(pods: Sequence[installation.PendingPod], has_more: bool) -> str:
    reasons = ", ".join(
        f"{count:,} {reason}" for reason, count in Counter(pod.reason for pod in pods).most_common()
    )
    tally = f"{counted(len(pods), 'pod')}: {reasons}." if pods else "No pods."
    return tally + " There are more pending pods than were read; narrow with -n." * has_more


def _prices(page: Page, prices: Sequence[ZonePrice]) -> None:
    each_zone = [
        f"{Money.of(each.per_kwh, each.currency).text(unknown='unknown')} in {each.zone} ({each.kind})"
        for each in prices
    ]
    problems = (f"{each.zone}: {each.problem}" for each in prices if each.problem)
    credited = dict.fromkeys(each.credit for each in prices if each.credit)
    page.field("Prices", " ".join((f"A kWh costs {first_few(each_zone)}.", *problems, *credited)))


def _zones(page: Page, zones: Sequence[Forecast], now: float) -> None:
    def row(zone: Forecast) -> list[Cell]:
        low = zone.cleanest
        when = "now" if low and parse_time(low.start) <= now else low and relative(low.start, now)
        return [
            zone.name,
            figure(zone.nodes),
            figure(zone.grams_per_kwh) + " marginal" * (zone.signal == "Marginal"),
            sparkline(zone, now) if zone.steps else "fixed" if zone.is_fixed else UNKNOWN,
            f"{low.grams_per_kwh:.0f} {when}" if low else UNKNOWN,
            _state(zone.ready, zone.message),
        ]

    _rows(page, ("ZONE", "NODES", "g/kWh", "NEXT 24 HOURS", "LOWEST", "STATE"), list(map(row, zones)))
    for credit in dict.fromkeys(zone.credit for zone in zones if zone.credit):
        page.note(credit)


def _pools(page: Page, pools: Sequence[Pool]) -> None:
    def row(pool: Pool) -> list[Cell]:
        counts = (
            pool.nodes,
            pool.running,
            pool.unneeded,
            pool.draining,
            pool.empty,
            pool.powered_off,
            pool.waking,
        )
        state = _state(pool.ready and pool.reason == "InForce", pool.message)
        return [pool.name, *map(figure, counts), figure(pool.saved_watts, " W"), state]

    header = (
        "POOL",
        "NODES",
        "RUNNING",
        "UNNEEDED",
        "DRAINING",
        "EMPTY",
        "OFF",
        "WAKING",
        "EST. SAVING",
        "STATE",
    )
    _rows(page, header, list(map(row, pools)))


def _pending(pod: installation.PendingPod, now: float) -> list[Cell]:
    age = span(now - parse_time(pod.created)) if pod.created else UNKNOWN
    reason = Text(pod.reason, "green" if pod.reason == names.DEFERRED else "yellow")
    return [pod.key, reason, age, moment(pod.planned_start, now)]


def _workload(workload: WaitingWorkload, now: float) -> list[Cell]:
    age = span(now - parse_time(workload.created)) if workload.created else UNKNOWN
    waits = f"offered to {first_few(workload.nominated)}" if workload.nominated else None
    name = f"{workload.namespace}/{workload.owner}"
    return [name, waits or kueue.WAITS_FOR[workload.held_by], age, moment(workload.due, now)]


def _scaler(scaler: Scaler, now: float) -> list[Cell]:
    step = {"Asleep": "wakes", "Awake": "sleeps", None: figure(scaler.next_replicas)}[scaler.sleep]
    change = scaler.next_change and f"{step} {relative(scaler.next_change, now)}"
    return [
        f"{scaler.namespace}/{scaler.name}",
        figure(scaler.replicas),
        change or UNKNOWN,
        figure(scaler.saving_percent, "%"),
        Text(scaler.sleep, "green")
        if scaler.ready and scaler.sleep
        else _state(scaler.ready, scaler.message),
    ]


def _state(ready: bool | None, message: str) -> Text:
    return Text("Ready", "green") if ready else Text(message, "yellow")


def _rows(page: Page, header: Sequence[str], rows: Sequence[Sequence[Cell]]) -> None:
    shown = rows if page.is_wide else rows[:_MAX_ROWS]
    page.gap()
    page.table(header, shown)
    if more := len(rows) - len(shown):
        page.line(Text(f"and {more:,} more, which -o wide lists", "dim"))
