"""What the engine decides about Kueue's Workloads.

Each write is repeated until it has worked or has lost its point, so a controller decides it once. To decide
it again is harmless: a write that still waits is replaced by a later one of its kind for the same Workload.
Success shows as the changed Workload, which may come after other versions of it that lack the change.
"""

from collections.abc import Mapping
from typing import NamedTuple

from green_api.objects.kueue import AdmissionCheck, KueueWorkload, PodSetUpdate


class LiftGate(NamedTuple):
    """Take our admission gate off the Workload's owners, and then off the Workload. Other gates stay."""

    workload: KueueWorkload


class AnnotateWorkload(NamedTuple):
    """Keep a plan on the Workload, where a later leader and the rescue find it.

    Annotations that still wait to be written are merged with these. They are written before any other write
    that is decided for the Workload at the same time or later. While no scheduler runs, the rescue lifts a
    gate at the Workload's `planned-start`, or at once if it has none.
    """

    workload: KueueWorkload
    annotations: Mapping[str, str | None]  # each has our prefix; None removes one


class AnswerCheck(NamedTuple):
    """Set the Workload's entry for one of our AdmissionChecks to Ready, or say why it stays Pending.

    The answer holds for the quota that the Workload has now, and is dropped if it is evicted meanwhile.
    """

    workload: KueueWorkload
    check: str
    is_ready: bool
    message: str
    updates: tuple[PodSetUpdate, ...] = ()  # only with `is_ready`


class Nominate(NamedTuple):
    """Offer the Workload to just these worker clusters, of which the first to admit it wins.

    Like an answer to a check, this holds only for the quota that the Workload has now.
    """

    workload: KueueWorkload
    clusters: tuple[str, ...]  # at most `MAX_NOMINATED`


class ActivateCheck(NamedTuple):
    """Mark one of our AdmissionChecks as Active. Until then Kueue stops every queue that names it."""

    check: AdmissionCheck


class WorkloadEvent(NamedTuple):
    """Record a Kubernetes Event on the Workload, and on the Job or other owner that it stands for."""

    workload: KueueWorkload
    reason: str
    note: str
    is_warning: bool = False


WorkloadWrite = LiftGate | AnnotateWorkload | AnswerCheck | Nominate
KueueDecision = WorkloadWrite | ActivateCheck | WorkloadEvent
