"""What the `deadline` and `pool` scalers save on real grids, simulated, with resizes and restarts charged."""

import argparse
import sys
from random import Random

import numpy as np

from benchmarks.replay import elastic
from benchmarks.replay.public import DAY, HOUR, ZONES, grid, row
from benchmarks.scheduler.rig import Targets
from green_scheduler.core.controllers.scaling.course import Task
from green_scheduler.core.controllers.scaling.deadline import Goal
from green_scheduler.core.controllers.scaling.pool import Pool
from green_scheduler.core.controllers.scaling.profile import Point, Profile
from green_scheduler.core.controllers.scaling.slots import Slots
from green_sim.replay.footprint import Loads, power_over_time
from green_sim.replay.forecasts import Feed
from green_sim.replay.inputs.workloads import read_workload
from green_sim.replay.scaling import pooled, solo
from green_sim.replay.scaling.manifest import RESIZE_SECONDS
from green_sim.replay.scaling.runner import Runner, linear
from green_sim.replay.scenario import Foresight
from tests.shared_data import ROOT

NEW_YEAR = 1_672_531_200  # 2023
# Thirteen days and an hour apart, so that every hour of the day and day of the week has its turn.
STARTS = [NEW_YEAR + 28 * DAY + number * (13 * DAY + HOUR) for number in range(24)]
# The file, its unit of time, and the step between the jobs that are taken.
TRACES = {
    "Philly 103959": ("philly_103959.csv", None, 1),
    "Philly SLO": ("trace_job_Philly_SLO.csv.gz", "m", 20),
}
POOL_ZONES = ("DE", "GB", "CAISO")
SIZES = {"<1 h": 0, "<10 h": HOUR, "longer": 10 * HOUR}


class SuspendAndResume:
    """The rival: one replica in the hours that are forecast to be cleanest, with no margin for a slow job."""

    def __init__(self, runner, finish_by, outlook):
        self.runner, self.finish_by, self.outlook = runner, finish_by, outlook

    def steer(self, now):
        runner = self.runner
        left = (1 - runner.progress(now)) * runner.seconds
        task = Task(linear(1), left, now, runner.replicas, RESIZE_SECONDS, has_started=bool(runner.spans))
        slots = Slots.of(self.outlook.at(now), now, max(self.finish_by, now + 1))
        until, replicas = task.cheapest(slots, 0, 1).stages[0]
        runner.resize(replicas, now)
        return min(max(until, now + 1), self.outlook.next_step(now))


def grams(runners, zone):
    spans, series = [span for each in runners for span in each.spans], grid(zone).intensity
    return (
        sum(watts * (end - start) * series.known_mean(start, end)[0] for start, end, watts, _ in spans)
        / 3.6e6
    )


def day_long_jobs(zone, profiles, hours):
    """By way of running and profile, a job for each start. All are a day's work for one replica."""
    truth = grid(zone)
    learned, perfect = (
        solo.Outlook(Feed(truth, Foresight(each), 0), truth.intensity) for each in (True, False)
    )
    runs, pilots = {}, []
    for start in STARTS:

        def job(key, profile, pace=1, start=start):
            runs.setdefault(key, []).append(Runner("", start, 1, DAY / pace, 100, profile, RESIZE_SECONDS))
            return runs[key][-1]

        job("at once", linear(1)).resize(1, start)
        pilots.append(SuspendAndResume(job("suspend", linear(1)), start + hours * HOUR, learned))
        for name, profile in profiles.items():
            goal = Goal(start + hours * HOUR, 0, profile.points[-1].replicas, 1, DAY, profile, RESIZE_SECONDS)
            for way, outlook, pace in (
                ("learned", learned, 1),
                ("perfect", perfect, 1),
                ("slow", learned, 0.8),
            ):
                pilots.append(solo.Planned(job((way, name), profile, pace), goal, outlook))
    solo.play(pilots)
    return runs


def deadline(targets):
    profiles, late, count = elastic.profiles(), {"learned": 0, "slow": 0}, 0
    for hours in (24, 36):
        saved, resizes = {}, {}
        for zone in ZONES:
            runs = day_long_jobs(zone, profiles, hours)
            once, suspend = grams(runs["at once"], zone), grams(runs["suspend"], zone)
            for name in profiles:
                own, best = (grams(runs[way, name], zone) for way in ("learned", "perfect"))
                pairs = zip(runs["learned", name], runs["at once"], strict=True)
                luckiest = min(grams([one], zone) / grams([other], zone) for one, other in pairs)
                ratios = own / once, own / suspend, best / once, suspend / once, luckiest
                saved[name, zone] = 100 * (1 - np.array(ratios))
                resizes[name, zone] = np.mean([each.resizes for each in runs["learned", name]])
                count += len(STARTS)
                for way in late:
                    late[way] += sum(each.end > each.release + hours * HOUR for each in runs[way, name])
        row(
            f"due in {hours} h, % less than",
            ["at once", "suspend", "if perfect", "suspend's", "best job", "resizes"],
        )
        for label in (*profiles, *ZONES, "mean"):
            keys = [key for key in saved if label in (*key, "mean")]
            *means, _ = np.mean([saved[key] for key in keys], axis=0)
            row(label, [*means, max(saved[key][-1] for key in keys), np.mean([resizes[key] for key in keys])])
    targets.check(f"missed deadlines, of {count:,}", late["learned"], most=0)
    targets.check("the same, with jobs 20% slower than profiled", late["slow"], most=0)


def training_jobs(jobs, curves):
    """The traces have neither power nor scaling, so each job draws a wattage and a model at random."""
    dice, runners = Random(1), []
    for job in jobs:
        watts, model = dice.uniform(150, 300) * job.pods, dice.choice(elastic.MODELS)
        sizes = range(job.pods, min(2 * job.pods, 16) + 1) if curves else ()
        points = [Point(size, curves[model].throughput(size)) for size in sizes]
        profile = Profile(points) if points else linear(job.pods)
        runners.append(
            Runner(job.name, job.submit, job.pods, job.duration, watts, profile, RESIZE_SECONDS, 1)
        )
    return runners


def measures(runners, zone):
    """Carbon, energy, peak power, and mean completion time: of all, and by size."""
    starts, ends, watts, _ = np.array([span for each in runners for span in each.spans]).T
    loads = Loads(np.zeros(len(watts), int), starts, ends, watts)
    times = np.array([each.end - each.release for each in runners])
    classes = np.digitize([each.seconds for each in runners], list(SIZES.values())) - 1
    by_size = [times[classes == at].mean() for at in range(len(SIZES))]
    return np.array(
        [grams(runners, zone), loads.joules(), power_over_time(loads)[1].max(), times.mean(), *by_size]
    )


def pool(targets):
    curves = {model: elastic.pollux(model, most=16) for model in elastic.MODELS}
    for trace, (file, unit, step) in TRACES.items():
        jobs = read_workload(ROOT / "workloads/gpu" / file, time_unit=unit, start=STARTS[0]).jobs
        jobs = [job for job in jobs if job.gpus][::step]
        demand = sum(job.pods * job.duration for job in jobs) / (jobs[-1].submit - jobs[0].submit)
        for load in (0.6, 0.9):
            gpus = max(round(demand / load), *(job.pods for job in jobs))
            # With no intensity and no power, a footprint is GPU time: the least attained service goes first.
            pooled.play(blind := training_jobs(jobs, None), Pool(gpus), None, is_metered=False)
            hours = measures(blind, POOL_ZONES[0])[3] / HOUR
            print(
                f"{trace}: {len(jobs):,} jobs, {gpus} GPUs, {demand / gpus:.0%} load, {hours:.1f} h if blind"
            )
            row("% more than carbon-blind", ["carbon", "energy", "peak", "completion", *SIZES])
            for label, growth in (("fixed sizes", None), ("elastic", curves)):
                changes = []
                for zone in POOL_ZONES:
                    pooled.play(own := training_jobs(jobs, growth), Pool(gpus), grid(zone).intensity)
                    changes.append(100 * (measures(own, zone) / measures(blind, zone) - 1))
                    row(f"{label}, {zone}", changes[-1])
                row(f"{label}, mean", np.mean(changes, axis=0))


def main():
    parts = {"deadline": deadline, "pool": pool}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--parts", nargs="+", choices=parts, default=parts)
    targets = Targets()
    for part in parser.parse_args().parts:
        parts[part](targets)
    return targets.exit_status()


if __name__ == "__main__":
    sys.exit(main())
