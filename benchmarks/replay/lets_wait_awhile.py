"""The two experiments of Wiesner et al., "Let's Wait Awhile" (Middleware 2021), through our engine."""

from datetime import UTC, datetime, timedelta

import numpy as np

from benchmarks.replay.public import DAY, HOUR, row
from green_api.resources.carbon_policy import CarbonPolicySpec
from green_scheduler.core.model.series import Series, Signal
from green_sim.replay.compare import compare
from green_sim.replay.fleet import WATTS_PER_CPU, endless
from green_sim.replay.inputs.workloads import read_grid
from green_sim.replay.policies import Policy
from green_sim.replay.scenario import Foresight, Job, Scenario
from tests.shared_data import ROOT

SLOT = 1800
NEW_YEAR = datetime(2020, 1, 1, tzinfo=UTC)
FILES = {"Germany": "ger_ci.csv.gz", "Great Britain": "gb_ci.csv", "France": "fr_ci.csv"}
# Their savings in percent, by the nightly job's window in hours, and by the project's deadline.
NIGHTLY = {2: (1.40, 4.77, 3.00), 4: (2.20, 6.30, 4.08), 6: (5.46, 6.74, 5.00), 8: (11.74, 7.95, 5.58)}
PROJECT = {"next workday": (5.91, 6.56, 4.77), "semi-weekly": (14.10, 14.73, 11.12)}
ANY_SAVING = Policy("plan", "", CarbonPolicySpec.model_validate({"deferral": {"minSavingPercent": 0}}))


def half_hours(file):
    """The rows at minute 0 or 30, from 2020 on."""
    series = read_grid(ROOT / "grid/lets-wait-awhile" / file).intensity
    times, values = series.edges[:-1], series.values
    kept = (times >= NEW_YEAR.timestamp()) & (times % SLOT == 0) & ~np.isnan(values)
    return Signal(Series.of_rows(times[kept].tolist(), values[kept].tolist()))


def grams(signal, jobs, seeds):
    """At once, and as planned on forecasts with 5% noise."""
    scenarios = (
        Scenario({"z": signal}, jobs, endless(["z"]), None, Foresight(False, 0.05), seed) for seed in seeds
    )
    comparisons = [compare(scenario, [ANY_SAVING]) for scenario in scenarios]
    planned = [each.results[0].figures.workload_carbon_grams for each in comparisons]
    return comparisons[0].baseline.grams.sum(), np.mean(planned)


def nightly(signal, hours, seeds):
    """As they do, a first job whose window opens before the data is left out, but not from the baseline."""
    nights = NEW_YEAR.timestamp() + HOUR + np.arange(365) * DAY
    opens = [night - hours * HOUR for night in nights if night - hours * HOUR >= signal.intensity.edges[0]]
    _, planned = grams(
        signal, [Job("nightly", at, SLOT, 1, max_delay=2 * hours * HOUR) for at in opens], seeds
    )
    at_one = sum(map(signal.intensity.at, nights)) * WATTS_PER_CPU * SLOT / 3.6e6
    return 100 * (1 - planned / at_one)


def next_workday(end):
    morning = end.replace(hour=9, minute=0)
    if end.weekday() == 5:
        return morning + timedelta(days=2)
    if end.weekday() == 6 or end > end.replace(hour=17, minute=0):
        return morning + timedelta(days=1)
    return max(morning, end)


def semi_weekly(end):
    mornings = (end.replace(hour=9, minute=0) + timedelta(days=days) for days in range(8))
    return next(morning for morning in mornings if morning >= end and morning.weekday() in (0, 3))


def project(signal, deadline, seeds):
    """Their search runs one slot past the deadline."""
    dice = np.random.default_rng(0)
    weekdays = [day for number in range(366) if (day := NEW_YEAR + timedelta(days=number)).weekday() < 5]
    counts = dice.multinomial(3387, np.ones(len(weekdays)) / len(weekdays))
    slots = [
        (day, slot)
        for day, count in zip(weekdays, counts, strict=True)
        for slot in dice.integers(18, 34, count)
    ]
    jobs = []
    for (day, slot), length in zip(slots, dice.integers(8, 180, len(slots)).tolist(), strict=True):
        start = day + timedelta(seconds=int(slot) * SLOT)
        end = start + timedelta(seconds=length * SLOT)
        slack = (deadline(end) - end).total_seconds() + SLOT
        jobs.append(Job("training", start.timestamp(), length * SLOT, 1, max_delay=slack))
    at_once, planned = grams(signal, sorted(jobs, key=lambda job: job.submit), seeds)
    return 100 * (1 - planned / at_once)


def reproduce(targets, seeds):
    signals = [half_hours(file) for file in FILES.values()]
    row("Let's Wait Awhile, % saved", ["Germany", "Britain", "France"])
    cases = [(f"nightly, ±{hours} h", nightly, hours, published) for hours, published in NIGHTLY.items()]
    rules = {"next workday": next_workday, "semi-weekly": semi_weekly}
    cases += [(f"contiguous, {name}", project, rules[name], published) for name, published in PROJECT.items()]
    for label, experiment, setting, published in cases:
        ours = [
            experiment(signal, setting, range(seeds if experiment is nightly else 2)) for signal in signals
        ]
        row(label, ours, 2)
        row("  published", published, 2)
        targets.check("largest difference, points", np.abs(np.subtract(ours, published)).max(), most=0.3)
