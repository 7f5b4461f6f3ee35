"""Kubernetes quantities, such as `250m` and `1.5Gi`."""

import math
import re
from fractions import Fraction
from functools import lru_cache

_QUANTITY = re.compile(r"([+-]?(?:\d+\.?\d*|\.\d+))(?:([KMGTPE]i|[numkMGTPE])|[eE]([+-]?\d{1,3}))?")
_SCALES = (
    {f"{prefix}i": Fraction(1024**power) for power, prefix in enumerate("KMGTPE", start=1)}
    | {prefix: Fraction(1000**power) for power, prefix in enumerate("kMGTPE", start=1)}
    | {prefix: Fraction(1, 1000**power) for power, prefix in enumerate("mun", start=1)}
)

NANO = 10**9


@lru_cache(maxsize=4096)
def nanos(quantity: str) -> int:
    """A quantity in billionths, the finest step that Kubernetes keeps, so that sums are exact."""
    match = _QUANTITY.fullmatch(quantity)
    if not match:
        raise ValueError(f"{quantity!r} is not a quantity, such as 250m, 2 or 1.5Gi")
    number, suffix, exponent = match.groups()
    scale = _SCALES[suffix] if suffix else Fraction(10) ** int(exponent or 0)
    return math.ceil(Fraction(number) * scale * NANO)
