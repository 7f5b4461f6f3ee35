"""The Emissions strategy, after PEAKS and HEATS: the node on which a pod adds the fewest grams."""

from typing import NamedTuple

import numpy as np

from green_scheduler.core.cluster.columns import Mask
from green_scheduler.core.power.draw import Draw
from green_scheduler.core.power.zones import Outlook
from green_scheduler.core.scores.allocation import Allocation
from green_scheduler.core.scores.stranding import stranding
from green_scheduler.core.scores.strategy import BEST, Contest, Standing


class _Kept(NamedTuple):
    draw: Draw
    outlook: Outlook
    key: object
    standing: Standing


class Emissions:
    """Pods in a burst mostly face the same field at the same costs, so the last standing is kept."""

    def __init__(self, allocation: Allocation) -> None:
        self._allocation = allocation
        self._last: _Kept | None = None

    def standing(self, contest: Contest) -> Standing:
        draw, outlook, kept_alive = contest.draw, contest.outlook, contest.kept_alive
        surcharges = stranding(self._allocation, contest.shape)
        masks = (kept_alive, *contest.field, *(nodes for _, nodes in surcharges))
        # Without idle power to charge, the pod's size scales all nodes alike.
        key = (contest.cpus if np.count_nonzero(kept_alive) else None, [mask.tobytes() for mask in masks])
        last = self._last
        if not (last and last.draw is draw and last.outlook is outlook and last.key == key):
            last = self._last = _Kept(draw, outlook, key, _standing(contest, surcharges))
        return last.standing


def _standing(contest: Contest, surcharges: list[tuple[float, Mask]]) -> Standing:
    cost = grams = contest.added_watts() * contest.outlook.costs
    for surcharge, nodes in surcharges:
        if np.count_nonzero(nodes):
            cost = np.where(nodes, np.maximum(cost, grams * surcharge), cost)
    standing = Standing.by_cost(cost, contest.field)
    if cost is grams:
        return standing
    passed_over = contest.field.contenders & (grams < grams[standing.score == BEST].min())
    return standing._replace(stranding=int(np.count_nonzero(passed_over)))
