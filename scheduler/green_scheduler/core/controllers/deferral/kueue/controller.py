"""Has Kueue's work wait for a cleaner hour without holding quota.

The webhook puts our name in the annotation `admission-gated-by` of a new Job. Kueue copies it to the Job's
KueueWorkload, and leaves that out of its queue for as long as the name is there.

1. The KueueWorkload and its owners become a request. The rules for pods check it, and the planner for pods
   plans it, within the quota of its queue.
2. The plan is written on the KueueWorkload, for a later leader and for the rescue.
3. The gate is lifted in time for the planned start, and the run joins its queue.
4. If the queue has our AdmissionCheck, that holds a run which is early, and may steer it to a zone.
5. The record on the KueueWorkload says how long the run waited for us, and its pods are credited with that.

All of that is done by one *review*, which may be repeated at any time. It comes when the KueueWorkload, one
of its owners or the configuration changes. In between, the gate only follows its plan and the clock. Every
KueueWorkload is reviewed, gated or not, since those that hold quota take room from the plans.
"""

import heapq
import math
from collections.abc import Callable, Iterable
from functools import partial

from green_api.objects.devices import ResourceClaimTemplate
from green_api.objects.kueue import GATED_BY, KueueWorkload
from green_api.objects.meta import OwnerReference
from green_api.objects.others import Lease
from green_api.stored.kueue_plan import KueuePlan
from green_api.stored.learned import Run
from green_api.times import format_time, moment
from green_scheduler.core.cache.faults import cause_of
from green_scheduler.core.cache.run_times import tag_of
from green_scheduler.core.cache.timeline import Holder
from green_scheduler.core.controllers.deferral.controller import DeferralController
from green_scheduler.core.controllers.deferral.eligibility import EligibilityRules
from green_scheduler.core.controllers.deferral.kueue import records
from green_scheduler.core.controllers.deferral.kueue.check import AdmissionCheck
from green_scheduler.core.controllers.deferral.kueue.deadlines import DeadlineGuard
from green_scheduler.core.controllers.deferral.kueue.device_quota import DeviceQuota
from green_scheduler.core.controllers.deferral.kueue.gate import AdmissionGate
from green_scheduler.core.controllers.deferral.kueue.queue_times import QueueTimes
from green_scheduler.core.controllers.deferral.kueue.records import Entry
from green_scheduler.core.controllers.deferral.kueue.requests import KueueRequests
from green_scheduler.core.controllers.deferral.kueue.routes import Routes
from green_scheduler.core.controllers.deferral.rechecks import RecheckQueue
from green_scheduler.core.framework.expected_pods import ExpectedPods
from green_scheduler.core.framework.kueue import KueueRun, KueueRuns, KueueWait
from green_scheduler.core.framework.kueue_index import KueueIndex
from green_scheduler.core.framework.plugin import Controller
from green_scheduler.core.model.decisions import FetchOwner
from green_scheduler.core.model.events import Configured
from green_scheduler.core.model.explain import timing_of
from green_scheduler.core.model.owner import Chain, our_annotations
from green_scheduler.core.model.pod import Pod
from green_scheduler.core.model.reasons import NotDeferred

_WAKEUPS_PER_STEP = 128
_SPARE_TIMERS = 64


class KueueDeferralController(Controller, KueueRuns):
    name = "deferral"

    def setup(self) -> None:
        get = self.framework.get
        self._planner, self._rules = get(DeferralController).planner, get(EligibilityRules)
        self._index, self._requests, self._routes = get(KueueIndex), get(KueueRequests), get(Routes)
        self._gate, self._check, self._queue_times = get(AdmissionGate), get(AdmissionCheck), get(QueueTimes)
        self._guard, self._devices, self._expected = get(DeadlineGuard), get(DeviceQuota), get(ExpectedPods)
        self._rechecks = RecheckQueue(self.framework, woken_with=self._rules.rechecks)
        self._entries: dict[str, Entry] = {}
        self._held: dict[str, Entry] = {}  # by our gate or by our check
        self._timers: list[tuple[float, str]] = []  # a heap, with each entry's key
        self._was_ours = self._index.is_ours
        self._index.on_workload(self._workload_seen)
        self._index.on_setup(lambda: self._review_soon(self._entries.values()))
        self.framework.on(Configured, lambda _: self._review_soon(self._held.values()))
        self.framework.watch(Lease, self._lease_seen)
        self.framework.watch(ResourceClaimTemplate, self._template_seen)

    # What other controllers ask.

    def run_of(self, workload: KueueWorkload, now: float) -> KueueRun | None:
        entry, token = self._entry_of(workload), self._requests.token(workload)
        chain = self.cache.owners.chain(token, now)
        if chain.missing and chain.ask:
            self.framework.decide(FetchOwner(token.namespace, chain.missing))
        known = entry.run if entry else None
        run = known if chain.wait_until else self._requests.run(workload, chain, now)
        if run and (record := self._record_of(workload, now)):
            timing, waited = timing_of(record), record.waited_seconds(workload)
            return run._replace(timing=timing, cluster=record.cluster, waited=waited)
        return run

    def wait_of(
        self, namespace: str, uid: str, owner: OwnerReference | None, workload: str
    ) -> KueueWait | None:
        if not self._index.has_workloads:
            return None
        uids, now = (
            (uid, *(each.uid for each in self.cache.owners.lineage(namespace, owner))),
            self.framework.now,
        )
        found = next(filter(None, map(self._index.of_owner, uids)), None)
        found = found or self._index.workload(f"{namespace}/{workload}")
        if not (found and (record := self._record_of(found, now))):
            return None
        # A tenant may be able to write any record, so the wait is never more than the run really waited.
        lived = (found.status.true_since("Admitted") or now) - records.created_at(found)
        return KueueWait(timing_of(record), max(min(record.waited_seconds(found), lived), 0.0))

    def _entry_of(self, workload: KueueWorkload) -> Entry | None:
        entry = self._entries.get(workload.metadata.key)
        return entry if entry and entry.workload.metadata.uid == workload.metadata.uid else None

    def _record_of(self, workload: KueueWorkload, now: float) -> KueuePlan | None:
        entry = self._entry_of(workload)
        record = entry.record if entry else KueuePlan.of(workload.metadata.annotations)
        return records.current(record, workload, now)

    # Reviews.

    def next_wakeup(self) -> float:
        while self._timers and not self._stands(*self._timers[0]):
            heapq.heappop(self._timers)
        timer, look = self._timers[0][0] if self._timers else math.inf, self._guard.next_wakeup()
        return min(self._rechecks.next_wakeup(), timer, look if self._held else math.inf)

    def step(self, now: float) -> None:
        for token, chain in self._rechecks.take(now):
            entry = self._entries[token.key]
            self._try(entry, partial(self._review, entry, chain, now), now)
        for _ in range(_WAKEUPS_PER_STEP):
            if not (self._timers and self._timers[0][0] <= now):
                break
            if self._stands(*(timer := heapq.heappop(self._timers))):
                entry = self._entries[timer[1]]
                self._try(entry, partial(self._wake, entry, now), now)
        if self._held and self._guard.next_wakeup() <= now:
            for entry in self._guard.endangered(self._held.values(), self._entries.values(), now):
                self._gate.lift(entry, NotDeferred.QUEUE_FILLING(), now)
                self._review_soon([entry])

    def _wake(self, entry: Entry, now: float) -> None:
        """Its time has come, or its plan has changed. Its request has not, so the gate needs no review."""
        entry.wake_at = math.inf
        self._guard.note_change()
        if not entry.is_lifted:
            self._wake_at(entry, self._gate.follow(entry, now))
        if entry.is_lifted:
            self._review_soon([entry])

    def _review(self, entry: Entry, chain: Chain, now: float) -> None:
        workload, again = entry.workload, math.inf
        entry.run = run = self._requests.run(workload, chain, now)
        entry.demand = self._routes.demand(workload)
        self._guard.note_change()
        if workload.is_admitted:
            self._expected.forget(entry.key)
        if self._index.is_ours:
            if not workload.has_our_gate:
                self._gate.is_off(entry, run.request, self._requests.gated_owners(workload, chain), now)
            elif not entry.is_lifted:
                again = self._gate.hold(entry, run.request, now, partial(self._wake_at, entry, -math.inf))
            again = min(again, self._check.answer(entry, run, now))
        self._count_quota(entry, run, now)
        if self._index.is_ours and (again < math.inf or not entry.is_lifted):
            self._held[entry.key] = entry
            self._rechecks.follow(entry.token, chain, run.request.family)
            self._wake_at(entry, again)
        else:
            self._let_go(entry)

    def _try(self, entry: Entry, work: Callable[[], None], now: float) -> None:
        """A KueueWorkload on which the work raises is set free."""
        try:
            work()
        except Exception as error:
            self.framework.faults.report(self.name, entry.key, error)
            self._let_go(entry)
            because = NotDeferred.DEFECT(cause_of(error))
            if self._index.is_ours:
                if entry.workload.has_our_gate and not entry.is_lifted:
                    self._gate.lift(entry, because, now)
                self._check.give_up(entry, because)

    def _count_quota(self, entry: Entry, run: KueueRun, now: float) -> None:
        """Counts the quota that the KueueWorkload holds. Until then, its plan's booking stands for it."""
        workload, status, plan = entry.workload, entry.workload.status, entry.plan
        if plan and entry.is_lifted:
            is_placed = not plan.cluster or status.cluster_name or status.nominated_cluster_names
            if (workload.reserved_at and is_placed) or records.is_held_by_others(workload):
                self._gate.drop_plan(entry)
        if workload.reserved_at is None or entry.plan:
            self._give_back_quota(entry)
        else:
            planned = entry.record.start if entry.record else None
            started = status.true_since("Admitted") or max(now, planned or now)
            # As for pods, a run that began within a tenth of its time must not move the plan that follows it.
            if planned and planned <= started + 1 <= planned + run.seconds / 10 + 1:
                started = planned
            ends = all(each.shape.runs_to_completion for each in run.request.pod_sets)
            entry.ends = started + run.seconds if ends else math.inf
            self._routes.hold(workload, Holder(entry.demand, entry.ends, is_planned=bool(planned)))
            self._planner.room_changed()

    def _give_back_quota(self, entry: Entry) -> None:
        """Others may take the quota in a moment. So it is noted at once who could have had it but for us."""
        if self._routes.give_back(entry.key):
            self._planner.room_changed()
            for each in self._held.values():
                if not each.has_seen_quota and self._routes.has_room(each.workload, each.demand):
                    each.has_seen_quota = True
                    self._wake_at(each, -math.inf)

    def _review_soon(self, entries: Iterable[Entry]) -> None:
        self._rechecks.add(each.token for each in entries)

    def _wake_at(self, entry: Entry, time: float) -> None:
        is_new, entry.wake_at = time != entry.wake_at, time
        if is_new and time < math.inf:
            heapq.heappush(self._timers, (time, entry.key))
            if len(self._timers) > 2 * len(self._entries) + _SPARE_TIMERS:
                self._timers = sorted({each for each in self._timers if self._stands(*each)})

    def _stands(self, time: float, key: str) -> bool:
        return key in self._entries and self._entries[key].wake_at == time

    def _let_go(self, entry: Entry) -> None:
        entry.wake_at = math.inf
        self._held.pop(entry.key, None)
        self._rechecks.discard(entry.token)

    # Following the cluster.

    def _workload_seen(self, key: str, before: KueueWorkload | None, workload: KueueWorkload | None) -> None:
        entry = self._entries.get(key)
        if entry and not (workload and workload.metadata.uid == entry.workload.metadata.uid):
            self._forget(entry)
            entry = before = None
        if workload is None:
            return
        if workload.status.admission and not (before and before.status.admission):
            self._review_soon(self._held.values() if self._devices.learn(workload) else ())
        if (admitted := workload.status.true_since("Admitted")) and not (before and before.is_admitted):
            self._admitted(workload, admitted, entry)
        if workload.is_finished or workload.metadata.deletion_timestamp:
            if entry:
                self._time_run(workload, entry.run)
                self._forget(entry)
            return
        if entry is None:
            record = KueuePlan.of(workload.metadata.annotations)
            entry = self._entries[key] = Entry(workload, self._requests.token(workload), record)
        elif _gist(workload) == _gist(entry.workload):
            entry.workload = workload
            return
        entry.workload, entry.token.owner = workload, self._requests.first_owner(workload)
        entry.was_held_by_others |= records.is_held_by_others(workload)
        self._review_soon([entry])

    def _admitted(self, workload: KueueWorkload, admitted: float, entry: Entry | None) -> None:
        record = self._record_of(workload, admitted)
        if not (entry and entry.was_held_by_others) and self._queue_times.learn(workload, record, admitted):
            self._review_soon(self._held.values())
        if workload.status.cluster_name:  # Its pods are elsewhere, so nothing else shows that it runs.
            self._rules.run_started(workload.metadata.namespace, workload.owner, format_time(admitted))

    def _time_run(self, workload: KueueWorkload, run: KueueRun | None) -> None:
        """A Job and a plain pod are timed as they are without Kueue. Other kinds are timed from admission."""
        status, owner = workload.status, workload.owner
        started, finished = status.true_since("Admitted"), status.condition("Finished")
        if not (run and owner and started and finished and finished.reason == "Succeeded"):
            return
        if (ended := moment(finished.last_transition_time)) and not (
            run.request.has_pods or run.request.owners.job
        ):
            timed = Run(int(ended), max(ended - started, 1.0), tag=tag_of(owner.uid))
            self.cache.run_times.add(run.request.family, timed)
            self._rechecks.wake(run.request.family)

    def pod_changed(self, pod: Pod, before: Pod | None) -> None:
        """A plain pod has the settings of its KueueWorkload."""
        workload = self._index.of_owner(pod.uid) if self._entries and not pod.bound else None
        if workload and (entry := self._entry_of(workload)):
            entry.token.owner = self._requests.first_owner(workload)
            self._review_soon([entry])

    def _template_seen(self, key: str, _: ResourceClaimTemplate | None) -> None:
        """A run's devices count by their ResourceClaimTemplate, which may be made after its Job."""
        namespace = key.partition("/")[0]
        self._review_soon(each for each in self._held.values() if each.token.namespace == namespace)

    def _lease_seen(self, key: str, lease: Lease | None) -> None:
        """Takes over the gates, or leaves them, plans and all, to a new main installation."""
        if self._was_ours != self._index.is_ours:
            self._was_ours = not self._was_ours
            for entry in list(self._entries.values()):
                self._forget(entry)
                self._workload_seen(entry.key, entry.workload, entry.workload)

    def _forget(self, entry: Entry) -> None:
        self._let_go(entry)
        self._gate.drop_plan(entry)
        self._expected.forget(entry.key)
        self._give_back_quota(entry)
        del self._entries[entry.key]


def _gist(workload: KueueWorkload) -> object:
    """What a review reads. Most changes are our own notes coming back, or Kueue's reasons for waiting."""
    metadata, status = workload.metadata, workload.status
    marks = metadata.labels, our_annotations(metadata.annotations), metadata.annotations.get(GATED_BY)
    held = workload.reserved_at and status
    return workload.spec, metadata.owner_references, marks, held
