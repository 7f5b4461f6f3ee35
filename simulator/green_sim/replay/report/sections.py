"""The page's sections that set the policies side by side."""

from collections.abc import Iterator

import numpy as np

from green_sim.replay.policies import BASELINE
from green_sim.replay.report import words
from green_sim.replay.report.charts import Axis, Curve, bar, chart
from green_sim.replay.report.delays import Sweep
from green_sim.replay.report.markup import Html, legend, table, tag
from green_sim.replay.report.study import OURS, Study, savings_of

_CAUSES = {
    "Time": "running at a cleaner hour.",
    "Place": "running on a cleaner grid.",
    "Hardware": "running on nodes that need less energy.",
    "Idle": "leaving nodes empty, to slow or power down.",
}
# By the seconds at which each begins.
_WAITS = {
    0: "No wait",
    1: "Under 1 h",
    3600: "1 to 4 h",
    14_400: "4 to 12 h",
    43_200: "12 to 24 h",
    86_401: "Over 24 h",
}


def policies(study: Study) -> Iterator[Html]:
    results, base = study.comparison.results, study.baseline
    axis = Axis(0, max(each.figures.total_carbon_grams for each in results) or 1, {})
    yield tag("p", f"Each policy ran the same jobs. Shorter is better, and red is worse than “{BASELINE}”.")
    if not study.scenario.fleet.is_endless:
        yield legend({"before": "The jobs' own carbon", "before.faint": "The fleet's idle power"})
    for result in results:
        own = result.figures
        style = "worse" if own.saved_percent < 0 else "after" if result is study.featured else "before"
        jobs, total = own.workload_carbon_grams, own.total_carbon_grams
        verdict = "baseline" if result.policy.name == BASELINE else _change(own.saved_percent)
        yield tag(
            "div.policy",
            tag("div", tag("b", result.policy.name), tag("small", result.policy.description)),
            bar(axis, {style: jobs, f"{style}.faint": total - jobs}),
            tag("div", tag("b", words.mass(total, like=base.total_carbon_grams)), tag("small", verdict)),
        )
    rows = (
        (
            name,
            words.mass(own.workload_carbon_grams, like=base.workload_carbon_grams),
            words.percent(own.workload_saved_percent),
            words.energy(own.energy_kwh, like=base.energy_kwh),
            words.power(own.peak_watts, like=base.peak_watts),
        )
        for name, own in ((each.policy.name, each.figures) for each in results)
    )
    header = "Policy", "Jobs' own carbon", "Saved on that", "Energy", "Peak power"
    yield table(header, rows, study.featured.policy.name)


def causes(study: Study) -> Iterator[Html]:
    savings = {each.policy.name: savings_of(each.figures) for each in study.rivals or [study.featured]}
    every = [grams for parts in savings.values() for grams in parts.values()]
    axis, like = Axis(min(0, *every), max(1e-6, *every), {}), study.largest_saving
    yield tag("p", "The four parts add up to a policy's whole saving. A red bar is carbon added.")
    cards = []
    for name, parts in savings.items():
        rows = (
            _row(cause, bar(axis, {"after" if grams > 0 else "worse": grams}), words.mass(grams, like))
            for cause, grams in parts.items()
        )
        total = tag("div.row.total", "Saved in all", tag("span", words.mass(sum(parts.values()), like)))
        cards.append(tag("div.card", tag("h3", name), *rows, total))
    yield tag("div.cards", *cards)
    yield tag(
        "div.key", *(tag("small", tag("b", f"{cause}:"), f" {meaning}") for cause, meaning in _CAUSES.items())
    )


def patience(study: Study, sweep: Sweep) -> Iterator[Html]:
    hours, saved = list(sweep.saved_percent), list(sweep.saved_percent.values())
    sample = f" They use an even sample of {sweep.jobs:,} of the {len(study.scenario.jobs):,} jobs."
    yield tag(
        "p",
        f"These are further runs of {OURS}, in which no job waits longer than the time shown. A job's own "
        "limit holds where it is shorter.",
        sample if sweep.jobs < len(study.scenario.jobs) else "",
    )
    across = Axis(-3, hours[-1] + 1, {each: f"{each} h" for each in hours})
    up = Axis.around(min(saved), max(0.1, *saved) * 1.15, "%")
    curve = Curve("after", hours, saved, list(map(words.percent, saved)))
    yield tag("div.tall", chart("Carbon saved, by the longest wait allowed", across, up, curve))


def waiting(study: Study) -> Iterator[Html]:
    name, jobs = study.featured.policy.name, study.scenario.jobs
    yield tag(
        "p",
        "A wait runs from a job's submission to its start, and includes any queue for room. A deadline is "
        "missed when a job ends after it, or starts after its allowed delay. Slowdown is the time from "
        "submission to end, over the run time.",
    )
    rows = (
        (
            policy,
            words.percent(own.shifted_percent),
            *map(words.duration, (own.mean_delay_seconds, own.p95_delay_seconds)),
            f"{own.mean_slowdown:,.1f}\N{MULTIPLICATION SIGN}",
            f"{own.missed_deadlines:,}",
        )
        for policy, own in ((each.policy.name, each.figures) for each in study.comparison.results)
    )
    header = "Policy", "Work shifted", "Mean wait", "95% start within", "Mean slowdown", "Missed deadlines"
    yield table(header, rows, name)
    waits = study.featured.outcome.starts - [job.submit for job in jobs]
    counts = np.histogram(waits.clip(0), [*_WAITS, np.inf])[0].tolist()
    axis = Axis(0, max(counts), {})
    bars = (
        _row(label, bar(axis, {"after": count}), words.count(count, "job"))
        for label, count in zip(_WAITS.values(), counts, strict=True)
    )
    yield tag("div.card", tag("h3", f"How long jobs waited with {name}"), *bars)


def _change(saved_percent: float) -> str:
    if abs(saved_percent) < 0.05:
        return "the same"
    return f"{words.percent(abs(saved_percent))} {'less' if saved_percent > 0 else 'more'}"


def _row(label: str, drawing: Html, value: str) -> Html:
    return tag("div.row", tag("span", label), drawing, tag("span", value))
