"""Which GridZone or PowerProfile a node belongs to, and what to assume of a node that belongs to none."""

from collections.abc import Sequence

import numpy as np

from green_scheduler.core.cache.cluster import Cluster
from green_scheduler.core.model.arrays import Floats, Ints
from green_scheduler.core.model.selectors import Selector

# Costs within 5% of each other tie. A guess is put 10% above the best known cost, so that it never ties with
# it.
_NEVER_BEST = 1.1


def first_match(cluster: Cluster, selectors: Sequence[Selector]) -> Ints:
    """For each row, the first selector that matches, or `len(selectors)` for none."""
    claimed = np.full(cluster.table.size, len(selectors))
    for position, selector in reversed(list(enumerate(selectors))):
        claimed[cluster.matching(selector)] = position
    return claimed


def typical(costs: Floats, otherwise: float) -> float:
    """What an unknown (NaN) cost counts as: the median of the known ones, and never as the best."""
    known = costs[~np.isnan(costs)]
    return max(float(np.median(known)), float(known.min()) * _NEVER_BEST) if known.size else otherwise
