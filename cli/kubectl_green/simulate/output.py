"""Gives a replay's results as text, JSON and CSV, and checks beforehand that its files can be written."""

import csv
import json
import os
import textwrap
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import TextIO

from green_api.errors import SetupError
from green_api.money import Money
from green_api.times import format_time
from green_sim.replay.compare import Comparison
from green_sim.replay.costs import costs_by_job
from green_sim.replay.inputs.job_format import as_text
from green_sim.replay.policies import BASELINE, BUILT_IN
from green_sim.replay.report import words
from green_sim.replay.report.money import CostStudy
from green_sim.replay.report.study import Origin, Study, savings_of
from green_sim.replay.results import Outcome, json_fields, measures_of
from green_sim.replay.scenario import Scenario
from kubectl_green.formatting import printable

_WIDTH = 100
_COST_COLUMNS = ("carbon_grams", "cost", "currency", "cost_by_currency")


def as_table(study: Study, written: Sequence[Path]) -> str:
    parts = [
        [
            filled(f"Simulated: {study.headline}"),
            "",
            *(filled(text, f"{label:<10}") for label, text in study.inputs.items()),
            filled(f"{BASELINE}: {BUILT_IN[BASELINE].description}", "Baseline  "),
        ],
        aligned(list(_results(study))),
        cost_table(study.costs),
        aligned(list(_savings(study))) if study.rivals else [],
        aligned(list(_nodes(study))) if study.switches_nodes else [],
        aligned(list(_queueing(study))) if any(each.policy.is_ordered for each in study.rivals) else [],
        [filled(note, "Note: ") for note in study.notes],
    ]
    text = "\n\n".join("\n".join(lines) for lines in parts if lines)
    return "\n".join([text, *(printable(f"Wrote {path}") for path in written)])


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


def cost_table(costs: CostStudy) -> list[str]:
    rows = [(printable(name), *cells) for name, *cells in costs.rows()]
    return aligned([("COST", "NODES", "ELECTRICITY", "TOTAL", "SAVED"), *rows]) if costs.is_known else []


def _savings(study: Study) -> Iterator[Sequence[str]]:
    yield "SAVED BY", *map(str.upper, savings_of(study.baseline))
    for result in study.rivals:
        grams = savings_of(result.figures).values()
        yield printable(result.policy.name), *(words.mass(each, like=study.largest_saving) for each in grams)


def _nodes(study: Study) -> Iterator[Sequence[str]]:
    yield "NODES", "MEAN ON", "BOOTS", "MOVES"
    for result in study.comparison.results:
        own = result.figures
        yield printable(result.policy.name), f"{own.mean_nodes_on:,.1f}", f"{own.boots:,}", f"{own.moves:,}"


def _queueing(study: Study) -> Iterator[Sequence[str]]:
    yield "", "", "MEAN", "P95", "", "", "", ""
    yield "QUEUEING", "MAKESPAN", "COMPLETION", "COMPLETION", "NCC", "NCR", "OEC", "ORT"
    for result in study.comparison.results:
        own = measures_of(result.outcome, study.scenario)
        times = own.makespan_seconds, own.mean_completion_seconds, own.p95_completion_seconds
        yield (
            printable(result.policy.name),
            *map(words.duration, times),
            *(f"{cost:.1f}" for cost in (own.ncc, own.ncr)),
            words.energy(own.oec_kwh, like=study.baseline.workload_energy_kwh),
            f"{own.ort_seconds / 3600:,.1f} h",
        )


def aligned(rows: Sequence[Sequence[str]]) -> list[str]:
    first, *rest = (max(map(len, column)) for column in zip(*rows, strict=True))
    return ["  ".join([name.ljust(first), *map(str.rjust, cells, rest)]).rstrip() for name, *cells in rows]


def filled(text: str, label: str = "") -> str:
    return textwrap.fill(
        printable(text),
        _WIDTH,
        initial_indent=label,
        subsequent_indent=" " * len(label),
        break_on_hyphens=False,
        break_long_words=False,
    )


def json_inputs(scenario: Scenario, origin: Origin, span: tuple[float, float]) -> dict[str, object]:
    return {
        "synthetic": origin.is_synthetic,
        "workload": scenario.source,
        "format": origin.format,
        "jobs": len(scenario.jobs),
        "grids": origin.grid_files,
        "prices": origin.price_files,
        "fleet": origin.fleet_file,
        "maxDelaySeconds": scenario.max_delay,
        "forecast": str(scenario.foresight),
        "seed": scenario.seed,
        "from": format_time(span[0]),
        "to": format_time(span[1]),
    }


def as_json(study: Study) -> str:
    comparison, scenario, origin = study.comparison, study.scenario, study.origin
    whole = {
        "results": {
            each.policy.name: json_fields(each.figures)
            | json_fields(measures_of(each.outcome, scenario))
            | study.costs.json_fields(each.policy.name)
            for each in comparison.results
        },
        "simulated": True,
        "baseline": BASELINE,
        "inputs": json_inputs(scenario, origin, comparison.span),
        "skipped": origin.skipped,
        "notes": study.notes,
        "assumptions": study.assumptions,
    }
    return json.dumps(whole, indent=2)


def write_schedule(comparison: Comparison, outcome: Outcome, file: TextIO, *, with_costs: bool) -> None:
    jobs = comparison.scenario.jobs
    nodes: list[dict[str, None]] = [{} for _ in jobs]
    for job, node in zip(outcome.placed.jobs.tolist(), outcome.placed.nodes.tolist(), strict=True):
        nodes[job][comparison.machines.names[node]] = None
    writer = csv.writer(file)
    writer.writerow(("name", "start", "end", "node", *_COST_COLUMNS * with_costs))
    costs = costs_by_job(outcome, comparison.scenario, comparison.machines) if with_costs else []
    for number, (job, names) in enumerate(zip(jobs, nodes, strict=True)):
        start, end = (format_time(each[number], "auto") for each in (outcome.starts, outcome.ends))
        more = _cost_cells(outcome.grams[number], costs[number]) if with_costs else ()
        writer.writerow((as_text(job.name), start, end, as_text(" ".join(names)), *more))


def _cost_cells(grams: float, cost: Money) -> Sequence[str]:
    amount = "" if cost.amount is None else f"{cost.amount:z.6g}"
    by_currency = " ".join(f"{currency}={each:z.6g}" for currency, each in cost.items())
    return f"{grams:.6g}", amount, cost.currency or "", by_currency


def check_writable(outputs: Sequence[Path], inputs: Sequence[Path]) -> None:
    """Refuses a file that could not be written. It makes nothing, so a failed run leaves no trace."""
    places = list(map(os.path.realpath, outputs))
    for path, place in zip(outputs, places, strict=True):
        _check_one(path, inputs)
        if places.count(place) > 1:
            raise SetupError(f"cannot write {path}: two results would go there")


def _check_one(path: Path, inputs: Sequence[Path]) -> None:
    with _as_one_line(path):
        nearest = next(each for each in (path, *path.absolute().parents) if each.exists())
        if path.is_dir():
            cause = "it is a folder"
        elif nearest != path and not nearest.is_dir():
            cause = f"{nearest} is not a folder"
        elif not os.access(nearest, os.W_OK):
            cause = "Permission denied"
        elif nearest == path and any(os.path.exists(each) and each.samefile(path) for each in inputs):
            cause = "it is one of the inputs"
        else:
            return
    raise SetupError(f"cannot write {path}: {cause}")


@contextmanager
def writing(path: Path) -> Iterator[TextIO]:
    """Opens a file to write, and makes the folders above it. A failure becomes a one-line error."""
    with _as_one_line(path):
        path.parent.mkdir(parents=True, exist_ok=True)
        with path.open("w", encoding="utf-8", errors="replace", newline="") as file:
            yield file


@contextmanager
def _as_one_line(path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise SetupError(f"cannot write {path}: {error.strerror}") from None
