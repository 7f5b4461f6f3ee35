"""`simulate --clusters`: replays jobs across MultiKueue's workers, and gives the results."""

import csv
import json
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TextIO

from green_api.times import format_time
from green_sim.replay.dispatch.results import DispatchComparison, DispatchOutcome, compare_dispatch
from green_sim.replay.dispatch.setup import Worker, read_clusters
from green_sim.replay.documents import read_documents
from green_sim.replay.fleet import WATTS_PER_CPU, WATTS_PER_GPU
from green_sim.replay.inputs.job_format import as_text
from green_sim.replay.policies import BASELINE
from green_sim.replay.report import study, words
from green_sim.replay.results import json_fields
from kubectl_green.formatting import printable
from kubectl_green.simulate import inputs
from kubectl_green.simulate.output import aligned, check_writable, filled, json_inputs, writing
from kubectl_green.terminal import progress

_POWER = (
    f"every CPU draws {WATTS_PER_CPU:g} W and every GPU {WATTS_PER_GPU:g} W in each cluster, and idle power "
    "is left out. So the saving is of the jobs' own carbon, and not of the clusters'"
)
_ASSUMPTIONS = (
    "This is a simulation, by the scheduler's own engine and a model of Kueue. Nothing was measured.",
    "A job uses all that it requests, its run time is known beforehand, and nothing preempts it.",
    "A job starts as soon as a worker has quota for it. Moving its data takes energy, but no time.",
    "The manager's quota is the sum of the workers', and the workers run no other work.",
)


@dataclass(frozen=True)
class DispatchStudy:
    comparison: DispatchComparison
    origin: study.Origin

    def as_table(self, written: Sequence[Path]) -> str:
        parts = [
            [
                filled(f"Simulated: {self._headline()}"),
                "",
                *(filled(text, f"{label:<10}") for label, text in self._inputs()),
            ],
            aligned(list(self._results())),
            aligned(list(self._shares())),
            [filled(note, "Note: ") for note in self._notes()],
        ]
        text = "\n\n".join("\n".join(lines) for lines in parts)
        return "\n".join([text, *(printable(f"Wrote {path}") for path in written)])

    def as_json(self) -> str:
        comparison = self.comparison
        workers = {
            each.name: {"zone": each.zone, "capacity": each.quota} for each in comparison.clusters.workers
        }
        whole = {
            "results": {each.policy.name: json_fields(each.figures) for each in comparison.results},
            "simulated": True,
            "baseline": BASELINE,
            "inputs": json_inputs(comparison.scenario, self.origin, comparison.span) | {"clusters": workers},
            "skipped": self.origin.skipped,
            "notes": self._notes(),
            "assumptions": _ASSUMPTIONS,
        }
        return json.dumps(whole, indent=2)

    def write_schedule(self, outcome: DispatchOutcome, file: TextIO) -> None:
        writer, workers = csv.writer(file), self.comparison.clusters.workers
        writer.writerow(("name", "start", "end", "cluster", "carbon_grams"))
        columns = (each.tolist() for each in (outcome.starts, outcome.ends, outcome.workers, outcome.grams))
        for job, start, end, worker, grams in zip(self.comparison.scenario.jobs, *columns, strict=True):
            times = format_time(start, "auto"), format_time(end, "auto")
            writer.writerow((as_text(job.name), *times, workers[worker].name, f"{grams:.6g}"))

    def _headline(self) -> str:
        """It is about `green`, or else the best policy that a real cluster could run."""
        before = self.comparison.baseline.figures
        rivals = [each for each in self.comparison.results if each.policy.name != BASELINE]
        if not rivals:
            return f"MultiKueue's default would have emitted {words.mass(before.total_carbon_grams)} of CO2e."
        best = max(
            rivals,
            key=lambda each: (
                each.policy.name == study.OURS,
                not each.policy.knows_the_future,
                each.figures.saved_percent,
            ),
        )
        own = best.figures
        change = f"{words.percent(abs(own.saved_percent))} {'more' if own.saved_percent <= -0.05 else 'less'}"
        text = f"Under the {best.policy.name} policy the jobs would have emitted {change} carbon"
        text += " than under MultiKueue's default"
        if own.on_time_percent is not None:
            text += f", with {words.percent(own.on_time_percent)} of them on time"
        return f"{text}."

    def _inputs(self) -> Iterator[tuple[str, str]]:
        comparison, scenario = self.comparison, self.comparison.scenario
        source = f"{Path(scenario.source).name} ({self.origin.format})"
        period = " to ".join(map(words.day, comparison.span))
        yield "Workload", f"{words.count(len(scenario.jobs), 'job')} from {source}, {period}"
        files = {zone: f" from {Path(file).name}" for zone, file in self.origin.grid_files.items()}
        zones = (zone.metadata.name for zone in comparison.clusters.zones)
        yield "Grids", ", ".join(zone + files.get(zone, "") for zone in zones)
        yield "Clusters", "; ".join(map(_described, comparison.clusters.workers))
        yield "Delay", f"{study.may_wait(scenario):,} of the jobs may wait"
        yield "Forecast", study.describe_forecast(scenario)
        yield "Baseline", f"{BASELINE}: {comparison.baseline.policy.description}"

    def _results(self) -> Iterator[Sequence[str]]:
        like = self.comparison.baseline.figures.total_carbon_grams
        yield "", "TOTAL", "", "MOVING", "", "MISSED", "MEAN", "P95"
        yield "POLICY", "CO2e", "SAVED", "DATA", "ON TIME", "DEADLINES", "DELAY", "DELAY"
        for result in self.comparison.results:
            own = result.figures
            yield (
                printable(result.policy.name),
                words.mass(own.total_carbon_grams, like=like),
                words.percent(own.saved_percent),
                words.mass(own.transfer_carbon_grams, like=like),
                "-" if own.on_time_percent is None else words.percent(own.on_time_percent),
                f"{own.missed_deadlines:,}",
                *map(words.duration, (own.mean_delay_seconds, own.p95_delay_seconds)),
            )

    def _shares(self) -> Iterator[Sequence[str]]:
        results = self.comparison.results
        yield "WORK DONE IN", *(printable(each.policy.name) for each in results)
        for name, _, _ in self.comparison.clusters.workers:
            yield name, *(words.percent(each.figures.work_percent_by_cluster[name]) for each in results)

    def _notes(self) -> list[str]:
        scenario, span = self.comparison.scenario, self.comparison.span
        notes = [*study.reading_notes(self.origin, "workload"), _POWER]
        for policy in (each.policy for each in self.comparison.results):
            if policy.spec and not policy.spec.dispatch:
                notes.append(f"the policy {policy.name} has no `dispatch`, so Kueue chooses the clusters")
            if policy.spec and policy.spec.network not in (None, self.comparison.clusters.network):
                notes.append(f"the `network` of {policy.name} is not read; put it in the file of --clusters")
        if unbounded := [each.name for each in self.comparison.clusters.workers if not each.quota]:
            notes.append(f"room is unlimited in {', '.join(unbounded)}; state a capacity for each cluster")
        if not study.may_wait(scenario):
            notes.append(study.NONE_MAY_WAIT)
        notes += (*study.history_notes(scenario, span), *study.grid_notes(scenario, span))
        return list(map(study.sentence, notes))


def replay_across(
    path: Path, options: inputs.Options, compare: str | None, schedule_out: Path | None
) -> tuple[DispatchStudy, list[Path]]:
    """Replays the clusters in this file. Returns the results, and the schedules that it has written."""
    policies = inputs.dispatch_policies_of(compare)
    schedules = {each.name: schedule_out / f"{each.name}.csv" for each in policies} if schedule_out else {}
    read = [path, options.workload, *(inputs.zone_and_file(each)[1] for each in options.grids)]
    check_writable(list(schedules.values()), list(filter(None, read)))
    with progress("Reading"):
        clusters = read_clusters(read_documents(path), str(path))
        scenario, origin = inputs.scenario_of(options, clusters.fleet)
    with progress("Replaying") as advanced:
        found = DispatchStudy(compare_dispatch(scenario, clusters, policies, advanced), origin)
    for result in found.comparison.results if schedules else ():
        with writing(schedules[result.policy.name]) as file:
            found.write_schedule(result.outcome, file)
    return found, list(schedules.values())


def _described(worker: Worker) -> str:
    room = ", ".join(f"{amount} {name}" for name, amount in worker.quota.items())
    return f"{worker.name} in {worker.zone} ({room or 'unlimited'})"
