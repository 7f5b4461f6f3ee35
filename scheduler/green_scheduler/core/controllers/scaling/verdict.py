"""What a review of one scaler comes to."""

import math
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from green_scheduler.core.controllers.scaling.saving import Saving
from green_scheduler.core.model.target import Ref, Target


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

    def in_conflict(self, rivals: Iterable[str], disputed: Sequence[tuple[Target, Target]]) -> "Verdict":
        """Each pair is a workload and what would be moved for it."""
        released = {moved.ref for _, moved in disputed}
        sizes = {ref: size for ref, size in self.sizes.items() if ref not in released}
        names, ref = ", ".join(sorted(rivals)), disputed[0][0].ref
        message = f"The scalers {names} all claim {ref}, so none of them scales it."
        return Verdict(False, "Conflict", message, sizes)

    @classmethod
    def observed(cls, enforced: "Verdict | None") -> "Verdict":
        """Says what Enforce would do. A fault keeps its reason, since a trial is for finding faults."""
        message = "A CarbonPolicy is in Observe mode, so nothing is changed."
        if enforced and not enforced.is_ready:
            return cls(False, enforced.reason, f"{message} Under Enforce: {enforced.message}", {})
        if enforced and len(enforced.sizes) == 1:
            [(ref, size)] = enforced.sizes.items()
            message += f" It would set {ref} to {size}."
        return cls(True, "Observing", message, {})

    @classmethod
    def paused(cls) -> "Verdict":
        message = "The scheduler is paused, so nothing is changed until the pause ends."
        return cls(True, "SchedulerPaused", message, {})
