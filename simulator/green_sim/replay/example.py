"""A small replay that needs no files. We made all of it up, and it is the same every time."""

import math
from collections.abc import Iterator
from random import Random
from typing import Any

import numpy as np

from green_api.times import parse_time
from green_scheduler.core.model.selectors import ZONE
from green_scheduler.core.model.series import DAY, HOUR, Series, Signal
from green_sim.replay.documents import Document
from green_sim.replay.fleet import read_fleet
from green_sim.replay.scenario import Job, Scenario

_MONDAY = parse_time("2025-06-02")
_DAYS_BEFORE, _DAYS, _DAYS_AFTER = 14, 7, 4
_RACK, _TYPE = "green-scheduler.io/rack", "node.kubernetes.io/instance-type"

# The mean in g/kWh, the daily swing, and the cleanest hour.
_GRIDS = {"sunny": (270, 150, 12.5), "windy": (320, 70, 3.0)}
# CPUs, idle and peak watts, and speed.
_TYPES = {"old": (16, 70, 330, 0.9), "new": (32, 80, 440, 1.1)}
# How many a day, between which hours they come, their hours, their CPUs, and whether they can wait.
_KINDS = {
    "build": (13, (8, 18), (0.2, 0.8), (2, 4), False),
    "etl": (8, (17, 24), (1, 3), (4, 8), True),
    "report": (6, (5, 9), (0.5, 2), (2, 4, 8), True),
    "train": (3, (14, 22), (3, 6), (8, 12), True),
}


def scenario(max_delay: float | None) -> Scenario:
    """With no delay given, the jobs that can wait have a day."""
    random = Random(1)
    grids = {zone: _grid(random, *shape) for zone, shape in _GRIDS.items()}
    jobs = sorted(_jobs(random), key=lambda job: job.submit)
    fleet = read_fleet((Document("the example", 0, body) for body in _fleet()), list(grids))
    return Scenario(grids, jobs, fleet, DAY if max_delay is None else max_delay, source="the example")


def _grid(random: Random, mean: float, swing: float, cleanest_hour: float) -> Signal:
    hours = np.arange(-_DAYS_BEFORE * 24, (_DAYS + _DAYS_AFTER) * 24 + 1)
    weather, values = 0.0, []
    for hour in hours[:-1]:
        weather = 0.96 * weather + random.uniform(-18, 18)
        values.append(round(mean + weather - swing * math.cos((hour + 0.5 - cleanest_hour) * math.tau / 24)))
    return Signal(Series(_MONDAY + hours * HOUR, np.array(values, float).clip(20)))


def _jobs(random: Random) -> Iterator[Job]:
    for kind, (daily, arrival, hours, cpus, can_wait) in _KINDS.items():
        for number in range(daily * _DAYS):
            yield Job(
                f"{kind}-{number}",
                submit=_MONDAY + number // daily * DAY + round(random.uniform(*arrival) * HOUR),
                duration=round(random.uniform(*hours) * HOUR),
                cpus=random.choice(cpus),
                max_delay=None if can_wait else 0,
            )


def _fleet() -> Iterator[dict[str, Any]]:
    for zone in _GRIDS:
        yield _selecting("GridZone", ZONE, zone, pue=1.2)
    for kind, (cpus, idle, peak, speed) in _TYPES.items():
        yield _selecting(
            "PowerProfile", _TYPE, kind, idleWatts=idle, peakWatts=peak, performance={"cpu": speed}
        )
        for zone in _GRIDS:
            name = f"{zone}-{kind}"
            yield {
                "kind": "Node",
                "metadata": {"name": name, "labels": {ZONE: zone, _RACK: name, _TYPE: kind}},
                "status": {"capacity": {"cpu": cpus}},
                "count": 2,
                "lowestFrequency": 0.5,
            }


def _selecting(kind: str, label: str, name: str, **spec: object) -> dict[str, Any]:
    selector = {"matchLabels": {label: name}}
    return {"kind": kind, "metadata": {"name": name}, "spec": {"nodeSelector": selector, **spec}}
