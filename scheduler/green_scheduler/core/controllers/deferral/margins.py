"""How much earlier than its limit a run must start. Every margin follows from the numbers."""

from typing import TypeVar

import numpy as np

from green_scheduler.core.model.arrays import Floats

Seconds = TypeVar("Seconds", float, Floats)

# A run may take this much longer than the longest that is known.
_OVERRUN = 0.2
# For starting the pod, as a share of all the time that it was given, and at least the second that
# Kubernetes rounds off each end.
_START_UP = 0.05
_ROUNDING_SECONDS = 2.0
_BINDINGS_PER_SECOND = 128
_BUSY_STEPS = 16
_MAX_IN_HAND = 0.9
_USUAL_BOOT_SECONDS = 600.0
_BOOT_SHARE = 0.1


def with_overrun(seconds: Seconds) -> Seconds:
    return seconds * (1 + _OVERRUN)


def start_to_finish_by(finish: float, submitted: float, seconds: float) -> float:
    return finish - with_overrun(seconds) - max((finish - submitted) * _START_UP, _ROUNDING_SECONDS)


def start_to_run_by(moment: float, submitted: float) -> float:
    """For an owner that fails a pod which is still pending then. Its images take an unknown time to pull."""
    return moment - max((moment - submitted) * _BOOT_SHARE, _USUAL_BOOT_SECONDS)


def for_booting(spans: Floats, stated: float | None) -> Floats | float:
    """For an autoscaler to add a node."""
    return np.minimum(spans * _BOOT_SHARE, _USUAL_BOOT_SECONDS) if stated is None else stated


def busy_share(loads: Floats, inflow: float, bulks: Floats) -> Floats:
    """The part of a window to keep in hand. It moves in steps, so that plans do not move with every pod.

    Queues grow steeply with the load, and the more so while further work keeps coming. A bulky
    pod, which takes much of one node, waits longest for a gap.
    """
    shares = np.maximum(np.minimum(loads, 1) ** 4 / 2, np.minimum(inflow ** (2 - 1.6 * bulks), _MAX_IN_HAND))
    steps: Floats = np.floor(shares * _BUSY_STEPS) / _BUSY_STEPS
    return steps


def for_packing(spans: Floats, delays: Floats, slacks: Floats) -> Floats:
    """For a pod with a deadline to find a node whose room is in one piece.

    `slacks` is how long after its latest start each pod could still meet its deadline: infinite with none.
    One very long run must not end all waiting, so this takes half the window at most.
    """
    seconds: Floats = np.minimum(delays - slacks, spans / 2)
    return seconds


def for_binding(spans: Floats, waiting_pods: int) -> Floats:
    """A crowd takes time to bind."""
    seconds: Floats = np.minimum(2 ** (waiting_pods // _BINDINGS_PER_SECOND).bit_length() - 1, spans / 2)
    return seconds
