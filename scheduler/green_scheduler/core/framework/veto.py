"""A filter's objection to some nodes, and what all the objections to one pod come to."""

from collections import Counter
from collections.abc import Callable
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from green_scheduler.core.framework.cluster_events import NODE_CHANGED, ClusterEvent
from green_scheduler.core.model.arrays import Mask
from green_scheduler.core.model.reasons import Pending, Reason

if TYPE_CHECKING:
    from green_scheduler.core.framework.plugin import Filter


class Veto(NamedTuple):
    nodes: Mask  # those that the pod may not have
    reason: str  # in kube-scheduler's words, where it has the same rule
    waits: tuple[ClusterEvent, ...] = ()  # the events that could lift the veto, beside a change of the node
    # Gives the nodes on which evicting pods of lower priority might lift the veto. It may give too many.
    relief: Callable[[], Mask] | None = None
    fragile: bool = False  # an eviction can bring the veto about, so its events matter even where it passes
    about_pod: bool = False  # the fault is the pod's own, and no node is to blame
    is_queued: bool = False  # the pod only has to wait its turn, so no autoscaler should add a node for it


class Rejection(NamedTuple):
    reason: Reason
    waits: tuple[ClusterEvent, ...]
    is_queued: bool = False


class FilterResult:
    """Where one pod fits, or why it fits nowhere. It holds only until the cluster next changes."""

    def __init__(self, present: Mask, vetoes: "list[tuple[Filter, Veto]]") -> None:
        self._present = present
        self.vetoes = vetoes
        rejected = ~present
        for _, veto in vetoes:
            rejected |= veto.nodes
        self.feasible = ~rejected

    def relievable(self) -> Mask:
        """The nodes on which evictions might lift every veto."""
        nodes = self._present.copy()
        for _, veto in self.vetoes:
            if (veto.nodes & nodes).any():
                nodes &= (~veto.nodes | veto.relief()) if veto.relief else ~veto.nodes
        return nodes

    def rejection(self) -> Rejection:
        """Counts the nodes by reason as kube-scheduler does: each under the first filter that rejects it."""
        nodes = int(np.count_nonzero(self._present))
        if not nodes:
            return Rejection(Pending.NO_NODES(), (NODE_CHANGED,))
        if own := next((veto for _, veto in self.vetoes if veto.about_pod), None):
            return Rejection(Pending.NO_NODE_FITS(nodes, (own.reason,)), (NODE_CHANGED, *own.waits))
        counts, is_queued, previous = Counter[str](), False, None
        left = reaching = self._present
        for rule, veto in self.vetoes:
            if rule is not previous or not rule.gives_every_reason:
                reaching, previous = left, rule
            if count := int(np.count_nonzero(veto.nodes & reaching)):
                counts[veto.reason] += count
                is_queued |= veto.is_queued
                left = left & ~veto.nodes
        tally = tuple(sorted(f"{count} {reason}" for reason, count in counts.items()))
        return Rejection(Pending.NO_NODE_FITS(nodes, tally), self._waits(), is_queued)

    def _waits(self) -> tuple[ClusterEvent, ...]:
        """The events that are worth another attempt.

        A veto that names no event is lifted only by a change of the node. On such a node the other vetoes
        make no difference, so a veto that applies nowhere else is left out.
        """
        open_nodes = self._present.copy()
        for _, veto in self.vetoes:
            if not veto.waits:
                open_nodes &= ~veto.nodes
        decisive = (veto for _, veto in self.vetoes if veto.fragile or (veto.nodes & open_nodes).any())
        return (NODE_CHANGED, *(wait for veto in decisive for wait in veto.waits))
