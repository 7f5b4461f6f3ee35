"""What a review of one scaler comes to."""

import math
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from green_scheduler.core.scaling.saving import Saving
from green_scheduler.core.scaling.target import Ref, Target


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
        """Each pair is a workload and what would be moved for it. A Job that awaits its turn is started."""
        sizes = dict(self.sizes)
        for workload, moved in disputed:
            if sizes.pop(moved.ref, None) is not None and workload.work.is_queued:
                sizes[moved.ref] = moved.owners
        names, ref = ", ".join(sorted(rivals)), disputed[0][0].ref
        message = f"The scalers {names} all claim {ref}, so none of them scales it."
        return Verdict(False, "Conflict", message, sizes)

    def observed(self) -> "Verdict":
        if not self.is_ready:
            return self._replace(sizes={})
        message = "A CarbonPolicy is in Observe mode, so nothing is changed."
        if len(self.sizes) == 1:
            [(ref, size)] = self.sizes.items()
            message += f" It would set {ref} to {size}."
        return Verdict(True, "Observing", message, {}, review_at=self.review_at)
