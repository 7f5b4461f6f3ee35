"""Strategies that ignore carbon, to compare with: kube-scheduler's two, and first fit."""

import numpy as np

from green_scheduler.core.framework.plugin import BEST, ScoreContext, StrategyPlugin, StrategyScore
from green_scheduler.core.model.arrays import Floats, Mask
from green_scheduler.core.model.requests import CPU, MEMORY


class LeastAllocated(StrategyPlugin):
    """kube-scheduler's default: the most free CPU and memory, and the best balance of the two."""

    strategy = "LeastAllocated"

    def score(self, context: ScoreContext) -> StrategyScore:
        cpu, memory = (self.cache.allocation.share_with(context.shape, name) for name in (CPU, MEMORY))
        return _scaled(-(cpu + memory) - np.abs(cpu - memory), context.contenders.best)


class MostAllocated(StrategyPlugin):
    strategy = "MostAllocated"

    def score(self, context: ScoreContext) -> StrategyScore:
        cpu, memory = (self.cache.allocation.share_with(context.shape, name) for name in (CPU, MEMORY))
        return _scaled(cpu + memory, context.contenders.best)


class FirstFit(StrategyPlugin):
    """The first node by name that fits, whatever its carbon, heat or headroom."""

    strategy = "FirstFit"

    def score(self, context: ScoreContext) -> StrategyScore:
        eligible = context.contenders.eligible
        score = eligible.astype(np.float64)
        score[np.where(eligible, self.cluster.name_order(), len(eligible)).argmin()] = BEST
        return StrategyScore(score)


def _scaled(merit: Floats, contenders: Mask) -> StrategyScore:
    """Scores the contenders from 1 to 100, so that even the worst ranks above a node that is strained."""
    best, worst = merit[contenders].max(), merit[contenders].min()
    return StrategyScore(np.where(contenders, BEST - (BEST - 1) * (best - merit) / (best - worst or 1), 0))
