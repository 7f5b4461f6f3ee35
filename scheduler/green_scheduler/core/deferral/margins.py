"""How much earlier than its limit a run must start. Every margin follows from the numbers."""

from typing import TypeVar

import numpy as np

from green_scheduler.core.cluster.columns import Floats

Seconds = TypeVar("Seconds", float, Floats)

# A run may take this much longer than the longest that is known.
_OVERRUN = 0.2
# For starting the pod, as a share of all the time that it was given, and at least the second that
# Kubernetes rounds off each end.
_START_UP = 0.05
_ROUNDING_SECONDS = 2.0
_BINDINGS_PER_SECOND = 128
_BUSY_STEPS = 16
_USUAL_BOOT_SECONDS = 600.0
_BOOT_SHARE = 0.1


def with_overrun(seconds: Seconds) -> Seconds:
    return seconds * (1 + _OVERRUN)


def start_to_finish_by(finish: float, submitted: float, seconds: float) -> float:
    return finish - with_overrun(seconds) - max((finish - submitted) * _START_UP, _ROUNDING_SECONDS)


def for_booting(spans: Floats, stated: float | None) -> Floats | float:
    """For an autoscaler to add a node."""
    return np.minimum(spans * _BOOT_SHARE, _USUAL_BOOT_SECONDS) if stated is None else stated


def for_queueing(spans: Floats, loads: Floats | None, waiting_pods: int) -> Floats:
    """Up to half of a window: queues grow steeply with the load, and a crowd takes time to bind.

    Both parts move in steps, so that plans do not move with every pod that comes or goes.
    """
    binding: int = 2 ** (waiting_pods // _BINDINGS_PER_SECOND).bit_length() - 1
    shares = 0 if loads is None else np.floor(np.minimum(loads, 1) ** 4 / 2 * _BUSY_STEPS) / _BUSY_STEPS
    seconds: Floats = np.minimum(spans * shares + binding, spans / 2)
    return seconds
