"""kube-scheduler's two ways of going by requests alone, as baselines to compare with."""

import numpy as np

from green_scheduler.core.cluster.requests import CPU, MEMORY
from green_scheduler.core.scores.allocation import Allocation
from green_scheduler.core.scores.strategy import BEST, Contest, Standing


class Allocated:
    """MostAllocated, or the default: LeastAllocated and the balance of CPU and memory, at equal weights."""

    def __init__(self, allocation: Allocation, *, most: bool) -> None:
        self._allocation = allocation
        self._most = most

    def standing(self, contest: Contest) -> Standing:
        cpu, memory = (self._allocation.share_with(contest.shape, name) for name in (CPU, MEMORY))
        merit = cpu + memory if self._most else -(cpu + memory) - np.abs(cpu - memory)
        contenders = contest.field.contenders
        best, worst = merit[contenders].max(), merit[contenders].min()
        # The worst contender still ranks above a node that is hot or past its headroom.
        score = BEST - (BEST - 1) * (best - merit) / (best - worst or 1)
        return Standing(np.where(contenders, score, 0), strained=0, stacked=0)
