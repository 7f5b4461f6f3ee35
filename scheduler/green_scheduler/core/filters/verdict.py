"""What the rules made of one pod: where it fits, or why it fits nowhere."""

from collections import Counter
from collections.abc import Collection
from typing import NamedTuple

import numpy as np

from green_scheduler.core.cluster.columns import Mask
from green_scheduler.core.filters.rule import NODE_CHANGED, Filter, Veto
from green_scheduler.core.queue.queue import Change


class Rejection(NamedTuple):
    message: str
    waits: tuple[Change, ...]
    reasons: Collection[str] = ()


class Verdict:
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

    def _waits(self) -> tuple[Change, ...]:
        """Where a node must itself change to take the pod, its other vetoes are not worth waking for."""
        open_nodes = self._present.copy()
        for _, veto in self.vetoes:
            if not veto.waits:
                open_nodes &= ~veto.nodes
        biting = (veto for _, veto in self.vetoes if veto.fragile or (veto.nodes & open_nodes).any())
        return (NODE_CHANGED, *(wait for veto in biting for wait in veto.waits))
