"""GPUs and memory are stranded when the CPUs that they need to be of use are gone."""

from typing import NamedTuple

import numpy as np

from green_scheduler.core.cluster.columns import Floats, Mask
from green_scheduler.core.cluster.requests import CPU, MEMORY
from green_scheduler.core.cluster.shape import Shape
from green_scheduler.core.scores.allocation import GPUS, Allocation, wants


class Risk(NamedTuple):
    stranded: str
    used_up: str
    slack: float  # by what share of a node the one may run ahead of the other
    surcharge: float  # on the pod's grams


# The least surcharge is twice the width of a tie.
_RISKS = (Risk(MEMORY, CPU, 0.5, 1.1), Risk(GPUS, CPU, 0, 1.5), Risk(GPUS, MEMORY, 0, 1.5))
_ROUNDING = 1e-9


def stranding(allocation: Allocation, shape: Shape) -> list[tuple[float, Mask]]:
    """Each surcharge, with the nodes on which the pod would widen a gap to beyond its slack."""
    remember, wanted = allocation.cluster.remember, wants(shape)

    def nodes(risk: Risk) -> Mask:
        def widest_gap() -> Floats:
            used_up, stranded = (
                wanted[name] * allocation.unit(name) for name in (risk.used_up, risk.stranded)
            )
            widening = used_up - stranded
            at_risk = allocation.offers(risk.stranded) & (widening > _ROUNDING)
            return np.where(at_risk, risk.slack + _ROUNDING - widening, np.inf)

        gap = allocation.share(risk.used_up) - allocation.share(risk.stranded)
        return gap > remember((risk, wanted[risk.used_up], wanted[risk.stranded]), widest_gap)

    risks = remember("risks", lambda: [risk for risk in _RISKS if allocation.offers(risk.stranded).any()])
    return [(risk.surcharge, nodes(risk)) for risk in risks]
