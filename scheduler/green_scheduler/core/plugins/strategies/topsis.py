"""The TOPSIS strategy of KCSS and GreenPod: the node closest to the ideal, and furthest from the worst."""

import numpy as np

from green_api.resources.carbon_policy import DEFAULT_WEIGHTS
from green_scheduler.core.cache.allocation import DISK
from green_scheduler.core.framework.plugin import StrategyPlugin
from green_scheduler.core.framework.scoring import ScoreContext, StrategyScore
from green_scheduler.core.model.arrays import Floats
from green_scheduler.core.model.requests import CPU, MEMORY, PODS
from green_scheduler.core.plugins.image_locality import ImageLocality

_ROUNDING = 1e-9


class Topsis(StrategyPlugin):
    strategy = "TOPSIS"

    def score(self, context: ScoreContext) -> StrategyScore:
        rows = context.contenders.eligible.nonzero()[0]
        criteria = {
            "cpu": self.cache.allocation.share_with(context.shape, CPU)[rows],
            "memory": self.cache.allocation.share_with(context.shape, MEMORY)[rows],
            "disk": self.cache.allocation.share_with(context.shape, DISK)[rows],
            "power": -context.costs.watts()[rows],
            "pods": -(self.cache.allocation.used(PODS)[rows] + 1),
            "image": -self.framework.get(ImageLocality).bytes_to_pull(context.shape)[rows],
        }
        weights = context.settings.weights or DEFAULT_WEIGHTS["TOPSIS"]
        merit = _closeness([(weights.get(name, 0), values) for name, values in criteria.items()], len(rows))
        return StrategyScore.by_merit(rows, merit, context.contenders)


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
