"""One try at a unit: it is deferred, or placed, or evicts and waits, or is parked with the reason."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

from green_scheduler.core.cache.faults import cause_of
from green_scheduler.core.cache.owners import Owners
from green_scheduler.core.cache.policies import Policies
from green_scheduler.core.controllers.deferral.deferrals import Applicant, Held
from green_scheduler.core.controllers.deferral.timekeeper import DeferralController
from green_scheduler.core.filters.saved_room import ROOM_RETURNED
from green_scheduler.core.filters.turn import NOT_ITS_TURN
from green_scheduler.core.framework.framework import left_row
from green_scheduler.core.framework.reservations import EVICTION_SECONDS
from green_scheduler.core.model.cluster_event import ClusterEvent
from green_scheduler.core.model.decisions import Decision, FetchOwner, Hold, HoldReason, Preempt
from green_scheduler.core.model.pod import Pod
from green_scheduler.core.plugins.backfill.queue import Line
from green_scheduler.core.plugins.node_resources import ROOM_FREED
from green_scheduler.core.scheduling.pending import Waiting
from green_scheduler.core.scheduling.placer import Member, Placer, Plan
from green_scheduler.core.scheduling.queue import QueuedPodGroup, SchedulingQueue
from green_scheduler.core.scheduling.quick_fit import Room

# Unless the backlog finds room for it, a unit rests this long between attempts, and a large gang longer.
_RETRY_SECONDS = 0.5
_RETRY_SECONDS_PER_POD = 0.005

_FAILED = "the scheduler failed on this pod: "


@dataclass
class Attempts:
    queue: SchedulingQueue
    line: Line
    room: Room
    waiting: Waiting
    owners: Owners
    policies: Policies
    placer: Placer
    timekeeper: DeferralController
    decisions: list[Decision]

    def attempt(self, unit: QueuedPodGroup, now: float) -> None:
        pods = list(unit.pods)
        try:
            waits_for_room = self._try(unit, pods, now)
        except Exception as error:
            # Trials have undone themselves on the way here, and no Bind has been decided.
            self.placer.cluster.faults.report("attempt", pods[0].key, error)
            self.waiting.attempt_failed(pods, _FAILED + cause_of(error), now)
            waits_for_room = False
        if not waits_for_room:
            self.line.leave(unit)

    def _try(self, unit: QueuedPodGroup, pods: list[Pod], now: float) -> bool:
        """Returns whether room is all that the unit still waits for."""
        gang = pods[0].gang
        waits = [ClusterEvent(gang)] if gang else []
        if unsupported := next(filter(None, (pod.shape.unsupported for pod in pods)), None):
            self._hold(pods, "Unsupported", unsupported)
            return False
        if defect := next((pod.defect for pod in pods if pod.defect), None):
            self._hold(pods, "SchedulerError", _FAILED + defect)
            return False
        needed = self.placer.quorum.needed(gang, pods) if gang else 1
        if gang and self.waiting.awaits_volumes(gang):
            needed = "the first pods of its gang are waiting for their volumes"
        if isinstance(needed, str):
            self._hold(pods, "WaitingForGang", needed)
            waits += (
                ClusterEvent(pod.owner.uid) for pod in pods if pod.owner
            )  # a Job says which pods are done
            _rest(unit, now)
            self.queue.park(unit, waits)
            return False
        applicants = []
        for pod in pods:
            chain = self.owners.chain(pod, now)
            if chain.missing and chain.ask:
                self.decisions.append(FetchOwner(pod.namespace, chain.missing))
            if chain.missing and chain.wait_until:
                self.queue.park(unit, [ClusterEvent(chain.missing.uid)], until=chain.wait_until)
                return False
            applicants.append(Applicant(pod, chain, self.policies.settings(pod, chain)))
            self.waiting.complain(pod, applicants[-1].settings.complaints)
            waits += (ClusterEvent(owner.uid) for _, owner in chain.owners)
        timing = self.timekeeper.admit(applicants, now)
        if isinstance(timing, Held):
            for pod in pods:
                self.waiting.defer(pod)
            unit.due = timing.latest
            self.queue.park(unit, [timing.until, ClusterEvent(gang)] if gang else [timing.until])
            return False
        unit.due = unit.due if timing and timing.start else math.inf
        members = [Member(pod, settings, chain.missing, timing) for pod, chain, settings in applicants]
        return self._act(unit, members, needed, waits, now)

    def _act(
        self, unit: QueuedPodGroup, members: list[Member], needed: int, waits: list[ClusterEvent], now: float
    ) -> bool:
        turn, leader = self.placer.filters.turn, members[0]
        turn.barred, lifts = self.line.bar(unit, now)
        try:
            plan = self.placer.plan(members, needed, now)
        finally:
            turn.barred = None
        if plan.placed >= needed and not plan.evictions:
            self.waiting.assume(plan.binds, now)  # any pods that it leaves in the unit are tried again
            return False
        if evicts := plan.placed >= needed:
            self._evict(plan, now)
        keeps_nominations = evicts or plan.awaits_victims
        first = next(iter(plan.rejections.values()))
        together = (
            f"the gang needs room for {needed} pods at once, and for one of them " if needed > 1 else ""
        )
        is_barred = NOT_ITS_TURN in first.reasons and not keeps_nominations
        reason: HoldReason = "Queued" if is_barred else "Unschedulable"
        for pod in unit.pods:
            node = self.placer.nominations.node_of(pod) if keeps_nominations else ""
            self.waiting.hold(Hold(pod, reason, together + plan.rejections.get(pod, first).message, node))
            if node:
                waits.append(left_row(self.placer.cluster.row(node)))
        waits += (wait for rejection in plan.rejections.values() for wait in rejection.waits)
        # What helps any member may help the gang, by leaving room for the one that did not fit.
        waits += [ROOM_FREED] if plan.binds else []
        _rest(unit, now)
        if keeps_nominations:
            # Its own stand-ins hold its room, so a test of room would say no.
            wanted = self.room.wanted_by(unit.pods, 0)
            self.queue.reject(unit, waits, wanted, now + EVICTION_SECONDS, has_evicted=evicts)
            return False
        if again := self.timekeeper.fits_nowhere(leader.pod, leader.settings, now):
            waits.append(ROOM_RETURNED)
        if self.policies.order == "Arrival":
            unit.setback = self.timekeeper.setback(leader.pod, leader.settings, now)
        until = min(again or lifts, lifts, self.line.join(unit, leader.settings, needed, now, is_barred))
        wanted = self.room.wanted_by(unit.pods, needed)
        self.queue.reject(unit, waits, wanted, until if until < math.inf else None)
        return True

    def _evict(self, plan: Plan, now: float) -> None:
        nominations, names = self.placer.nominations, self.placer.cluster.names
        for bind in plan.binds:
            nominations.nominate(bind.pod, bind.node)
        for pod, eviction in plan.evictions.items():
            nominations.nominate(pod, names[eviction.row])
            for victim in eviction.victims:
                if nominations.evict(victim, now):
                    self.decisions.append(Preempt(victim, pod, names[eviction.row]))

    def _hold(self, pods: Sequence[Pod], reason: HoldReason, message: str) -> None:
        for pod in pods:
            self.waiting.hold(Hold(pod, reason, message))


def _rest(unit: QueuedPodGroup, now: float) -> None:
    unit.not_before = now + max(_RETRY_SECONDS, _RETRY_SECONDS_PER_POD * len(unit.pods))
