"""The core score of Nalbalwar et al., "Thermal Aware Core-Level Scheduling for Kubernetes Workloads"."""

import numpy as np

from green_scheduler.core.cluster.columns import Floats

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
    """A package's power shows at once what its heat sink will show in a minute. Unknown counts as half."""
    share = 0.5 if package_watts is None else min(package_watts / cores / _FULL_WATTS_PER_CORE, 1)
    return _HEAT_OF_FULL_POWER * share


def core_score(heat: Floats, utilization: Floats, temperature_weight: float) -> Floats:
    """From about 0 to about 1. The highest is best."""
    return 1 - temperature_weight * heat - (1 - temperature_weight) * utilization
