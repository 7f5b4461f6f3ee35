"""The Emissions strategy, after PEAKS and HEATS: the node on which a pod adds the fewest grams."""

from typing import NamedTuple

import numpy as np

from green_scheduler.core.cluster.columns import Floats, Mask
from green_scheduler.core.power.curves import Draw
from green_scheduler.core.power.zones import Outlook

BEST = 100.0
_TIE = 1.05


class Field(NamedTuple):
    """The nodes in the running, each mask within the one before."""

    eligible: Mask
    rested: Mask  # neither hot nor past their headroom
    contenders: Mask  # and not holding too many of the pod's replicas


class Standing(NamedTuple):
    score: Floats
    strained: int  # greener than every contender, but not rested
    stacked: int  # greener than every contender and rested, but no contender


class Emissions:
    """Pods in a burst mostly face the same field at the same costs, so the last standing is kept."""

    def __init__(self) -> None:
        self._last: tuple[Draw, Outlook, object, Standing] | None = None

    def standing(self, cpus: float, draw: Draw, outlook: Outlook, kept_alive: Mask, field: Field) -> Standing:
        # Without idle power to charge, the pod's size scales all nodes alike.
        cpus = cpus if np.count_nonzero(kept_alive) else 1
        key = (cpus, [mask.tobytes() for mask in (kept_alive, *field)])
        if not (self._last and self._last[0] is draw and self._last[1] is outlook and self._last[2] == key):
            grams = (draw.per_cpu * cpus + draw.idle * kept_alive) * outlook.costs
            self._last = draw, outlook, key, _standing(grams, field)
        return self._last[3]


def _standing(grams: Floats, field: Field) -> Standing:
    """`100 · best ÷ own` for the contenders, with all those within 5% of the best tied; 0 for the rest."""
    cost = np.where(field.contenders, grams, np.inf)
    best = cost.min()
    greener = grams < best / _TIE
    return Standing(
        score=np.where(cost <= best * _TIE, BEST, BEST * best / cost),
        strained=int(np.count_nonzero(greener & field.eligible & ~field.rested)),
        stacked=int(np.count_nonzero(greener & field.rested)),
    )
