"""Placement in a pool that is being consolidated: closed nodes take no pod, and the others are packed."""

from collections.abc import Iterable

import numpy as np

from green_scheduler.core.framework.cycle_state import CycleState
from green_scheduler.core.framework.plugin import Filter, ScorePlugin, Veto
from green_scheduler.core.model.node import Floats, Mask
from green_scheduler.core.model.pod import Pod
from green_scheduler.core.model.requests import CPU, MEMORY
from green_scheduler.core.model.settings import Settings

# A node that does not tie with the strategy's best is over 9 points behind it. So packing only breaks ties,
# and never sends a pod to a dirtier node. An empty node seldom ties, as its idle power is charged to the pod.
_MAX_PACKING_SCORE = 9.0


class ClosedNodes(Filter):
    """No toleration opens a closed node, since it may be about to lose its power.

    The rule is not lasting: a closed node is opened again for a pod that needs it.
    """

    def vetoes(self, state: CycleState, pod: Pod, settings: Settings) -> Iterable[Veto]:
        if np.count_nonzero(closed := self.cache.pools.closed | self.cache.pools.yielded):
            yield Veto(closed, "node(s) were closed to save energy")


class Packing(ScorePlugin):
    """Prefers the fullest node of a pool. A node outside any pool runs anyway, and so counts as full."""

    weight = 1

    def score(self, state: CycleState, pod: Pod, settings: Settings, nodes: Mask) -> Floats | None:
        pools, share = self.cache.pools, self.cache.allocation.share
        if not pools.by_name:
            return None
        return _MAX_PACKING_SCORE * np.where(pools.consolidated(), (share(CPU) + share(MEMORY)) / 2, 1)
