"""What a review of one scaler comes to."""

import math
from typing import NamedTuple

from green_scheduler.core.scaling.saving import Saving
from green_scheduler.core.scaling.target import Ref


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
