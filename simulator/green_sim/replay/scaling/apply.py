"""Puts a scenario's jobs under a scaler. Each stays on the nodes that the baseline gave it."""

import sys
from collections.abc import Callable

import numpy as np

from green_api.times import parse_duration
from green_scheduler.core.controllers.scaling.deadline import Goal
from green_scheduler.core.controllers.scaling.pool import Pool
from green_scheduler.core.model.series import Signal
from green_sim.replay.footprint import Placed
from green_sim.replay.forecasts import Feed
from green_sim.replay.machines import Machines
from green_sim.replay.scaling import pooled, solo
from green_sim.replay.scaling.manifest import Scaler
from green_sim.replay.scaling.runner import Runner, linear
from green_sim.replay.scaling.scope import Scope, stated_profile
from green_sim.replay.scenario import Scenario


def play(
    scaler: Scaler,
    scope: Scope,
    scenario: Scenario,
    machines: Machines,
    baseline: Placed,
    advanced: Callable[[float], None],
) -> dict[int, Runner]:
    """By job, for those in the scope. `advanced` is told of each further share of them that is done."""
    spec = scaler.spec
    profile, watts = stated_profile(spec), np.bincount(baseline.jobs, baseline.watts)
    runners = {}
    for number in scope.nodes:
        job, row = scenario.jobs[number], baseline.jobs.searchsorted(number)
        most = spec.max_replicas or 0
        if spec.pool:
            most = min(most or spec.pool.gpus, spec.pool.gpus // job.gpus)
        runners[number] = Runner(
            job.name,
            job.submit if spec.pool else baseline.starts.item(row),
            job.pods,
            baseline.ends.item(row) - baseline.starts.item(row),
            watts.item(number),
            profile or linear(max(job.pods, spec.min_replicas or 0, most)),
            scaler.resize_seconds,
            job.gpus,
        )

    def finished() -> None:
        advanced(1 / len(runners))

    outlooks = {
        zone: solo.Outlook(
            Feed(scenario.grids.get(zone, Signal(series)), scenario.foresight, scenario.seed + number), series
        )
        for number, (zone, series) in enumerate(machines.intensities.items())
    }
    if spec.pool:
        zone = machines.zones[next(iter(scope.nodes.values()))]
        pool = Pool(spec.pool.gpus, parse_duration(spec.pool.quantum))
        bounds = spec.min_replicas or 0, spec.max_replicas or sys.maxsize
        pooled.play(list(runners.values()), pool, outlooks[zone].truth, finished, bounds=bounds)
        return runners
    pilots: list[solo.Pilot] = []
    for number, runner in runners.items():
        node = scope.nodes[number]
        outlook = outlooks[machines.zones[node]]
        if spec.deadline:
            # What it saved after the end of the data would be made up.
            finish_by = min(scope.finish_by[number], outlook.truth.edges.item(-1))
            pilots.append(solo.Planned(runner, _goal(scaler, runner, finish_by), outlook))
        else:
            pilots.append(solo.Limited(runner, spec, outlook, machines.pue.item(node)))
    solo.play(pilots, finished)
    return runners


def _goal(scaler: Scaler, runner: Runner, finish_by: float) -> Goal:
    spec, profile = scaler.spec, stated_profile(scaler.spec)
    least, most = spec.min_replicas or 0, spec.max_replicas or runner.profile.points[-1].replicas
    runtime = (
        runner.seconds * profile.throughput(runner.size) / profile.points[0].throughput if profile else None
    )
    return Goal(finish_by, least, max(least, most), runner.size, runtime, profile, scaler.resize_seconds)
