"""The smooth, rising curve that best explains a few noisy points, and follows a prior beyond them."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from green_scheduler.core.power.curve import LOADS, STEPS, Curve

# Standard deviations, as shares of the watts: of a one-second reading, of the bend from one step to the
# next, and of the prior's word on idle and peak.
_NOISE, _BEND, _PRIOR = 0.02, 0.04, 0.3
# And of what no number of readings averages away: how warm the chip was, and the kind of work.
_BIAS = 0.02

_BENDS = np.diff(np.eye(STEPS + 1), 2, axis=0) / _BEND
_STIFFNESS = _BENDS.T @ _BENDS


class Evidence(NamedTuple):
    load: float
    watts: float
    seconds: float


def fit(evidence: Sequence[Evidence], prior: Curve) -> Curve:
    """Penalised least squares. The evidence is in order of load."""
    lowest, highest = evidence[0], evidence[-1]
    # A meter that sees part of a node sees a part of its idle power, so that is scaled. One reading near
    # idle says nothing of what work adds, so that is not.
    idle = lowest.watts * prior.at(0) / prior.at(lowest.load)
    peak = highest.watts + prior.at(1) - prior.at(highest.load)

    loads, watts, seconds = np.array(evidence).T
    scale = watts.mean()
    variances = (_NOISE**2 / seconds + _BIAS**2) * (watts / scale) ** 2
    weights = np.append(1 / variances, [_PRIOR**-2] * 2)
    loads, watts = np.append(loads, [0, 1]), np.append(watts, [idle, peak])
    basis = np.maximum(1 - np.abs(loads[:, None] - LOADS) * STEPS, 0)
    weighted = basis.T * weights
    points = np.linalg.solve(weighted @ basis + _STIFFNESS, weighted @ watts)
    return Curve.through(np.maximum.accumulate(np.maximum(points, idle / 2)))
