"""The core score of Nalbalwar et al., "Thermal Aware Core-Level Scheduling for Kubernetes Workloads"."""

import numpy as np

from green_scheduler.core.cluster.columns import Floats

COOL_CELSIUS = 30.0
DEFAULT_CRITICAL_CELSIUS = 100.0


def heat(celsius: Floats, critical: Floats) -> Floats:
    """0 at 30 °C and 1 at the critical temperature, which keeps different makes comparable.

    Below 30 °C it falls a tenth as fast: enough that of two cold cores the colder wins.
    """
    share = (celsius - COOL_CELSIUS) / np.maximum(critical - COOL_CELSIUS, 1)
    return np.clip(np.maximum(share, share / 10), -0.1, 1)


def core_score(heat: Floats, utilization: Floats, temperature_weight: float) -> Floats:
    """From 0 to about 1. The highest is best."""
    return 1 - temperature_weight * heat - (1 - temperature_weight) * utilization
