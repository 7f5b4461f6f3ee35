"""A scaler's run, in the terms of the other policies' results."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from green_api.errors import SetupError
from green_scheduler.core.model.arrays import Ints
from green_sim.replay.footprint import Grids, Placed, idle_loads
from green_sim.replay.machines import Machines
from green_sim.replay.report import words
from green_sim.replay.results import Figures, Outcome, figures_of
from green_sim.replay.run import Schedule
from green_sim.replay.scaling.apply import play
from green_sim.replay.scaling.manifest import Scaler
from green_sim.replay.scaling.runner import Runner
from green_sim.replay.scaling.scope import Scope, scope_of, spell_reasons
from green_sim.replay.scenario import Scenario

_SLACK_SECONDS = 1.0


@dataclass(frozen=True)
class Scaled:
    """`placed` has a row for each of the baseline's, and each time that its job had one size."""

    name: str
    scaler: Scaler
    scope: Scope
    runners: dict[int, Runner]
    placed: Placed
    origins: Ints  # the baseline's row for each of those

    @property
    def end(self) -> float:
        return float(self.placed.ends.max())

    def outcome(self, machines: Machines, grids: Grids, span: tuple[float, float]) -> Outcome:
        placed = self.placed
        firsts = np.flatnonzero(np.diff(placed.jobs, prepend=-1))
        grams = placed.joules * grids.grams_per_joule(placed.nodes, placed.starts, placed.ends)
        starts, ends = np.minimum.reduceat(placed.starts, firsts), np.maximum.reduceat(placed.ends, firsts)
        return Outcome(
            placed, idle_loads(placed, machines, *span), starts, ends, np.add.reduceat(grams, firsts)
        )

    def figures(self, own: Outcome, baseline: Outcome, scenario: Scenario, grids: Grids) -> Figures:
        """A change in energy counts as hardware, at the baseline's time. The rest is saved by time."""
        new, old, rows = self.placed, baseline.placed, self.origins
        matched = Placed(**{name: column[rows] for name, column in vars(old).items()})
        figures = figures_of(own, replace(baseline, placed=matched), scenario, grids)
        after_hardware = float(new.joules @ grids.grams_per_joule(old.nodes, old.starts, old.ends)[rows])
        ends = own.ends - _SLACK_SECONDS
        is_late = [
            ends[number] > self.scope.finish_by[number]
            if number in self.runners
            else ends[number] > (job.deadline or np.inf)
            or own.starts[number] - _SLACK_SECONDS > scenario.latest_start(job, None)
            for number, job in enumerate(scenario.jobs)
        ]
        return replace(
            figures,
            saved_by_hardware_grams=float(baseline.grams.sum()) - after_hardware,
            saved_by_time_grams=after_hardware - figures.workload_carbon_grams,
            saved_by_place_grams=0.0,
            shifted_percent=float(
                100 * old.joules @ (ends > baseline.ends)[old.jobs] / (old.joules.sum() or 1)
            ),
            missed_deadlines=int(sum(is_late)),
        )

    def notes(self, scenario: Scenario, machines: Machines) -> list[str]:
        name, spec, alone = self.name, self.scaler.spec, self.scope.left_alone
        resizes = words.count(sum(each.resizes for each in self.runners.values()), "resize")
        notes = [
            f"under {name}, {words.count(len(self.runners), 'job')} had {resizes}, "
            f"restarts included, at {words.duration(self.scaler.resize_seconds)} of lost work each"
            + (f". It left {alone.total():,} alone ({spell_reasons(alone)})" if alone else "")
        ]
        if not (spec.deadline and spec.deadline.profile):
            notes.append(f"under {name} there is no profile, so speed and power go with the pods")
        if not scenario.fleet.is_endless and (load := _highest_load(self.placed, machines)) > 1.001:
            notes.append(
                f"under {name} a job stays on the baseline's nodes, and is taken to find room there. That "
                f"asks up to {load:.0%} of a node, so the saving is overstated"
            )
        return notes


def _highest_load(placed: Placed, machines: Machines) -> float:
    """As a share of the power that a full node adds."""
    nodes, changes = np.tile(placed.nodes, 2), np.append(placed.watts, -placed.watts)
    order = np.lexsort((changes, np.append(placed.starts, placed.ends).round(2), nodes))
    full = machines.cpus * machines.watts_per_cpu + machines.gpus * machines.watts_per_gpu
    return float(np.max(changes[order].cumsum() / np.maximum(full[nodes[order]], 1)))


def scaled(
    name: str,
    scaler: Scaler,
    scenario: Scenario,
    machines: Machines,
    baseline: Schedule,
    advanced: Callable[[float], None],
) -> Scaled:
    old, rows = Placed.of(baseline, scenario, machines), []
    try:
        scope = scope_of(scaler.spec, scenario, machines, old)
        runners = play(scaler, scope, scenario, machines, old, advanced)
    except SetupError as error:
        raise SetupError(f"cannot replay {name}: {error}") from None
    for row, number in enumerate(old.jobs.tolist()):
        if runner := runners.get(number):
            rows += [
                (row, start, end, watts / (runner.watts or 1), replicas / runner.size)
                for start, end, watts, replicas in runner.spans
            ]
        else:
            rows.append((row, old.starts[row], old.ends[row], 1, 1))
    numbers, starts, ends, power, size = np.array(rows).T
    origins = numbers.astype(np.intp)
    watts, pods = old.watts[origins] * power, old.pods[origins] * size
    placed = Placed(old.jobs[origins], old.nodes[origins], starts, ends, watts, pods)
    return Scaled(name, scaler, scope, runners, placed, origins)
