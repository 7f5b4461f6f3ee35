"""What is known of one KueueWorkload: in memory, and in the record that is kept on the object itself."""

import math
from dataclasses import dataclass, field

from msgspec.structs import replace

from green_api import names
from green_api.objects import kueue
from green_api.objects.kueue import KueueWorkload
from green_api.stored.kueue_plan import KueuePlan
from green_api.times import format_time, moment
from green_scheduler.core.controllers.deferral.kueue.steering import Steered
from green_scheduler.core.controllers.deferral.options import Plan
from green_scheduler.core.framework.kueue import KueueRun
from green_scheduler.core.model.decisions import ExpectedSaving, Timing
from green_scheduler.core.model.deferral import DeferralRequest, Window
from green_scheduler.core.model.kueue import AnnotateWorkload
from green_scheduler.core.model.pod import Pod
from green_scheduler.core.model.reasons import NotDeferred
from green_scheduler.core.model.requests import Amounts


@dataclass(eq=False, slots=True)
class Entry:
    """One KueueWorkload that has not finished."""

    workload: KueueWorkload
    token: Pod  # stands for it in the queue of rechecks, which follows the owners of pods
    record: KueuePlan | None  # as last decided, which the KueueWorkload may not show yet
    run: KueueRun | None = None  # as of the last review
    demand: Amounts = field(default_factory=dict)  # the quota that it holds, or would
    ends: float = math.inf  # when it is expected to give that back
    wake_at: float = math.inf
    was_held_by_others: bool = False
    # The gate.
    window: Window | None = None  # with no allowance for the time in the queue
    request: DeferralRequest | None = None  # as the planner has it
    plan: Plan | None = None  # from its first review until it holds quota
    is_lifted: bool = False
    has_seen_quota: bool = False  # whether quota has been free for it while only our gate held it
    renew_event_at: float = math.inf
    # The check. Each of these is about the quota that was reserved at `checked_quota`.
    checked_quota: float | None = None
    is_held_by_check: bool = False
    has_passed: bool = False
    steered: Steered | None = None

    @property
    def key(self) -> str:
        return self.workload.metadata.key

    def note(self, record: KueuePlan, lift_at: float | None = None) -> AnnotateWorkload:
        """Takes on a new record, and returns its write. The rescue lifts the gate at `planned-start`."""
        self.record, lift_at = record, record.released or lift_at
        planned = format_time(int(lift_at)) if record.start and lift_at else None
        return AnnotateWorkload(
            self.workload, {names.PLANNED_START: planned, names.KUEUE_PLAN: record.encode()}
        )


def created_at(workload: KueueWorkload) -> float:
    return moment(workload.metadata.creation_timestamp) or 0.0


def is_held_by_others(workload: KueueWorkload) -> bool:
    """Whether it could not join its queue even without our gate."""
    return not workload.spec.active or kueue.without_our_gate(workload.metadata.annotations) is not None


def with_timing(record: KueuePlan, timing: Timing, cluster: str | None) -> KueuePlan:
    saving = timing.saving or ExpectedSaving("", 0.0, 0.0, 0.0)
    return replace(
        record,
        start=None if timing.start is None else round(timing.start),
        latest=None if timing.latest is None else int(timing.latest),
        set_by=str(timing.set_by or ""),
        because=str(timing.because or ""),
        cluster=cluster,
        site=saving.zones,
        grams_per_kwh=round(float(saving.grams_per_kwh), 1),
        saving_percent=round(float(saving.percent), 1),
        saving_grams=float(f"{saving.grams:.3g}"),
    )


def current(record: KueuePlan | None, workload: KueueWorkload, now: float) -> KueuePlan | None:
    """The record as it should be, given that a user or the rescue may have lifted the gate without a note.

    The rescue lifts it at `planned-start`, and it was lifted before the run got quota. So the wait is taken
    to have ended at the earliest of those times and now.

    A worker's copy has the manager's record. That does not count here, as the manager's receipt has the wait.
    """
    if record is None or workload.is_worker_copy:
        return None
    if record.released is not None or workload.has_our_gate:
        return record
    planned = moment(workload.metadata.annotations.get(names.PLANNED_START)) or math.inf
    released = int(min(planned, workload.reserved_at or math.inf, max(now, created_at(workload))))
    if released < planned:
        record = with_timing(record, Timing(NotDeferred.GATE_LIFTED(), released), None)
    return replace(record, released=released)
