"""The Emissions strategy, after PEAKS and HEATS: the node on which a pod adds the fewest grams."""

from typing import NamedTuple

import numpy as np

from green_scheduler.core.cache.allocation import GPUS, Allocation, wants
from green_scheduler.core.energy.draw import Draw
from green_scheduler.core.energy.zones import Outlook
from green_scheduler.core.framework.scoring import BEST, ScoreContext, StrategyScore
from green_scheduler.core.model.arrays import Floats, Mask
from green_scheduler.core.model.requests import CPU, MEMORY
from green_scheduler.core.model.shape import Shape


class _Kept(NamedTuple):
    draw: Draw
    outlook: Outlook
    key: object
    standing: StrategyScore


class Emissions:
    """Pods in a burst mostly face the same field at the same costs, so the last standing is kept."""

    def __init__(self, allocation: Allocation) -> None:
        self._allocation = allocation
        self._last: _Kept | None = None

    def standing(self, contest: ScoreContext) -> StrategyScore:
        draw, outlook, kept_alive = contest.draw, contest.outlook, contest.kept_alive
        surcharges = stranding(self._allocation, contest.shape)
        masks = (kept_alive, *contest.field, *(nodes for _, nodes in surcharges))
        # Without idle power to charge, the pod's size scales all nodes alike.
        key = (contest.cpus if np.count_nonzero(kept_alive) else None, [mask.tobytes() for mask in masks])
        last = self._last
        if not (last and last.draw is draw and last.outlook is outlook and last.key == key):
            last = self._last = _Kept(draw, outlook, key, _standing(contest, surcharges))
        return last.standing


def _standing(contest: ScoreContext, surcharges: list[tuple[float, Mask]]) -> StrategyScore:
    cost = grams = contest.added_watts() * contest.outlook.costs
    for surcharge, nodes in surcharges:
        if np.count_nonzero(nodes):
            cost = np.where(nodes, np.maximum(cost, grams * surcharge), cost)
    standing = StrategyScore.by_cost(cost, contest.field)
    if cost is grams:
        return standing
    passed_over = contest.field.contenders & (grams < grams[standing.score == BEST].min())
    return standing._replace(stranding=int(np.count_nonzero(passed_over)))


class Risk(NamedTuple):
    stranded: str
    used_up: str
    slack: float  # by what share of a node the one may run ahead of the other
    surcharge: float  # on the pod's grams


# The least surcharge is twice the width of a tie.
_RISKS = (Risk(MEMORY, CPU, 0.5, 1.1), Risk(GPUS, CPU, 0, 1.5), Risk(GPUS, MEMORY, 0, 1.5))
_ROUNDING = 1e-9


def stranding(allocation: Allocation, shape: Shape) -> list[tuple[float, Mask]]:
    """Each surcharge, with the nodes on which the pod would widen a gap to beyond its slack."""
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
