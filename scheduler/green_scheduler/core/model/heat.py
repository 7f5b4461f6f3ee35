"""How hot a core counts as, and how that is weighed against its load when a pod is pinned.

The core score is that of Nalbalwar et al., "Thermal Aware Core-Level Scheduling for Kubernetes Workloads".
"""

import numpy as np

from green_api.resources.power_profile import WorkloadType
from green_scheduler.core.model.node import Floats
from green_scheduler.core.model.requests import CPU
from green_scheduler.core.model.settings import Settings
from green_scheduler.core.model.shape import Shape

COOL_CELSIUS = 30.0
DEFAULT_CRITICAL_CELSIUS = 100.0

# Readings give no package's rated power. Few packages sustain more than this.
_FULL_WATTS_PER_CORE = 15.0
_HEAT_OF_FULL_POWER = 0.2


def heat(celsius: Floats, critical: Floats) -> Floats:
    """0 at 30 °C and 1 at the critical temperature, which keeps different makes comparable.

    Below 30 °C it falls a tenth as fast: enough that of two cold cores the colder wins.
    """
    share = (celsius - COOL_CELSIUS) / np.maximum(critical - COOL_CELSIUS, 1)
    return np.minimum(np.maximum(share, np.maximum(share / 10, -0.1)), 1)


def coming_heat(package_watts: float | None, cores: int) -> float:
    """The heat that a package's power will add to its sensors within a minute. Unknown counts as half."""
    share = 0.5 if package_watts is None else min(package_watts / cores / _FULL_WATTS_PER_CORE, 1)
    return _HEAT_OF_FULL_POWER * share


def core_score(heat: Floats, utilization: Floats, temperature_weight: float) -> Floats:
    """From about 0 to about 1. The highest is best."""
    return 1 - temperature_weight * heat - (1 - temperature_weight) * utilization


# How hard each type of work drives a CPU that it has requested.
_DRIVE: dict[WorkloadType, float] = {"cpu": 1.0, "memory": 0.5, "io": 0.25, "gpu": 0.25}


def pin_size(shape: Shape) -> int:
    return max(-(-(shape.cpu_limit or shape.requests.get(CPU, 0)) // 1000), 1)


def temperature_weight(shape: Shape, settings: Settings) -> float:
    """How much a core's heat counts against its load, for this pod.

    A pod that keeps its CPUs busy gets the policy's weight. A light pod adds little heat and gains more from
    an idle CPU, so for it heat counts as little as half as much.
    """
    intensity = _DRIVE[settings.workload_type] * min(shape.nominal_cpu / 1000 / pin_size(shape), 1)
    heat = settings.temperature_weight * (1 + intensity) / 2
    return heat / (heat + 1 - settings.temperature_weight)
