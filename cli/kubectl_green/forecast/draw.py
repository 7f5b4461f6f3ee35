"""`forecast` for people."""

from rich.text import Text

from green_api.times import parse_time
from kubectl_green.forecast.gather import Forecast, Forecasts, Step
from kubectl_green.forecast.plot import plot
from kubectl_green.formatting import figure, moment, sentence
from kubectl_green.terminal import Page

_ORIGINS = {
    "Source": "The source's own forecast",
    "Learned": "A forecast learned from the zone's history",
    "SourceAndLearned": "The source's forecast, then one learned from the zone's history",
}
_NARROWEST, _WIDEST = 30, 100


def draw(page: Page, forecasts: Forecasts) -> None:
    now, zones = parse_time(forecasts.time), forecasts.zones
    for zone in sorted(zones, key=lambda zone: bool(zone.steps)):
        title = Text.assemble((zone.name, "bold"), ": ")
        if not zone.steps:
            page.hanging(title, _why_none(zone))
            continue
        page.gap()
        page.hanging(title, f"{_present(zone)}. {_origin(zone)}.")
        page.gap()
        width = min(max(page.width or _WIDEST, _NARROWEST), _WIDEST)
        for line in plot(zone, now, width, height=11 if len(zones) == 1 else 7):
            page.line(line)
        page.gap()
        for label, choose in (("Lowest", min), ("Highest", max)):
            page.field(label, _step(choose(zone.steps, key=lambda step: step.grams_per_kwh), zone, now))
        if not zone.ready:
            page.field("Warning", Text(zone.message, "yellow"))
        if page.is_wide:
            page.gap()
            rows = ((step.start, step.end, f"{step.grams_per_kwh:g}") for step in zone.steps)
            page.table(("FROM", "TO", "g/kWh"), rows)
    for credit in dict.fromkeys(filter(None, (zone.credit for zone in zones))):
        page.note(credit)
    if not zones:
        page.note("No GridZones found. Without one there is no forecast.")
    elif forecasts.scheduler.is_missing:
        page.note(f"This may be stale: {forecasts.scheduler.message}.")


def _present(zone: Forecast) -> str:
    if zone.grams_per_kwh is None:
        return "unknown now"
    return f"{figure(zone.grams_per_kwh)} g/kWh now" + ", marginal" * (zone.signal == "Marginal")


def _origin(zone: Forecast) -> str:
    error = (
        "" if zone.error_percent is None else f"; past ones were off by {zone.error_percent:g}% on average"
    )
    return _ORIGINS.get(zone.source or "", "A forecast") + error


def _why_none(zone: Forecast) -> str:
    if not zone.ready:
        return f"no forecast. {sentence(zone.message)}"
    if zone.is_fixed:
        return f"fixed at {figure(zone.grams_per_kwh)} g/kWh, so no hour is cleaner than another."
    if zone.source in _ORIGINS:
        return f"{_present(zone)}. Its status holds no forecast for these hours; run kubectl green doctor."
    return f"{_present(zone)}. Its source gives no forecast, and there is too little history to learn one."


def _step(step: Step, zone: Forecast, now: float) -> str:
    if parse_time(step.start) <= now:
        return f"{figure(step.grams_per_kwh)} g/kWh, now"
    text = f"{figure(step.grams_per_kwh)} g/kWh from {moment(step.start, now)}"
    if zone.grams_per_kwh:
        change = step.grams_per_kwh / zone.grams_per_kwh - 1
        text += f", {abs(change):.0%} {'below' if change < 0 else 'above'} now"
    return text
