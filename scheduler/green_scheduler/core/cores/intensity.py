"""How many CPUs a pod is pinned to, and how much their heat matters to it."""

from green_api.resources.power_profile import WorkloadType
from green_scheduler.core.cluster.requests import CPU
from green_scheduler.core.cluster.shape import Shape
from green_scheduler.core.policy.settings import Settings

# How hard each type of work drives a CPU that it has requested.
_DRIVE: dict[WorkloadType, float] = {"cpu": 1.0, "memory": 0.5, "io": 0.25, "gpu": 0.25}


def pin_size(shape: Shape) -> int:
    return max(-(-(shape.cpu_limit or shape.requests.get(CPU, 0)) // 1000), 1)


def temperature_weight(shape: Shape, settings: Settings) -> float:
    """The policy's for a pod that keeps its CPUs busy. A light pod adds little heat and gains more from an
    idle CPU, so for it heat counts as little as half as much against idleness.
    """
    intensity = _DRIVE[settings.workload_type] * min(shape.nominal_cpu / 1000 / pin_size(shape), 1)
    heat = settings.temperature_weight * (1 + intensity) / 2
    return heat / (heat + 1 - settings.temperature_weight)
