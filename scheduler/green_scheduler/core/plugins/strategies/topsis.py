"""The TOPSIS strategy of KCSS and GreenPod: the node closest to the ideal, and furthest from the worst."""

import numpy as np

from green_api.resources.carbon_policy import DEFAULT_WEIGHTS
from green_scheduler.core.cache.allocation import DISK, Allocation
from green_scheduler.core.framework.scoring import ScoreContext, StrategyScore
from green_scheduler.core.model.arrays import Floats
from green_scheduler.core.model.requests import CPU, MEMORY, PODS
from green_scheduler.core.plugins.image_locality import ImageLocality

_ROUNDING = 1e-9


class Topsis:
    def __init__(self, allocation: Allocation, images: ImageLocality) -> None:
        self._allocation = allocation
        self._images = images

    def standing(self, contest: ScoreContext) -> StrategyScore:
        rows = contest.field.eligible.nonzero()[0]
        criteria = {
            "cpu": self._allocation.share_with(contest.shape, CPU)[rows],
            "memory": self._allocation.share_with(contest.shape, MEMORY)[rows],
            "disk": self._allocation.share_with(contest.shape, DISK)[rows],
            "power": -contest.added_watts()[rows],
            "pods": -(self._allocation.used(PODS)[rows] + 1),
            "image": -self._images.bytes_to_pull(contest.shape)[rows],
        }
        weights = contest.settings.weights or DEFAULT_WEIGHTS["TOPSIS"]
        merit = _closeness([(weights.get(name, 0), values) for name, values in criteria.items()], len(rows))
        return StrategyScore.by_merit(rows, merit, contest.field)


def _closeness(criteria: list[tuple[float, Floats]], nodes: int) -> Floats:
    """From 0 to 1. On each criterion more is better."""
    to_best, to_worst = np.zeros(nodes), np.zeros(nodes)
    for weight, values in criteria:
        least, most = values.min(), values.max()
        if most - least > _ROUNDING * abs(most):
            scale = weight**2 / np.square(values).sum()
            to_best += scale * np.square(most - values)
            to_worst += scale * np.square(values - least)
    span = np.sqrt(to_best) + np.sqrt(to_worst)
    return np.sqrt(to_worst) / np.where(span, span, 1)
