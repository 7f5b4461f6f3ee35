"""Shares out a node's energy, after KubeWatt: pods, system and unclaimed idle always add up to all of it."""

from collections.abc import Sequence
from typing import NamedTuple

from msgspec import Struct


class Spent(NamedTuple):
    """What one node did in an interval."""

    joules: float  # without its GPUs
    idle_joules: float  # what it would have drawn with nothing to do
    gpu_joules: float
    busy_seconds: float  # of CPU
    capacity_seconds: float


class Use(NamedTuple):
    """What one pod did in it."""

    cpu_seconds: float
    requested_seconds: float
    gpu_joules: float


class Share(Struct, gc=False):
    active: float
    idle: float
    gpu: float
    reserved: float  # of the node, from 0 to 1


class Shares(NamedTuple):
    pods: list[Share]
    system: Share
    unclaimed: Share


def share_out(spent: Spent, uses: Sequence[Use]) -> Shares:
    """Active energy goes by CPU time, and idle energy by requests. What pods overstate is scaled down."""
    cpu, requested, gpu = map(sum, zip(*uses, strict=True)) if uses else (0.0, 0.0, 0.0)
    idle = min(spent.idle_joules, spent.joules)
    active = spent.joules - idle
    per_cpu_second = _ratio(active, max(spent.busy_seconds, cpu))
    per_request = _ratio(1, max(spent.capacity_seconds, requested))
    gpu_scale = min(_ratio(spent.gpu_joules, gpu), 1)
    pods = [
        Share(used * per_cpu_second, idle * held * per_request, drawn * gpu_scale, held * per_request)
        for used, held, drawn in uses
    ]
    free = max(1 - requested * per_request, 0)
    system = Share(max(active - cpu * per_cpu_second, 0), 0, 0, 0)
    return Shares(pods, system, Share(0, idle * free, max(spent.gpu_joules - gpu * gpu_scale, 0), free))


def _ratio(part: float, whole: float) -> float:
    return part / whole if whole > 1e-9 else 0.0
