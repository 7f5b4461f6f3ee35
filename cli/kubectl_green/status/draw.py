"""Draws `status` as a page for people."""

from collections import Counter
from collections.abc import Sequence

from rich.text import Text

from green_api import names
from green_api.times import parse_time
from kubectl_green.forecast.draw import sparkline
from kubectl_green.forecast.gather import Forecast
from kubectl_green.formatting import UNKNOWN, counted, energy, figure, grams, moment, relative, savings, span
from kubectl_green.installation import Leader, PendingPod, describe_pause
from kubectl_green.status.gather import Savings, Scaler, Status
from kubectl_green.terminal import Cell, Page

_MAX_ROWS = 10
_COLOURS = {"Running": "green", "Down": "red", "Absent": "red", "Unknown": "yellow"}


def draw(page: Page, status: Status) -> None:
    now = parse_time(status.time)
    _scheduler(page, status.scheduler)
    _mode(page, status, now)
    if status.namespace:
        page.field("Namespace", status.namespace)
    if status.savings:
        _savings(page, status.savings)
    elif "savings" not in status.unseen:
        page.field("Savings", "Nothing is recorded yet.")
    if status.waiting is not None:
        page.field("Waiting", _tally(status.waiting, status.has_more_waiting))
    if status.zones == []:
        page.field("Zones", "None, so no pod waits for a cleaner hour. Create a GridZone.")
    for part, why in status.unseen.items():
        page.field(part.title(), Text.assemble(("Unknown", "yellow"), f": {why}."))
    if status.zones:
        _zones(page, status.zones, now)
    if status.waiting:
        _rows(
            page, ("WAITING POD", "REASON", "AGE", "STARTS"), [_waiter(each, now) for each in status.waiting]
        )
    if status.scalers:
        header = ("SCALER", "REPLICAS", "NEXT", "EST. SAVING", "STATE")
        _rows(page, header, [_scaler(each, now) for each in status.scalers])


def _scheduler(page: Page, leader: Leader) -> None:
    advice = " Zones and plans may be stale; run kubectl green doctor." * leader.is_missing
    state = Text(leader.state, _COLOURS[leader.state])
    page.field("Scheduler", Text.assemble(state, f": {leader.message}.{advice}"))


def _mode(page: Page, status: Status, now: float) -> None:
    if status.pause:
        page.field("Pause", Text(describe_pause(status.pause, now), "yellow"))
    if mode := status.mode:
        page.field("Mode", f"{mode.name}, once the pause is over." if status.pause else str(mode))


def _savings(page: Page, used: Savings) -> None:
    carbon = "At least " * used.is_carbon_partial + f"{grams(used.carbon_grams)} CO2e"
    page.field(
        "Footprint",
        f"{'Unknown carbon' if used.carbon_grams is None else carbon} from {energy(used.energy_joules)} "
        f"({figure(used.measured_percent, '%')} measured), {used.covers}.",
    )
    page.field("Saved", savings(used.saved_by_time_grams, used.saved_by_place_grams) or "Unknown.")


def _tally(pods: Sequence[PendingPod], has_more: bool) -> str:
    reasons = ", ".join(
        f"{count:,} {reason}" for reason, count in Counter(pod.reason for pod in pods).most_common()
    )
    tally = f"{counted(len(pods), 'pod')}: {reasons}." if pods else "No pods."
    return tally + " There are more pending pods than were read; narrow with -n." * has_more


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


def _waiter(pod: PendingPod, now: float) -> list[Cell]:
    age = span(now - parse_time(pod.created)) if pod.created else UNKNOWN
    reason = Text(pod.reason, "green" if pod.reason == names.DEFERRED else "yellow")
    return [pod.key, reason, age, moment(pod.planned_start, now)]


def _scaler(scaler: Scaler, now: float) -> list[Cell]:
    change = scaler.next_change and f"{figure(scaler.next_replicas)} {relative(scaler.next_change, now)}"
    return [
        f"{scaler.namespace}/{scaler.name}",
        figure(scaler.replicas),
        change or UNKNOWN,
        figure(scaler.saving_percent, "%"),
        _state(scaler.ready, scaler.message),
    ]


def _state(ready: bool | None, message: str) -> Text:
    return Text("Ready", "green") if ready else Text(message, "yellow")


def _rows(page: Page, header: Sequence[str], rows: Sequence[Sequence[Cell]]) -> None:
    shown = rows if page.is_wide else rows[:_MAX_ROWS]
    page.gap()
    page.table(header, shown)
    if more := len(rows) - len(shown):
        page.line(Text(f"and {more:,} more, which -o wide lists", "dim"))
