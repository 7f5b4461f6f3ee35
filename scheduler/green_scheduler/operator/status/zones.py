"""A GridZone's status."""

import math
from typing import Any

from green_api.resources.grid_zone import GridZone
from green_api.times import format_time, parse_time
from green_scheduler.core.model.series import HOUR, Series, between, hourly, step_end
from green_scheduler.forecast.history import Answer
from green_scheduler.forecast.zone_forecaster import ZoneForecast
from green_scheduler.grid.source import Fault
from green_scheduler.operator.inputs.zone_feeds import FeedState
from green_scheduler.operator.status.report import Report

_WITHOUT_DATA = "pods do not wait for this zone, and its nodes count as typical"
_HOURS_SHOWN = 48
_MAX_STEPS_SHOWN = 100


def zone_report(zone: GridZone, heard: FeedState, nodes: int, now: float) -> Report:
    knowledge, news = heard
    fields = _fields(zone, knowledge, now) | {"nodes": nodes}
    has_present = fields["gramsPerKwh"] is not None
    if isinstance(news, Fault):
        meanwhile = "the last good data is in use" if has_present else _WITHOUT_DATA
        return Report(False, news.reason, f"{news.message}; {meanwhile}.", fields)
    if not has_present:
        message = "; ".join(filter(None, (_staleness(news), news.caveat, _WITHOUT_DATA)))
        return Report(False, "NoCurrentData", f"{message}.", fields)
    if news.caveat:
        return Report(True, "PartlyInForce", f"Supplies {nodes} node(s), but {news.caveat}.", fields)
    return Report(True, "InForce", f"Supplies {nodes} node(s).", fields)


def _fields(zone: GridZone, knowledge: ZoneForecast, now: float) -> dict[str, Any]:
    intensity = knowledge.intensity
    grams, until = intensity.series.at(now), intensity.forecast_until(now)
    return {
        "gramsPerKwh": _rounded(grams, 2),
        "observedAt": None if grams is None else format_time(_observed_at(zone, knowledge, now)),
        "renewablePercent": _rounded(knowledge.renewable.series.at(now), 1),
        "signal": "Marginal" if zone.spec.source.is_marginal else "Average",
        "forecastSource": intensity.forecast_source(now),
        "forecastUntil": until and format_time(until),
        "forecastErrorPercent": _rounded(knowledge.memory.accuracy.percent, 1),
        "forecast": _steps(between(intensity.series, end=until), now) if until else None,
        "historyHours": int(knowledge.history_seconds / HOUR),
        "credit": zone.spec.source.credit,
    }


def _steps(series: Series, now: float) -> list[dict[str, object]]:
    """Cut at steps and whole hours, so that the status is not written anew each second."""
    hour = now - now % HOUR
    start = step_end(series, now) if series.at(now) is None else max(series.since(now), hour)
    ahead = between(series, start, hour + (_HOURS_SHOWN + 1) * HOUR)
    if not len(ahead.values):
        return []
    if len(ahead.values) > _MAX_STEPS_SHOWN:
        ahead = hourly(ahead)
    return [
        {"time": format_time(edge)} | ({} if math.isnan(grams) else {"gramsPerKwh": round(grams, 1)})
        for edge, grams in zip(ahead.edges.tolist(), [*ahead.values.tolist(), math.nan], strict=True)
    ]


def _observed_at(zone: GridZone, knowledge: ZoneForecast, now: float) -> float:
    if zone.spec.source.fixed:
        return parse_time(zone.metadata.creation_timestamp)
    stated = knowledge.intensity.stated
    if stated.at(now) is not None:
        return stated.since(now)
    return float(knowledge.memory.history.intensity.actual.edges[-2:][0])  # a held value shows its age


def _staleness(answer: Answer) -> str:
    first, last = answer.intensity.known.edges[[0, -1]]
    return f"The data, from {format_time(first)} to {format_time(last)}, has no intensity for the present"


def _rounded(value: float | None, digits: int) -> float | None:
    return None if value is None else round(value, digits)
