"""What a hard rule is."""

from collections import Counter
from collections.abc import Callable, Collection, Iterable
from typing import NamedTuple

import numpy as np

from green_scheduler.core.cache.cluster import Index
from green_scheduler.core.model.arrays import Mask
from green_scheduler.core.model.cluster_event import ClusterEvent
from green_scheduler.core.model.pod import Pod
from green_scheduler.core.model.settings import Settings

# Every rejected pod waits for this, whatever else it waits for.
NODE_CHANGED = ClusterEvent("node")


class Veto(NamedTuple):
    """The nodes that a rule rejects, in kube-scheduler's words, and the changes that could lift it.

    `relief` gives the nodes on which evicting pods of lower priority might lift it. It may give too many.
    """

    nodes: Mask
    reason: str
    waits: tuple[ClusterEvent, ...] = ()
    relief: Callable[[], Mask] | None = None
    fragile: bool = False  # an eviction can bring it about, so its changes matter even where it passes
    about_pod: bool = False  # the reason is the pod's own, and no node is to blame


class Filter(Index):
    """A pod goes only where no filter has a veto. `Filters` lists them all."""

    # Whether a node is counted under each of this rule's vetoes, or only under the first.
    gives_every_reason = False

    def vetoes(self, pod: Pod, settings: Settings) -> Iterable[Veto]:
        raise NotImplementedError

    def freed(self, pod: Pod, row: int) -> Iterable[ClusterEvent]:
        """What changed when the pod left that row."""
        return ()

    def joined(self, pod: Pod) -> Iterable[ClusterEvent]:
        """What changed when the pod entered its row."""
        return ()


class Rejection(NamedTuple):
    message: str
    waits: tuple[ClusterEvent, ...]
    reasons: Collection[str] = ()


class FilterResult:
    """It holds only until the cluster next changes."""

    def __init__(self, present: Mask, vetoes: list[tuple[Filter, Veto]]) -> None:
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
        """As kube-scheduler counts: each node under the first rule that rejects it."""
        nodes = np.count_nonzero(self._present)
        if not nodes:
            return Rejection("no nodes available to schedule pods", (NODE_CHANGED,))
        if own := next((veto for _, veto in self.vetoes if veto.about_pod), None):
            return Rejection(f"0/{nodes} nodes are available: {own.reason}.", (NODE_CHANGED, *own.waits))
        reasons = Counter[str]()
        left = reaching = self._present
        previous = None
        for rule, veto in self.vetoes:
            if rule is not previous or not rule.gives_every_reason:
                reaching, previous = left, rule
            reasons[veto.reason] += int(np.count_nonzero(veto.nodes & reaching))
            left = left & ~veto.nodes
        tally = ", ".join(sorted(f"{count} {reason}" for reason, count in reasons.items() if count))
        return Rejection(f"0/{nodes} nodes are available: {tally}.", self._waits(), +reasons)

    def _waits(self) -> tuple[ClusterEvent, ...]:
        """Where a node must itself change to take the pod, its other vetoes are not worth waking for."""
        open_nodes = self._present.copy()
        for _, veto in self.vetoes:
            if not veto.waits:
                open_nodes &= ~veto.nodes
        biting = (veto for _, veto in self.vetoes if veto.fragile or (veto.nodes & open_nodes).any())
        return (NODE_CHANGED, *(wait for veto in biting for wait in veto.waits))
