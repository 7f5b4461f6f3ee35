"""The Emissions strategy, after PEAKS and HEATS: the node on which a pod adds the fewest grams."""

import numpy as np

from green_scheduler.core.cluster.columns import Floats, Mask
from green_scheduler.core.cluster.pod import Pod
from green_scheduler.core.power.curves import Draw

BEST = 100.0
TIE = 1.05


def added_watts(pod: Pod, draw: Draw, kept_alive: Mask) -> Floats:
    watts = draw.per_cpu * (max(pod.shape.nominal_cpu, 1) / 1000)
    return watts + draw.idle * kept_alive if kept_alive.any() else watts


def score(grams: Floats, contenders: Mask) -> Floats:
    """`100 · best ÷ own` for the contenders, with all those within 5% of the best tied; 0 for the rest."""
    cost = np.where(contenders, grams, np.inf)
    best = cost.min()
    return np.where(cost <= best * TIE, BEST, BEST * best / cost)
