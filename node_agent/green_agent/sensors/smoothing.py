"""An exponential moving average whose weight follows from a time constant, and so suits any interval."""

import math
from collections.abc import Mapping
from typing import Generic, TypeVar

K = TypeVar("K")

TIME_CONSTANT_SECONDS = 3.0


class Smoother(Generic[K]):
    def __init__(self) -> None:
        self.values: dict[K, float] = {}
        self._time = -math.inf

    def add(self, samples: Mapping[K, float], now: float) -> dict[K, float]:
        """A new key starts at its sample, and a key with no sample is forgotten."""
        kept = math.exp((self._time - now) / TIME_CONSTANT_SECONDS)
        old = self.values
        self.values = {key: new + kept * (old.get(key, new) - new) for key, new in samples.items()}
        self._time = now
        return self.values
