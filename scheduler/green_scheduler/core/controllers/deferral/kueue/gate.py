"""Keeps a plan for each KueueWorkload that has our admission gate, and lifts the gate in time for it.

A plan's start is the time at which Kueue should admit the run. So the gate is lifted before the start, by as
long as the queue usually takes. If the quota is free then, there is nothing to queue for, and the gate stays.
If the queue has our AdmissionCheck, which holds a run that is early, the gate is lifted sooner still.
"""

import math
from collections.abc import Callable

from msgspec.structs import replace

from green_api import names
from green_api.kueue_jobs import lift_command
from green_api.objects.kueue import KueueWorkload
from green_api.stored.kueue_plan import KueuePlan
from green_api.times import moment
from green_scheduler.core.controllers.deferral.controller import DeferralController
from green_scheduler.core.controllers.deferral.kueue import records
from green_scheduler.core.controllers.deferral.kueue.check import MAX_HOLD_SECONDS
from green_scheduler.core.controllers.deferral.kueue.queue_times import QueueTimes
from green_scheduler.core.controllers.deferral.kueue.records import Entry
from green_scheduler.core.controllers.deferral.kueue.requests import KueueRequests
from green_scheduler.core.controllers.deferral.kueue.routes import Routes
from green_scheduler.core.controllers.deferral.kueue.steering import Steering
from green_scheduler.core.controllers.deferral.options import Plan
from green_scheduler.core.framework.expected_pods import ExpectedPods
from green_scheduler.core.framework.kueue_index import KueueIndex
from green_scheduler.core.framework.plugin import Plugin
from green_scheduler.core.model import explain
from green_scheduler.core.model.decisions import Timing
from green_scheduler.core.model.deferral import DeferralRequest, Window
from green_scheduler.core.model.kueue import LiftGate, WorkloadEvent
from green_scheduler.core.model.pod import PlannedRun
from green_scheduler.core.model.reasons import Common, NotDeferred, Reason

RELEASED, NOT_DEFERRED, INADMISSIBLE = "CarbonReleased", "CarbonNotDeferred", "Inadmissible"

# While a gate stays only because the quota is free, the quota is looked at this often.
_LOOK_SECONDS = 30.0
# The API server keeps an event for an hour, and a Job may wait for many. An earlier leader's event is of
# unknown age, so it is renewed sooner.
_RENEW_SECONDS = 50 * 60
_RENEW_INHERITED_SECONDS = 5 * 60
# A KueueWorkload that is older when we first see it is not told why it has no gate.
_NEW_SECONDS = 60.0
# With these reasons for not waiting, the planner has still chosen the best cluster that has room.
_PLACED = (
    NotDeferred.NO_CLEANER_START,
    NotDeferred.BEST_START_IS_NOW,
    NotDeferred.FEW_PERCENT,
    NotDeferred.FEW_GRAMS,
    NotDeferred.SMALL_DROP,
    NotDeferred.BELOW_THRESHOLD,
)


class AdmissionGate(Plugin):
    def setup(self) -> None:
        get = self.framework.get
        self._planner, self._listeners = get(DeferralController).planner, get(DeferralController).other_plans
        self._index, self._requests, self._routes = get(KueueIndex), get(KueueRequests), get(Routes)
        self._queue_times, self._steering, self._expected = get(QueueTimes), get(Steering), get(ExpectedPods)

    def hold(self, entry: Entry, request: DeferralRequest, now: float, on_news: Callable[[], None]) -> float:
        """Gives the planner a gated KueueWorkload's request, or lifts its gate. Returns as `follow` does.

        `on_news` is called whenever the planner has changed the plan.
        """
        workload, record, plan = entry.workload, entry.record, entry.plan
        if (record and record.released is not None) or (plan and plan.is_released):
            return self.lift(entry, None, now)
        window = NotDeferred.GATE_IGNORED() if workload.reserved_at else self._requests.window(request, now)
        if isinstance(window, Reason):
            return self.lift(entry, window, now)
        if (latest := self._queue_times.of(workload, now).latest_start(window)) <= now:
            return self.lift(entry, NotDeferred.QUEUE_TIME(), now)
        entry.window = window
        self._listeners[self._plan(entry, request, window._replace(latest=latest), now)] = on_news
        return self.follow(entry, now)

    def follow(self, entry: Entry, now: float) -> float:
        """Records the plan, and lifts the gate if that is due. Returns when to call this again."""
        workload, plan, window = entry.workload, entry.plan, entry.window
        if plan and plan.is_released:
            return self.lift(entry, None, now)
        if not (plan and window and plan.timing and plan.start) or self._planner.is_changing(plan):
            return math.inf
        if_taken, if_free = self._lift_times(workload, plan.start, window, now)
        timing = plan.timing._replace(latest=window.latest)
        has_room = self._routes.has_room(workload, entry.demand)
        entry.has_seen_quota = not records.is_held_by_others(workload) and (
            entry.has_seen_quota or has_room is not False
        )
        self._record(entry, timing, plan.cluster, if_taken, now)
        if entry.request and not (plan.route.clusters or records.is_held_by_others(workload)):
            run = PlannedRun(plan.start, plan.window.latest, window.seconds, plan.zone)
            self._expected.expect(entry.key, entry.request, run)
        else:
            self._expected.forget(entry.key)
        if if_free <= now or (if_taken <= now and not has_room):
            return self.lift(entry, None, now)
        if entry.renew_event_at <= now:
            entry.renew_event_at = now + _RENEW_SECONDS
            note = f"{explain.waiting_until(timing)} To queue it now: {lift_command(workload)}"
            self.framework.decide(WorkloadEvent(workload, names.DEFERRED, note))
            # Kueue says only that the run is gated, so a mistyped queue would come to light hours later.
            if why := self._routes.why_inadmissible(workload):
                note = f"As things stand, Kueue will not admit it after its wait, since {why}."
                self.framework.decide(WorkloadEvent(workload, INADMISSIBLE, note, is_warning=True))
        return min(if_taken if now < if_taken else now + _LOOK_SECONDS, if_free, entry.renew_event_at)

    def lift(self, entry: Entry, because: Reason | None, now: float) -> float:
        """Ends the wait, as planned or else for that reason. Returns infinity, as nothing is left to do."""
        workload, record, plan = entry.workload, entry.record or KueuePlan(), entry.plan
        entry.is_lifted = True
        if record.released is not None:  # An earlier leader was about to do this.
            self.framework.decide(LiftGate(workload))
            return math.inf
        if plan:
            timing = self._planner.release(plan, because, now)
            is_remote = plan.route.clusters and timing.because == NotDeferred.NO_ZONE()
            because = NotDeferred.NO_WORKER_ZONE() if is_remote else timing.because
            record = record if record.start else records.with_timing(record, timing, plan.cluster)
        if because:
            self._expected.forget(entry.key)
        if because and not (record.start and record.start <= now):
            # Work that found no room, or may not wait, goes wherever the dispatcher then finds best.
            cluster = plan.cluster if plan and because.code in _PLACED else None
            record = records.with_timing(record, Timing(because, record.start and now), cluster)
        self.framework.decide(entry.note(replace(record, released=int(now))))
        self.framework.decide(LiftGate(workload))
        note = _lifted(explain.timing_of(record), now)
        self.framework.decide(WorkloadEvent(workload, RELEASED if record.start else NOT_DEFERRED, note))
        return math.inf

    def is_off(self, entry: Entry, request: DeferralRequest, gated_owners: list[bool], now: float) -> None:
        """The KueueWorkload never had our gate, or someone has lifted it."""
        workload, decide = entry.workload, self.framework.decide
        if not entry.is_lifted:
            entry.is_lifted = True
            self._expected.forget(entry.key)
            if entry.plan:
                self._planner.release(entry.plan, NotDeferred.GATE_LIFTED(), now)
            if record := records.current(entry.record, workload, now):
                if record != entry.record:
                    decide(entry.note(record))
            elif because := self._why_ungated(workload, request, gated_owners, now):
                decide(
                    entry.note(KueuePlan(because=str(because), released=int(records.created_at(workload))))
                )
                is_fault = because.code in (NotDeferred.GATE_IGNORED, NotDeferred.INVALID_ANNOTATION)
                decide(WorkloadEvent(workload, NOT_DEFERRED, explain.started(Timing(because)), is_fault))
        # Kueue would try to copy an owner's gate back, and fail on that for ever instead of starting the run.
        if any(gated_owners):
            decide(LiftGate(workload))

    def drop_plan(self, entry: Entry) -> None:
        if plan := entry.plan:
            self._planner.remove(plan)
            del self._listeners[plan]
            entry.plan = None

    def _plan(self, entry: Entry, request: DeferralRequest, window: Window, now: float) -> Plan:
        entry.request = request = self._steering.for_planner(entry.workload, request)
        route = self._routes.route(entry.workload, request, entry.demand)
        if entry.plan:
            self._planner.update(entry.plan, request, window)
            if not route.is_same(entry.plan.route):
                self._planner.reroute(entry.plan, route)
            return entry.plan
        entry.plan = self._planner.add(request, window, route)
        if entry.record and entry.record.start and entry.record.start >= window.submitted:
            self._planner.adopt(entry.plan, entry.record.start)
            entry.renew_event_at = now + _RENEW_INHERITED_SECONDS
            entry.has_seen_quota = entry.record.held_since is not None
        return entry.plan

    def _lift_times(
        self, workload: KueueWorkload, start: float, window: Window, now: float
    ) -> tuple[float, float]:
        """When to lift the gate if the quota is taken then, and when if it is free."""
        time, most = self._queue_times.of(workload, now), window.span / 2
        lead = time.usual
        if self._index.has_our_check(workload):
            lead = max(lead, min(time.longest, MAX_HOLD_SECONDS))
        return start - min(lead, most), start - min(time.for_checks, most)

    def _record(self, entry: Entry, timing: Timing, cluster: str | None, lift_at: float, now: float) -> None:
        """Writes the plan if it has changed. The forecast for one and the same start is not worth a write."""
        before = entry.record or KueuePlan(held_since=int(records.created_at(entry.workload)))
        held_since = (before.held_since or int(now)) if entry.has_seen_quota else None
        after = replace(records.with_timing(before, timing, cluster), held_since=held_since)
        noted = moment(entry.workload.metadata.annotations.get(names.PLANNED_START))
        has_moved = noted is not None and abs(noted - lift_at) > _LOOK_SECONDS
        if (before.start, before.cluster) != (after.start, after.cluster):
            entry.renew_event_at = now
        elif (before.latest, before.held_since) == (after.latest, after.held_since) and not has_moved:
            return
        self.framework.decide(entry.note(after, lift_at))

    def _why_ungated(
        self, workload: KueueWorkload, request: DeferralRequest, gated_owners: list[bool], now: float
    ) -> Reason | None:
        """Why a new KueueWorkload that asked to wait has no gate. The webhook cannot say so itself."""
        if workload.is_worker_copy:
            return None
        if gated_owners and all(gated_owners):
            return NotDeferred.GATE_IGNORED()
        labels = self.cache.pod_counts.namespace_labels.get(workload.metadata.namespace, {})
        created = records.created_at(workload)
        if labels.get(names.DEFER_GATE) != "enabled" or now > created + _NEW_SECONDS:
            return None
        answer = self._requests.window(request._replace(has_started=False), created)
        if isinstance(answer, Window):
            return NotDeferred.NO_ADMISSION_GATE()
        return None if answer.code in (NotDeferred.NOT_ASKED, Common.OBSERVING, Common.PAUSED) else answer


def _lifted(timing: Timing, now: float) -> str:
    if timing.because or timing.start is None or timing.start <= now + 1:
        return f"{explain.started(timing)} It now joins its queue."
    minutes = max(round((timing.start - now) / 60), 1)
    return f"It joins its queue {minutes} min before its planned start, as admission takes time."
