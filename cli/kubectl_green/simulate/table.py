"""A replay's results for people, as plain text."""

import textwrap
from collections.abc import Iterator, Sequence

from green_sim.replay.policies import BASELINE, BUILT_IN
from green_sim.replay.report import words
from green_sim.replay.report.study import Study, savings_of
from green_sim.replay.results import measures_of
from kubectl_green.formatting import printable

_WIDTH = 100


def as_table(study: Study) -> str:
    parts = [
        [
            _filled(f"Simulated: {study.headline}"),
            "",
            *(_filled(text, f"{label:<10}") for label, text in study.inputs.items()),
            _filled(f"{BASELINE}: {BUILT_IN[BASELINE].description}", "Baseline  "),
        ],
        _aligned(list(_results(study))),
        _aligned(list(_savings(study))) if study.rivals else [],
        _aligned(list(_queueing(study))) if any(each.policy.is_ordered for each in study.rivals) else [],
        [_filled(note, "Note: ") for note in study.notes],
    ]
    return "\n\n".join("\n".join(lines) for lines in parts if lines)


def _results(study: Study) -> Iterator[Sequence[str]]:
    yield "", "TOTAL", "", "JOBS'", "", "WORK", "MEAN", "P95", "MISSED", "PEAK"
    yield "POLICY", "CO2e", "SAVED", "SAVED", "ENERGY", "SHIFTED", "DELAY", "DELAY", "DEADLINES", "POWER"
    for result in study.comparison.results:
        own = result.figures
        yield (
            printable(result.policy.name),
            words.mass(own.total_carbon_grams, like=study.baseline.total_carbon_grams),
            *map(words.percent, (own.saved_percent, own.workload_saved_percent)),
            words.energy(own.energy_kwh, like=study.baseline.energy_kwh),
            words.percent(own.shifted_percent),
            *map(words.duration, (own.mean_delay_seconds, own.p95_delay_seconds)),
            f"{own.missed_deadlines:,}",
            words.power(own.peak_watts, like=study.baseline.peak_watts),
        )


def _savings(study: Study) -> Iterator[Sequence[str]]:
    yield "SAVED BY", *map(str.upper, savings_of(study.baseline))
    for result in study.rivals:
        grams = savings_of(result.figures).values()
        yield printable(result.policy.name), *(words.mass(each, like=study.largest_saving) for each in grams)


def _queueing(study: Study) -> Iterator[Sequence[str]]:
    yield "", "", "MEAN", "P95", "", "", "", ""
    yield "QUEUEING", "MAKESPAN", "COMPLETION", "COMPLETION", "NCC", "NCR", "OEC", "ORT"
    for result in study.comparison.results:
        own = measures_of(result.outcome, study.scenario)
        yield (
            printable(result.policy.name),
            *map(words.duration, (own.makespan, own.completion.mean, own.completion.p95)),
            *(f"{cost:.1f}" for cost in (own.ncc, own.ncr)),
            words.energy(own.oec, like=study.baseline.workload_energy_kwh),
            f"{own.ort / 3600:,.1f} h",
        )


def _aligned(rows: Sequence[Sequence[str]]) -> list[str]:
    first, *rest = (max(map(len, column)) for column in zip(*rows, strict=True))
    return ["  ".join([name.ljust(first), *map(str.rjust, cells, rest)]).rstrip() for name, *cells in rows]


def _filled(text: str, label: str = "") -> str:
    return textwrap.fill(
        printable(text),
        _WIDTH,
        initial_indent=label,
        subsequent_indent=" " * len(label),
        break_on_hyphens=False,
        break_long_words=False,
    )
