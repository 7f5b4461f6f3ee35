"""Prometheus takes any fall of a counter for a restart, and counts its whole value again."""

import random
from types import SimpleNamespace

from green_api.stored.totals import Figures
from green_scheduler.operator.metrics.energy import EnergyMetrics


def estimated_joules(metrics):
    energy = next(metrics.collect())
    return next(sample.value for sample in energy.samples if sample.labels["source"] == "estimated")


def reporting(by_namespace):
    return SimpleNamespace(figures_by_namespace=lambda: by_namespace)


def test_estimated_energy_never_falls_while_only_measured_energy_is_added():
    metrics, dice = EnergyMetrics(), random.Random(1)
    metrics.follow(reporting(sums := {"shop": Figures(joules=1e13, measured_joules=6e12)}))
    seen = []
    for _ in range(200):
        joules = dice.uniform(50, 150)
        sums["shop"] += Figures(joules, joules)
        seen.append(estimated_joules(metrics))
    assert seen == sorted(seen)

    metrics.follow(reporting({"shop": Figures(joules=5, measured_joules=2)}))  # the next term as leader
    assert estimated_joules(metrics) == 3
