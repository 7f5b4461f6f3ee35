"""The two strategies that weigh several criteria, by the weights in a pod's policy."""

import numpy as np

from green_api.resources.carbon_policy import DEFAULT_WEIGHTS
from green_scheduler.core.cache.capacity import DISK
from green_scheduler.core.framework.plugin import ScoreContext, StrategyPlugin, StrategyScore
from green_scheduler.core.model.arrays import Floats, Ints
from green_scheduler.core.model.requests import CPU, MEMORY, PODS
from green_scheduler.core.plugins.image_locality import ImageLocality

# Scaling would blow up a mere rounding error to a term's whole weight.
_ROUNDING = 1e-9


class Weighted(StrategyPlugin):
    """After CASK (Movva): a weighted sum of hardware efficiency, carbon, resource fit and renewable share."""

    strategy = "Weighted"

    def score(self, context: ScoreContext) -> StrategyScore:
        rows = context.contenders.eligible.nonzero()[0]
        cpu, memory = (self.cache.allocation.share_with(context.shape, name)[rows] for name in (CPU, MEMORY))
        terms = {
            "efficiency": 1 / context.costs.draw.per_cpu[rows],
            "carbon": -context.costs.outlook.costs[rows],
            "fit": (cpu + memory) / 2,
            "renewable": self._renewable(context, rows),
        }
        weights = context.settings.weights or DEFAULT_WEIGHTS["Weighted"]
        total, weighed = np.zeros(len(rows)), np.zeros(len(rows))
        for name, term in terms.items():
            least, most = np.fmin.reduce(term), np.fmax.reduce(term)
            # A term that is missing, or the same everywhere, leaves its weight to the others.
            if most - least > _ROUNDING * abs(most):
                weight = weights.get(name, 0) * ~np.isnan(term)
                total += weight * np.fmax(term - least, 0) / (most - least)
                weighed += weight
        return StrategyScore.by_merit(rows, total / np.where(weighed, weighed, 1), context.contenders)

    def _renewable(self, context: ScoreContext, rows: Ints) -> Floats:
        signals = (self.energy.zones.signal(supply.zone) for supply in context.costs.outlook.supplies)
        shares = [
            signal.renewable.at(context.now) if signal and signal.renewable else None for signal in signals
        ]
        return np.array([*shares, None], np.float64)[context.costs.outlook.zone_of[rows]]


class Topsis(StrategyPlugin):
    """After KCSS and GreenPod: the node closest to the ideal, and furthest from the worst."""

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
