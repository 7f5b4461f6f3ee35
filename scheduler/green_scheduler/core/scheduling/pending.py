"""Our pods, from when they appear until they are seen to have a node."""

import math
from collections.abc import Hashable, Sequence
from dataclasses import dataclass

from green_scheduler.core.cache.cluster import Cluster
from green_scheduler.core.framework.framework import Filters
from green_scheduler.core.framework.reservations import Nominations
from green_scheduler.core.model.cluster_event import ClusterEvent
from green_scheduler.core.model.decisions import Bind, Decision, Hold, HoldReason, Warn
from green_scheduler.core.model.pod import NOWHERE, Gang, Pod
from green_scheduler.core.plugins.volumes.provisioning import Provisioning
from green_scheduler.core.scheduling.queue import QueuedPodGroup, SchedulingQueue

_FIRST_BACKOFF_SECONDS = 0.25
_MAX_BACKOFF_SECONDS = 10.0
_MAX_FAULT_BACKOFF_SECONDS = 60.0


@dataclass(slots=True)
class _State:
    gated: bool = False
    blocked: bool = False  # whether the API server would refuse its Binding
    unit: QueuedPodGroup | None = None
    last_hold: Hold | None = None
    complaints: tuple[str, ...] = ()
    bind: Bind | None = None
    assumed_at: float = -math.inf
    retry_at: float = -math.inf
    backoff: float = _FIRST_BACKOFF_SECONDS
    fault_backoff: float = 0.0


class Waiting:
    """A pod here is in a unit of the queue or assumed in a row, unless it is gated, blocked or leaving."""

    def __init__(
        self,
        cluster: Cluster,
        filters: Filters,
        queue: SchedulingQueue,
        nominations: Nominations,
        provisioning: Provisioning,
        decisions: list[Decision],
    ) -> None:
        self._cluster = cluster
        self._filters = filters
        self._queue = queue
        self._nominations = nominations
        self._provisioning = provisioning
        self._decisions = decisions
        self._states: dict[Pod, _State] = {}
        self._units: dict[Hashable, QueuedPodGroup] = {}
        self._keeping_room: dict[Gang, set[Pod]] = {}  # the blocked members of each gang

    def __len__(self) -> int:
        return len(self._states)

    def count_held(self, reason: HoldReason) -> int:
        return sum(state.last_hold.reason == reason for state in self._states.values() if state.last_hold)

    def seen(self, pod: Pod, *, gated: bool, changed: bool) -> None:
        state = self._states.setdefault(pod, _State())
        if changed or gated != state.gated:
            state.gated = gated
            if node := self._nominations.node_of(pod):
                self._nominations.nominate(pod, node)  # its stand-in must change with it
            if pod.row == NOWHERE:
                self._requeue(pod)
            elif pod.terminating:
                self.release(pod, None)

    def end(self, pod: Pod) -> Bind | None:
        """The pod is bound, or gone. Returns our Bind for it, if we had one under way."""
        if pod not in self._states:
            return None
        self._dequeue(pod)
        self._nominations.clear(pod)
        self._forget_kept_room(pod)
        for companion in self._provisioning.abandon(pod):
            self.release(companion, None)
        if pod.gang and not pod.bound:
            self._queue.announce([ClusterEvent(pod.gang)])
        return self._states.pop(pod).bind

    def _requeue(self, pod: Pod, not_before: float = -math.inf) -> None:
        state, key = self._states[pod], pod.gang or pod
        if state.gated or pod.terminating or (state.unit and state.unit.key != key):
            self._dequeue(pod)
            self._nominations.clear(pod)
        if not (state.gated or state.blocked or pod.terminating):
            state.unit = unit = self._units.get(key) or self._units.setdefault(key, QueuedPodGroup(key))
            unit.pods[pod] = None
            unit.not_before = max(unit.not_before, not_before)
            self._queue.push(unit)

    def _dequeue(self, pod: Pod) -> None:
        state = self._states[pod]
        if unit := state.unit:
            state.unit = None
            del unit.pods[pod]
            if unit.pods:
                self._queue.push(unit)
            else:
                self._queue.remove(unit)
                del self._units[unit.key]

    def assume(self, binds: Sequence[Bind], now: float) -> None:
        """Charge the pods to their nodes before any Binding is sent. Only an event undoes this."""
        for bind in binds:
            pod, state = bind.pod, self._states[bind.pod]
            self._dequeue(pod)
            pod.cpus, pod.claim_plans = bind.cpus, bind.claim_plans
            self._cluster.place(pod, bind.ranking.row)
            self._nominations.clear(pod)
            state.bind, state.assumed_at, state.last_hold = bind, now, None
            self._queue.announce(self._filters.joined(pod))
        if any(bind.claim_plans for bind in binds):
            self._decisions += self._provisioning.start(tuple(binds), now)
        else:
            self._decisions += binds

    def settle_volumes(self, now: float) -> None:
        for wait, failure in self._provisioning.settle(now):
            if failure is None:
                self._decisions += wait.binds
                self._queue.announce([ClusterEvent(wait.gang)])
            else:
                for bind in wait.binds:
                    self.release(bind.pod, failure)

    def awaits_volumes(self, gang: Gang) -> bool:
        return gang in self._provisioning.gangs

    def bind_failed(self, pod: Pod, failure: str | None, *, is_blocked: bool = False) -> None:
        """The rest of a gang may be bound by now, so its pod keeps its room.

        For a pod that is blocked already, this only brings the reason up to date.
        """
        state = self._states[pod]
        if state.blocked and failure:
            self.hold(Hold(pod, "SchedulerError", failure), keeps_room=True)
        if pod.row == NOWHERE:
            return
        bind, state.blocked = state.bind, is_blocked
        keeps_room = pod.gang and not self.awaits_volumes(pod.gang) and not pod.terminating
        self.release(pod, failure)
        if bind and keeps_room:
            self._nominations.nominate(pod, bind.node)
        if pod.gang and is_blocked:
            self._keeping_room.setdefault(pod.gang, set()).add(pod)
        self.left_node(pod)

    def left_node(self, pod: Pod) -> None:
        """A block can last for days, so a gang keeps no room for it unless some member is on a node."""
        if pod.gang and not self._queue.has_begun(pod.gang):
            for member in self._keeping_room.pop(pod.gang, ()):
                self._nominations.clear(member)

    def unblock(self, pod: Pod) -> None:
        state = self._states[pod]
        if state.blocked:
            state.blocked = False
            self._forget_kept_room(pod)
            self._requeue(pod, not_before=state.retry_at)

    def _forget_kept_room(self, pod: Pod) -> None:
        if pod.gang and (members := self._keeping_room.get(pod.gang)):
            members.discard(pod)
            if not members:
                del self._keeping_room[pod.gang]

    def release(self, pod: Pod, failure: str | None) -> None:
        """Give back an assumed pod's room, and try the pod again, ever more slowly."""
        if (row := pod.row) == NOWHERE:
            return
        companions, state = self._provisioning.abandon(pod), self._states[pod]
        self._cluster.remove(pod)
        self._queue.announce(self._filters.freed(pod, row))
        pod.cpus, pod.claim_plans, state.bind = "", (), None
        if failure and not pod.terminating:
            self.hold(Hold(pod, "SchedulerError", failure))
        state.retry_at = state.assumed_at + state.backoff
        self._requeue(pod, not_before=state.retry_at)
        state.backoff = min(state.backoff * 2, _MAX_BACKOFF_SECONDS)
        for companion in companions:
            self.release(companion, failure)

    def attempt_failed(self, pods: Sequence[Pod], message: str, now: float) -> None:
        """The attempt on these pods raised. They give back what they got, and are tried ever more slowly."""
        for pod in pods:
            state = self._states[pod]
            self.release(pod, None)
            pod.cpus, pod.claim_plans = "", ()
            self.hold(Hold(pod, "SchedulerError", message))
            state.fault_backoff = min(state.fault_backoff * 2 or 1, _MAX_FAULT_BACKOFF_SECONDS)
            self._requeue(pod, not_before=now + state.fault_backoff)

    def hold(self, hold: Hold, *, keeps_room: bool = False) -> None:
        """Say why the pod waits, unless that is no news."""
        state = self._states[hold.pod]
        if not (hold.nominated or keeps_room):
            self._nominations.clear(hold.pod)
        if hold != state.last_hold:
            state.last_hold = hold
            self._decisions.append(hold)

    def defer(self, pod: Pod) -> None:
        self._nominations.clear(pod)
        self._states[pod].last_hold = None

    def complain(self, pod: Pod, complaints: tuple[str, ...]) -> None:
        state = self._states[pod]
        if complaints and complaints != state.complaints:
            self._decisions.append(Warn.of_annotations(pod, complaints))
        state.complaints = complaints
