"""The scheduler's brain. Events go in through `apply`, and decisions come out of `step`.

The engine does no I/O and reads no clock, so the same events at the same times always give the same
decisions. The operator, the rescue, the replay and `estimate` all run it. This module and `core.model` are
all that code outside the core may import. To follow a pod through it, read `scheduling/event_handlers.py`,
`scheduling/cycle.py` and `scheduling/pending.py`.
"""

import math
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass

from green_api import names
from green_api.gpus import ClaimableGpus, ClaimedGpus
from green_api.idle_gpus import IdleGpus
from green_api.objects import pod as api
from green_api.objects.kueue import KueuePodSet
from green_api.objects.meta import OwnerReference
from green_api.objects.workload import Workload
from green_api.resources.consolidation_policy import ConsolidationPolicy
from green_api.stored.checkpoint import Checkpoint
from green_api.stored.demand import Demand
from green_api.stored.learned import Curves, Runs
from green_api.stored.nodes import NodeRecord
from green_api.stored.totals import Day, Figures
from green_api.stored.usage import ContainerKey, Usage
from green_scheduler.core.cache.cache import Cache
from green_scheduler.core.cache.faults import Faults
from green_scheduler.core.controllers.accounting.controller import AccountingController
from green_scheduler.core.controllers.accounting.present_power import present_power
from green_scheduler.core.controllers.consolidation.controller import ConsolidationController
from green_scheduler.core.controllers.consolidation.machines import Machines
from green_scheduler.core.controllers.deferral.controller import DeferralController
from green_scheduler.core.controllers.deferral.eligibility import EligibilityRules
from green_scheduler.core.controllers.deferral.kueue.controller import KueueDeferralController
from green_scheduler.core.controllers.deferral.kueue.requests import KueueRequests
from green_scheduler.core.controllers.dispatch.receipts import DispatchReceipts
from green_scheduler.core.controllers.dispatch.workers import Workers
from green_scheduler.core.controllers.kueue import KueueController
from green_scheduler.core.controllers.power_limits.bounds import BoundsController
from green_scheduler.core.controllers.usage import UsageController
from green_scheduler.core.energy.catalogue.labels import is_spot
from green_scheduler.core.energy.catalogue.nearby import nearby_regions
from green_scheduler.core.energy.catalogue.offers import instance_options
from green_scheduler.core.energy.limit_curves import Card, Curve
from green_scheduler.core.framework.framework import Framework
from green_scheduler.core.framework.plugin import Controller
from green_scheduler.core.framework.slowdowns import Slowdowns
from green_scheduler.core.model import deferral
from green_scheduler.core.model.consolidation import PoolReviewed
from green_scheduler.core.model.decisions import Decision, HoldReason, PrepareDevices, Statement, Timing
from green_scheduler.core.model.events import Event
from green_scheduler.core.model.footprint import LimitTotals, NodeEstimate, NodeSaving, PresentPower, Site
from green_scheduler.core.model.instance_types import InstanceOptions
from green_scheduler.core.model.kueue import WorkloadHold
from green_scheduler.core.model.pod import NOWHERE, PodSnapshot
from green_scheduler.core.model.power import NodePower, NodePrice
from green_scheduler.core.model.prices import Cost, NodePricing, PriceSignal
from green_scheduler.core.model.reasons import Reason
from green_scheduler.core.model.usage import ContainerRecommendation
from green_scheduler.core.plugins.devices.arbitration import DeviceArbitration
from green_scheduler.core.registry import REGISTRY
from green_scheduler.core.scheduling.cycle import SchedulingCycle
from green_scheduler.core.scheduling.event_handlers import EventHandlers, PodCache
from green_scheduler.core.scheduling.pending import PendingPods
from green_scheduler.core.scheduling.queue import SchedulingQueue

_FIRST_PAUSE_SECONDS = 0.1
_MAX_PAUSE_SECONDS = 5.0


class Engine:
    def __init__(
        self,
        scheduler_name: str = names.SCHEDULER_NAME,
        namespace: str = names.NAMESPACE,
        *,
        accounting: bool = True,
        rescue: bool = False,
        reporting_only: bool = False,
    ) -> None:
        """Without `accounting` the engine counts no energy, and the queries about accounting raise.

        With `rescue` it places only the pods that `PodReleased` names, each as soon as it fits. It then
        defers, pins and preempts nothing, and lets no pod block another in the queue. It wakes the nodes that
        pods need, and closes none.

        With `reporting_only` everything is under Observe, and it places no pod and lifts no gate.
        """
        self._cache = Cache(scheduler_name, namespace, is_rescue=rescue, reports_only=reporting_only)
        self._framework = framework = Framework(self._cache)
        self._energy = framework.energy
        is_left_out: dict[type, bool] = {
            AccountingController: not accounting,
            DeferralController: rescue,
            KueueDeferralController: rescue,
        }
        plugins = (each for each in REGISTRY if not is_left_out.get(each))
        framework.register([EventHandlers, PodCache, PendingPods, *plugins])
        self._queue, self._pending = framework.get(SchedulingQueue), framework.get(PendingPods)
        self._deferral, self._eligibility = framework.get(DeferralController), framework.get(EligibilityRules)
        self._controllers = [
            _Supervised(each.name, each.step, each.next_wakeup, framework.faults)
            for each in framework.all(Controller)
            if type(each).step is not Controller.step
        ]
        cycle = framework.get(SchedulingCycle)
        self._cycle = _Supervised("queue", cycle.step, self._queue.next_wakeup, framework.faults)

    def apply(self, event: Event) -> None:
        """Tell the engine what has happened. This never raises: `step` returns a defect as a `Fault`."""
        self._framework.dispatch(event)

    def step(self, now: float, budget: int) -> list[Decision]:
        """Runs each controller, tries up to `budget` groups of pods, and returns what was decided."""
        self._framework.begin_step(now)
        for controller in self._controllers:
            controller.step(now)
        self._cycle.step(now, budget)
        return self._framework.take_decisions()

    def next_wakeup(self) -> float | None:
        """When `step` next has work, unless an event comes first. A time in the past means now."""
        if self._framework.has_decisions or (time := self._cycle.next_wakeup()) == -math.inf:
            return -math.inf
        time = min(time, *map(_Supervised.next_wakeup, self._controllers))
        return time if time < math.inf else None

    # Queries about pods. No query changes a decision.

    def pod(self, key: str) -> PodSnapshot | None:
        """The pod as it was last seen, unless it has ended."""
        return pod.snapshot() if (pod := self._cache.pods.get(key)) else None

    def latest(self, pod: PodSnapshot) -> PodSnapshot:
        """The pod of a decision as it is now, or as it was then if it has gone."""
        return found.snapshot() if (found := self._cache.pod(pod.key, pod.uid)) else pod

    def pinned_pods(self) -> Iterator[PodSnapshot]:
        return (pod.snapshot() for pod in self._cache.pods.values() if pod.cpus)

    def node_of(self, key: str, uid: str) -> str | None:
        """The pod's node. Empty if it is not bound yet, and None if it is gone and accounted for.

        A KueueWorkload whose receipt is still open counts as a pod that is not bound.
        """
        if pod := self._cache.pod(key, uid):
            return self._cache.cluster.names[pod.row] if pod.bound else ""
        if self._framework.get(DispatchReceipts).is_open(uid):
            return ""
        return next((each.node_of(uid) for each in self._framework.all(AccountingController)), None)

    def chosen_node(self, key: str) -> str | None:
        """The node that the pod is bound to, or that its Binding is on its way to."""
        pod = self._cache.pods.get(key)
        return self._cache.cluster.names[pod.row] if pod and pod.row != NOWHERE else None

    def may_allocate(self, preparation: PrepareDevices) -> bool:
        """Whether the decision still stands, and no other scheduler may be about to take its devices."""
        pod = self._cache.pod(preparation.pod.key, preparation.pod.uid)
        return pod is not None and self._framework.get(DeviceArbitration).may_write(pod, preparation.writes)

    def may_use(self, pod: PodSnapshot, node: str, now: float) -> bool:
        """Whether the node exists and suits the pod, whatever other pods it holds."""
        row, found = self._cache.cluster.row_of.get(node), self._cache.pod(pod.key, pod.uid)
        if row is None or found is None:
            return False
        settings = self._cache.settings_of(found, now)
        return bool(self._framework.filter(found, settings, self._framework.lasting_filters).feasible[row])

    @property
    def pod_count(self) -> int:
        return len(self._cache.pods)

    @property
    def pending_count(self) -> int:
        """How many of the pods that name this scheduler have no node."""
        return len(self._pending)

    def held_count(self, reason: HoldReason) -> int:
        return self._pending.count_held(reason)

    @property
    def has_ready_pods(self) -> bool:
        """Whether the queue has pods to try right now."""
        return self._queue.has_ready_groups

    # Queries about deferral.

    def deferral_request(
        self, template: api.Pod, now: float, job: Workload | None = None
    ) -> deferral.DeferralRequest:
        """The request of a new run with one such pod. `job` is the pod's Job, if that does not exist yet."""
        return self._eligibility.request(template, now, job)

    def deferral_window(self, request: deferral.DeferralRequest, now: float) -> deferral.Window | Reason:
        """The time in which the request may start, or why it must start now."""
        return self._eligibility.check(request, now)

    def deferral_plan(self, request: deferral.DeferralRequest, now: float) -> Timing:
        """When the request would start, beside all the work that waits already. This books nothing."""
        return self._deferral.observer.preview(request, now)

    def eligible_nodes(self, pod_set: deferral.PodSet) -> deferral.EligibleNodes:
        return self._deferral.sites.eligible_nodes(pod_set)

    def eligibility(self, pod: api.Pod, now: float) -> deferral.DeferralEligibility:
        """Whether this pod would really be held, given Observe, a pause, and the other pods of its run."""
        return self._eligibility.eligibility(pod, now)

    def usual_run_seconds(self, family: str) -> float | None:
        """The median of the earlier runs of a request's family, if any has been timed."""
        return known[0] if (known := self._cache.run_times.usual_and_longest(family)) else None

    @property
    def deferred_count(self) -> int:
        return self._deferral.waiting_count

    def overdue_count(self, now: float) -> int:
        return self._deferral.overdue_count(now)

    @property
    def is_replanning(self) -> bool:
        return self._deferral.planner.is_revising

    @property
    def replans(self) -> tuple[int, float]:
        """How often all waiting pods have been planned again, and how many seconds that last took."""
        return self._deferral.planner.revisions, self._deferral.planner.revision_seconds

    # Queries about Kueue.

    def kueue_eligibility(
        self, kind: OwnerReference, new: Workload, pod_sets: Sequence[KueuePodSet], now: float
    ) -> deferral.DeferralEligibility:
        """Whether a Job or the like that is being created may wait. `kind` has its kind and API version."""
        return self._framework.get(KueueRequests).eligibility(kind, new, pod_sets, now)

    def complaint_about_workers(self, zone: str) -> str | None:
        """What is wrong with the worker clusters that this GridZone lists."""
        return self._framework.get(Workers).complaint_about(zone)

    def kueue_holds(self, *, is_last: bool = False) -> list[WorkloadHold]:
        """What Kueue's Workloads wait for, and the writes that free them. `is_last` is for an uninstall."""
        return list(self._framework.get(KueueController).holds(is_last=is_last))

    def checked_queues(self) -> dict[str, frozenset[str]]:
        """The ClusterQueues that name AdmissionChecks of ours, with those checks."""
        return self._framework.get(KueueController).checked_queues()

    @property
    def is_dispatcher(self) -> bool:
        """Whether the cluster's policy has us nominate MultiKueue's clusters."""
        return self._cache.policies.next_cluster_after is not None

    # Queries about nodes and energy.

    def node_names(self) -> list[str]:
        return [node.name for node in self._cache.cluster.nodes if node]

    def node_power(self, name: str) -> NodePower:
        row, curves = self._cache.cluster.row_of[name], self._energy.curves
        grid, speed = self._energy.zones.grid(row), curves.performance
        return NodePower(curves.model(row), grid.zone, grid.pue, speed(row, "cpu"), speed(row, "gpu"))

    def node_saving(self, name: str, policy: ConsolidationPolicy | None, now: float) -> NodeSaving:
        """What a year without this node saves. `policy` is None unless a user has written one for it."""
        cluster = self._cache.cluster
        node = cluster.nodes[row := cluster.row_of[name]]
        assert node
        return self._energy.saving(row, node, policy, now)

    def node_price(self, name: str) -> NodePrice | None:
        """By the node's PowerProfile, else OpenCost, else its cloud's list price. None if none is known."""
        return self.node_pricing(name).price

    def node_pricing(self, name: str) -> NodePricing:
        return self._energy.prices.of(self._cache.cluster.row_of[name])

    def zone_price(self, zone: str) -> PriceSignal | None:
        return self._energy.zones.price(zone)

    def instance_options(self, name: str) -> InstanceOptions | None:
        """The node's instance type and its like-for-like alternatives, if the catalogue has that type."""
        cluster = self._cache.cluster
        return instance_options(node) if (node := cluster.nodes[cluster.row_of[name]]) else None

    def is_spot(self, name: str) -> bool:
        """Whether the node's cloud may take it back at any time."""
        cluster = self._cache.cluster
        return is_spot(node) if (node := cluster.nodes[cluster.row_of[name]]) else False

    def node_estimate(self, name: str) -> NodeEstimate:
        """What a year of this node follows from, apart from its load and its price."""
        cluster = self._cache.cluster
        node = cluster.nodes[row := cluster.row_of[name]]
        assert node
        return self._energy.estimate(row, node)

    def present_power(
        self, name: str, pod_cpus: Mapping[str, float], busy_cpus: float | None
    ) -> PresentPower:
        """What accounting would estimate for the node and its pods while they use so many CPUs.

        A pod whose key is not in `pod_cpus` uses its request. Without `busy_cpus` the node uses their sum.
        """
        cluster = self._cache.cluster
        node = cluster.nodes[row := cluster.row_of[name]]
        assert node
        return present_power(node, self.node_estimate(name), cluster.pods[row].values(), pod_cpus, busy_cpus)

    def claimable_gpus(self, node: str) -> ClaimableGpus | None:
        """The GPUs in the node's ResourceSlices, if it has any."""
        return self._cache.node_slices.offer(node)

    def claimed_gpus(self, pod: api.Pod) -> ClaimedGpus | None:
        """The GPUs that a pod, or one made from this template, has through ResourceClaims, if any."""
        return self._cache.shape_of(pod).claimed_gpus if pod.spec.resource_claims else None

    def idle_gpus(self) -> list[IdleGpus]:
        """The pods that hold GPUs and leave them idle, by the agents' last readings."""
        return self._energy.readings.idle_gpus()

    @staticmethod
    def best_gpu_limit(top: float, drawn: float, rest: float, allowance: float) -> tuple[float, float] | None:
        """By the curve alone: the machine's energy under a card's best limit, as a ratio, and the slowdown.

        It takes the watts of the card's own limit, of its draw, and of its share of the rest of the machine.
        """
        curve = Curve(Card(0, max(top, drawn)), drawn)
        limit = curve.best_limit(allowance, rest)
        return None if limit is None else (curve.energy(limit, rest), curve.slowdown(limit))

    def nearby_regions(self, region: str) -> tuple[Site, ...]:
        """The other regions of the same cloud from which the same users could be served."""
        return nearby_regions(region)

    def nodes_by_zone(self) -> dict[str, int]:
        return self._energy.zones.node_counts()

    def nodes_by_profile(self) -> dict[str, int]:
        return self._energy.curves.node_counts()

    @property
    def is_reviewing_bounds(self) -> bool:
        """Whether the last `BoundReviewed` of some node is about an earlier configuration."""
        return self._framework.get(BoundsController).is_behind

    # Queries about consolidation.

    def consolidation_plan(self, now: float) -> tuple[PoolReviewed, ...]:
        """Which nodes of each pool could go, and what keeps each of the others, whatever the pool's mode."""
        return self._framework.get(ConsolidationController).preview(now)

    def node_records(self) -> Mapping[str, NodeRecord]:
        """By name, for every node that has one."""
        return self._framework.get(Machines).records

    def unfinished_nodes(self) -> list[str]:
        """The nodes that are wanted back, and are not open yet."""
        return self._framework.get(ConsolidationController).unfinished()

    # Queries about what has been learned.

    def learned_demand(self) -> Demand:
        return self._framework.get(ConsolidationController).demand.to_stored()

    def learned_runs(self) -> Runs:
        return dict(self._cache.run_times.runs)

    def learned_curves(self, nodes: Iterable[str]) -> Curves:
        return self._energy.curves.to_stored(nodes)

    def unsaved_curves(self) -> frozenset[str]:
        """The nodes whose curve has changed notably, or has gone, since a `CurvesStored` named them."""
        return frozenset(self._energy.curves.unsaved)

    def recommended_requests(self, now: float) -> dict[ContainerKey, ContainerRecommendation]:
        """What each workload's containers should request, by the use that `ContainersMeasured` has shown."""
        return self._framework.get(UsageController).recommendations(now)

    def measured_containers(self) -> list[ContainerKey]:
        return list(self._framework.get(UsageController).records)

    def usage_history(self, containers: Iterable[ContainerKey], now: float) -> Usage:
        return self._framework.get(UsageController).to_stored(containers, now)

    # Queries about accounting.

    def statement(self, uid: str) -> Statement | None:
        """The pod's figures so far, unless it has no node or they are final."""
        return self._accounting.statement(uid)

    def figures_by_pod(self, most: int) -> Mapping[str, Figures]:
        """By key, for at most this many of the pods that run and have drawn anything."""
        return self._accounting.figures_by_pod(most)

    def figures_by_namespace(self) -> Mapping[str, Figures]:
        """All that this engine has accounted for."""
        return dict(self._accounting.totals.by_namespace)

    def costs_by_namespace(self) -> Mapping[str, Cost]:
        """What that has cost. The cost of electricity can fall, since its price can be negative."""
        return self._accounting.costs_by_namespace()

    def limit_totals(self) -> LimitTotals:
        return self._framework.get(Slowdowns).totals()

    @property
    def cluster_uid(self) -> str | None:
        """The UID of the namespace kube-system, which tells one cluster from another."""
        return self._accounting.cluster_uid

    def namespaces_with_pods(self) -> frozenset[str]:
        """Every namespace that has a pod on a node."""
        return self._accounting.namespaces()

    def unmeasured_namespaces(self) -> frozenset[str]:
        """Every namespace that has a pod on a node, or none if every node's agent answers."""
        return self._accounting.unmeasured_namespaces()

    @property
    def accounted_node_count(self) -> int:
        return len(self._accounting.nodes)

    @property
    def accounting_changes(self) -> int:
        """A counter that rises whenever a new checkpoint is worth storing."""
        return self._accounting.changes + self._framework.get(DispatchReceipts).counted_runs

    def partial_weeks(self) -> frozenset[int]:
        """The Mondays of the weeks that must not be stored until a `WeekRead` has completed them."""
        return frozenset(self._accounting.totals.partial_weeks())

    def open_weeks(self) -> frozenset[int]:
        """The Mondays of the weeks that the engine holds, and restates by itself."""
        return frozenset(self._accounting.totals.weeks())

    @property
    def stale_since(self) -> float:
        """The other stored weeks may need restating from this time on. Infinity if none does."""
        return self._accounting.restating.stale_since

    def restated(self, day: Day, now: float) -> Day | None:
        """A stored day by what is known now, with the change in its log. None if it stands as it is."""
        return self._accounting.restating.restated(day, now)

    def checkpoint(self, with_receipts: Iterable[str] = ()) -> Checkpoint:
        """All that a successor needs, as of the last `CheckpointDue`.

        Past 20,000 pods it holds only those with these UIDs. The others are estimated across a restart.
        """
        return self._accounting.checkpoint(with_receipts)

    @property
    def _accounting(self) -> AccountingController:
        return self._framework.all(AccountingController)[0]

    # Queries about policies, and about other installations in the cluster.

    @property
    def is_paused(self) -> bool:
        return self._cache.policies.is_paused

    @property
    def reports_only(self) -> bool:
        return self._cache.policies.reports_only

    @property
    def cluster_policy_key(self) -> str:
        return self._cache.policies.cluster_key

    def cluster_observes(self, namespace: str) -> bool:
        """Whether the cluster's policy puts this namespace under Observe."""
        return self._cache.policies.cluster_observes(namespace)

    @property
    def scalable_kinds(self) -> tuple[str, ...]:
        """The custom kinds that the cluster's policy lets scalers resize."""
        return self._cache.policies.scalable_kinds

    @property
    def scheduler_name(self) -> str:
        return self._cache.installations.name

    @property
    def is_main(self) -> bool:
        """Whether this installation serves what names none: the scheduling gate, and scalers."""
        return self._cache.installations.is_main

    def owns_record(self, labels: Mapping[str, str]) -> bool:
        """Whether a PodCarbon with these labels is this installation's to keep."""
        return self._cache.installations.owns_record(labels)

    def has_namespace(self, name: str) -> bool:
        return name in self._cache.pod_counts.namespace_labels

    def writes_status_in(self, namespace: str) -> bool:
        return self._cache.installations.writes_status_in(namespace)


@dataclass
class _Supervised:
    """Runs a controller, or the scheduling cycle, so that a defect in it stops nothing else.

    If it raises, it pauses, and the pause doubles while it keeps raising. Without that, work that fails and
    stays due would keep the scheduler in a busy loop.
    """

    _name: str
    _step: Callable[..., None]
    _next_wakeup: Callable[[], float]
    _faults: Faults
    _pause: float = _FIRST_PAUSE_SECONDS
    _paused_at: float = -math.inf
    _paused_until: float = -math.inf

    def step(self, now: float, *arguments: int) -> None:
        if self._paused_at <= now < self._paused_until:
            return
        try:
            self._step(now, *arguments)
            if self._paused_until > -math.inf:
                self._next_wakeup()  # this may be what raised
                self._pause, self._paused_until = _FIRST_PAUSE_SECONDS, -math.inf
        except Exception as error:
            self._faults.report(self._name, "", error)
            self._paused_at, self._paused_until = now, now + self._pause
            self._pause = min(self._pause * 2, _MAX_PAUSE_SECONDS)

    def next_wakeup(self) -> float:
        if self._paused_until > -math.inf:
            return self._paused_until
        try:
            return self._next_wakeup()
        except Exception:
            # No time is known here. Asking for a step at once makes `step` meet the fault, and report it.
            self._paused_at = self._paused_until = 0.0
            return 0.0
