"""A model of Kueue and MultiKueue for the simulated cluster. It follows Kueue 0.19, and is not Kueue.

A KueueWorkload goes through these steps, each of which takes no time:

1. It waits until it has no admission gate.
2. It queues for its ClusterQueue's quota, by priority and then by age. One that does not fit is passed by
   those that do, as under `BestEffortFIFO`.
3. It holds that quota until every admission check is Ready.
4. Under MultiKueue, it then joins the queue of each nominated worker cluster. The first with room admits it.
   If several have room, the real ones race, and here a seeded die decides.
5. It runs for its time, and gives the quota back.

There are no cohorts and no preemption. A queue has one flavor, and no bound on a resource that it leaves out.
No pods are made, unless `on_admitted` makes them.
"""

import math
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from random import Random
from typing import Any, Literal

from msgspec.structs import replace

from green_api.objects import kueue as api
from green_api.objects.kueue import CheckState, KueueCondition, KueuePodSet, KueueWorkload
from green_api.objects.meta import Condition, Metadata, OwnerReference
from green_api.objects.workload import Workload
from green_api.times import format_time
from green_scheduler.core.model.requests import CPU, PODS, Amounts, amounts, template_requests
from green_sim.replay.cluster import KUEUE_WORKLOAD, SimulatedCluster

# Who nominates the worker clusters: whoever writes to the Workload, or one of Kueue's own two dispatchers.
Dispatcher = Literal["external", "all-at-once", "incremental"]

FLAVOR = "default"
MULTIKUEUE_CHECK = "multikueue"
# The incremental dispatcher adds so many clusters in each round, in the order of the MultiKueueConfig.
INCREMENTAL_STEP = 3
_ROUND_SECONDS = 300.0
_ACTIVE = api.ConditionStatus((KueueCondition("Active", "True"),))


@dataclass(eq=False)
class Quota:
    """The room of one ClusterQueue, or of one worker cluster, and the runs that queue for it."""

    name: str
    limits: Amounts
    used: Counter[str] = field(default_factory=Counter)
    queue: dict["_Run", None] = field(default_factory=dict)  # in the order of joining

    def fits(self, usage: Amounts) -> bool:
        return all(self.used[name] + usage.get(name, 0) <= limit for name, limit in self.limits.items())


@dataclass(eq=False)
class _Run:
    """What Kueue knows of a KueueWorkload besides the object itself."""

    key: str
    owner: tuple[str, str]  # its kind and key
    usage: Amounts
    seconds: float
    order: tuple[int, float]  # its place in a queue: the lowest goes first
    held: list[Quota] = field(default_factory=list)  # its ClusterQueue's, and then its worker's
    ends: float = math.inf
    next_round: float = -math.inf  # of the incremental dispatcher


class SimulatedKueue:
    def __init__(self, cluster: SimulatedCluster, dispatcher: Dispatcher = "external", seed: int = 0) -> None:
        self.queues: dict[str, Quota] = {}
        self.workers: dict[str, Quota] = {}
        self.incremental_step = INCREMENTAL_STEP
        self.on_admitted: Callable[[KueueWorkload], None] = lambda workload: None
        self.on_finished: Callable[[KueueWorkload], None] = lambda workload: None
        self._cluster = cluster
        self._dispatcher = dispatcher
        self._dice = Random(seed)
        self._runs: dict[str, _Run] = {}
        self._by_owner: dict[tuple[str, str], _Run] = {}
        self._changed: dict[_Run, None] = {}
        self._is_due = False
        cluster.watchers.append(self._object_changed)

    # What an administrator sets up.

    def add_queue(
        self,
        name: str,
        quota: Mapping[str, str],
        *,
        namespaces: Sequence[str] = ("default",),
        checks: Mapping[str, str] = {},
        workers: Mapping[str, Mapping[str, str]] = {},
    ) -> None:
        """Adds a ClusterQueue, and a LocalQueue of the same name in each of the namespaces.

        `checks` has the controller of each AdmissionCheck, by its name. `workers` has each worker cluster's
        quota, and makes this a MultiKueue queue. All such queues share one list of workers.
        """
        put, rules = self._cluster.put, list(map(api.CheckRule, checks))
        for check, controller in checks.items():
            put(api.AdmissionCheck(Metadata(check), api.AdmissionCheckSpec(controller)))
        if workers:
            self._add_workers(workers)
            rules.append(api.CheckRule(MULTIKUEUE_CHECK))
        flavor = api.FlavorQuotas(FLAVOR, tuple(api.ResourceQuota(*each) for each in quota.items()))
        spec = api.ClusterQueueSpec(
            (api.ResourceGroup(tuple(quota), (flavor,)),),
            admission_checks_strategy=api.ChecksStrategy(tuple(rules)),
        )
        self.queues[name] = Quota(name, limits_of(quota))
        put(api.ResourceFlavor(Metadata(FLAVOR)))
        put(api.ClusterQueue(Metadata(name), spec, _ACTIVE))
        for namespace in namespaces:
            put(api.LocalQueue(Metadata(name, namespace=namespace), api.LocalQueueSpec(name)))

    def _add_workers(self, workers: Mapping[str, Mapping[str, str]]) -> None:
        for name, quota in workers.items():
            self.workers.setdefault(name, Quota(name, limits_of(quota)))
            self.connect(name)
        metadata = Metadata(MULTIKUEUE_CHECK)
        config = api.CheckParameters(api.GROUP, "MultiKueueConfig", MULTIKUEUE_CHECK)
        self._cluster.put(api.MultiKueueConfig(metadata, api.MultiKueueConfigSpec(tuple(self.workers))))
        spec = api.AdmissionCheckSpec(api.MULTIKUEUE_CONTROLLER, config)
        self._cluster.put(api.AdmissionCheck(metadata, spec, _ACTIVE))

    def connect(self, worker: str, is_connected: bool = True) -> None:
        """A worker that is lost admits nothing more. What it runs goes on, until someone calls `evict`."""
        active = KueueCondition("Active", str(is_connected), last_transition_time=self._timestamp())
        self._cluster.put(api.MultiKueueCluster(Metadata(worker), api.ConditionStatus((active,))))

    # What a user does.

    def submit(
        self,
        owner: Workload,
        pod_sets: Sequence[KueuePodSet],
        seconds: float = math.inf,
        *,
        kind: str = "Job",
        api_version: str = "batch/v1",
        priority: int = 0,
    ) -> str:
        """Makes the KueueWorkload of an owner that is in the cluster, and returns its key.

        The owner's label names the queue, and its annotation the gates. It runs for `seconds` once admitted.
        """
        own, name = owner.metadata, f"{kind.lower()}-{owner.metadata.name}"
        metadata = Metadata(
            name,
            namespace=own.namespace,
            uid=f"workload-{own.uid}",
            creation_timestamp=self._timestamp(),
            annotations={key: value for key, value in own.annotations.items() if key == api.GATED_BY},
            owner_references=(OwnerReference(api_version, kind, own.name, own.uid, controller=True),),
        )
        usage = sum(map(_usage, pod_sets), Counter[str]())
        run = _Run(metadata.key, (kind, own.key), usage, seconds, (-priority, self._cluster.now))
        self._runs[run.key] = self._by_owner[run.owner] = run
        spec = api.KueueWorkloadSpec(tuple(pod_sets), own.labels[api.QUEUE_NAME], priority)
        self._cluster.put(KueueWorkload(metadata, spec))
        return run.key

    def evict(self, key: str, reason: str = "Preempted") -> None:
        """Takes back a KueueWorkload's quota and cluster, and queues it again. Its run begins anew."""
        run = self._runs[key]
        self._set_status(run, [("Evicted", True, reason)])
        self._give_back(run)
        run.next_round = -math.inf
        self._set_status(
            run,
            [("QuotaReserved", False, "Pending"), ("Admitted", False, "NoReservation")],
            admission=None,
            admission_checks=self._pending_checks(run),
            nominated_cluster_names=(),
            cluster_name="",
        )

    # Kueue's controllers.

    def _object_changed(self, kind: str, key: str) -> None:
        run = self._runs.get(key) if kind == KUEUE_WORKLOAD else self._by_owner.get((kind, key))
        if run:
            self._changed[run] = None
        elif kind in ("AdmissionCheck", "MultiKueueCluster"):
            self._changed |= dict.fromkeys(self._runs.values())
        if self._changed and not self._is_due:
            self._is_due = True
            self._cluster.call_at(self._cluster.now, self._reconcile_all)

    def _reconcile_all(self) -> None:
        while self._changed:
            changed, self._changed = self._changed, {}
            for run in changed:
                self._reconcile(run)
            self._reserve_quota()
            self._admit_on_workers()
        self._is_due = False

    def _reconcile(self, run: _Run) -> None:
        workload, owner = self._workload(run), self._cluster.get(*run.owner)
        if workload is None or owner is None:
            self._give_back(run)
            del self._runs[run.key], self._by_owner[run.owner]
            self._cluster.remove(KUEUE_WORKLOAD, run.key)
            return
        gates = owner.metadata.annotations.get(api.GATED_BY)
        if gates != workload.metadata.annotations.get(api.GATED_BY):
            self._cluster.patch(KUEUE_WORKLOAD, run.key, {"metadata": {"annotations": {api.GATED_BY: gates}}})
        elif workload.awaits_checks:
            self._follow_checks(run, workload)
        elif not (run.held or workload.is_finished):
            reserved = workload.status.condition("QuotaReserved")
            if (reason := "AdmissionGated" if gates else "Pending") != (reserved and reserved.reason):
                self._set_status(run, [("QuotaReserved", False, reason)])
            if not gates:
                self._queue_of(run).queue[run] = None

    def _reserve_quota(self) -> None:
        for quota in self.queues.values():
            if not all(self._is_active("AdmissionCheck", name) for name in self._check_names(quota)):
                continue
            for run in sorted(quota.queue, key=lambda run: run.order):
                if quota.fits(run.usage):
                    self._take(run, quota)
                    sets = self._workload(run).spec.pod_sets
                    conditions = [("QuotaReserved", True, "QuotaReserved")]
                    if self._workload(run).status.is_true("Evicted"):
                        conditions.append(("Evicted", False, "QuotaReserved"))
                    admission = api.Admission(quota.name, tuple(map(_assignment, sets)))
                    checks = self._pending_checks(run)
                    self._set_status(run, conditions, admission=admission, admission_checks=checks)

    def _follow_checks(self, run: _Run, workload: KueueWorkload) -> None:
        pending = {each.name for each in workload.status.admission_checks if each.state != "Ready"}
        if not pending:
            self._admit(run)
        elif pending == {MULTIKUEUE_CHECK}:
            nominated = self._nominated(run, workload.status.nominated_cluster_names)
            for name, worker in self.workers.items():
                if name in nominated and self._is_active("MultiKueueCluster", name):
                    worker.queue[run] = None
                else:
                    worker.queue.pop(run, None)

    def _nominated(self, run: _Run, before: tuple[str, ...]) -> tuple[str, ...]:
        after, now = before, self._cluster.now
        if self._dispatcher == "all-at-once":
            after = tuple(self.workers)
        elif self._dispatcher == "incremental" and run.next_round <= now and len(before) < len(self.workers):
            after = tuple(self.workers)[: len(before) + self.incremental_step]
            run.next_round = now + _ROUND_SECONDS
            self._cluster.call_at(run.next_round, partial(self._object_changed, KUEUE_WORKLOAD, run.key))
        if after != before:
            self._set_status(run, [], nominated_cluster_names=after)
        return after

    def _admit_on_workers(self) -> None:
        waiting = [worker for worker in self.workers.values() if worker.queue]
        self._dice.shuffle(waiting)
        for worker in waiting:
            # A worker's copy is as old as the nomination, so only the priority changes the order of joining.
            for run in sorted(worker.queue, key=lambda run: run.order[0]):
                if worker.fits(run.usage):
                    self._take(run, worker)
                    message = f'The workload was admitted on "{worker.name}"'
                    ready = CheckState(MULTIKUEUE_CHECK, "Ready", message, self._timestamp())
                    before = self._workload(run).status.admission_checks
                    checks = tuple(ready if each.name == ready.name else each for each in before)
                    self._admit(
                        run, admission_checks=checks, cluster_name=worker.name, nominated_cluster_names=()
                    )

    def _admit(self, run: _Run, **fields: Any) -> None:
        self._set_status(run, [("Admitted", True, "Admitted")], **fields)
        self._cluster.patch(*run.owner, {"status": {"startTime": self._timestamp()}})
        run.ends = self._cluster.now + run.seconds
        if run.ends < math.inf:
            self._cluster.call_at(run.ends, partial(self._finish, run, run.ends))
        self.on_admitted(self._workload(run))

    def _finish(self, run: _Run, ends: float) -> None:
        if run.ends != ends or not (self._workload(run) and self._cluster.get(*run.owner)):
            return  # It was evicted or deleted meanwhile.
        self._give_back(run)
        ended = {"completionTime": self._timestamp(), "conditions": (Condition("Complete", "True"),)}
        self._cluster.patch(*run.owner, {"status": ended})
        self._set_status(run, [("Finished", True, "Succeeded")])
        self.on_finished(self._workload(run))

    # Quota.

    def _take(self, run: _Run, quota: Quota) -> None:
        self._leave_queues(run)
        quota.used.update(run.usage)
        run.held.append(quota)

    def _give_back(self, run: _Run) -> None:
        self._leave_queues(run)
        for quota in run.held:
            quota.used.subtract(run.usage)
        run.held, run.ends = [], math.inf

    def _leave_queues(self, run: _Run) -> None:
        for quota in (*self.queues.values(), *self.workers.values()):
            quota.queue.pop(run, None)

    # Reading and writing objects.

    def _workload(self, run: _Run) -> KueueWorkload:
        workload: KueueWorkload = self._cluster.get(KUEUE_WORKLOAD, run.key)
        return workload

    def _queue_of(self, run: _Run) -> Quota:
        return self.queues[self._workload(run).spec.queue_name]

    def _check_names(self, quota: Quota) -> list[str]:
        strategy = self._cluster.get("ClusterQueue", quota.name).spec.admission_checks_strategy
        return [rule.name for rule in strategy.admission_checks]

    def _pending_checks(self, run: _Run) -> tuple[CheckState, ...]:
        names = self._check_names(self._queue_of(run))
        return tuple(CheckState(name, "Pending", last_transition_time=self._timestamp()) for name in names)

    def _is_active(self, kind: str, name: str) -> bool:
        return bool((found := self._cluster.get(kind, name)) and found.status.is_true("Active"))

    def _set_status(self, run: _Run, conditions: Sequence[tuple[str, bool, str]], **fields: Any) -> None:
        """Each condition has a type, a truth and a reason. Its time moves only if its truth changes."""
        workload = self._workload(run)
        by_type = {each.type: each for each in workload.status.conditions}
        for name, is_true, reason in conditions:
            old = by_type.get(name)
            since = old.last_transition_time if old and old.status == str(is_true) else self._timestamp()
            by_type[name] = KueueCondition(name, str(is_true), reason, last_transition_time=since)
        status = replace(workload.status, conditions=tuple(by_type.values()), **fields)
        self._cluster.put(replace(workload, status=status))

    def _timestamp(self) -> str:
        return format_time(max(self._cluster.now, 0))


def limits_of(quota: Mapping[str, str]) -> Amounts:
    """`amounts` leaves out a zero, which here is a bound."""
    return dict.fromkeys(quota, 0) | dict(amounts(quota))


def _usage(pod_set: KueuePodSet) -> Counter[str]:
    each = {**template_requests(pod_set.template.spec), PODS: 1}
    return Counter({name: amount * pod_set.count for name, amount in each.items()})


def _assignment(pod_set: KueuePodSet) -> api.PodSetAssignment:
    usage: dict[str, api.Quantity] = {
        name: f"{amount}m" if name == CPU else str(amount)
        for name, amount in _usage(pod_set).items()
        if name != PODS
    }
    return api.PodSetAssignment(pod_set.name, dict.fromkeys(usage, FLAVOR), usage, pod_set.count)
