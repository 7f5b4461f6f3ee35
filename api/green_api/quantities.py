"""Kubernetes quantities, such as `250m` and `1.5Gi`."""

import math
import re
from decimal import Context, Decimal
from functools import lru_cache

NANO = 10**9

_QUANTITY = re.compile(r"([+-]?(?:\d+\.?\d*|\.\d+))(?:([KMGTPE]i|[numkMGTPE])|([eE][+-]?\d+))?")
_NANOS_PER = (
    {f"{prefix}i": NANO * 1024**power for power, prefix in enumerate("KMGTPE", start=1)}
    | {prefix: NANO * 1000**power for power, prefix in enumerate("kMGTPE", start=1)}
    | {"n": 1, "u": 10**3, "m": 10**6, "": NANO}
)
# The API server accepts `1e999999`. Quantities are clamped to this, so that no integer gets that long.
_LARGEST = Decimal(10**40)
_EXACT = Context(prec=60, traps=[])


@lru_cache(maxsize=4096)
def nanos(quantity: str) -> int:
    """Returns a quantity in billionths, the finest step that Kubernetes keeps, so that sums are exact."""
    match = _QUANTITY.fullmatch(quantity)
    if not match:
        raise ValueError(f"{quantity!r} is not a quantity, such as 250m, 2 or 1.5Gi")
    number, suffix, exponent = match.groups(default="")
    value = _EXACT.multiply(_EXACT.create_decimal(number + exponent), _NANOS_PER[suffix])
    return math.ceil(max(-_LARGEST, min(value, _LARGEST)))
