"""A replay's results for programs and spreadsheets."""

import csv
import json
from typing import TextIO

from green_api.times import format_time
from green_sim.replay.compare import Comparison
from green_sim.replay.inputs.jobs_csv import as_text
from green_sim.replay.policies import BASELINE
from green_sim.replay.report.study import Study
from green_sim.replay.results import Outcome, measures_of


def as_json(study: Study) -> str:
    comparison, scenario, origin = study.comparison, study.scenario, study.origin
    inputs = {
        "synthetic": origin.is_synthetic,
        "workload": scenario.source,
        "format": origin.format,
        "jobs": len(scenario.jobs),
        "grids": origin.grid_files,
        "fleet": origin.fleet_file,
        "maxDelaySeconds": scenario.max_delay,
        "forecast": str(scenario.foresight),
        "seed": scenario.seed,
        "from": format_time(comparison.span[0]),
        "to": format_time(comparison.span[1]),
    }
    whole = {
        "results": {
            each.policy.name: each.figures.as_json() | measures_of(each.outcome, scenario).as_json()
            for each in comparison.results
        },
        "simulated": True,
        "baseline": BASELINE,
        "inputs": inputs,
        "skipped": origin.skipped,
        "notes": study.notes,
        "assumptions": study.assumptions,
    }
    return json.dumps(whole, indent=2)


def write_schedule(comparison: Comparison, outcome: Outcome, file: TextIO) -> None:
    jobs = comparison.scenario.jobs
    nodes: list[dict[str, None]] = [{} for _ in jobs]
    for job, node in zip(outcome.placed.jobs.tolist(), outcome.placed.nodes.tolist(), strict=True):
        nodes[job][comparison.machines.names[node]] = None
    writer = csv.writer(file)
    writer.writerow(("name", "start", "end", "node"))
    writer.writerows(
        (as_text(job.name), format_time(start, "auto"), format_time(end, "auto"), as_text(" ".join(names)))
        for job, start, end, names in zip(jobs, outcome.starts, outcome.ends, nodes, strict=True)
    )
