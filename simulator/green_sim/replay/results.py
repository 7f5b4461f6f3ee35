"""One policy's figures, and what it saved against the baseline."""

from dataclasses import dataclass, fields

import numpy as np
from pydantic.alias_generators import to_camel

from green_scheduler.core.model.arrays import Floats
from green_sim.replay.footprint import JOULES_PER_KWH, Grids, Loads, Placed, idle_loads, power_over_time
from green_sim.replay.machines import Machines
from green_sim.replay.run import Schedule
from green_sim.replay.scenario import Scenario

# Less than this is no wait, and no lateness.
_SLACK_SECONDS = 1.0
# Slowdown is bounded, as is usual: a job of a second that waits a minute is not sixty times as slow.
_SHORTEST_SECONDS = 600.0


@dataclass(frozen=True)
class Figures:
    """Energy is at the nodes, and carbon includes PUE. The four savings add up to that in total carbon."""

    workload_carbon_grams: float
    total_carbon_grams: float  # with the fleet's idle power
    workload_energy_kwh: float
    energy_kwh: float  # with the fleet's idle power
    saved_percent: float  # of the baseline's total carbon
    workload_saved_percent: float
    saved_by_time_grams: float
    saved_by_place_grams: float
    saved_by_hardware_grams: float
    saved_by_idle_grams: float
    shifted_percent: float  # of the work, that started later than in the baseline
    mean_delay_seconds: float
    p95_delay_seconds: float
    mean_slowdown: float
    missed_deadlines: int  # it ended after its deadline, or started after its delay
    peak_watts: float

    def as_json(self) -> dict[str, float]:
        return {to_camel(each.name): getattr(self, each.name) for each in fields(self)}


@dataclass(frozen=True)
class Outcome:
    placed: Placed
    idle: Loads
    starts: Floats  # by job, as are the next
    ends: Floats
    grams: Floats


def outcome_of(
    schedule: Schedule, scenario: Scenario, machines: Machines, grids: Grids, span: tuple[float, float]
) -> Outcome:
    placed = Placed.of(schedule, scenario, machines)
    starts, ends = np.array(schedule.starts), np.array(schedule.ends)
    idle = idle_loads(placed, machines, *span)
    grams = placed.joules * grids.grams_per_joule(placed.nodes, placed.starts, placed.ends)
    return Outcome(placed, idle, starts, ends, np.bincount(placed.jobs, grams, len(starts)).astype(float))


def figures_of(
    own: Outcome, baseline: Outcome, scenario: Scenario, grids: Grids, policy_delay: float | None = None
) -> Figures:
    """The saving is split by turning the baseline into this outcome step by step.

    First each pod takes its new energy and run time (hardware), then its start (time), then its node (place).
    """
    new, old = own.placed, baseline.placed
    unshifted_ends = old.starts + new.ends - new.starts
    after_hardware = float(new.joules @ grids.grams_per_joule(old.nodes, old.starts, unshifted_ends))
    after_time = float(new.joules @ grids.grams_per_joule(old.nodes, new.starts, new.ends))
    grams, before = float(own.grams.sum()), float(baseline.grams.sum())
    idle, idle_before = own.idle.grams(grids), baseline.idle.grams(grids)
    limits = [
        (job.submit, job.duration, scenario.latest_start(job, policy_delay), job.deadline or np.inf)
        for job in scenario.jobs
    ]
    submits, durations, latest, deadlines = np.array(limits).T
    delays = own.starts - submits
    is_late = (own.starts > latest + _SLACK_SECONDS) | (own.ends > deadlines + _SLACK_SECONDS)
    is_shifted = new.starts > old.starts + _SLACK_SECONDS
    slowdowns = np.maximum((own.ends - submits) / np.maximum(durations, _SHORTEST_SECONDS), 1)
    return Figures(
        workload_carbon_grams=grams,
        total_carbon_grams=grams + idle,
        workload_energy_kwh=float(new.joules.sum()) / JOULES_PER_KWH,
        energy_kwh=(float(new.joules.sum()) + own.idle.joules()) / JOULES_PER_KWH,
        saved_percent=_percent(before + idle_before - grams - idle, before + idle_before),
        workload_saved_percent=_percent(before - grams, before),
        saved_by_time_grams=after_hardware - after_time,
        saved_by_place_grams=after_time - grams,
        saved_by_hardware_grams=before - after_hardware,
        saved_by_idle_grams=idle_before - idle,
        shifted_percent=_percent(old.joules[is_shifted].sum(), old.joules.sum()),
        mean_delay_seconds=float(delays.mean()),
        p95_delay_seconds=float(np.percentile(delays, 95)),
        mean_slowdown=float(slowdowns.mean()),
        missed_deadlines=int(is_late.sum()),
        peak_watts=float(power_over_time(new, own.idle)[1].max()),
    )


def _percent(part: float, whole: float) -> float:
    return float(100 * part / whole) if whole else 0.0
