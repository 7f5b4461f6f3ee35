"""A ceiling on replicas by the grams that they may emit in an hour."""

import math

_MAX_REPLICAS = 2**31 - 1
_ROUNDING = 1e-9


def affordable(
    grams_per_hour: float, watts: float, intensity: float, held: int | None = None, hysteresis: float = 0
) -> int:
    """The most replicas within the budget, each drawing so many watts with the building's overhead.

    The ceiling falls at once. It rises above `held` only with the ratio `hysteresis` to spare.
    """
    each = watts / 1000 * intensity
    room = min(grams_per_hour / each, _MAX_REPLICAS) if each else _MAX_REPLICAS
    most = math.floor(room + _ROUNDING)
    if held is None or most <= held:
        return most
    return max(math.floor(room / (1 + hysteresis) + _ROUNDING), held)
