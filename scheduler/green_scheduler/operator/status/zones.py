"""Builds a GridZone's status from the state of its feed."""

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


def zone_report(zone: GridZone, state: FeedState, nodes: int, now: float) -> Report:
    forecast, result = state
    fields = _fields(zone, forecast, now) | {"nodes": nodes}
    has_present = fields["gramsPerKwh"] is not None
    if isinstance(result, Fault):
        meanwhile = "the last good data is in use" if has_present else _WITHOUT_DATA
        return Report(False, result.reason, f"{result.message}; {meanwhile}.", fields)
    if not has_present:
        message = "; ".join(filter(None, (_staleness(result), result.caveat, _WITHOUT_DATA)))
        return Report(False, "NoCurrentData", f"{message}.", fields)
    if result.caveat:
        return Report(True, "PartlyInForce", f"Supplies {nodes} node(s), but {result.caveat}.", fields)
    return Report(True, "InForce", f"Supplies {nodes} node(s).", fields)


def _fields(zone: GridZone, forecast: ZoneForecast, now: float) -> dict[str, Any]:
    intensity = forecast.intensity
    grams, until = intensity.series.at(now), intensity.forecast_until(now)
    return {
        "gramsPerKwh": _rounded(grams, 2),
        "observedAt": None if grams is None else format_time(_observed_at(zone, forecast, now)),
        "renewablePercent": _rounded(forecast.renewable.series.at(now), 1),
        "signal": "Marginal" if zone.spec.source.is_marginal else "Average",
        "forecastSource": intensity.forecast_source(now),
        "forecastUntil": until and format_time(until),
        "forecastErrorPercent": _rounded(forecast.memory.accuracy.percent, 1),
        "forecast": _forecast_steps(between(intensity.series, end=until), now) if until else None,
        "historyHours": int(forecast.history_seconds / HOUR),
        "credit": zone.spec.source.credit,
    }


def _forecast_steps(series: Series, now: float) -> list[dict[str, object]]:
    """Lists the next two days of the forecast. An entry without a value marks a gap, or the end.

    The list begins and ends at a step or a whole hour, so that the status does not change every second.
    """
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


def _observed_at(zone: GridZone, forecast: ZoneForecast, now: float) -> float:
    """Returns when the value that is in use now began. For a held value, this shows how old it is."""
    if zone.spec.source.fixed:
        return parse_time(zone.metadata.creation_timestamp)
    stated = forecast.intensity.stated
    if stated.at(now) is not None:
        return stated.since(now)
    return float(forecast.memory.history.intensity.actual.edges[-2:][0])  # a held value shows its age


def _staleness(answer: Answer) -> str:
    first, last = answer.intensity.known.edges[[0, -1]]
    return f"The data, from {format_time(first)} to {format_time(last)}, has no intensity for the present"


def _rounded(value: float | None, digits: int) -> float | None:
    return None if value is None else round(value, digits)
