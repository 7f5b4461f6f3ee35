"""What a schedule really emitted, by the true intensities. The engine is judged here, so it takes no part."""

from dataclasses import dataclass

import numpy as np

from green_scheduler.core.model.node import Floats, Ints
from green_scheduler.core.model.series import Series
from green_sim.replay.machines import Machines
from green_sim.replay.run import Schedule
from green_sim.replay.scenario import Scenario

JOULES_PER_KWH = 3.6e6


class Grids:
    """Each zone's intensity, integrated. A gap holds the last value, and so does the time after the data."""

    def __init__(self, machines: Machines) -> None:
        self._machines = machines
        self._names = list(machines.intensities)
        self._zone_of = np.array([self._names.index(zone) for zone in machines.zones])
        self._integrals = [_integral(series) for series in machines.intensities.values()]

    def grams_per_joule(self, nodes: Ints, starts: Floats, ends: Floats) -> Floats:
        """Returns the mean for each node from its start to its end, with the PUE."""
        ends, means = np.maximum(ends, starts + 0.01), np.zeros(len(nodes))
        for zone, (knots, areas) in enumerate(self._integrals):
            here = self._zone_of[nodes] == zone
            means[here] = np.interp(ends[here], knots, areas) - np.interp(starts[here], knots, areas)
        rates: Floats = means / (ends - starts) * self._machines.pue[nodes] / JOULES_PER_KWH
        return rates


def _integral(series: Series) -> tuple[Floats, Floats]:
    """Returns the moments at which the intensity changes, and the area under it up to each."""
    known = ~np.isnan(series.values)
    last_known = np.maximum.accumulate(np.where(known, np.arange(len(known)), known.argmax()))
    values = series.values[last_known]
    knots = np.append(series.edges, series.edges[-1] + 1e10)
    return knots, np.append(0, np.cumsum(np.append(values, values[-1]) * np.diff(knots)))


@dataclass(frozen=True)
class Placed:
    """Columns with one entry for each pod, in the order of the jobs."""

    jobs: Ints
    nodes: Ints
    starts: Floats
    ends: Floats
    watts: Floats  # What the pod adds to its node.
    pods: Floats  # How many pods the entry stands for.

    @classmethod
    def of(cls, schedule: Schedule, scenario: Scenario, machines: Machines) -> "Placed":
        order = np.argsort(schedule.jobs, kind="stable")
        jobs, nodes = np.array(schedule.jobs, np.intp)[order], np.array(schedule.nodes, np.intp)[order]
        cpus, gpus, pods = np.array([(job.cpus, job.gpus, job.pods) for job in scenario.jobs])[jobs].T
        watts = cpus * machines.watts_per_cpu[nodes] + gpus * machines.watts_per_gpu[nodes]
        starts, ends = np.array(schedule.starts)[jobs], np.array(schedule.ends)[jobs]
        pods = pods if scenario.fleet.is_endless else np.ones(len(jobs))
        return cls(jobs, nodes, starts, ends, watts * pods, pods)

    @property
    def joules(self) -> Floats:
        return self.watts * (self.ends - self.starts)


@dataclass(frozen=True)
class Loads:
    """Spans in which a node draws some watts. Those of one node add up."""

    nodes: Ints
    starts: Floats
    ends: Floats
    watts: Floats

    def joules(self) -> float:
        return float(self.watts @ (self.ends - self.starts))

    def grams(self, grids: Grids) -> float:
        return float(
            self.watts * (self.ends - self.starts) @ grids.grams_per_joule(self.nodes, self.starts, self.ends)
        )


def idle_loads(placed: Placed, machines: Machines, start: float, end: float) -> Loads:
    """Returns what each node draws while it is empty, and on top of that while it has any pod."""
    # Each node's starts and ends in order of time. Its steps add up to zero, so one running sum serves all.
    times, steps = np.append(placed.starts, placed.ends), np.repeat([1, -1], len(placed.nodes))
    nodes = np.tile(placed.nodes, 2)
    order = np.lexsort((-steps, times, nodes))
    times, nodes, running = times[order], nodes[order], steps[order].cumsum()
    woken, emptied = (running == 1) & (steps[order] > 0), running == 0
    every = np.arange(len(machines.names))
    return Loads(
        nodes=np.append(every, nodes[woken]),
        starts=np.append(np.full(len(every), start), times[woken]),
        ends=np.append(np.full(len(every), end), times[emptied]),
        watts=np.append(machines.empty_watts, (machines.idle_watts - machines.empty_watts)[nodes[woken]]),
    )


def power_over_time(*loads: Loads | Placed) -> tuple[Floats, Floats]:
    """Returns the moments at which the total power changes, and the watts from each on."""
    times = np.concatenate([part for each in loads for part in (each.starts, each.ends)])
    changes = np.concatenate([part for each in loads for part in (each.watts, -each.watts)])
    moments, position = np.unique(times.round(3), return_inverse=True)
    return moments, np.bincount(position, changes).cumsum().clip(0)
