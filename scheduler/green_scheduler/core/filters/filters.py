"""All the hard rules together: where a pod fits, or why it fits nowhere."""

from collections import Counter
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from green_scheduler.core.cluster.cluster import Cluster
from green_scheduler.core.cluster.columns import Mask
from green_scheduler.core.cluster.pod import Pod
from green_scheduler.core.filters.architecture import Architecture
from green_scheduler.core.filters.cordon import Cordon
from green_scheduler.core.filters.host_ports import HostPorts
from green_scheduler.core.filters.node_affinity import NodeAffinity
from green_scheduler.core.filters.resources import Resources
from green_scheduler.core.filters.rule import NODE_CHANGED, Filter, Veto
from green_scheduler.core.filters.taints import Taints
from green_scheduler.core.policy.settings import Settings
from green_scheduler.core.queue.queue import Change


class Rejection(NamedTuple):
    message: str
    waits: tuple[Change, ...]


class Verdict:
    def __init__(self, present: Mask, vetoes_by_rule: list[list[Veto]]) -> None:
        self._present = present
        self._vetoes_by_rule = vetoes_by_rule
        rejected = ~present
        for vetoes in vetoes_by_rule:
            for veto in vetoes:
                rejected |= veto.nodes
        self.feasible = ~rejected

    def rejection(self) -> Rejection:
        """As kube-scheduler counts: each node under the first rule that rejects it."""
        reasons = Counter[str]()
        waits = [NODE_CHANGED]
        left = self._present
        for vetoes in self._vetoes_by_rule:
            reaching = left
            for veto in vetoes:
                if count := np.count_nonzero(veto.nodes & reaching):
                    reasons[veto.reason] += int(count)
                    waits += veto.waits
                    left = left & ~veto.nodes
        if not reasons:
            return Rejection("no nodes available to schedule pods", tuple(waits))
        tally = ", ".join(sorted(f"{count} {reason}" for reason, count in reasons.items()))
        return Rejection(f"0/{np.count_nonzero(self._present)} nodes are available: {tally}.", tuple(waits))


class Filters:
    def __init__(self, cluster: Cluster) -> None:
        self._cluster = cluster
        # In kube-scheduler's order, so that each node is counted under the same reason.
        self._rules: list[Filter] = [
            Cordon(cluster),
            Taints(cluster),
            NodeAffinity(cluster),
            Architecture(cluster),
            HostPorts(cluster),
            Resources(cluster),
        ]

    def check(self, pod: Pod, settings: Settings) -> Verdict:
        return Verdict(self._cluster.present, [list(rule.vetoes(pod, settings)) for rule in self._rules])

    def freed(self, pod: Pod, row: int) -> Iterator[Change]:
        for rule in self._rules:
            yield from rule.freed(pod, row)
