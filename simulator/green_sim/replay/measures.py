"""What queue orders are judged by: completion times, and the measures of Bhutto et al. (2023)."""

from dataclasses import dataclass
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np

from green_scheduler.core.model.arrays import Floats, Ints, Mask
from green_scheduler.core.model.terms import ZONE
from green_scheduler.core.scheduling.racks import RACK_LABELS
from green_sim.replay.footprint import JOULES_PER_KWH
from green_sim.replay.results import Outcome
from green_sim.replay.scenario import Scenario

_COST_OF_SPANNING = 0.1
_CPU_CLASSES = {"up to 1": 1, "up to 8": 8, "up to 64": 64, "more": np.inf}
_DURATION_CLASSES = {"up to 10m": 600, "up to 1h": 3600, "up to 10h": 36_000, "more": np.inf}


class Completion(NamedTuple):
    """Seconds from submission to the end."""

    jobs: int
    mean: float
    p95: float

    @classmethod
    def of(cls, seconds: Floats) -> "Completion":
        return cls(len(seconds), float(seconds.mean()), float(np.percentile(seconds, 95)))

    def as_json(self) -> dict[str, float]:
        return {"jobs": self.jobs, "meanSeconds": self.mean, "p95Seconds": self.p95}


@dataclass(frozen=True)
class Measures:
    """The study's task is a pod, and its cluster is a topology zone."""

    makespan: float
    completion: Completion
    by_cpus: dict[str, Completion]
    by_duration: dict[str, Completion]
    ncc: float
    ncr: float
    ecc: dict[str, float]  # kWh, by cluster
    rtc: dict[str, float]  # seconds, by cluster

    @property
    def oec(self) -> float:
        return sum(self.ecc.values())

    @property
    def ort(self) -> float:
        return sum(self.rtc.values())

    def as_json(self) -> dict[str, Any]:
        return {
            "makespanSeconds": self.makespan,
            "meanCompletionSeconds": self.completion.mean,
            "p95CompletionSeconds": self.completion.p95,
            "completionByCpus": {name: each.as_json() for name, each in self.by_cpus.items()},
            "completionByDuration": {name: each.as_json() for name, each in self.by_duration.items()},
            "ncc": self.ncc,
            "ncr": self.ncr,
            "oecKwh": self.oec,
            "ortSeconds": self.ort,
            "eccKwh": self.ecc,
            "rtcSeconds": self.rtc,
        }


def measures_of(outcome: Outcome, scenario: Scenario) -> Measures:
    submits, durations, cpus = np.array(
        [(job.submit, job.duration, job.cpus * job.pods) for job in scenario.jobs]
    ).T
    placed, seconds = outcome.placed, outcome.ends - submits
    labels = [node.metadata.labels for node, _ in scenario.fleet.nodes]
    rack_label = next((key for key in RACK_LABELS if any(key in each for each in labels)), "")
    names, cluster_of = np.unique([each.get(ZONE, "") for each in labels], return_inverse=True)
    _, rack_of = np.unique([each.get(rack_label, "") for each in labels], return_inverse=True)
    clusters = cluster_of[placed.nodes]

    def by_cluster(amounts: Floats) -> dict[str, float]:
        return dict(zip(names.tolist(), np.bincount(clusters, amounts, len(names)).tolist(), strict=True))

    spans_racks = _spanning(placed.jobs * len(names) + clusters, rack_of[placed.nodes])
    return Measures(
        makespan=float(outcome.ends.max() - submits.min()),
        completion=Completion.of(seconds),
        by_cpus=_by_class(seconds, cpus, _CPU_CLASSES),
        by_duration=_by_class(seconds, durations, _DURATION_CLASSES),
        ncc=_cost(_spanning(placed.jobs, clusters)),
        ncr=_cost(np.unique(spans_racks // len(names))),
        ecc=by_cluster(placed.joules / JOULES_PER_KWH),
        rtc=by_cluster((placed.ends - placed.starts) * placed.pods),
    )


def _spanning(groups: Ints, places: Ints) -> Ints:
    """The groups that are in more than one place."""
    each, counts = np.unique(np.unique([groups, places], axis=1)[0], return_counts=True)
    spanning: Ints = each[counts > 1]
    return spanning


def _cost(jobs: Ints) -> float:
    return round(len(jobs) * _COST_OF_SPANNING, 1)


def _by_class(seconds: Floats, sizes: Floats, classes: dict[str, float]) -> dict[str, Completion]:
    bounds = pairwise([-np.inf, *classes.values()])
    members: list[Mask] = [(sizes > low) & (sizes <= high) for low, high in bounds]
    return {
        name: Completion.of(seconds[has]) for name, has in zip(classes, members, strict=True) if has.any()
    }
