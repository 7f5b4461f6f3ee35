"""The HTML page of `simulate --report`. Its figures and charts are here, and its text is in a template."""

import math
from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from green_api.resources.carbon_policy import CarbonPolicySpec
from green_scheduler.core.model.node import Floats, Mask
from green_sim.replay.compare import compare
from green_sim.replay.policies import BASELINE, BUILT_IN, Policy
from green_sim.replay.report import words
from green_sim.replay.report.rendering import Chart, Series, line_chart, render
from green_sim.replay.report.study import OURS, Study, savings_of
from green_sim.replay.results import JOULES_PER_KWH, Grids, Placed, power_over_time

_HOUR, _DAY = 3600, 86_400
_DELAY_LIMIT_HOURS = (0, 6, 12, 24, 48)
_MAX_SAMPLE_JOBS = 3000
_MAX_ZONES = 6
_MAX_DAYS_SHOWN_WHOLE = 10
# The histogram of waits, by the second at which each of its bins begins.
_WAIT_BINS = {
    0: "No wait",
    1: "Under 1 h",
    _HOUR: "1 to 4 h",
    4 * _HOUR: "4 to 12 h",
    12 * _HOUR: "12 to 24 h",
    24 * _HOUR + 1: "Over 24 h",
}


class DelaySweep(NamedTuple):
    saved_percent: dict[int, float]  # By the most hours that a job may wait.
    jobs: int  # How many of the jobs were replayed.


class _ZoneHours(NamedTuple):
    """A zone's mean intensity in each hour, and its jobs' mean power under the two policies."""

    intensity: Floats
    watts_before: Floats
    watts_after: Floats


class _Panel(NamedTuple):
    """Two charts of the same hours, one above the other."""

    title: str
    intensity: Chart
    load: Chart
    load_unit: str


def page(study: Study, advance: Callable[[float], None]) -> str:
    """Draws the page. That takes some more replays, and `advance` is told of each share that is done."""
    sweep = sweep_delays(study, advance)
    savings = {each.policy.name: savings_of(each.figures) for each in study.rivals or [study.featured]}
    grams = [part for by_cause in savings.values() for part in by_cause.values()]
    waits = study.featured.outcome.starts - [job.submit for job in study.scenario.jobs]
    counts = np.histogram(waits.clip(0), [*_WAIT_BINS, np.inf])[0].tolist()
    return render(
        "simulation.html",
        study=study,
        baseline_name=BASELINE,
        our_name=OURS,
        savings=savings,
        savings_range=(min(0, *grams), max(0, *grams)),
        timelines=_timelines(study),
        zone_count=len(set(study.comparison.machines.zones)),
        sweep=sweep,
        sweep_chart=_sweep_chart(sweep),
        waits=dict(zip(_WAIT_BINS.values(), counts, strict=True)),
    )


def sweep_delays(study: Study, advance: Callable[[float], None]) -> DelaySweep:
    """Finds what the default policy would save if jobs could wait for less time, or for more.

    A large workload is sampled, but only where room is unlimited: a sample would leave a fleet emptier.
    """
    scenario, is_endless = study.scenario, study.scenario.fleet.is_endless
    jobs = scenario.jobs[:: math.ceil(len(scenario.jobs) / _MAX_SAMPLE_JOBS) if is_endless else 1]
    relaxed = replace(scenario, jobs=jobs, max_delay=max(_DELAY_LIMIT_HOURS) * _HOUR)

    # Two runs that allow each job the same delay give the same schedule. So a limit needs no replay if it
    # repeats a lower one, or repeats the run that the study already has, as 24 h does for `--max-delay 24h`.
    delays: dict[int, tuple[float | None, ...]] = {
        hours: tuple(min(relaxed.delay_of(job) or 0, hours * _HOUR) for job in jobs)
        for hours in _DELAY_LIMIT_HOURS
    }
    figures = {
        tuple(map(scenario.delay_of, scenario.jobs)): result.figures
        for result in study.comparison.results
        if result.policy == BUILT_IN[OURS]
    }
    missing = {allowed: _limited_to(hours) for hours, allowed in delays.items() if allowed not in figures}
    # Longer waits stretch the period of idle power, so a fleet's savings are set against the study's total.
    total = study.baseline.total_carbon_grams
    if missing:
        # No job waits in the baseline, so the study's serves here too, unless the jobs were sampled.
        baseline = study.comparison.baseline_schedule if len(jobs) == len(scenario.jobs) else None
        comparison = compare(relaxed, list(missing.values()), advance, baseline)
        figures |= {allowed: run.figures for allowed, run in zip(missing, comparison.results, strict=True)}
        total = float(comparison.baseline.grams.sum()) if is_endless else total
    saved = {hours: sum(savings_of(figures[allowed]).values()) for hours, allowed in delays.items()}
    return DelaySweep(
        {hours: 100 * grams / total if total else 0 for hours, grams in saved.items()}, len(jobs)
    )


def _limited_to(hours: int) -> Policy:
    limit = f"{hours}h"
    return Policy(limit, OURS, CarbonPolicySpec.model_validate({"limits": {"maxDelay": limit}}))


def _sweep_chart(sweep: DelaySweep) -> Chart:
    hours, saved = list(sweep.saved_percent), list(sweep.saved_percent.values())
    return line_chart(
        [Series("after", hours, saved)],
        size=(952, 270),
        x_labels={each: f"{each} h" for each in hours},
        x_range=(-2, hours[-1] + 1),
        y_range=(min(0, *saved), max(0.1, *saved) * 1.15),  # The margin is for the highest point's label.
        y_unit="%",
        label_points=True,
    )


def _timelines(study: Study) -> dict[str, tuple[_Panel, _Panel]]:
    """Charts each of the busiest zones twice: hour by hour, and over the average day."""
    first, last = study.comparison.span
    edges = np.arange(first // _DAY * _DAY, math.ceil(last / _DAY) * _DAY + 1, _HOUR, dtype=float)
    zones = dict(_zone_hours(study, edges))
    names = sorted(zones, key=lambda name: -zones[name].watts_before.sum() - zones[name].watts_after.sum())
    busiest = [zones[name] for name in names[:_MAX_ZONES]]

    load_by_day = np.sum([zone.watts_before for zone in zones.values()], axis=(0, 2))
    title, days = "Hour by hour", range(len(load_by_day))
    if len(days) > _MAX_DAYS_SHOWN_WHOLE:
        start = int(np.convolve(load_by_day, np.ones(7), "valid").argmax())
        title, days = "The busiest week", range(start, start + 7)
    midnights = days[:: math.ceil(len(days) / 4)]
    dates = {(day - days[0]) * 24.0: words.day(edges[day * 24], with_year=False) for day in midnights}
    clock = {float(hour): f"{hour:02}:00" for hour in range(0, 25, 6)}

    weeks = [_ZoneHours(*(part[days].ravel() for part in zone)) for zone in busiest]
    averages = [_ZoneHours(*(part.mean(axis=0) for part in zone)) for zone in busiest]
    pairs = zip(
        _panels(title, weeks, dates, 620), _panels("The average day", averages, clock, 310), strict=True
    )
    return dict(zip(names[:_MAX_ZONES], pairs, strict=True))


def _zone_hours(study: Study, edges: Floats) -> Iterator[tuple[str, _ZoneHours]]:
    """Yields each zone's hourly means, in arrays with a row for each day and a column for each hour."""
    machines, grids = study.comparison.machines, Grids(study.comparison.machines)
    outcomes = study.comparison.baseline, study.featured.outcome
    for name in dict.fromkeys(machines.zones):
        node, is_in_zone = machines.zones.index(name), np.array(machines.zones) == name
        rates = grids.grams_per_joule(np.full(len(edges) - 1, node), edges[:-1], edges[1:])
        loads = (_hourly_watts(each.placed, is_in_zone[each.placed.nodes], edges) for each in outcomes)
        parts = rates * JOULES_PER_KWH / machines.pue[node], *loads
        yield name, _ZoneHours(*(part.reshape(-1, 24) for part in parts))


def _hourly_watts(placed: Placed, is_counted: Mask, edges: Floats) -> Floats:
    times, watts = power_over_time(replace(placed, watts=placed.watts * is_counted))
    joules = np.append(0, np.cumsum(watts[:-1] * np.diff(times)))
    means: Floats = np.diff(np.interp(edges, times, joules)) / _HOUR
    return means


def _panels(title: str, zones: list[_ZoneHours], labels: dict[float, str], width: int) -> Iterator[_Panel]:
    """Yields a panel for each zone. They share their scales, so that the zones can be compared."""
    peak = float(max(max(zone.watts_before.max(), zone.watts_after.max()) for zone in zones)) or 1
    scale, unit = (1e6, "MW") if peak >= 1e6 else (1e3, "kW") if peak >= 1e3 else (1, "W")
    dirtiest = float(max(zone.intensity.max() for zone in zones)) or 1
    for zone in zones:
        hours = np.arange(len(zone.intensity) + 1)
        size, x_range = (width, 125), (0, len(zone.intensity))
        intensity = Series("grid", (hours[:-1] + 0.5).tolist(), zone.intensity.tolist())
        steps = hours.repeat(2)[1:-1].tolist()  # An hour's load is flat from its start to its end.
        loads = [
            Series(colour, steps, (watts.repeat(2) / scale).tolist(), is_filled=True)
            for colour, watts in (("before", zone.watts_before), ("after", zone.watts_after))
        ]
        yield _Panel(
            title,
            line_chart([intensity], size, dict.fromkeys(labels, ""), x_range, (0, dirtiest)),
            line_chart(loads, size, labels, x_range, (0, peak / scale)),
            unit,
        )
