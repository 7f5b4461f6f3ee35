"""Whether a pod may wait, for those who do not plan: the webhook, and the rescue."""

from collections.abc import Hashable
from typing import NamedTuple

from green_scheduler.core.model.decisions import FetchOwner


class DeferralEligibility(NamedTuple):
    latest: float | None  # start; None if it may not wait
    planned: float | None  # by an earlier process
    run: Hashable  # the same for pods that start as one
    is_final: bool  # False while one of its owners may still turn up
    fetch: FetchOwner | None  # that owner, if nobody has asked for it yet

    def is_overdue(self, now: float, lookahead: float) -> bool:
        """Whether it must start now, if nobody will look at it again within `lookahead`."""
        is_planned = self.planned is not None and self.planned <= now
        return is_planned or self.latest is None or self.latest <= now + lookahead
