"""The Weighted strategy of CASK (Movva): hardware efficiency, carbon, resource fit and renewable share."""

import numpy as np

from green_api.resources.carbon_policy import DEFAULT_WEIGHTS
from green_scheduler.core.framework.plugin import StrategyPlugin
from green_scheduler.core.framework.scoring import ScoreContext, StrategyScore
from green_scheduler.core.model.arrays import Floats, Ints
from green_scheduler.core.model.requests import CPU, MEMORY

# Scaling would blow up a mere rounding error to a term's whole weight.
_ROUNDING = 1e-9


class Weighted(StrategyPlugin):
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
