"""Preferred pod affinity and anti-affinity: the pod's own, and that of the pods already placed."""

import numpy as np

from green_scheduler.core.cluster.census import Census, in_own_domain
from green_scheduler.core.cluster.columns import Floats, Mask
from green_scheduler.core.cluster.held_terms import HeldTerms
from green_scheduler.core.cluster.pod import Pod
from green_scheduler.core.policy.settings import Settings
from green_scheduler.core.scores.preference import Preference, percent_of_highest

# A placed pod's required affinity draws the pods that it selects, a little.
_REQUIRED_AFFINITY_WEIGHT = 1


class PreferredPods(Preference):
    weight = 2

    def __init__(self, census: Census) -> None:
        super().__init__(census.cluster)
        self._census = census
        self._held = HeldTerms(census)  # numbered by their weight

    def count(self, pod: Pod, change: int) -> None:
        for term, weight in pod.shape.preferred_pods:
            self._held.add(term, weight, pod.row, change)
        for term in pod.shape.affinity:
            self._held.add(term, _REQUIRED_AFFINITY_WEIGHT, pod.row, change)

    def score(self, pod: Pod, settings: Settings, nodes: Mask) -> Floats | None:
        own = [(term, weight, self._census.tally(term.pods)) for term, weight in pod.shape.preferred_pods]
        if not (pulls := [*own, *self._held.selecting(pod)]):
            return None
        total = np.zeros(len(nodes))
        for term, weight, tally in pulls:
            total += weight * in_own_domain(self.cluster, term.topology, tally.counts())
        return percent_of_highest(total - total.min(where=nodes, initial=np.inf), nodes)
