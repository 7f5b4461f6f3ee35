"""kube-scheduler's two ways of going by requests alone, as baselines to compare with."""

import numpy as np

from green_scheduler.core.cache.allocation import Allocation
from green_scheduler.core.cache.cluster import Cluster
from green_scheduler.core.framework.scoring import BEST, ScoreContext, StrategyScore
from green_scheduler.core.model.requests import CPU, MEMORY


class Allocated:
    """MostAllocated, or the default: LeastAllocated and the balance of CPU and memory, at equal weights."""

    def __init__(self, allocation: Allocation, *, most: bool) -> None:
        self._allocation = allocation
        self._most = most

    def standing(self, contest: ScoreContext) -> StrategyScore:
        cpu, memory = (self._allocation.share_with(contest.shape, name) for name in (CPU, MEMORY))
        merit = cpu + memory if self._most else -(cpu + memory) - np.abs(cpu - memory)
        contenders = contest.field.contenders
        best, worst = merit[contenders].max(), merit[contenders].min()
        # The worst contender still ranks above a node that is hot or past its headroom.
        score = BEST - (BEST - 1) * (best - merit) / (best - worst or 1)
        return StrategyScore(np.where(contenders, score, 0), strained=0, stacked=0)


class FirstFit:
    def __init__(self, cluster: Cluster) -> None:
        self._cluster = cluster

    def standing(self, contest: ScoreContext) -> StrategyScore:
        eligible = contest.field.eligible
        score = eligible.astype(np.float64)
        score[np.where(eligible, self._cluster.name_order(), len(eligible)).argmin()] = BEST
        return StrategyScore(score, strained=0, stacked=0)
