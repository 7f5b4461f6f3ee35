"""What the engine decides about Kueue's Workloads.

Each write is repeated until it has worked or has lost its point, so a controller decides it once. To decide
it again is harmless: a write that still waits is replaced by a later one of its kind for the same Workload.
Success shows as the changed Workload, which may come after other versions of it that lack the change.
"""

from collections import Counter
from collections.abc import Mapping
from typing import Literal, NamedTuple

from green_api.objects.kueue import AdmissionCheck, KueueWorkload, PodSetUpdate
from green_scheduler.core.model.requests import PODS, Amounts, amounts, template_requests


def demand_of(workload: KueueWorkload) -> Amounts:
    """The quota that the KueueWorkload holds, or would."""
    total = Counter[str]()
    if admission := workload.status.admission:
        for each in admission.pod_set_assignments:
            total.update(amounts({name: str(amount) for name, amount in each.resource_usage.items()}))
        return total
    for pod_set in workload.spec.pod_sets:
        one = {**template_requests(pod_set.template.spec), PODS: 1}
        total.update({name: amount * pod_set.count for name, amount in one.items()})
    return total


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
    """Offer the Workload to these worker clusters, beside any that stand. The first to admit it wins.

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

HeldBy = Literal["Gate", "Check", "Dispatch"]
_OVERDUE_SECONDS = 60


class WorkloadHold(NamedTuple):
    """One thing that a Workload waits for: our gate, our answer to a check, or more clusters."""

    workload: KueueWorkload
    by: HeldBy
    due: float  # when a working scheduler ends this wait; infinity if some cluster is nominated already
    # The write that ends it now. None if we are not the dispatcher, or no cluster is connected.
    release: LiftGate | AnswerCheck | Nominate | None

    def is_overdue(self, now: float) -> bool:
        return now > self.due + _OVERDUE_SECONDS
