"""Each grid's intensity against the jobs' load: over a week, and over the average day."""

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from green_scheduler.core.model.arrays import Floats, Mask
from green_sim.replay.footprint import JOULES_PER_KWH, Grids, Loads, Placed, power_over_time
from green_sim.replay.policies import BASELINE
from green_sim.replay.report import words
from green_sim.replay.report.charts import Axis, Curve, chart
from green_sim.replay.report.markup import Html, legend, tag
from green_sim.replay.report.study import Study

_HOUR, _DAY = 3600, 86_400
_WHOLE_UP_TO_DAYS = 10
_MAX_ZONES = 6
_HOURS_OF_A_DAY = Axis(0, 24, {hour: f"{hour:02}:00" for hour in range(0, 25, 6)})


class _Zone(NamedTuple):
    """Means, with a row for each day and a column for each hour."""

    name: str
    intensity: Floats
    watts_before: Floats
    watts_after: Floats


def timeline(study: Study) -> Iterator[Html]:
    first, last = study.comparison.span
    edges = np.arange(first // _DAY * _DAY, math.ceil(last / _DAY) * _DAY + 1, _HOUR, dtype=float)
    zones = sorted(_zones(study, edges), key=lambda zone: -zone.watts_before.sum() - zone.watts_after.sum())
    days = _days_to_show(np.sum([zone.watts_before for zone in zones], axis=(0, 2)))
    is_whole, name = len(days) == len(zones[0].intensity), study.featured.policy.name
    yield tag(
        "p",
        "The upper line is how much carbon the grid's electricity carried. Below it is the power that the "
        "jobs drew. Carbon is saved where the green load sits under a dip in the line. Times are in UTC.",
        f" These are the {_MAX_ZONES} busiest of {len(zones)} zones." if len(zones) > _MAX_ZONES else "",
    )
    yield legend({"grid": "Grid intensity", "before": f"Load with {BASELINE}", "after": f"Load with {name}"})
    zones = zones[:_MAX_ZONES]
    midnights = days[:: math.ceil(len(days) / 4)]
    dates = {(day - days[0]) * 24.0: words.day(edges[day * 24], with_year=False) for day in midnights}
    weeks = [_Zone(zone.name, *(part[days].ravel() for part in zone[1:])) for zone in zones]
    usual = [_Zone(zone.name, *(part.mean(axis=0) for part in zone[1:])) for zone in zones]
    left = _panels("Hour by hour" if is_whole else "The busiest week", weeks, Axis(0, len(days) * 24, dates))
    for zone, *panels in zip(zones, left, _panels("The average day", usual, _HOURS_OF_A_DAY), strict=True):
        yield tag("div.zone", tag("h3", zone.name), *panels)


def _zones(study: Study, edges: Floats) -> Iterator[_Zone]:
    machines, grids = study.comparison.machines, Grids(study.comparison.machines)
    outcomes = study.comparison.baseline, study.featured.outcome
    for name in dict.fromkeys(machines.zones):
        node, is_here = machines.zones.index(name), np.array(machines.zones) == name
        rates = grids.grams_per_joule(np.full(len(edges) - 1, node), edges[:-1], edges[1:])
        loads = (_hourly_watts(each.placed, is_here[each.placed.nodes], edges) for each in outcomes)
        parts = rates * JOULES_PER_KWH / machines.pue[node], *loads
        yield _Zone(name, *(part.reshape(-1, 24) for part in parts))


def _hourly_watts(placed: Placed, is_here: Mask, edges: Floats) -> Floats:
    moments, watts = power_over_time(Loads(placed.nodes, placed.starts, placed.ends, placed.watts * is_here))
    joules = np.append(0, np.cumsum(watts[:-1] * np.diff(moments)))
    means: Floats = np.diff(np.interp(edges, moments, joules)) / _HOUR
    return means


def _days_to_show(load_by_day: Floats) -> range:
    if len(load_by_day) <= _WHOLE_UP_TO_DAYS:
        return range(len(load_by_day))
    first = int(np.convolve(load_by_day, np.ones(7), "valid").argmax())
    return range(first, first + 7)


def _panels(title: str, zones: list[_Zone], across: Axis) -> Iterator[Html]:
    """The zones share their scales, so that they can be compared."""
    peak = max(max(zone.watts_before.max(), zone.watts_after.max()) for zone in zones)
    size, unit = (1e6, "MW") if peak >= 1e6 else (1e3, "kW") if peak >= 1e3 else (1, "W")
    grams, watts = Axis.around(0, max(zone.intensity.max() for zone in zones)), Axis.around(0, peak / size)
    unlabelled = across._replace(ticks=dict.fromkeys(across.ticks, ""))
    for zone in zones:
        hours = np.arange(len(zone.intensity) + 1)
        steps = hours.repeat(2)[1:-1].tolist()
        intensity = Curve("grid", (hours[:-1] + 0.5).tolist(), zone.intensity.tolist())
        before = Curve("before.area", steps, (zone.watts_before.repeat(2) / size).tolist())
        after = Curve("after.area", steps, (zone.watts_after.repeat(2) / size).tolist())
        yield tag(
            "div",
            tag("h4", title),
            chart("Grid intensity, g/kWh", unlabelled, grams, intensity),
            chart(f"Jobs' load, {unit}", across, watts, before, after),
        )
