"""The first node by name that fits, whatever its carbon, heat or headroom."""

import numpy as np

from green_scheduler.core.cluster.cluster import Cluster
from green_scheduler.core.scores.strategy import BEST, Contest, Standing


class FirstFit:
    def __init__(self, cluster: Cluster) -> None:
        self._cluster = cluster

    def standing(self, contest: Contest) -> Standing:
        eligible = contest.field.eligible
        score = eligible.astype(np.float64)
        score[np.where(eligible, self._cluster.name_order(), len(eligible)).argmin()] = BEST
        return Standing(score, strained=0, stacked=0)
