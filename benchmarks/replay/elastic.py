"""The measured scaling profiles that the scalers' benchmark uses."""

import csv
from collections import defaultdict
from statistics import fmean

from green_scheduler.core.model.scaling_profile import Point, ScalingProfile
from tests.shared_data import ROOT

MODELS = ("bert", "cifar10", "imagenet", "yolov3")


def rows(name):
    with (ROOT / f"workloads/scaling/{name}.csv").open() as file:
        return list(csv.DictReader(file))


def carbonscaler(name):
    """The only ones with measured power."""
    measured = rows(f"carbonscaler-{name}")
    return ScalingProfile(
        Point(int(row["nodes"]), float(row["throughput"]), float(row["power"])) for row in measured
    )


def gaia():
    seconds = defaultdict(list)
    for row in rows("gaia-nbody100k"):
        seconds[int(row["nodes"])].append(float(row["iteration_time"]))
    return ScalingProfile(Point(nodes, 1 / fmean(each)) for nodes, each in seconds.items())


def pollux(model, most):
    """Samples a second, on the fewest nodes, with the largest batch a GPU that every size was measured at."""
    steps = defaultdict(dict)
    for row in sorted(rows(f"pollux-{model}-placements"), key=lambda row: -len(row["placement"])):
        if (gpus := sum(map(int, row["placement"]))) <= most:
            steps[gpus][int(row["local_bsz"])] = float(row["step_time"])
    batch = max(set.intersection(*map(set, steps.values())))
    return ScalingProfile(Point(gpus, gpus * batch / seconds[batch]) for gpus, seconds in steps.items())


def profiles():
    simulations = {name: carbonscaler(name) for name in ("nbody100k", "nbody10k")} | {
        "nbody100k, GAIA": gaia()
    }
    return simulations | {model: pollux(model, most=8) for model in MODELS}
