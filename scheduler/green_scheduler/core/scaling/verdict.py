"""What a review of one scaler comes to."""

import math
from typing import NamedTuple

from msgspec import Struct

from green_scheduler.core.scaling.target import Ref


class Saving(Struct, array_like=True):
    """Against a baseline that the mode names. This is stored."""

    baseline: float = 0.0  # in any unit that goes with grams, so that a share needs no known power
    saved: float = 0.0
    grams: float | None = None

    def add(self, baseline: float, actual: float, grams_per_unit: float | None) -> None:
        self.baseline += baseline
        self.saved += baseline - actual
        if grams_per_unit is not None:
            self.grams = (self.grams or 0) + (baseline - actual) * grams_per_unit

    @property
    def percent(self) -> float | None:
        return 100 * self.saved / self.baseline if self.baseline else None


class Verdict(NamedTuple):
    is_ready: bool
    reason: str
    message: str
    sizes: dict[Ref, int]  # a target that is left out goes back to its owner
    next_change: tuple[float, int | None] | None = None  # when, and to how many replicas
    finish: float | None = None
    progress: float | None = None
    saving: Saving | None = None
    review_at: float = math.inf

    @classmethod
    def unready(cls, reason: str, message: str) -> "Verdict":
        return cls(False, reason, f"{message}, so nothing is held back.", {})
