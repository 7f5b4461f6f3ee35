"""What a placement strategy is given and returns, and what holds for all of them: ties, headroom and heat."""

from typing import NamedTuple

import numpy as np

from green_scheduler.core.energy.cost import RunCosts
from green_scheduler.core.model.arrays import Floats, Ints, Mask
from green_scheduler.core.model.settings import Settings
from green_scheduler.core.model.shape import Shape

BEST = 100.0
# Nodes whose cost is within this factor of the best one's tie with it.
TIE = 1.05
# Even the worst contender must rank above a node that is hot or past its headroom, which scores 0.
_MIN_MERIT = 0.001


class Contenders(NamedTuple):
    """The nodes to choose from. Each mask lies within the one before, and none is empty."""

    eligible: Mask
    unstrained: Mask  # those that are neither hot nor past their headroom
    best: Mask  # those that also do not hold too many of the pod's replicas


class ScoreContext(NamedTuple):
    shape: Shape
    settings: Settings
    now: float
    contenders: Contenders
    costs: RunCosts


class StrategyScore(NamedTuple):
    """A score for each node. For the receipt, it also counts the better nodes that were passed over."""

    score: Floats
    strained: int = 0  # for being hot or past their headroom
    stacked: int = 0  # for holding too many of the pod's replicas
    stranding: int = 0  # for the GPUs or memory that the pod would strand there

    @classmethod
    def by_cost(cls, cost: Floats, contenders: Contenders) -> "StrategyScore":
        """Scores each of the best contenders 100 * the least cost / its own cost, and any other node 0."""
        contending = np.where(contenders.best, cost, np.inf)
        least = contending.min()
        better = cost < least / TIE
        return cls(
            score=np.where(contending <= least * TIE, BEST, BEST * least / contending),
            strained=int(np.count_nonzero(better & contenders.eligible & ~contenders.unstrained)),
            stacked=int(np.count_nonzero(better & contenders.unstrained)),
        )

    @classmethod
    def by_merit(cls, rows: Ints, merit: Floats, contenders: Contenders) -> "StrategyScore":
        """The same from a merit between 0 and 1 for each of these rows, where more is better."""
        cost = np.full(len(contenders.eligible), np.inf)
        cost[rows] = 1 / np.maximum(merit, _MIN_MERIT)
        return cls.by_cost(cost, contenders)


def percent_of_highest(values: Floats, nodes: Mask) -> Floats | None:
    """Scales the values to 0..100 over these nodes, as kube-scheduler does. None if all of them are 0."""
    highest = values.max(where=nodes, initial=0)
    return np.floor(100 * values / highest) if highest else None
