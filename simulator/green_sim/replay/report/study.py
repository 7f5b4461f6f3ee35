"""A comparison of policies, and the sentences about it that the table, the JSON and the HTML page share."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

import numpy as np

from green_sim.replay.compare import Comparison, Result
from green_sim.replay.costs import PriceCoverage, cost_of
from green_sim.replay.fleet import WATTS_PER_CPU, WATTS_PER_GPU
from green_sim.replay.policies import BASELINE
from green_sim.replay.report import words
from green_sim.replay.report.money import CostStudy
from green_sim.replay.results import Figures, Grids, figures_of
from green_sim.replay.scenario import Machines, Scenario

OURS = "green"  # The policy with green-scheduler's defaults.
NONE_MAY_WAIT = (
    "no job may wait, so none moves to a cleaner hour. Pass --max-delay 24h, or give the jobs a max_delay "
    "or a deadline"
)
_ENOUGH_HISTORY_SECONDS = 7 * 86_400


@dataclass(frozen=True)
class Origin:
    """Where a replay's inputs came from, and what reading them left out."""

    format: str  # The format of the workload's file.
    grid_files: dict[str, str] = field(default_factory=dict)  # By zone.
    fleet_file: str | None = None
    skipped: dict[str, int] = field(default_factory=dict)  # Counts of the workload's rows, by reason.
    notes: list[str] = field(default_factory=list)
    is_synthetic: bool = False
    price_files: dict[str, str] = field(default_factory=dict)  # By zone.


@dataclass(frozen=True)
class Study:
    comparison: Comparison
    origin: Origin

    @property
    def scenario(self) -> Scenario:
        return self.comparison.scenario

    @cached_property
    def baseline(self) -> Figures:
        """The figures of default scheduling, which is replayed even if the user did not ask for it."""
        outcome = self.comparison.baseline
        return figures_of(outcome, outcome, self.scenario, Grids(self.comparison.machines))

    @cached_property
    def costs(self) -> CostStudy:
        comparison, machines = self.comparison, self.comparison.machines
        outcomes = {each.policy.name: each.outcome for each in comparison.results}
        return CostStudy(
            cost_of(comparison.baseline.idle, [comparison.baseline.placed], machines),
            {name: cost_of(each.idle, [each.placed], machines) for name, each in outcomes.items()},
            PriceCoverage.of(self.scenario, machines, comparison.span),
        )

    @property
    def rivals(self) -> list[Result]:
        return [result for result in self.comparison.results if result.policy.name != BASELINE]

    @property
    def switches_nodes(self) -> bool:
        return any(each.policy.pools for each in self.rivals)

    @property
    def featured(self) -> Result:
        """The result that the headline is about: the best that a real cluster could run.

        Among policies that only place and defer, it is `green` even if another is better.
        """
        return max(
            self.rivals or self.comparison.results,
            key=lambda each: (
                each.policy.name == OURS and not self.switches_nodes,
                not each.policy.knows_the_future,
                each.figures.saved_percent,
            ),
        )

    @cached_property
    def largest_saving(self) -> float:
        """The most grams that any one cause saved or added. It picks the unit for all the savings."""
        results = self.comparison.results
        return max(abs(grams) for each in results for grams in savings_of(each.figures).values())

    @property
    def headline(self) -> str:
        return self._carbon_headline() + self.costs.headline(self.featured.policy.name)

    def _carbon_headline(self) -> str:
        name, own, before = self.featured.policy.name, self.featured.figures, self.baseline.total_carbon_grams
        if name == BASELINE:
            return f"Kubernetes' default scheduling would have emitted {words.mass(before)} of CO2e."
        if abs(own.saved_percent) < 0.05:
            return f"The {name} policy would have emitted as much carbon as Kubernetes' default scheduling."
        share, grams = words.percent(abs(own.saved_percent)), words.mass(abs(before - own.total_carbon_grams))
        direction = "less" if own.saved_percent > 0 else "more"
        return (
            f"The {name} policy would have emitted {share} {direction} carbon "
            f"({grams}) than Kubernetes' default scheduling."
        )

    @property
    def inputs(self) -> dict[str, str]:
        """A line on each input, by its label."""
        scenario, origin, machines = self.scenario, self.origin, self.comparison.machines
        jobs, period = scenario.jobs, " to ".join(map(words.day, self.comparison.span))
        files = {zone: f" from {Path(file).name}" for zone, file in origin.grid_files.items()}
        fleet = f"{words.count(len(machines.names), 'node')} with {machines.cpus.sum():,.0f} CPUs"
        if gpus := int(machines.gpus.sum()):
            fleet += f" and {words.count(gpus, 'GPU')}"
        waiting = f"{may_wait(scenario):,} of the jobs may wait"
        if scenario.max_delay:
            waiting += f"; up to {words.duration(scenario.max_delay)} for those that state no delay"
        elif own := [each.policy.name for each in self.rivals if each.policy.delay]:
            waiting += f"; under {', '.join(own)}, so may those that state no delay"
        source = f"{Path(scenario.source).name} ({origin.format})"
        return {
            "Workload": f"{words.count(len(jobs), 'job')} from {source}, {period}",
            "Grids": ", ".join(zone + files.get(zone, "") for zone in machines.intensities),
            **price_inputs(origin),
            "Fleet": "unlimited, with no idle power" if scenario.fleet.is_endless else fleet,
            "Delay": waiting,
            "Forecast": describe_forecast(scenario),
        }

    @property
    def notes(self) -> list[str]:
        """Warnings about this replay, without which a reader would misjudge its figures."""
        return list(map(sentence, self._notes()))

    @property
    def assumptions(self) -> list[str]:
        """Where the simulation is simpler than a real cluster."""
        if self.scenario.fleet.is_endless:
            power = [
                f"Room is unlimited. Every CPU draws {WATTS_PER_CPU:g} W and every GPU {WATTS_PER_GPU:g} W, "
                "and idle power is left out, so trust the percentages more than the kilograms."
            ]
        else:
            power = [
                "A node's power rises in a straight line from idle to peak. Both come from its "
                "PowerProfile, or else from the built-in catalogue.",
                "Idle power is counted over the same period for every policy, "
                "until the last job of any ends.",
                "Carbon includes each zone's overhead for cooling (PUE). Energy is measured at the nodes.",
            ]
        if self.switches_nodes:
            power.append(
                "Every node is on at first. One that is off draws its standby power, one that boots draws "
                "its idle power, and none fails to boot."
            )
        if len(self.comparison.machines.intensities) > 1:
            power.append("Any job can run in any zone, and moving its data costs nothing.")
        return [
            "This is a simulation, by the scheduler's own engine. Nothing was measured on a cluster.",
            "A job uses all that it requests, its run time is known beforehand, "
            "and only a scaler interrupts it.",
            *power,
            *self.costs.assumptions(),
            "Only electricity is counted, and not the making of the hardware.",
        ]

    def _notes(self) -> Iterator[str]:
        scenario, origin = self.scenario, self.origin
        if origin.is_synthetic:
            yield (
                "this example is synthetic: we made it all up. "
                "For your own figures, pass --workload and --grid"
            )
        yield from reading_notes(origin, "workload")
        yield from (note for each in self.rivals for note in each.notes)
        own_delays = (each.policy.spec.deferral.max_delay or each.policy.scaler for each in self.rivals)
        if not may_wait(scenario) and not any(own_delays):
            yield NONE_MAY_WAIT
        if any(job.data_gigabytes for job in scenario.jobs):
            yield "the jobs' data_gigabytes count only with --clusters"
        yield from history_notes(scenario, self.comparison.span)
        yield from stand_in_notes(self.comparison.machines)
        yield from grid_notes(scenario, self.comparison.span)
        yield from self.costs.notes()


def sentence(note: str) -> str:
    return f"{note[0].upper()}{note[1:]}."


def price_inputs(origin: Origin) -> dict[str, str]:
    """The line on the files of prices, by its label, if there are any."""
    files = (f"{zone} from {Path(file).name}" for zone, file in origin.price_files.items())
    return {"Prices": ", ".join(files)} if origin.price_files else {}


def reading_notes(origin: Origin, what: str) -> Iterator[str]:
    if skipped := Counter(origin.skipped):
        reasons = "; ".join(f"{reason}: {count:,}" for reason, count in skipped.most_common())
        yield f"skipped {words.count(skipped.total(), 'row')} of the {what} ({reasons})"
    yield from origin.notes


def stand_in_notes(machines: Machines) -> Iterator[str]:
    if counts := Counter(filter(None, machines.stand_ins)):
        most = "; ".join(f"{phrase}: {count:,}" for phrase, count in counts.most_common(3))
        nodes = words.count(counts.total(), "node")
        yield f"the watts of {nodes} rest on a stand-in ({most}). A PowerProfile in the fleet states them"


def history_notes(scenario: Scenario, span: tuple[float, float]) -> Iterator[str]:
    for zone, signal in scenario.grids.items() if scenario.foresight.is_learned else ():
        if span[0] - signal.intensity.edges[0] < _ENOUGH_HISTORY_SECONDS:
            yield f"the grid {zone} has under a week of data before the first job, so forecasts start poor"


def grid_notes(scenario: Scenario, span: tuple[float, float]) -> Iterator[str]:
    if any(signal.marginal for signal in scenario.grids.values()):
        yield "the grid data is marginal: differences between policies hold, but the totals are no footprint"
    for zone, signal in scenario.grids.items():
        edges, is_gap = signal.intensity.edges, np.isnan(signal.intensity.values)
        if missing := np.diff(edges.clip(*span)) @ is_gap + max(span[1] - edges[-1], 0):
            yield f"the grid {zone} has no data for {words.duration(missing)}, where its last value is held"


def savings_of(figures: Figures) -> dict[str, float]:
    """The grams saved, by cause. They add up to the whole saving."""
    return {
        "Time": figures.saved_by_time_grams,
        "Place": figures.saved_by_place_grams,
        "Hardware": figures.saved_by_hardware_grams,
        "Idle": figures.saved_by_idle_grams,
    }


def may_wait(scenario: Scenario) -> int:
    """Counts the jobs that have a delay, or else a deadline."""
    delays = ((job, scenario.delay_of(job)) for job in scenario.jobs)
    return sum(job.deadline is not None if delay is None else delay > 0 for job, delay in delays)


def describe_forecast(scenario: Scenario) -> str:
    if scenario.foresight.is_learned:
        return "learned from each grid's past alone"
    if noise := scenario.foresight.noise:
        return f"the truth with {noise * 100:g}% noise, seed {scenario.seed}"
    return "perfect, which no real cluster has"
