"""Holds the pods that wait for a cleaner hour. This is where pods become requests, and plans become writes.

A pod comes in by one of two ways. One that names this scheduler comes from the scheduling cycle, through
`admit`, and waits in the queue. One that has our scheduling gate, whatever its scheduler, comes through the
queue of rechecks, and waits behind its gate. Either way:

1. `EligibilityRules` checks it. If it may wait, it joins the `DeferredGroup` of its run.
2. The planner gives the group's request a start, and each pod is told that by a `Defer` decision.
3. While it waits it is checked again, whenever something changes that its window depends on.
4. At the start, or as soon as any of its pods may wait no longer, the whole group is released: the queue is
   woken, and each gate is lifted by an `Ungate` decision.
5. The group lasts until its pods have nodes, so that a pod which finds no room does not wait a second time.
"""

import math
from collections.abc import Callable, Collection, Hashable, Sequence
from dataclasses import dataclass, field
from operator import attrgetter
from typing import NamedTuple

from green_api import names
from green_api.objects.kueue import QUEUE_NAME
from green_api.objects.others import Lease
from green_api.times import moment
from green_scheduler.core.cache.faults import cause_of
from green_scheduler.core.controllers.deferral.eligibility import (
    EligibilityRules,
    request_for,
    run_key,
    why_unclear,
)
from green_scheduler.core.controllers.deferral.observer import Observer
from green_scheduler.core.controllers.deferral.options import Plan
from green_scheduler.core.controllers.deferral.planner import Planner
from green_scheduler.core.controllers.deferral.reservations import DeadlineReservations
from green_scheduler.core.controllers.deferral.sites import SiteFinder
from green_scheduler.core.framework import cycle_state
from green_scheduler.core.framework.plugin import Admit, Controller, PostFilter, Wait
from green_scheduler.core.model.consolidation import PoolsConfigured
from green_scheduler.core.model.decisions import Defer, Timing, Undefer, Ungate, Warn
from green_scheduler.core.model.deferral import DeferralRequest, Window
from green_scheduler.core.model.events import Configured, IntensityKnown, ReadingTaken
from green_scheduler.core.model.node import Node
from green_scheduler.core.model.owner import KUEUE_GATE, Chain
from green_scheduler.core.model.pod import PlannedRun, Pod
from green_scheduler.core.model.reasons import NotDeferred, Reason
from green_scheduler.core.model.settings import Settings

_LATEST = attrgetter("latest")


@dataclass(eq=False, slots=True)
class DeferredGroup:
    """The pods that start together: one pod alone, a Job's parallel pods, or a gang."""

    key: Hashable
    plan: Plan
    members: dict[Pod, tuple[DeferralRequest, Window]] = field(default_factory=dict)
    # A group can have thousands of pods, so these two are kept as pods join, and found again only if needed.
    _window: Window | None = None
    _largest: DeferralRequest | None = None

    @property
    def window(self) -> Window:
        """The tightest of its pods' windows."""
        if self._window is None:
            self._window = min((window for _, window in self.members.values()), key=_LATEST)
        return self._window

    def request(self) -> DeferralRequest:
        """The planner counts every pod as the largest, so one pod set stands for them all."""
        if self._largest is None:
            self._largest = max((request for request, _ in self.members.values()), key=_size)
        return self._largest._replace(pod_sets=(self._largest.pod_sets[0]._replace(pods=len(self.members)),))

    def join(self, pod: Pod, request: DeferralRequest, window: Window) -> bool:
        """Adds the pod, or brings it up to date. Returns whether anything changed that a plan depends on."""
        if before := self.members.get(pod):
            old, new = before[0].pod_sets[0], request.pod_sets[0]
            if (before[1], old.shape, old.settings) == (window, new.shape, new.settings):
                return False
            self._window = self._largest = None
        self.members[pod] = request, window
        self._window = self._window and min(self._window, window, key=_LATEST)
        self._largest = self._largest and max(self._largest, request, key=_size)
        return True

    def leave(self, pod: Pod) -> None:
        request, window = self.members.pop(pod)
        if window is self._window:
            self._window = None
        if request is self._largest:
            self._largest = None


def _size(request: DeferralRequest) -> tuple[float, ...]:
    return request.pod_sets[0].size()


class _Waiting(NamedTuple):
    group: DeferredGroup
    latest: float


class DeferralController(Controller, Admit, PostFilter):
    name = "deferral"

    def setup(self) -> None:
        self._rules = self.framework.get(EligibilityRules)
        self._rechecks = self._rules.rechecks
        self._occupancy = occupancy = self.cache.occupancy
        self.sites = SiteFinder(self.framework, occupancy)
        self.planner = Planner(self.framework, occupancy, self.sites)
        self.observer = Observer(self.framework, self.planner)
        # The plans that Kueue's gate has added to the planner, each with a function to call when it has news.
        self.other_plans: dict[Plan, Callable[[], None]] = {}
        self._groups: dict[Hashable, DeferredGroup] = {}  # by run
        self._group_of: dict[Pod, DeferredGroup] = {}
        self._group_with: dict[Plan, DeferredGroup] = {}
        self._reservations = DeadlineReservations(
            self.framework.reservations, occupancy, self.sites, self.energy.bounds, self._window
        )
        # The groups whose request the planner has yet to hear, each with the pods that are new or changed.
        self._changed: dict[DeferredGroup, list[Pod]] = {}
        # The pods that wait, each with the start and the latest start that it was last told.
        self._waiting: dict[Pod, tuple[int, int] | None] = {}
        self._ungated: list[Pod] = []  # the pods whose gate has just gone
        self._is_main = self.cache.installations.is_main
        self.framework.on(Configured, self._configured)
        self._failures = self.cache.pools.failures
        self.framework.on(PoolsConfigured, lambda _: self._sites_changed())
        self.framework.on(IntensityKnown, lambda _: self.planner.forecasts_changed())
        self._speed_drops = self.energy.bounds.speed_drops
        self.framework.on(ReadingTaken, self._reading_taken)
        self.framework.watch(Lease, self._lease_seen)

    @property
    def waiting_count(self) -> int:
        return len(self._waiting)

    def overdue_count(self, now: float) -> int:
        return sum(group.window.latest < now for group in self._group_of.values())

    # The scheduling cycle.

    def admit(self, state: cycle_state.CycleState) -> Wait | None:
        """Keeps the pods pending until their planned start, and then tells the cycle why they start now."""
        queued, first = state.group, state.members[0]
        answer = self._check(state.members, state.now)
        if first.settings.observe and not first.settings.paused:
            answer = self.observer.timing(*first, state.now)
        if isinstance(answer, _Waiting):
            queued.due, released, gang = answer.latest, cycle_state.ClusterEvent(answer.group), first.pod.gang
            return Wait([released, cycle_state.ClusterEvent(gang)] if gang else [released], is_deferred=True)
        if not (answer and answer.start):
            queued.due = math.inf
        state.timing = answer if answer and answer.start else self.observer.inherited(first.pod) or answer
        return None

    def rejected(self, state: cycle_state.CycleState, is_queued: bool) -> float:
        """Looks after a pod that has a latest start and fits nowhere. Returns when to try it again."""
        (pod, _, settings), now = state.members[0], state.now
        again, setback = math.inf, 0.0
        if settings.observe:  # A reservation would hold up other pods.
            self._reservations.forget(pod)
        elif window := self._window(pod) or self._lapsed_window(pod, settings, now):
            if not pod.gang:
                again = self._reservations.review(pod, settings, window, now)
                if pod in self._group_of and self.cache.policies.order == "Arrival":
                    setback = self._reservations.setback(pod, settings, window, now)
            if now < window.latest:  # From its latest start on, no other pod's reservation keeps it out.
                again = min(again, window.latest)
        if again < math.inf:
            state.waits.append(cycle_state.RESERVATION_RELEASED)
        if self.cache.policies.order == "Arrival":
            state.group.setback = setback
        return again

    def forget(self, group: cycle_state.QueuedPodGroup) -> None:
        if isinstance(group.key, Pod):
            self._reservations.release(group.key)

    def _window(self, pod: Pod) -> Window | None:
        return group.window if (group := self._group_of.get(pod)) else None

    def _lapsed_window(self, pod: Pod, settings: Settings, now: float) -> Window | None:
        """The window of a pod whose latest start had passed before this process saw it."""
        if settings.deferral is None:
            return None
        chain = self.cache.owners.chain(pod, now, fetch_missing=False)
        window = self._rules.check(request_for(pod, chain, settings), pod.created)
        return window if isinstance(window, Window) and window.latest <= now else None

    # The controller's own work.

    def next_wakeup(self) -> float:
        if self._ungated or self._changed or self._failures != self.cache.pools.failures:
            return -math.inf
        return min(
            self.planner.next_wakeup(), self._rechecks.next_wakeup(), self.observer.rechecks.next_wakeup()
        )

    def step(self, now: float) -> None:
        if self._failures != self.cache.pools.failures:
            self._failures = self.cache.pools.failures
            self._sites_changed()
        while self._ungated:
            # If the pod still waits, then we did not lift its gate: someone wants it to start.
            if (group := self._group_of.get(pod := self._ungated.pop())) and not group.plan.is_released:
                timing = self._release(group, NotDeferred.GATE_LIFTED(), now)
                self.framework.decide(Ungate(pod.snapshot(), timing))
        for pod, chain in self._rechecks.take(now):
            try:
                self._recheck(pod, chain, now)
            except Exception as error:
                self.framework.faults.report(self.name, pod.key, error)
                self._give_up(pod, NotDeferred.DEFECT(cause_of(error)), now)
        if self._changed:
            self._update_plans()
        self.planner.crowd = len(self._group_of) + len(self.other_plans)
        for plan in self.planner.step(now):
            if tell := self.other_plans.get(plan):
                tell()
            elif plan.is_released:
                self._let_go(self._group_with[plan])
            else:
                self._tell(self._group_with[plan], self._group_with[plan].members)
        self.observer.step(now)

    def _recheck(self, pod: Pod, chain: Chain, now: float) -> None:
        """Checks a pod that has our gate, or that waits and may have a new window."""
        settings = self.cache.policies.settings(pod, chain)
        answer = self._check([cycle_state.Member(pod, chain, settings)], now)
        if isinstance(answer, _Waiting):
            return
        self._rechecks.discard(pod)
        if pod.has_our_gate:
            self._rules.pod_started(pod)
            self.framework.decide(Ungate(pod.snapshot(), None if settings.observe else answer))
        if settings.complaints and not pod.ours:
            self.framework.decide(Warn.of_annotations(pod.snapshot(), settings.complaints))

    def _give_up(self, pod: Pod, because: Reason, now: float) -> None:
        """Releases a pod that could not be checked, and those that start with it."""
        self._rechecks.discard(pod)
        if (group := self._group_of.get(pod)) and not group.plan.is_released:
            self._release(group, because, now)
        elif pod.has_our_gate:
            self.framework.decide(Ungate(pod.snapshot(), Timing(because)))

    # Groups.

    def _check(self, members: Sequence[cycle_state.Member], now: float) -> _Waiting | Timing | None:
        """Has these pods wait together, or says why they start now. None means that nobody asked them to."""
        pod, chain, settings = members[0]
        group = self._group_of.get(pod) or (self._groups.get(run_key(pod, chain)) if self._groups else None)
        if group is None and not any(each.settings.deferral for each in members):
            return Timing(because) if (because := why_unclear(pod.shape, chain, settings)) else None
        if group and group.plan.is_released:
            return group.plan.timing
        answers = []
        for member in members:
            if isinstance(answer := self._rules.check_pod(member, now), Reason):
                return self._release(group, answer, now) if group else Timing(answer)
            answers.append(answer)
        if group is None:
            group = DeferredGroup(run_key(pod, chain), self.planner.add(*answers[0]))
            self._groups[group.key] = self._group_with[group.plan] = group
        for member, answer in zip(members, answers, strict=True):
            self._join(group, member, *answer)
        # An earlier process may have planned the pod. A start before its creation was copied from another.
        if group.plan.timing is None and (planned := pod.planned_start) and pod.created <= planned:
            self.planner.adopt(group.plan, planned)
            if planned <= now:
                return self._release(group, None, now)
        return _Waiting(group, min(window.latest for _, window in answers))

    def _join(
        self, group: DeferredGroup, member: cycle_state.Member, request: DeferralRequest, window: Window
    ) -> None:
        pod = member.pod
        if self._group_of.get(pod, group) is not group:
            self._leave(pod)
        if pod not in self._group_of:
            self._group_of[pod], self._waiting[pod] = group, None
        self._rechecks.follow(pod, member.chain)
        # The planner has the request of a group's first pod already.
        if group.join(pod, request, window) and group.plan.pod_set is not request.pod_sets[0]:
            self._changed.setdefault(group, []).append(pod)

    def _leave(self, pod: Pod) -> Timing | None:
        """The pod has a node, or is gone. Returns its group's timing."""
        self._rechecks.discard(pod)
        if (group := self._group_of.pop(pod, None)) is None:
            return None
        self._waiting.pop(pod, None)
        pod.plan = pod.plan if pod.bound else None
        group.leave(pod)
        if not group.members:
            del self._groups[group.key], self._group_with[group.plan]
            self._changed.pop(group, None)
            self.planner.remove(group.plan)
        elif not group.plan.is_released:
            self._changed.setdefault(group, [])
        return group.plan.timing

    def _update_plans(self) -> None:
        """Gives the planner each changed group's request. If its plan stands, the new pods are told that."""
        changed, self._changed = self._changed, {}
        for group, pods in changed.items():
            if not self.planner.update(group.plan, group.request(), group.window):
                self._tell(group, [pod for pod in pods if pod in group.members])

    def _tell(self, group: DeferredGroup, pods: Collection[Pod]) -> None:
        """Each `Defer` costs writes, so a pod is told only what it does not know."""
        if (timing := group.plan.timing) is None:
            return
        self._share_plan(group, pods, timing.start, group.plan.zone)
        news = int(timing.start or 0), int(timing.latest or 0)
        for pod in pods:
            if (before := self._waiting[pod]) != news:
                self._waiting[pod] = news
                is_first = before is None and not pod.shown_deferred
                is_known = before is None and pod.shown_deferred and pod.planned_start == news[0]
                self.framework.decide(Defer(pod.snapshot(), timing, is_first, is_known))

    def _share_plan(
        self, group: DeferredGroup, pods: Collection[Pod], start: float | None, zone: str | None
    ) -> None:
        """Other controllers see the plan at once, so that nodes are woken for it."""
        if pods:
            seconds, first = group.plan.pod_set.settings.runtime, next(iter(pods))
            run = PlannedRun(start or self.framework.now, group.plan.window.latest, seconds, zone)
            for pod in pods:
                pod.plan = run
            self.framework.notify(Controller.pod_planned, first.key, first)

    def _release(self, group: DeferredGroup, because: Reason | None, now: float) -> Timing:
        timing = self.planner.release(group.plan, because, now)
        self._let_go(group)
        return timing

    def _let_go(self, group: DeferredGroup) -> None:
        """Starts the pods of a group whose plan has been released."""
        self._changed.pop(group, None)
        self.framework.announce([cycle_state.ClusterEvent(group)])
        if timing := group.plan.timing:
            self._share_plan(group, group.members, timing.start, timing.zone)
        for pod in group.members:
            self._waiting.pop(pod, None)
            self._rechecks.discard(pod)
            self._rules.pod_started(pod)
            if pod.has_our_gate:
                self.framework.decide(Ungate(pod.snapshot(), group.plan.timing))

    # Following the cluster.

    def pod_changed(self, pod: Pod, before: Pod | None) -> None:
        self.planner.room_changed()
        if before is None and pod.observable and (self.framework.has_stepped or not pod.bound):
            self.observer.pod_arrived(pod)
        elif before and pod.observable and KUEUE_GATE in before.gates and KUEUE_GATE not in pod.gates:
            self.observer.pod_admitted(pod)
        if pod.bound:
            if not (before and before.bound):
                self._pod_bound(pod)
        elif pod.terminating:
            self._reservations.forget(pod)
            self._leave(pod)
        elif pod.has_our_gate:
            self._rechecks.add([pod])
        elif before and before.has_our_gate:
            self._rechecks.discard(pod)
            self._ungated.append(pod)
        if pod.shown_deferred and _has_stopped_waiting(pod, before):
            self.framework.decide(Undefer(pod.snapshot()))

    def pod_status_changed(self, pod: Pod) -> None:
        if pod.shown_deferred and _has_stopped_waiting(pod, pod):
            self.framework.decide(Undefer(pod.snapshot()))

    def pod_gone(self, pod: Pod) -> None:
        self.planner.room_changed()
        self._leave(pod)
        self.observer.pod_gone(pod)
        self._reservations.forget(pod)
        self._occupancy.forget(pod)

    def owner_changed(self, uid: str) -> None:
        self.observer.rechecks.wake(uid)

    def node_changed(self, row: int, node: Node | None) -> None:
        self.planner.nodes_changed()

    def _pod_bound(self, pod: Pod) -> None:
        """Tells the timeline when to expect the end of a batch pod that is ours, our gate's or Kueue's."""
        timing = self._leave(pod)
        self.observer.pod_bound(pod)
        self._reservations.forget(pod)
        if pod.shape.runs_to_completion and (pod.ours or timing or pod.planned_start or self._is_queued(pod)):
            timing = timing or self.observer.inherited(pod)
            now, planned = self.framework.now, (timing and timing.start) or pod.planned_start
            started = moment(pod.started) or max(now, pod.created)
            runtime = self.cache.settings_of(pod, now).runtime / self.energy.bounds.speed(pod.row)
            # Plans have one run follow another exactly. So a pod that started within a tenth of its run time
            # counts as having started on time, or the moments that a Binding takes would move the next plan.
            if planned and planned <= started + 1 <= planned + runtime / 10 + 1:
                started = planned
            pod.expected_end = started + runtime
            self._occupancy.expect(pod, pod.expected_end, bool(planned))
            self.cache.pools.end_changed(pod)

    def _is_queued(self, pod: Pod) -> bool:
        """Whether it is Kueue's. That goes by labels, since its KueueWorkload may be seen after it."""
        if pod.kueue_workload or QUEUE_NAME in pod.labels:
            return True
        chain = self.cache.owners.chain(pod, self.framework.now, fetch_missing=False)
        return any(owner.is_queued for _, owner in chain.owners)

    def _sites_changed(self) -> None:
        self.sites.forget()
        self.planner.forecasts_changed()

    def _configured(self, _: Configured) -> None:
        self._sites_changed()
        self._rechecks.add(self._waiting)
        self.observer.policies_changed()

    def _reading_taken(self, _: ReadingTaken) -> None:
        """On a node that has become slower, a deadline needs an earlier start."""
        if self._speed_drops != self.energy.bounds.speed_drops:
            self._speed_drops = self.energy.bounds.speed_drops
            self._rechecks.add(self._waiting)

    def _lease_seen(self, key: str, lease: Lease | None) -> None:
        """Takes over the gated pods, or leaves them, plans and all, to a new main installation."""
        if self._is_main == self.cache.installations.is_main:
            return
        self._is_main = not self._is_main
        for pod in self.cache.pods.values():
            if pod.has_our_gate:
                self.pod_changed(pod, pod)
            elif names.DEFER_GATE in pod.gates:
                self._leave(pod)


def _has_stopped_waiting(pod: Pod, before: Pod | None) -> bool:
    """Whether a status that says CarbonDeferred is both out of date and ours to clear."""
    if names.DEFER_GATE in pod.gates:
        return False
    if pod.ours:
        return pod.bound or bool(pod.gates)
    # Another installation defers its own pods without a gate, and its Bindings leave this annotation.
    may_be_anothers = names.CPUS in pod.annotations if pod.bound else not pod.gates
    return bool(before and before.has_our_gate) or (pod.serves_gate and not may_be_anothers)
