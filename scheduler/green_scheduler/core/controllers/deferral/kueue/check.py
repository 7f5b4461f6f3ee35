"""Answers our AdmissionCheck, which a ClusterQueue may name.

A KueueWorkload holds its quota while a check is Pending, and Kueue may have preempted others for it. So the
check holds only a run that was let into the queue early and got its quota at once, and only for the last
minutes before its planned start. It never answers Retry, which in Kueue 0.19 keeps the quota too.
"""

import math

from msgspec.structs import replace

from green_api.objects.kueue import PodSetUpdate
from green_api.times import format_time
from green_scheduler.core.controllers.deferral.kueue import records
from green_scheduler.core.controllers.deferral.kueue.records import Entry
from green_scheduler.core.controllers.deferral.kueue.requests import KueueRequests
from green_scheduler.core.controllers.deferral.kueue.steering import Steering
from green_scheduler.core.framework.kueue import KueueRun
from green_scheduler.core.framework.kueue_index import KueueIndex
from green_scheduler.core.framework.plugin import Plugin
from green_scheduler.core.model.deferral import Window
from green_scheduler.core.model.kueue import AnswerCheck
from green_scheduler.core.model.reasons import Reason

MAX_HOLD_SECONDS = 600.0


class AdmissionCheck(Plugin):
    def setup(self) -> None:
        get = self.framework.get
        self._index, self._requests, self._steering = get(KueueIndex), get(KueueRequests), get(Steering)

    def answer(self, entry: Entry, run: KueueRun, now: float) -> float:
        """Returns until when the run is held. That is infinity if it is not, and needs no further answer."""
        workload, decide = entry.workload, self.framework.decide
        checks, reserved = self._index.our_pending_checks(workload), workload.reserved_at
        if not checks or reserved != entry.checked_quota:
            entry.checked_quota, entry.is_held_by_check, entry.has_passed = reserved, False, False
        if not checks or reserved is None:
            return math.inf
        if not entry.has_passed and (start := self._held_until(entry, run, reserved, now)):
            entry.is_held_by_check, message = True, f"Waiting until {format_time(start)}, its planned start."
            for check in checks:
                if check.message != message:
                    decide(AnswerCheck(workload, check.name, False, message))
            return start
        if not entry.has_passed:
            entry.has_passed, entry.steered = (
                True,
                self._steering.choose(workload, run.request, run.seconds, now),
            )
            if entry.is_held_by_check and entry.record:
                decide(entry.note(replace(entry.record, check_seconds=int(max(now - reserved, 0)))))
        message, updates = "Passed.", tuple[PodSetUpdate, ...]()
        if to := entry.steered:
            message = (
                f"Sent to zone {to.zone}, which is forecast at {to.grams_per_kwh:.0f} g/kWh and has room."
            )
            updates = tuple(
                PodSetUpdate(each.name, node_selector=to.labels) for each in workload.spec.pod_sets
            )
        for check in checks:
            decide(AnswerCheck(workload, check.name, True, message, updates))
        return math.inf

    def give_up(self, entry: Entry, because: Reason) -> None:
        for check in self._index.our_pending_checks(entry.workload):
            self.framework.decide(AnswerCheck(entry.workload, check.name, True, f"Passed, since {because}."))

    def _held_until(self, entry: Entry, run: KueueRun, reserved: float, now: float) -> float | None:
        """The planned start, if it is near and the run may still wait for it."""
        record = records.current(entry.record, entry.workload, now)
        if (
            not (record and record.start)
            or record.because
            or not now < record.start <= reserved + MAX_HOLD_SECONDS + 1
        ):
            return None
        window = self._requests.window(run.request, now)
        return record.start if isinstance(window, Window) and record.start <= window.latest + 1 else None
