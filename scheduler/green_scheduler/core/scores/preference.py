"""What a pod's own preference is. Scores and weights are kube-scheduler's."""

import numpy as np

from green_scheduler.core.cluster.cluster import Index
from green_scheduler.core.cluster.columns import Floats, Mask
from green_scheduler.core.cluster.pod import Pod
from green_scheduler.core.policy.settings import Settings


class Preference(Index):
    """Its weighted score is added to the strategy's. `Ranker` lists them all."""

    weight: int

    def score(self, pod: Pod, settings: Settings, nodes: Mask) -> Floats | None:
        """From 0 to 100 on the given nodes, and anything elsewhere. None if the pod does not care."""
        raise NotImplementedError


def percent_of_highest(values: Floats, nodes: Mask) -> Floats | None:
    highest = values.max(where=nodes, initial=0)
    return np.floor(100 * values / highest) if highest else None
