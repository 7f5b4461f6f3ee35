"""Tells the parts of deferral what has happened, and gives each its turn."""

import math

from green_api import names
from green_api.objects import pod as api
from green_api.objects.lease import Lease
from green_api.objects.others import EndedPod, Namespace, ResourceQuota, Service
from green_api.objects.workload import Workload
from green_api.times import moment
from green_scheduler.core.cache.faults import cause_of
from green_scheduler.core.cache.occupancy import Occupancy
from green_scheduler.core.controllers.deferral import dependents
from green_scheduler.core.controllers.deferral.agenda import RecheckQueue
from green_scheduler.core.controllers.deferral.deferrals import Deferrals, Held
from green_scheduler.core.controllers.deferral.dependents import Dependent, Dependents
from green_scheduler.core.controllers.deferral.leave import DeferralEligibility
from green_scheduler.core.controllers.deferral.observer import Observer
from green_scheduler.core.controllers.deferral.progress import Progress
from green_scheduler.core.controllers.deferral.quotas import Quotas
from green_scheduler.core.controllers.deferral.reservations import DeadlineReservations
from green_scheduler.core.controllers.deferral.ungated import UngatedPods
from green_scheduler.core.controllers.deferral.venues import SiteFinder
from green_scheduler.core.controllers.deferral.windows import Window, Windows, run_of
from green_scheduler.core.framework.cluster_events import RESERVATION_RELEASED, ClusterEvent
from green_scheduler.core.framework.cycle_state import CycleState, Member
from green_scheduler.core.framework.framework import Framework
from green_scheduler.core.framework.plugin import Admit, Controller, PostFilter, Wait
from green_scheduler.core.model import events
from green_scheduler.core.model.decisions import FetchOwner, Undefer, Ungate, Warn
from green_scheduler.core.model.node import Node
from green_scheduler.core.model.owner import Chain, Owner
from green_scheduler.core.model.pod import Pod
from green_scheduler.core.model.reasons import NotDeferred, Reason
from green_scheduler.core.model.settings import Settings
from green_scheduler.core.model.shape import Shapes
from green_scheduler.core.scheduling.gangs import Gangs
from green_scheduler.core.scheduling.placer import Placer


class DeferralController(Controller, Admit, PostFilter):
    name = "deferral"

    def __init__(self, framework: Framework) -> None:
        super().__init__(framework)
        cache, decide, placer = self.cache, framework.decide, framework.get(Placer)
        owners, run_times, policies = cache.owners, cache.run_times, cache.policies
        self._owners = owners
        self._policies = policies
        self._decide = decide
        self._faults = framework.faults
        self._gangs = framework.get(Gangs).placed
        self._is_main = cache.installations.is_main
        self._run_times, self._runs_noted = run_times, 0
        self._lifted: list[Pod] = []  # pods whose gate has just gone
        self._quotas = Quotas()
        self._progress = Progress(owners, run_times)
        self._dependents = Dependents(cache.services, run_times, self._progress.has_begun)
        self._occupancy = Occupancy(self.cluster, cache.capacity)
        self._venues = SiteFinder(framework, self._occupancy)
        self._agenda = RecheckQueue(owners, decide)
        self._windows = windows = Windows(cache.services, self._quotas, self._dependents, run_times)
        self.deferrals = Deferrals(
            windows,
            self.energy.zones,
            self._occupancy,
            self._venues,
            self._faults,
            self._agenda,
            self._has_begun,
            self._begin,
            framework.announce,
            decide,
        )
        self.revisions = self.deferrals.revisions
        self._reservations = DeadlineReservations(
            framework.reservations, self._occupancy, self._venues, self.deferrals.latest_start
        )
        self._observer = Observer(
            windows, self.revisions, policies, placer, RecheckQueue(owners, decide), decide
        )
        self._ungated = UngatedPods(windows, policies, self.cluster, RecheckQueue(owners, decide), decide)
        self._agendas = self._agenda, self._observer.agenda, self._ungated.agenda
        framework.on(events.Configured, lambda _: self.configured())
        framework.on(events.IntensityKnown, lambda _: self.revisions.outdate())
        framework.watch(Lease, self._lease_seen)
        framework.watch(Namespace, self._ungated.set_namespace)
        framework.watch(Service, lambda key, _: self.deferrals.reconsider(key.partition("/")[0]))
        framework.watch(ResourceQuota, self.set_quota)
        framework.watch(EndedPod, self.pod_ended)

    def admit(self, state: CycleState) -> Wait | None:
        """Keeps the pods pending until their planned start, and then tells the cycle why they start now."""
        group, first = state.group, state.members[0]
        timing = self.deferrals.admit(state.members, state.now)
        if first.settings.observe and not first.settings.paused:
            timing = self._observer.timing(*first, state.now)
        if isinstance(timing, Held):
            group.due, gang = timing.latest, first.pod.gang
            return Wait([timing.until, ClusterEvent(gang)] if gang else [timing.until], is_deferred=True)
        if not (timing and timing.start):
            group.due = math.inf
        state.timing = timing
        return None

    def rejected(self, state: CycleState, is_queued: bool) -> float:
        """Saves room for a large pod whose latest start comes near."""
        pod, _, settings = state.members[0]
        if again := self.fits_nowhere(pod, settings, state.now):
            state.waits.append(RESERVATION_RELEASED)
        if self._policies.order == "Arrival":
            state.group.setback = self.setback(pod, settings, state.now)
        return again or math.inf

    def eligibility(self, seen: api.Pod, now: float) -> DeferralEligibility:
        """It changes no plan, and the pod need not exist yet. A pod that we fail on may not wait."""
        try:
            pod = Pod.of(seen, Shapes().of(seen), seen.spec.scheduler_name == self.cache.installations.name)
            chain = self._owners.chain(pod, now)
            wish = self.deferrals.wish(Member(pod, chain, self._policies.settings(pod, chain)), now)
            return DeferralEligibility(
                latest=None if isinstance(wish, Reason) else wish.window.latest,
                planned=pod.planned_start if pod.created <= (pod.planned_start or 0) else None,
                run=run_of(pod, chain),
                is_final=chain.wait_until is None,
                fetch=FetchOwner(pod.namespace, chain.missing) if chain.missing and chain.ask else None,
            )
        except Exception as error:
            self._faults.report("deferral", seen.metadata.key, error)
            return DeferralEligibility(None, None, run=seen.metadata.key, is_final=True, fetch=None)

    def node_changed(self, row: int, node: Node | None) -> None:
        self.revisions.unsettle()

    def _lease_seen(self, key: str, lease: Lease | None) -> None:
        """Takes over the gated pods, or leaves them, plans and all, to a new main installation."""
        if self._is_main == self.cache.installations.is_main:
            return
        self._is_main = not self._is_main
        for pod in self.cache.pods.values():
            if pod.has_our_gate:
                self.pod_changed(pod, pod)
            elif names.DEFER_GATE in pod.gates:
                self.deferrals.leave(pod)

    def pod_status_changed(self, pod: Pod) -> None:
        self._note_status(pod, pod)

    def _note_status(self, pod: Pod, before: Pod | None) -> None:
        if pod.started:
            self._begin(pod, pod.started)
        if pod.shown_deferred and _has_stopped_waiting(pod, before):
            self._decide(Undefer(pod.snapshot()))

    def fits_nowhere(self, pod: Pod, settings: Settings, now: float) -> float | None:
        """Returns when to try it again, if it has a latest start."""
        if settings.observe:  # saved room would hold up other pods
            self._reservations.leave(pod)
            return None
        if (window := self.deferrals.window_of(pod) or self._lapsed_window(pod, settings, now)) is None:
            return None
        again = None if pod.gang else self._reservations.review(pod, settings, window, now)
        # From its latest start on, no saved room is barred to it.
        return min(again or math.inf, window.latest) if now < window.latest else again

    def setback(self, pod: Pod, settings: Settings, now: float) -> float:
        """After `fits_nowhere`: how much younger it counts in the queue."""
        window = None if pod.gang or settings.observe else self.deferrals.window_of(pod)
        return self._reservations.setback(pod, settings, window, now) if window else 0.0

    def step(self, now: float) -> None:
        while self._lifted:
            self.deferrals.ungated(self._lifted.pop(), now)
        for pod, chain in self._agenda.take(now):
            try:
                self._judge(pod, chain, now)
            except Exception as error:
                self._faults.report("deferral", pod.key, error)
                self.deferrals.give_up(pod, NotDeferred.DEFECT(cause_of(error)), now)
        self.revisions.step(now)
        self._observer.step(now)
        self._ungated.step(now)

    def next_wakeup(self) -> float:
        if self._lifted:
            return -math.inf
        return min(self.revisions.next_wakeup(), *(agenda.next_wakeup() for agenda in self._agendas))

    def pod_changed(self, pod: Pod, before: Pod | None) -> None:
        self._set_dependent(pod.namespace, dependents.name_of("pod", pod.name), dependents.from_pod(pod))
        if before is None and pod.observable and (self.framework.has_stepped or not pod.bound):
            self._observer.arrived(pod)
            self._ungated.arrived(pod, pod.owner is not None and self._progress.has_begun(pod.owner.uid))
        if pod.bound:
            if not (before and before.bound):
                self._pod_bound(pod)
        elif pod.terminating:
            self._reservations.leave(pod)
            self.deferrals.leave(pod)
        elif pod.has_our_gate:
            self._agenda.add([pod])
        elif before and before.has_our_gate:
            self._agenda.discard(pod)
            self._lifted.append(pod)
        self._note_status(pod, before)

    def pod_gone(self, pod: Pod) -> None:
        self._set_dependent(pod.namespace, dependents.name_of("pod", pod.name), None)
        self.deferrals.leave(pod)
        self._observer.gone(pod)
        self._ungated.gone(pod)
        self._reservations.leave(pod)
        self._progress.pod_gone(pod)
        self._occupancy.forget(pod)

    def pod_ended(self, key: str, pod: EndedPod | None) -> None:
        if pod and pod.status.start_time:
            metadata = pod.metadata
            self._begun(
                metadata.namespace,
                self._progress.begin(metadata.namespace, metadata.controller, pod.status.start_time),
            )
            self._progress.pod_ended(pod)
            self._note_new_run()

    def workload_seen(
        self, kind: str, key: str, workload: Workload | None, before: Owner | None, after: Owner | None
    ) -> None:
        namespace, _, name = key.partition("/")
        dependent = dependents.from_workload(kind, workload, after) if workload and after else None
        self._set_dependent(namespace, dependents.name_of(kind, name), dependent)
        if before and not (after and after.uid == before.uid):
            self._progress.forget(before.uid)
        if workload and after and after != before:
            self._begun(namespace, self._progress.owner_changed(kind, workload, after))
            self._note_new_run()

    def owner_changed(self, uid: str) -> None:
        for agenda in self._agendas:
            agenda.news_of(uid)

    def set_quota(self, key: str, quota: ResourceQuota | None) -> None:
        if self._quotas.set(key, quota):
            self.deferrals.reconsider(key.partition("/")[0])

    def configured(self) -> None:
        self._venues.forget()
        self.revisions.outdate()
        self.deferrals.reconsider()
        self._observer.policies_changed()

    def _judge(self, pod: Pod, chain: Chain, now: float) -> None:
        """For a pod that has our gate, or that waits and may have news."""
        settings = self._policies.settings(pod, chain)
        verdict = self.deferrals.admit([Member(pod, chain, settings)], now)
        if not isinstance(verdict, Held):
            self._agenda.discard(pod)
            if pod.has_our_gate:
                self._begin(pod)
                self._decide(Ungate(pod.snapshot(), None if settings.observe else verdict))
            if settings.complaints and not pod.ours:
                self._decide(Warn.of_annotations(pod.snapshot(), settings.complaints))

    def _lapsed_window(self, pod: Pod, settings: Settings, now: float) -> Window | None:
        """One that ended before we started."""
        if settings.deferral is None:
            return None
        chain = self._owners.chain(pod, now, fetch_missing=False)
        window = self._windows.of(pod, chain, settings, pod.created)
        return window if isinstance(window, Window) and window.latest <= now else None

    def _pod_bound(self, pod: Pod) -> None:
        timing = self.deferrals.leave(pod)
        self._observer.bound(pod)
        self._reservations.leave(pod)
        self._begin(pod, pod.started)
        if pod.shape.runs_to_completion and (pod.ours or timing or pod.planned_start):
            planned = (timing and timing.start) or pod.planned_start
            # The plan has one wave follow another exactly, whatever moments a Binding takes.
            since = moment(pod.started) or max(self.framework.now, pod.created)
            runtime = self._policies.settings(
                pod, self._owners.chain(pod, self.framework.now, fetch_missing=False)
            ).runtime
            on_time = planned is not None and planned <= since + 1 <= planned + runtime / 10 + 1
            self._occupancy.expect(pod, (planned if planned and on_time else since) + runtime, bool(planned))

    def _has_begun(self, pod: Pod, chain: Chain) -> bool:
        progress = self._progress
        return (
            pod.gang in self._gangs
            or any(progress.has_begun(each.uid) for each in chain.run.references)
            or progress.has_gang_begun(pod)
        )

    def _begin(self, pod: Pod, started: str | None = None) -> None:
        self._progress.begin_gang(pod)
        self._begun(pod.namespace, self._progress.begin(pod.namespace, pod.owner, started))

    def _begun(self, namespace: str, uids: list[str]) -> None:
        for uid in uids:
            self._agenda.news_of(uid)
            if self._dependents.is_dependent(uid):
                self.deferrals.reconsider(namespace)

    def _note_new_run(self) -> None:
        if self._runs_noted != self._run_times.changes:
            self._runs_noted = self._run_times.changes
            self._agenda.news_of(self._run_times.latest_family)

    def _set_dependent(self, namespace: str, name: str, dependent: Dependent | None) -> None:
        if self._dependents.set(namespace, name, dependent):
            self.deferrals.reconsider(namespace)


def _has_stopped_waiting(pod: Pod, before: Pod | None) -> bool:
    """Whether a status that says CarbonDeferred is both out of date and ours to clear."""
    if names.DEFER_GATE in pod.gates:
        return False
    if pod.ours:
        return pod.bound or bool(pod.gates)
    # Another installation defers its own pods without a gate, and its Bindings leave this annotation.
    may_be_anothers = names.CPUS in pod.annotations if pod.bound else not pod.gates
    return bool(before and before.has_our_gate) or (pod.serves_gate and not may_be_anothers)
