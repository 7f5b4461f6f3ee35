"""The sentences that the table, the JSON and the page share."""

from collections import Counter
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from green_sim.replay.fleet import WATTS_PER_CPU, WATTS_PER_GPU
from green_sim.replay.policies import BASELINE
from green_sim.replay.report import words
from green_sim.replay.report.study import Study
from green_sim.replay.scenario import Scenario

_ENOUGH_HISTORY_SECONDS = 7 * 86_400


def headline(study: Study) -> str:
    name, own, before = study.featured.policy.name, study.featured.figures, study.baseline.total_carbon_grams
    if name == BASELINE:
        return f"Kubernetes' default scheduling would have emitted {words.mass(before)} of CO2e."
    if abs(own.saved_percent) < 0.05:
        return f"The {name} policy would have emitted as much carbon as Kubernetes' default scheduling."
    share, grams = words.percent(abs(own.saved_percent)), words.mass(abs(before - own.total_carbon_grams))
    return (
        f"The {name} policy would have emitted {share} {'less' if own.saved_percent > 0 else 'more'} carbon "
        f"({grams}) than Kubernetes' default scheduling."
    )


def inputs(study: Study) -> dict[str, str]:
    scenario, origin, machines = study.scenario, study.origin, study.comparison.machines
    jobs, period = scenario.jobs, " to ".join(map(words.day, study.comparison.span))
    files = {zone: f" from {Path(file).name}" for zone, file in origin.grid_files.items()}
    fleet = f"{words.count(len(machines.names), 'node')} with {machines.cpus.sum():,.0f} CPUs"
    if gpus := int(machines.gpus.sum()):
        fleet += f" and {words.count(gpus, 'GPU')}"
    waiting = f"{_may_wait(scenario):,} of the jobs may wait"
    if scenario.max_delay:
        waiting += f"; up to {words.duration(scenario.max_delay)} for those that state no delay"
    elif own := [each.policy.name for each in study.rivals if each.policy.delay]:
        waiting += f"; under {', '.join(own)}, so may those that state no delay"
    source = f"{Path(scenario.source).name} ({origin.format})"
    return {
        "Workload": f"{words.count(len(jobs), 'job')} from {source}, {period}",
        "Grids": ", ".join(zone + files.get(zone, "") for zone in machines.intensities),
        "Fleet": "unlimited, with no idle power" if scenario.fleet.is_endless else fleet,
        "Delay": waiting,
        "Forecast": _forecast(scenario),
    }


def notes(study: Study) -> list[str]:
    """What a reader must know of this one replay."""
    return [f"{note[0].upper()}{note[1:]}." for note in _notes(study)]


def assumptions(study: Study) -> list[str]:
    if study.scenario.fleet.is_endless:
        power = [
            f"Room is unlimited. Every CPU draws {WATTS_PER_CPU:g} W and every GPU {WATTS_PER_GPU:g} W, "
            "and idle power is left out, so trust the percentages more than the kilograms."
        ]
    else:
        power = [
            "A node's power rises in a straight line from idle to peak. Both come from its PowerProfile, or "
            "else from the built-in catalogue.",
            "Idle power is counted over the same period for every policy, until the last job of any ends.",
            "Carbon includes each zone's overhead for cooling (PUE). Energy is measured at the nodes.",
        ]
    if len(study.comparison.machines.intensities) > 1:
        power.append("Any job can run in any zone, and moving its data costs nothing.")
    return [
        "This is a simulation, by the scheduler's own engine. Nothing was measured on a cluster.",
        "A job uses all that it requests, its run time is known beforehand, and only a scaler interrupts it.",
        *power,
        "Only electricity is counted, and not the making of the hardware.",
    ]


def _notes(study: Study) -> Iterator[str]:
    scenario, origin, (first, last) = study.scenario, study.origin, study.comparison.span
    if origin.is_synthetic:
        yield "this example is synthetic: we made it all up. For your own figures, pass --workload and --grid"
    if skipped := Counter(origin.skipped):
        reasons = "; ".join(f"{reason}: {count:,}" for reason, count in skipped.most_common())
        yield f"skipped {words.count(skipped.total(), 'row')} of the workload ({reasons})"
    yield from origin.notes
    yield from (note for each in study.rivals for note in each.notes)
    own_delays = (each.policy.spec.deferral.max_delay or each.policy.scaler for each in study.rivals)
    if not _may_wait(scenario) and not any(own_delays):
        yield (
            "no job may wait, so none moves to a cleaner hour. Pass --max-delay 24h, or give the jobs a "
            "max_delay or a deadline"
        )
    if any(signal.marginal for signal in scenario.grids.values()):
        yield "the grid data is marginal: differences between policies hold, but the totals are no footprint"
    for zone, signal in scenario.grids.items():
        edges, is_gap = signal.intensity.edges, np.isnan(signal.intensity.values)
        if scenario.foresight.is_learned and first - edges[0] < _ENOUGH_HISTORY_SECONDS:
            yield f"the grid {zone} has under a week of data before the first job, so forecasts start poor"
        if missing := np.diff(edges.clip(first, last)) @ is_gap + max(last - edges[-1], 0):
            yield f"the grid {zone} has no data for {words.duration(missing)}, where its last value is held"


def _may_wait(scenario: Scenario) -> int:
    delays = ((job, scenario.delay_of(job)) for job in scenario.jobs)
    return sum(job.deadline is not None if delay is None else delay > 0 for job, delay in delays)


def _forecast(scenario: Scenario) -> str:
    if scenario.foresight.is_learned:
        return "learned from each grid's past alone"
    if noise := scenario.foresight.noise:
        return f"the truth with {noise * 100:g}% noise, seed {scenario.seed}"
    return "perfect, which no real cluster has"
