"""Keeps Kueue going, whatever the gate and the dispatcher decide.

Kueue fails closed: a Workload waits for good behind a gate that nobody lifts, at a check that nobody answers,
or for a dispatcher that nominates nothing. This controller says which Workloads wait for us, and which writes
would free each. `pause`, `release`, the rescue and the uninstall all make those writes.
"""

import math
from collections.abc import Iterator

from green_api import names
from green_api.objects import kueue
from green_api.objects.kueue import AdmissionCheck, KueueWorkload, OtherVersionWorkload
from green_api.times import moment
from green_scheduler.core.framework.kueue_index import KueueIndex
from green_scheduler.core.framework.plugin import Controller
from green_scheduler.core.model.kueue import (
    ActivateCheck,
    AnswerCheck,
    LiftGate,
    Nominate,
    WorkloadEvent,
    WorkloadHold,
)

_PASSED = "Released without a plan"


class KueueController(Controller):
    name = "kueue"

    def setup(self) -> None:
        self._index = self.framework.get(KueueIndex)
        self._inactive: dict[str, AdmissionCheck] = {}  # our checks that have yet to be activated
        self._unreadable: dict[str, OtherVersionWorkload] = {}  # with our gate, which has yet to be lifted
        self.framework.watch(AdmissionCheck, self._check_seen)
        self.framework.watch(OtherVersionWorkload, self._unreadable_seen)

    def next_wakeup(self) -> float:
        return -math.inf if (self._inactive or self._unreadable) and self._index.is_ours else math.inf

    def step(self, now: float) -> None:
        if not self._index.is_ours:
            return
        while self._inactive:
            self.framework.decide(ActivateCheck(self._inactive.popitem()[1]))
        while self._unreadable:
            _, seen = self._unreadable.popitem()
            workload = KueueWorkload(seen.metadata, api_version=seen.api_version)
            note = (
                f"It does not wait for a cleaner hour: this Kueue serves {seen.api_version}, "
                f"and green-scheduler reads only {kueue.API_VERSION}."
            )
            self.framework.decide(LiftGate(workload))
            self.framework.decide(WorkloadEvent(workload, "UnsupportedKueue", note, is_warning=True))

    def holds(self, *, is_last: bool = False) -> Iterator[WorkloadHold]:
        """All that the Workloads wait for from us, or from any dispatcher.

        With `is_last` nobody will dispatch later, so clusters are also nominated for those without quota.
        """
        for workload in self._index.workloads.values() if self._index.is_ours else ():
            if not (workload.is_admitted or workload.metadata.deletion_timestamp):
                yield from self._holds_of(workload, is_last)

    def checked_queues(self) -> dict[str, frozenset[str]]:
        """The ClusterQueues that name AdmissionChecks of ours, with those checks."""
        ours = frozenset(name for name, check in self._index.checks.items() if check.is_ours)
        named = {
            name: ours.intersection(
                rule.name for rule in queue.spec.admission_checks_strategy.admission_checks
            )
            for name, queue in self._index.cluster_queues.items()
        }
        return {name: checks for name, checks in named.items() if checks}

    def _holds_of(self, workload: KueueWorkload, is_last: bool) -> Iterator[WorkloadHold]:
        index, metadata, status = self._index, workload.metadata, workload.status
        planned = moment(metadata.annotations.get(names.PLANNED_START))
        due = max(planned or 0, workload.reserved_at or moment(metadata.creation_timestamp) or 0)
        if workload.has_our_gate:
            yield WorkloadHold(workload, "Gate", due, LiftGate(workload))
        for entry in index.our_pending_checks(workload):
            yield WorkloadHold(workload, "Check", due, AnswerCheck(workload, entry.name, True, _PASSED))
        if not (index.awaits_dispatch(workload) or (is_last and status.admission is None)):
            return
        standing = status.nominated_cluster_names
        everyone = kueue.with_nominated(standing, index.worker_clusters(workload))
        is_dispatcher = self.cache.policies.next_cluster_after is not None
        release = Nominate(workload, everyone) if is_dispatcher and everyone != standing else None
        # Kueue sends a Workload nowhere until its other checks have passed, so no dispatcher is late before.
        is_its_turn = sum(each.state != "Ready" for each in status.admission_checks) == 1
        is_missed = index.awaits_dispatch(workload) and is_its_turn and not standing
        if release or is_missed:
            yield WorkloadHold(workload, "Dispatch", due if is_missed else math.inf, release)

    def _check_seen(self, name: str, check: AdmissionCheck | None) -> None:
        self._inactive.pop(name, None)
        if check and check.is_ours and not check.status.is_true("Active"):
            self._inactive[name] = check

    def _unreadable_seen(self, key: str, workload: OtherVersionWorkload | None) -> None:
        self._unreadable.pop(key, None)
        if workload and kueue.GATE in kueue.gates_in(workload.metadata.annotations):
            self._unreadable[key] = workload
