"""The plan of a KueueWorkload that waits behind our gate, or did. It is JSON in the annotation `plan`.

A later leader goes on from it, the receipts of the run's pods quote it, and `kubectl green explain` shows it.
"""

from collections.abc import Mapping
from contextlib import suppress
from typing import Self

import msgspec

from green_api import names
from green_api.objects.kueue import KueueWorkload


class KueuePlan(msgspec.Struct, frozen=True, rename="camel", omit_defaults=True):
    """Times are whole seconds since 1970."""

    start: int | None = None  # when Kueue should admit it; None if it never waited
    latest: int | None = None
    set_by: str = ""  # what sets the latest start
    because: str = ""  # why it does not wait, or waited less than was planned
    cluster: str | None = None  # the worker cluster that was chosen along with the start
    # What the forecast gave for the start, against starting at once.
    site: str = ""
    grams_per_kwh: float = 0.0
    saving_percent: float = 0.0
    saving_grams: float = 0.0  # for each pod
    # When it would have got quota but for our gate. None while another gate or a full quota holds it too.
    held_since: int | None = None
    released: int | None = None  # when our gate was lifted
    check_seconds: int = 0  # for how long our AdmissionCheck then held it

    @classmethod
    def of(cls, annotations: Mapping[str, str]) -> Self | None:
        """None if there is none, or if someone has spoiled it."""
        with suppress(KeyError, msgspec.DecodeError):
            plan = msgspec.json.decode(annotations[names.KUEUE_PLAN], type=cls)
            times = (plan.start, plan.latest, plan.held_since, plan.released, plan.check_seconds)
            return plan if all(0 <= (each or 0) < 2**33 for each in times) else None
        return None

    def encode(self) -> str:
        return msgspec.json.encode(self).decode()

    def waited_seconds(self, workload: KueueWorkload) -> float:
        """How much later the run started than it would have without us.

        Without us it would have got its quota at `held_since`. So any time that it queued after our gate is
        our doing too. After an eviction that time is no longer known, and is left out.
        """
        if self.start is None or self.held_since is None or self.released is None:
            return 0.0
        reserved = None if workload.status.condition("Evicted") else workload.reserved_at
        return max((reserved or self.released) - self.held_since, 0) + self.check_seconds
