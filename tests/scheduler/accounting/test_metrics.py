"""Prometheus takes any fall of a counter for a restart, and counts its whole value again."""

import random
from types import SimpleNamespace

from green_scheduler.core.controllers.accounting.figures import Figures
from green_scheduler.core.controllers.accounting.totals import Totals
from green_scheduler.operator.metrics.energy import EnergyMetrics


def estimated_joules(metrics):
    energy = next(metrics.collect())
    return next(sample.value for sample in energy.samples if sample.labels["source"] == "estimated")


def reporting(figures):
    totals = Totals()
    totals.since_start["shop"] = figures
    return SimpleNamespace(totals=totals)


def test_estimated_energy_never_falls_while_only_measured_energy_is_added():
    metrics, dice = EnergyMetrics(), random.Random(1)
    metrics.follow(reporting(figures := Figures(joules=1e13, measured_joules=6e12)))
    seen = []
    for _ in range(200):
        joules = dice.uniform(50, 150)
        figures.add(Figures(joules, joules))
        seen.append(estimated_joules(metrics))
    assert seen == sorted(seen)

    metrics.follow(reporting(Figures(joules=5, measured_joules=2)))  # the next term as leader
    assert estimated_joules(metrics) == 3
