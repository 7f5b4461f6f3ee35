"""Spread constraints with ScheduleAnyway, and the default ones of a pod that has no constraint at all."""

import math

import numpy as np

from green_scheduler.core.cluster.columns import Floats, Mask
from green_scheduler.core.cluster.pod import Pod
from green_scheduler.core.cluster.services import Services
from green_scheduler.core.cluster.terms import HOSTNAME, ZONE, Spread
from green_scheduler.core.filters.spread import TopologySpread
from green_scheduler.core.policy.settings import Settings
from green_scheduler.core.scores.preference import Preference


class SoftSpread(Preference):
    weight = 2

    def __init__(self, counter: TopologySpread, services: Services) -> None:
        super().__init__(counter.cluster)
        self._counter = counter
        self._services = services

    def score(self, pod: Pod, settings: Settings, nodes: Mask) -> Floats | None:
        own = pod.shape.soft_spreads
        spreads = own if own or pod.shape.hard_spreads else self._defaults(pod, settings)
        # Only a pod's own constraints insist on their labels.
        keyed = nodes & self._counter.with_keys(own) if own else nodes
        if not spreads or not keyed.any():
            return None
        crowding = np.zeros(len(nodes))
        for spread in spreads:
            domains = self._counter.domains(pod, spread, own)
            choices = np.count_nonzero(np.bincount(domains.of_row[keyed]))
            by_domain = domains.pods * math.log(choices + 2) + spread.max_skew - 1
            by_domain[0] = 0
            crowding += by_domain[domains.of_row]
        crowding = np.floor(crowding + 0.5)
        least, most = crowding[keyed].min(), crowding[keyed].max()
        return np.where(keyed, np.floor(100 * (most + least - crowding) / most) if most else 100.0, 0.0)

    def _defaults(self, pod: Pod, settings: Settings) -> tuple[Spread, ...]:
        services = self._services.selecting(pod.namespace, pod.labels)
        selector = tuple(sorted(set(settings.replicas).union(*services.values())))
        return (Spread(HOSTNAME, 3, selector), Spread(ZONE, 5, selector)) if selector else ()
