"""The scheduler's brain: events go in, decisions come out, and the caller says what time it is."""

import math
from collections.abc import Callable, Iterable
from typing import Any, assert_never

from green_api import names
from green_api.objects import others, storage
from green_api.objects.lease import Lease
from green_api.objects.node import Node as SeenNode
from green_api.objects.pod import Pod as SeenPod
from green_api.readings import Reading
from green_api.times import moment
from green_scheduler.core.cache.cluster import Cluster
from green_scheduler.core.cache.disruption_budgets import Budgets
from green_scheduler.core.cache.faults import Controller
from green_scheduler.core.cache.owners import Owners
from green_scheduler.core.cache.pod_counts import PodCountIndex
from green_scheduler.core.cache.policies import Policies
from green_scheduler.core.cache.run_times import RunTimes
from green_scheduler.core.cache.services import Services
from green_scheduler.core.controllers.accounting.accountant import Accountant
from green_scheduler.core.controllers.accounting.openings import Openings
from green_scheduler.core.controllers.accounting.plants import Plants
from green_scheduler.core.controllers.deferral.deferrals import Applicant
from green_scheduler.core.controllers.deferral.leave import DeferralEligibility
from green_scheduler.core.controllers.deferral.timekeeper import DeferralController
from green_scheduler.core.controllers.deferral.windows import run_of
from green_scheduler.core.controllers.pinning import PinUpkeep
from green_scheduler.core.controllers.scaling.scalers import Scalers
from green_scheduler.core.controllers.scaling.serving import DependentsIndex
from green_scheduler.core.controllers.scaling.sites import Sites
from green_scheduler.core.framework.filtering import NODE_CHANGED
from green_scheduler.core.framework.framework import Filters
from green_scheduler.core.framework.reservations import Nominations
from green_scheduler.core.model import events
from green_scheduler.core.model.cluster_event import ClusterEvent
from green_scheduler.core.model.decisions import Decision, FetchOwner, Rejected
from green_scheduler.core.model.installations import Installations
from green_scheduler.core.model.node import Node
from green_scheduler.core.model.pod import Gang, Pod
from green_scheduler.core.model.settings import Settings
from green_scheduler.core.model.shape import Shapes
from green_scheduler.core.plugins.backfill.queue import Line
from green_scheduler.core.plugins.backfill.run_limits import RunLimits
from green_scheduler.core.plugins.cpu_pinning import Pins
from green_scheduler.core.plugins.volumes.limits import Attachments
from green_scheduler.core.plugins.volumes.provisioning import Provisioning
from green_scheduler.core.plugins.volumes.storage import Storage
from green_scheduler.core.scheduling.backlog import Backlog
from green_scheduler.core.scheduling.cycle import Attempts
from green_scheduler.core.scheduling.gangs import Quorum
from green_scheduler.core.scheduling.orders import Orders, Shares
from green_scheduler.core.scheduling.pending import Waiting
from green_scheduler.core.scheduling.placer import Placer
from green_scheduler.core.scheduling.pod_cache import KubeletRejections, Roster
from green_scheduler.core.scheduling.queue import SchedulingQueue
from green_scheduler.core.scheduling.quick_fit import Room
from green_scheduler.core.scheduling.ranking import Ranker

# Takes an object's key and the object, or None if it is gone. Returns what that changed for waiting pods.
_Keeper = Callable[[str, Any], Iterable[ClusterEvent] | None]


class Engine:
    """The same events in the same order always give the same decisions."""

    def __init__(
        self,
        scheduler_name: str = names.SCHEDULER_NAME,
        namespace: str = names.NAMESPACE,
        *,
        keeps_books: bool = True,
    ) -> None:
        self._decisions: list[Decision] = []
        self._has_stepped = False
        self._scheduler_name = scheduler_name
        self.installations = Installations(scheduler_name, namespace)
        self._owners = Owners()
        self._rejections = KubeletRejections()
        self.cluster = cluster = Cluster()
        self._faults = faults = cluster.faults
        self._budget = 0
        self.run_times = RunTimes()
        self.policies = Policies(namespace, self.run_times)
        pod_counts, store, budgets = PodCountIndex(cluster), Storage(cluster), Budgets()
        attachments, services = Attachments(store), Services()
        self._quorum = quorum = Quorum(cluster, self._owners)
        self._provisioning = provisioning = Provisioning(store)
        self.filters = filters = Filters(pod_counts, store, attachments)
        self._limits = limits = RunLimits(filters.resources, self._owners, self.run_times)
        room = Room(filters, has_nominees=lambda: bool(nominations))
        orders = Orders(limits, Shares(cluster))
        self._queue = queue = SchedulingQueue(quorum.placed.__contains__, orders, Backlog(room))
        self._line = Line(filters, limits, self.policies, queue)
        self.ranker = Ranker(pod_counts, filters.spread, services)
        nominations = Nominations(cluster, filters, queue)
        placer = Placer(cluster, filters, self.ranker, Pins(cluster), quorum, nominations, budgets)
        self._pins = pins = PinUpkeep(placer.pins, self._settings_of, self._decisions, self.policies)
        self.waiting = Waiting(cluster, filters, queue, nominations, provisioning, self._decisions)
        self.timekeeper = timekeeper = DeferralController(
            placer, self._owners, self.policies, services, self.run_times, queue, self._decisions
        )
        openings = Openings(self._owners, self.policies)
        plants = Plants(cluster, self.ranker.curves, self.ranker.zones)
        self.accountant = accountant = Accountant(
            plants, openings, self._decisions, scheduler_name, keeps_books
        )
        self.roster = Roster(
            self.installations,
            cluster,
            filters,
            queue,
            self.waiting,
            nominations,
            timekeeper,
            pins,
            accountant,
            self._decisions,
        )
        self._attempts = Attempts(
            queue,
            self._line,
            room,
            self.waiting,
            self._owners,
            self.policies,
            placer,
            timekeeper,
            self._decisions,
        )
        sites, dependents = Sites(pod_counts, self.ranker.zones), DependentsIndex(cluster, services)
        self._scalers = Scalers(sites, dependents, accountant, self.policies, self._decisions)
        self._controllers = (
            Controller("volumes", self.waiting.settle_volumes, provisioning.next_deadline, faults),
            Controller("deferral", timekeeper.step, timekeeper.next_wakeup, faults),
            Controller("accounting", accountant.step, accountant.next_wakeup, faults),
            Controller("scaling", self._scale, self._next_scaling, faults),
            Controller("queue", self._schedule, queue.next_wakeup, faults),
        )
        self._keepers: dict[type, list[_Keeper]] = {
            Lease: [self._set_lease],
            others.Namespace: [pod_counts.set_namespace, openings.set_namespace, timekeeper.set_namespace],
            others.Service: [timekeeper.set_service],
            others.ResourceQuota: [timekeeper.set_quota],
            others.PodDisruptionBudget: [budgets.set, dependents.set_budget],
            others.PodGroup: [lambda key, group: quorum.set_group(Gang("scheduler-plugins", key), group)],
            others.VolcanoPodGroup: [lambda key, group: quorum.set_group(Gang("Volcano", key), group)],
            others.EndedPod: [self._ours_ended, timekeeper.pod_ended, accountant.pod_ended],
            storage.PersistentVolumeClaim: [
                store.set_claim,
                attachments.claim_changed,
                provisioning.claim_changed,
            ],
            storage.PersistentVolume: [
                store.set_volume,
                attachments.volume_changed,
                provisioning.volume_changed,
            ],
            storage.StorageClass: [store.set_class, attachments.class_changed],
            storage.CSIDriver: [store.set_driver],
            storage.CSIStorageCapacity: [store.set_capacity],
            storage.CSINode: [attachments.set_limits],
            storage.VolumeAttachment: [attachments.set_attachment],
        }

    def apply(self, event: events.Event) -> None:
        """It never raises. A fault comes out of the next step, as a decision."""
        try:
            self._apply(event)
        except Exception as error:
            self._faults.report("event", _key_of(event), error)

    def _apply(self, event: events.Event) -> None:  # noqa: C901
        match event:
            case SeenPod():
                self.roster.seen(event)
            case events.PodGone(key):
                self.roster.gone(key)
            case SeenNode():
                self._set_node(event.metadata.name, event)
            case events.NodeGone(name):
                self._set_node(name, None)
            case events.ObjectSeen(model, key, item):
                for keep in self._keepers[model]:
                    with self._faults.contained("event", key):
                        self._queue.announce(keep(key, item) or ())
            case events.WorkloadSeen(kind, key, workload):
                self.timekeeper.workload_seen(kind, key, workload)
            case events.OwnerFetched(uid, workload, forbidden):
                if self._owners.fetched(uid, workload, forbidden):
                    self.timekeeper.owner_changed(uid)
            case events.Configured(policies, zones, profiles, paused):
                with self._faults.contained("event", "CarbonPolicies"):
                    self.policies.replace(policies, paused)
                self._line.configured()
                self.ranker.zones.replace(zones)
                self.ranker.curves.replace(profiles)
                self.timekeeper.configured()
                self._scalers.configured()
                self._pins.configured()
                self._queue.announce([NODE_CHANGED])  # a pod that fits nowhere may now wait
            case events.IntensityKnown(zone, signal):
                self.ranker.zones.set_signal(zone, signal)
                self.timekeeper.revisions.outdate()
            case events.RunsRestored(runs):
                self.run_times.restore(runs)
            case events.CurvesRestored(saved):
                self.ranker.curves.restore(saved)
            case events.ReadingTaken(node, reading, at):
                self._set_reading(node, reading, at)
            case events.UsageKnown(cpus):
                for key, used in cpus.items():
                    self.accountant.set_usage(self.roster.pods.get(key), used)
            case events.EstimatesDue():
                self.accountant.begin_round()
            case events.BooksRestored(checkpoint):
                self.accountant.restore(checkpoint)
            case events.ClockSet(seconds):
                self.accountant.shift(seconds)
                self._scalers.clock_set()
            case events.BindFailed():
                self.roster.bind_failed(event)
            case events.BindUnblocked(key, uid):
                self.roster.bind_unblocked(key, uid)
            case events.EvictionFailed(key, uid):
                self.roster.eviction_failed(key, uid)
            case events.ScalerSeen(key, scaler):
                self._scalers.scaler_seen(key, scaler)
            case events.TargetSeen(ref, target):
                self._scalers.target_seen(ref, target)
            case events.ScalingSynced():
                self._scalers.begin()
            case events.RescaleRefused(ref, message):
                self._scalers.targets.refused(ref, message)
            case _:
                assert_never(event)

    def step(self, now: float, budget: int) -> list[Decision]:
        """Try up to `budget` waiting units, and hand over all that was decided since the last step."""
        self._has_stepped, self._limits.now, self._budget = True, now, budget
        for controller in self._controllers:
            controller.step(now)
        decisions = self._decisions.copy()
        self._decisions.clear()
        if self._faults:
            decisions += self._faults.take()
        return decisions

    def next_wakeup(self) -> float | None:
        """When `step` next has work, unless an event comes first. A time in the past means now."""
        if self._decisions or self._faults:
            return -math.inf
        time = min(map(Controller.next_wakeup, self._controllers))
        return time if time < math.inf else None

    def leave_to_wait(self, seen: SeenPod, now: float) -> DeferralEligibility:
        """It changes no plan, and the pod need not exist yet. A pod that we fail on may not wait."""
        try:
            return self._leave_to_wait(seen, now)
        except Exception as error:
            self._faults.report("deferral", seen.metadata.key, error)
            return DeferralEligibility(
                latest=None, planned=None, run=seen.metadata.key, is_final=True, fetch=None
            )

    def _leave_to_wait(self, seen: SeenPod, now: float) -> DeferralEligibility:
        pod = Pod.of(seen, Shapes().of(seen), seen.spec.scheduler_name == self._scheduler_name)
        chain = self._owners.chain(pod, now)
        wish = self.timekeeper.deferrals.wish(Applicant(pod, chain, self.policies.settings(pod, chain)), now)
        return DeferralEligibility(
            latest=None if isinstance(wish, str) else wish.window.latest,
            planned=pod.planned_start if pod.created <= (pod.planned_start or 0) else None,
            run=run_of(pod, chain),
            is_final=chain.wait_until is None,
            fetch=FetchOwner(pod.namespace, chain.missing) if chain.missing and chain.ask else None,
        )

    def may_use(self, pod: Pod, node: str, now: float) -> bool:
        """Whether the node exists and suits the pod, whatever other pods it holds."""
        if (row := self.cluster.row_of.get(node)) is None:
            return False
        verdict = self.filters.check(pod, self._settings_of(pod, now), self.filters.lasting_rules)
        return bool(verdict.feasible[row])

    @property
    def has_ready_pods(self) -> bool:
        return self._queue.has_ready_units

    def _schedule(self, now: float) -> None:
        for _ in range(self._budget):
            if (unit := self._queue.pop(now)) is None:
                break
            self._attempts.attempt(unit, now)

    def _scale(self, now: float) -> None:
        if self.installations.is_main:
            self._scalers.step(now)

    def _next_scaling(self) -> float | None:
        return self._scalers.next_wakeup() if self.installations.is_main else None

    def _set_lease(self, key: str, lease: Lease | None) -> None:
        was_main = self.installations.is_main
        self.installations.set_lease(key, lease)
        if self.installations.is_main != was_main:
            self.roster.main_role_changed()

    def _set_node(self, name: str, node: SeenNode | None) -> None:
        with self._faults.contained("accounting", name):
            if node:
                self.accountant.node_seen(name, moment(node.metadata.creation_timestamp))
            else:
                self.accountant.node_leaving(name)
        # Even a node's removal can help a pod: a spread constraint loses a domain.
        row = self.cluster.row(name)
        if self.cluster.set_node(name, Node.of(node) if node else None):
            self._queue.announce([ClusterEvent(NODE_CHANGED.topic, row)])
            self.timekeeper.revisions.unsettle()
        if node:
            self.ranker.images.set_images(row, node.status.images)
        else:
            self._provisioning.node_gone(name)

    def _set_reading(self, node: str, reading: Reading | None, at: float) -> None:
        row = self.cluster.row_of.get(node)
        if row is not None and self.cluster.present[row]:
            self.ranker.load.read(row, reading)
            self.accountant.read(node, reading, at)
            if reading:
                self._pins.read(row, reading.pods, self.ranker.load.processors[row], at)

    def _settings_of(self, pod: Pod, now: float) -> Settings:
        return self.policies.settings(pod, self._owners.chain(pod, now, fetch_missing=False))

    def _ours_ended(self, key: str, pod: others.EndedPod | None) -> Iterable[ClusterEvent]:
        pod = pod if pod and pod.spec.scheduler_name == self._scheduler_name else None
        # Those that are there before the first step were an earlier process's to count.
        if self._rejections.is_new(key, pod) and pod and self._has_stepped:
            self._decisions.append(Rejected(key, pod.metadata.uid, pod.status.reason, pod.status.message))
        return self._quorum.set_ended(key, pod)


def _key_of(event: events.Event) -> str:
    """The object that the event is about, or else the kind of event."""
    if isinstance(event, SeenPod | SeenNode):
        return event.metadata.key
    return getattr(event, "key", None) or getattr(event, "node", None) or type(event).__name__
