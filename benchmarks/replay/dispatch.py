"""What the gate and the dispatcher save across three clusters with limited room, simulated.

Every row is two weeks of GPU jobs on three worker clusters, against Kueue's all-at-once dispatch. The
forecasts are learned from each grid's past alone.
"""

import functools
import os
from concurrent.futures import ProcessPoolExecutor
from random import Random
from statistics import fmean
from typing import NamedTuple

import numpy as np

from benchmarks.replay.public import DAY, HOUR, grid, row
from green_scheduler.core.model.series import sample
from green_sim.replay.dispatch.results import compare_dispatch
from green_sim.replay.dispatch.setup import BUILT_IN, read_clusters
from green_sim.replay.documents import Document
from green_sim.replay.fleet import WATTS_PER_CPU, WATTS_PER_GPU
from green_sim.replay.inputs.workloads import read_workload
from green_sim.replay.scenario import Scenario
from tests.shared_data import ROOT

# Each is in the order of the yearly means, the cleanest first, which is what `in-order` goes by.
GRIDS = {
    "Europe": ("ES", "GB", "DE"),
    "United States": ("CAISO", "ERCOT", "PJM"),
    "Three continents": ("Ontario", "DE", "NSW"),
}
LOADS = (0.4, 0.6, 0.8)
SEASONS = {"February": 35, "June": 154, "October": 273}  # days into 2023; each is a Sunday
POLICIES = ("default", "in-order", "dispatch", "green")
GPUS, DAYS = 12, 14


class Case(NamedTuple):
    zones: tuple
    load: float
    day: int
    policies: tuple = POLICIES
    is_tight: bool = False
    gigabytes: float = 0
    seed: int = 1


@functools.cache
def trace():
    """Philly's jobs of up to 8 GPUs that run for 3 to 24 hours."""
    jobs = read_workload(ROOT / "workloads/gpu/trace_job_Philly_SLO.csv.gz", time_unit="m", start=0).jobs
    return [job for job in jobs if job.gpus and job.pods <= 8 and 3 * HOUR <= job.duration <= DAY]


def jobs_of(case):
    """A random sample with that load. A job is due a day after it could end, or if tight in 3 run times."""
    start, jobs = float(grid("DE").intensity.edges[0]) + case.day * DAY, []
    left = case.load * len(case.zones) * GPUS * DAYS * DAY
    for job in Random(case.seed + case.day).sample(trace(), len(trace())):
        if left <= 0:
            break
        left -= job.pods * job.duration
        submit, allowed = start + job.submit, 3 * job.duration if case.is_tight else job.duration + DAY
        jobs.append(job._replace(submit=submit, deadline=submit + allowed, data_gigabytes=case.gigabytes))
    return sorted(jobs, key=lambda job: job.submit)


def clusters_of(case):
    """The manager and the data are in the dirtiest zone."""

    def zone(name):
        spec = {"clusters": [{"name": name.lower(), "capacity": {"nvidia.com/gpu": GPUS}}]}
        home = {"nodeSelector": {}} if name == case.zones[-1] else {}
        return {"kind": "GridZone", "metadata": {"name": name.lower()}, "spec": spec | home}

    return read_clusters([Document("the benchmark", 0, zone(name)) for name in case.zones], "the benchmark")


def play(case):
    clusters = clusters_of(case)
    scenario = Scenario({name.lower(): grid(name) for name in case.zones}, jobs_of(case), clusters.fleet)
    results = compare_dispatch(scenario, clusters, [BUILT_IN[name] for name in case.policies]).results
    return {each.policy.name: each.figures for each in results}


def least_grams(case):
    """No schedule that keeps the last deadline emits less: it fills the cleanest GPU-hours of the period."""
    jobs = jobs_of(case)
    hours = np.arange(jobs[0].submit // HOUR * HOUR, max(job.deadline for job in jobs), HOUR)
    intensities = np.sort(np.concatenate([sample(grid(zone).intensity, hours) for zone in case.zones]))
    gpu_hours = sum(job.pods * job.duration for job in jobs) / HOUR
    filled = np.clip(gpu_hours - GPUS * np.arange(len(intensities)), 0, GPUS)
    return float(filled @ intensities) * (WATTS_PER_GPU + jobs[0].cpus * WATTS_PER_CPU) / 1000


def main():
    # A Latin square: each set of grids meets each season once, and so does each load.
    seasons, cases = list(SEASONS), {}
    for first, (name, zones) in enumerate(GRIDS.items()):
        for second, load in enumerate(LOADS):
            season = seasons[(first + second) % len(seasons)]
            cases[f"{name}, {load:.0%}, {season}"] = Case(zones, load, SEASONS[season])
    label, usual = list(cases.items())[1]
    usual = usual._replace(policies=("default", "green"))
    variants = {
        "with a perfect forecast": usual._replace(policies=("default", "oracle")),
        "with no capacity stated": usual._replace(policies=("default", "no-capacity")),
        "with run times up to 40% off": usual._replace(policies=("default", "rough-times")),
        "due in 3 run times": usual._replace(is_tight=True),
        "with 1,000 GB for each job": usual._replace(gigabytes=1000),
    }
    with ProcessPoolExecutor(min(os.cpu_count(), 4)) as pool:
        played, rows = pool.map(play, [*cases.values(), *variants.values()]), []
        row("", ["", "% saved by", "", "", "", "% on time", "", "share of"])
        row("", ["jobs", "in-order", "dispatch", "green", "bound", "green", "default", "deadline"])
        for name, case in cases.items():
            figures = next(played)
            default, green = figures["default"], figures["green"]
            saved = [figures[policy].saved_percent for policy in POLICIES[1:]]
            bound = 100 * (1 - least_grams(case) / default.total_carbon_grams)
            rows.append(
                [*saved, bound, green.on_time_percent, default.on_time_percent, green.mean_deadline_share]
            )
            row(name, [str(len(jobs_of(case))), *rows[-1][:-1], f"{rows[-1][-1]:.2f}"])
        *means, share = map(fmean, zip(*rows, strict=True))
        row("Mean", ["", *means, f"{share:.2f}"])
        print()
        row(f"{label}, but", ["% saved", "% on time", "default"])
        for name in variants:
            default, own = next(played).values()
            row(name, [own.saved_percent, own.on_time_percent, default.on_time_percent])


if __name__ == "__main__":
    main()
