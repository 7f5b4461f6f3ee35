"""The pod's preferred node affinity."""

import numpy as np

from green_scheduler.core.cluster.columns import Floats, Mask
from green_scheduler.core.cluster.pod import Pod
from green_scheduler.core.policy.settings import Settings
from green_scheduler.core.scores.preference import Preference, percent_of_highest


class PreferredNodes(Preference):
    weight = 2

    def score(self, pod: Pod, settings: Settings, nodes: Mask) -> Floats | None:
        if not pod.shape.preferred_nodes:
            return None
        total = np.zeros(len(nodes))
        for weight, term in pod.shape.preferred_nodes:
            total += weight * self.cluster.matching(term)
        return percent_of_highest(total, nodes)
