"""Tells the parts of deferral what has happened, and gives each its turn."""

import math
from collections.abc import Sequence

from green_api.objects.others import EndedPod, Namespace, ResourceQuota, Service
from green_api.objects.workload import Workload
from green_api.times import moment
from green_scheduler.core.cache.faults import cause_of
from green_scheduler.core.cache.occupancy import Occupancy
from green_scheduler.core.cache.owners import Owners
from green_scheduler.core.cache.policies import Policies
from green_scheduler.core.cache.run_times import RunTimes
from green_scheduler.core.cache.services import Services
from green_scheduler.core.controllers.deferral import dependents
from green_scheduler.core.controllers.deferral.agenda import RecheckQueue
from green_scheduler.core.controllers.deferral.deferrals import Applicant, Deferrals, Held
from green_scheduler.core.controllers.deferral.dependents import Dependent, Dependents
from green_scheduler.core.controllers.deferral.observer import Observer
from green_scheduler.core.controllers.deferral.progress import Progress
from green_scheduler.core.controllers.deferral.quotas import Quotas
from green_scheduler.core.controllers.deferral.reservations import Reservations
from green_scheduler.core.controllers.deferral.ungated import UngatedPods
from green_scheduler.core.controllers.deferral.venues import SiteFinder
from green_scheduler.core.controllers.deferral.windows import Window, Windows
from green_scheduler.core.model.cluster_event import ClusterEvent
from green_scheduler.core.model.decisions import Decision, Ungate, Warn
from green_scheduler.core.model.owner import Chain
from green_scheduler.core.model.placement import Timing
from green_scheduler.core.model.pod import Pod
from green_scheduler.core.model.settings import Settings
from green_scheduler.core.scheduling.placer import Placer
from green_scheduler.core.scheduling.queue import SchedulingQueue


class DeferralController:
    def __init__(
        self,
        placer: Placer,
        owners: Owners,
        policies: Policies,
        services: Services,
        run_times: RunTimes,
        queue: SchedulingQueue,
        decisions: list[Decision],
    ) -> None:
        self._now = -math.inf  # of the last step
        self._owners = owners
        self._policies = policies
        self._services = services
        self._queue = queue
        self._decisions = decisions
        self._faults = placer.cluster.faults
        self._gangs = placer.quorum.placed
        self._run_times, self._runs_noted = run_times, 0
        self._lifted: list[Pod] = []  # pods whose gate has just gone
        self._quotas = Quotas()
        self._progress = Progress(owners, run_times)
        self._dependents = Dependents(services, run_times, self._progress.has_begun)
        self._occupancy = Occupancy(placer.cluster, placer.filters.resources)
        self._venues = SiteFinder(placer.cluster, placer.filters, placer.ranker, self._occupancy)
        self._agenda = RecheckQueue(owners, decisions)
        self._saved_room = placer.filters.saved_room
        self._reservations = Reservations(self._saved_room, self._occupancy, self._venues, queue)
        self._windows = windows = Windows(services, self._quotas, self._dependents, run_times)
        self.deferrals = Deferrals(
            windows,
            placer.ranker.zones,
            self._occupancy,
            self._venues,
            self._faults,
            self._agenda,
            self._has_begun,
            self._begin,
            queue,
            decisions,
        )
        self.revisions = self.deferrals.revisions
        self._saved_room.latest_start = self.deferrals.latest_start
        self._observer = Observer(
            windows, self.revisions, policies, placer, RecheckQueue(owners, decisions), decisions
        )
        self._ungated = UngatedPods(
            windows, policies, placer.cluster, RecheckQueue(owners, decisions), decisions
        )
        self._agendas = self._agenda, self._observer.agenda, self._ungated.agenda

    def admit(self, applicants: Sequence[Applicant], now: float) -> Held | Timing | None:
        """Whether these of our own pods may have nodes now."""
        verdict = self.deferrals.admit(applicants, now)
        settings = applicants[0].settings
        return (
            self._observer.timing(*applicants[0], now)
            if settings.observe and not settings.paused
            else verdict
        )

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
        self._now = self._saved_room.now = now
        while self._lifted:
            self.deferrals.ungated(self._lifted.pop(), now)
        for pod, chain in self._agenda.take(now):
            try:
                self._judge(pod, chain, now)
            except Exception as error:
                self._faults.report("deferral", pod.key, error)
                self.deferrals.give_up(pod, f"planning it failed ({cause_of(error)})", now)
        self.revisions.step(now)
        self._observer.step(now)
        self._ungated.step(now)

    def next_wakeup(self) -> float:
        if self._lifted:
            return -math.inf
        return min(self.revisions.next_wakeup(), *(agenda.next_wakeup() for agenda in self._agendas))

    def pod_changed(self, pod: Pod, before: Pod | None) -> None:
        self._set_dependent(pod.namespace, dependents.name_of("pod", pod.name), dependents.from_pod(pod))
        if before is None and pod.observable and (self._now > -math.inf or not pod.bound):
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

    def pod_started(self, pod: Pod) -> None:
        self._begin(pod, pod.started)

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

    def workload_seen(self, kind: str, key: str, workload: Workload | None) -> None:
        namespace, _, name = key.partition("/")
        before, owner = self._owners.watched(kind, key, workload)
        dependent = dependents.from_workload(kind, workload, owner) if workload and owner else None
        self._set_dependent(namespace, dependents.name_of(kind, name), dependent)
        if before and not (owner and owner.uid == before.uid):
            self._progress.forget(before.uid)
        if workload and owner and owner != before:
            self._begun(namespace, self._progress.owner_changed(kind, workload, owner))
            self._note_new_run()
            self.owner_changed(owner.uid)

    def owner_changed(self, uid: str) -> None:
        self._queue.announce([ClusterEvent(uid)])
        for agenda in self._agendas:
            agenda.news_of(uid)

    def set_namespace(self, name: str, namespace: Namespace | None) -> None:
        self._ungated.set_namespace(name, namespace)

    def set_service(self, key: str, service: Service | None) -> None:
        self._services.set(key, service)
        self.deferrals.reconsider(key.partition("/")[0])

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
        verdict = self.deferrals.admit([Applicant(pod, chain, settings)], now)
        if not isinstance(verdict, Held):
            self._agenda.discard(pod)
            if pod.has_our_gate:
                self._begin(pod)
                self._decisions.append(Ungate(pod, None if settings.observe else verdict))
            if settings.complaints and not pod.ours:
                self._decisions.append(Warn.of_annotations(pod, settings.complaints))

    def _lapsed_window(self, pod: Pod, settings: Settings, now: float) -> Window | None:
        """One that ended before we started."""
        if settings.patience is None:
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
            since = moment(pod.started) or max(self._now, pod.created)
            runtime = self._policies.settings(
                pod, self._owners.chain(pod, self._now, fetch_missing=False)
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
