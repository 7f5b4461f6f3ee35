"""The scheduling cycle: one attempt at one group of pods from the queue.

1. Admit. A plugin may keep the group pending: its gang is incomplete, or a cleaner hour is coming.
2. Place. Filter and Score choose a node for each pod. If one fits nowhere, preemption looks for pods of
   lower priority to evict. This only makes a plan: each change to the cache is undone again.
3. If enough of the pods have nodes, they are assumed there: Reserve and PreBind run, and each gets its Bind.
4. If they will have nodes once the victims have left, the nodes are nominated, and the victims evicted.
5. Otherwise the pods are told why, PostFilter runs, and the group waits for an event that could help it.
"""

from green_scheduler.core.cache.faults import cause_of
from green_scheduler.core.framework.cycle_state import ROOM_FREED, CycleState, QueuedPodGroup, pod_left
from green_scheduler.core.framework.plugin import Plugin, Wait
from green_scheduler.core.model.decisions import EVICTION_SECONDS, HoldReason
from green_scheduler.core.model.pod import Pod
from green_scheduler.core.model.reasons import Pending, Reason
from green_scheduler.core.scheduling.pending import PendingPods
from green_scheduler.core.scheduling.placer import Placer, Plan
from green_scheduler.core.scheduling.preemption import Evictions
from green_scheduler.core.scheduling.queue import SchedulingQueue

# An error counts only on a node that the pod could otherwise have. No event says that the node has filled up.
_ERROR_RETRY_SECONDS = 60.0


class SchedulingCycle(Plugin):
    def setup(self) -> None:
        self._queue = self.framework.get(SchedulingQueue)
        self._pending = self.framework.get(PendingPods)
        self._placer = self.framework.get(Placer)
        self._evictions = self.framework.get(Evictions)

    def step(self, now: float, budget: int) -> None:
        """Attempts up to `budget` groups."""
        for _ in range(budget):
            if (group := self._queue.pop(now)) is None:
                break
            self.attempt(group, now)

    def attempt(self, group: QueuedPodGroup, now: float) -> None:
        pods = list(group.pods)
        try:
            fits_nowhere = self._run(CycleState(now, group))
        except Exception as error:
            # Each trial has undone itself on the way here, and no Bind has been decided.
            self.framework.faults.report("attempt", pods[0].key, error)
            self._pending.attempt_failed(pods, Pending.DEFECT(cause_of(error)), now)
            fits_nowhere = False
        if not fits_nowhere:
            self.framework.forget(group)

    def _run(self, state: CycleState) -> bool:
        """Returns whether the group fits nowhere. After any other outcome, PostFilter plugins forget it."""
        wait = self.framework.admit(state)
        for pod, _, settings in state.members:
            self._pending.warn_of_annotations(pod, settings.complaints)
        if wait is not None:
            self._not_admitted(state.group, wait)
            return False
        state.blocked = self.framework.reservations.blocking(state)
        plan = self._placer.plan(state)
        if plan.seated >= state.needed and not plan.evictions:
            self._pending.assume(state, plan.placements)  # the rest of a gang, if any, is tried again
        elif plan.seated >= state.needed:
            self._preempt(state, plan)
            self._wait_for_victims(state, plan)
        elif plan.victims_are_leaving:
            self._wait_for_victims(state, plan)
        elif error := next((each.reason for each in plan.rejections.values() if each.is_error), None):
            self._fail(state, plan, error)
        else:
            self._reject(state, plan)
            return True
        return False

    def _not_admitted(self, group: QueuedPodGroup, wait: Wait) -> None:
        for pod in group.pods:
            if wait.hold:
                self._pending.keep_pending(pod, *wait.hold)
            elif wait.is_deferred:
                self._pending.defer(pod)
        self._queue.park(group, wait.events, wait.until)

    def _preempt(self, state: CycleState, plan: Plan) -> None:
        """Nominates a node for each of the plan's pods, and evicts the victims."""
        reservations, names = self.framework.reservations, self.cluster.names
        for placement in plan.placements:
            reservations.nominate(placement.member.pod, names[placement.ranking.row])
        for pod, eviction in plan.evictions.items():
            reservations.nominate(pod, names[eviction.row])
            self._evictions.evict(eviction, pod, state.now)
        self._queue.note_eviction()

    def _wait_for_victims(self, state: CycleState, plan: Plan) -> None:
        for pod in state.group.pods:
            node = self.framework.reservations.nominated_node(pod)
            self._pending.keep_pending(pod, "Unschedulable", _why(state, plan, pod), nominated=node)
            if node:
                state.waits.append(pod_left(self.cluster.row(node)))
        # The group's own stand-ins fill its room, so the queue must not ask for more before it tries again.
        self._requeue(state, plan, needed=0, until=state.now + EVICTION_SECONDS)

    def _reject(self, state: CycleState, plan: Plan) -> None:
        is_queued = next(iter(plan.rejections.values())).is_queued
        reason: HoldReason = "Queued" if is_queued else "Unschedulable"
        for pod in state.group.pods:
            self._pending.keep_pending(pod, reason, _why(state, plan, pod))
        until = min([self.framework.post_filter(state, is_queued), *(each.until for each in state.blocked)])
        self._requeue(state, plan, needed=state.needed, until=min(until, state.retry_at))

    def _fail(self, state: CycleState, plan: Plan, error: Reason) -> None:
        """A filter met an error. More room would not help, so PostFilter holds none for the group."""
        for pod in state.group.pods:
            self._pending.keep_pending(pod, "SchedulerError", error)
        self._requeue(state, plan, needed=0, until=state.now + _ERROR_RETRY_SECONDS)

    def _requeue(self, state: CycleState, plan: Plan, *, needed: int, until: float) -> None:
        waits = state.waits + [wait for each in plan.rejections.values() for wait in each.waits]
        if plan.placements:
            # Room anywhere may help a gang: a member could go there, and leave its place to the one that
            # did not fit.
            waits.append(ROOM_FREED)
        state.group.back_off(state.now)
        self._queue.reject(state.group, waits, needed, until)


def _why(state: CycleState, plan: Plan, pod: Pod) -> Reason:
    """The pod's own rejection, or else that of the first member of its gang that did not fit."""
    reason = (plan.rejections.get(pod) or next(iter(plan.rejections.values()))).reason
    return Pending.GANG_DOES_NOT_FIT(state.needed, reason) if state.needed > 1 else reason
