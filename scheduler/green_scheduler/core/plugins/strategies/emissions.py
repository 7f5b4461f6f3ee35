"""The default strategy, Emissions: the node on which a pod adds the fewest grams. It follows PEAKS and HEATS.

One thing raises a node's cost. Its GPUs and memory are *stranded* once the CPUs that they need are gone, and
another machine must then run. So a pod that would use up CPUs much faster than those pays a surcharge there.
"""

from typing import NamedTuple

import numpy as np

from green_scheduler.core.cache.capacity import GPUS, Allocation, wants
from green_scheduler.core.energy.cost import Outlook
from green_scheduler.core.energy.draw import Draw
from green_scheduler.core.framework.framework import Framework
from green_scheduler.core.framework.plugin import BEST, ScoreContext, StrategyPlugin, StrategyScore
from green_scheduler.core.model.arrays import Floats, Mask
from green_scheduler.core.model.requests import CPU, MEMORY
from green_scheduler.core.model.shape import Shape


class _Kept(NamedTuple):
    draw: Draw
    outlook: Outlook
    key: object
    score: StrategyScore


class Emissions(StrategyPlugin):
    """The pods of a burst mostly face the same nodes at the same costs, so the last scores are kept."""

    strategy = "Emissions"

    def __init__(self, framework: Framework) -> None:
        super().__init__(framework)
        self._last: _Kept | None = None

    def score(self, context: ScoreContext) -> StrategyScore:
        draw, outlook, kept_alive = context.costs.draw, context.costs.outlook, context.costs.kept_alive
        surcharges = stranding(self.cache.allocation, context.shape)
        masks = (kept_alive, *context.contenders, *(nodes for _, nodes in surcharges))
        # Without idle power to charge, the pod's size scales all nodes alike.
        key = (
            context.costs.cpus if np.count_nonzero(kept_alive) else None,
            [mask.tobytes() for mask in masks],
        )
        last = self._last
        if not (last and last.draw is draw and last.outlook is outlook and last.key == key):
            last = self._last = _Kept(draw, outlook, key, _score(context, surcharges))
        return last.score


def _score(context: ScoreContext, surcharges: list[tuple[float, Mask]]) -> StrategyScore:
    cost = grams = context.costs.for_ranking()
    for surcharge, nodes in surcharges:
        if np.count_nonzero(nodes):
            cost = np.where(nodes, np.maximum(cost, grams * surcharge), cost)
    score = StrategyScore.by_cost(cost, context.contenders)
    if cost is grams:
        return score
    passed_over = context.contenders.best & (grams < grams[score.score == BEST].min())
    return score._replace(stranding=int(np.count_nonzero(passed_over)))


class Risk(NamedTuple):
    stranded: str
    used_up: str
    slack: float  # the share of a node by which `used_up` may run ahead of `stranded`
    surcharge: float  # on the pod's grams


# Costs within 5% tie, so the least surcharge is 10%.
_RISKS = (Risk(MEMORY, CPU, 0.5, 1.1), Risk(GPUS, CPU, 0, 1.5), Risk(GPUS, MEMORY, 0, 1.5))
_ROUNDING = 1e-9


def stranding(allocation: Allocation, shape: Shape) -> list[tuple[float, Mask]]:
    """Each surcharge, with the nodes on which the pod would put one resource too far ahead of another."""
    remember, wanted = allocation.cluster.remember, wants(shape)

    def nodes(risk: Risk) -> Mask:
        def widest_gap() -> Floats:
            used_up, stranded = (
                wanted[name] * allocation.unit(name) for name in (risk.used_up, risk.stranded)
            )
            widening = used_up - stranded
            at_risk = allocation.offers(risk.stranded) & (widening > _ROUNDING)
            return np.where(at_risk, risk.slack + _ROUNDING - widening, np.inf)

        gap = allocation.share(risk.used_up) - allocation.share(risk.stranded)
        return gap > remember((risk, wanted[risk.used_up], wanted[risk.stranded]), widest_gap)

    risks = remember("risks", lambda: [risk for risk in _RISKS if allocation.offers(risk.stranded).any()])
    return [(risk.surcharge, nodes(risk)) for risk in risks]
