"""Keeps the cluster's rows in step with the pods that the API server reports."""

from copy import copy

from msgspec.structs import replace

from green_api import names
from green_api.objects import pod as api
from green_api.objects.others import EndedPod
from green_scheduler.core.cache.cluster import Cluster
from green_scheduler.core.cache.faults import cause_of
from green_scheduler.core.controllers.accounting.accountant import Accountant
from green_scheduler.core.controllers.deferral.timekeeper import DeferralController
from green_scheduler.core.controllers.pinning import PinUpkeep
from green_scheduler.core.framework.framework import Filters, left_row
from green_scheduler.core.framework.reservations import Nominations
from green_scheduler.core.model.cluster_event import ClusterEvent
from green_scheduler.core.model.decisions import Bind, Bound, Decision, Ended, Undefer
from green_scheduler.core.model.events import BindFailed
from green_scheduler.core.model.installations import Installations
from green_scheduler.core.model.pod import NOWHERE, Pod
from green_scheduler.core.model.shape import Shape, Shapes
from green_scheduler.core.scheduling.pending import Waiting
from green_scheduler.core.scheduling.queue import SchedulingQueue


class Roster:
    def __init__(
        self,
        installations: Installations,
        cluster: Cluster,
        filters: Filters,
        queue: SchedulingQueue,
        waiting: Waiting,
        nominations: Nominations,
        timekeeper: DeferralController,
        pins: PinUpkeep,
        accountant: Accountant,
        decisions: list[Decision],
    ) -> None:
        self.pods: dict[str, Pod] = {}
        self._installations = installations
        self._cluster = cluster
        self._faults = cluster.faults
        self._filters = filters
        self._queue = queue
        self._waiting = waiting
        self._nominations = nominations
        self._timekeeper = timekeeper
        self._pins = pins
        self._accountant = accountant
        self._decisions = decisions
        self._shapes = Shapes()

    def node_of(self, key: str, uid: str) -> str | None:
        """Empty if the pod has none yet, and None if there is no such pod and its figures are final."""
        if (pod := self.pods.get(key)) is None or pod.uid != uid:
            return self._accountant.node_of(uid)
        return self._cluster.names[pod.row] if pod.bound else ""

    def seen(self, seen: api.Pod) -> None:
        pod = self.pods.get(key := seen.metadata.key)
        ended = seen.status.phase in ("Succeeded", "Failed")
        if pod and (ended or pod.uid != seen.metadata.uid):
            self.gone(key)
        if ended:
            return
        try:
            self._note(seen)
        except Exception as error:
            # If it has a node, its requests must still count. If it waits for us, it must say why.
            self._faults.report("event", key, error)
            self._note(_essentials(seen), defect=cause_of(error))

    def _note(self, seen: api.Pod, defect: str = "") -> None:
        key, ours = seen.metadata.key, seen.spec.scheduler_name == self._installations.name
        pod, shape = self.pods.get(key), self._shapes.of(seen)
        changed = pod is None or pod.differs_from(seen, shape) or pod.defect != defect
        before = copy(pod) if changed else pod
        had_started = pod and pod.started
        if pod is None:
            pod = self.pods[key] = Pod.of(seen, shape, ours)
            pod.serves_gate = self._installations.is_main
            pod.observable = self._installations.observes(seen.spec.scheduler_name)
            self._arrive(pod, seen)
        elif before and changed:
            self._update(pod, before, seen, shape)
        else:
            pod.note_status(seen)
        pod.defect = defect
        with self._faults.contained("deferral", key):
            if changed:
                self._timekeeper.pod_changed(pod, before)
            if pod.started and not had_started:
                self._timekeeper.pod_started(pod)
        if ours and not pod.bound:
            self._waiting.seen(pod, gated=bool(pod.gates), changed=changed)
        if pod.shown_deferred and self._has_stopped_waiting(pod, before):
            self._decisions.append(Undefer(pod))

    def main_role_changed(self) -> None:
        """Take over the gated pods, or leave them, plans and all, to the new main installation."""
        for pod in self.pods.values():
            pod.serves_gate = self._installations.is_main
            if pod.has_our_gate:
                self._timekeeper.pod_changed(pod, pod)
            elif names.DEFER_GATE in pod.gates:
                self._timekeeper.deferrals.leave(pod)

    def gone(self, key: str) -> None:
        if (pod := self.pods.pop(key, None)) is None:
            return
        self._waiting.end(pod)
        with self._faults.contained("deferral", key):
            self._timekeeper.pod_gone(pod)
        with self._faults.contained("pinning", key):
            self._pins.pod_gone(pod)
        with self._faults.contained("accounting", key):
            self._accountant.pod_gone(pod)
        if (row := pod.row) != NOWHERE:
            self._cluster.remove(pod)
            self._queue.announce(self._filters.freed(pod, row))
            self._waiting.left_node(pod)
        self._decisions.append(Ended(pod))

    def bind_failed(self, failure: BindFailed) -> None:
        pod = self.pods.get(failure.key)
        if pod and pod.uid == failure.uid and not pod.bound:
            self._waiting.bind_failed(pod, failure.message, is_blocked=failure.is_blocked)

    def bind_unblocked(self, key: str, uid: str) -> None:
        pod = self.pods.get(key)
        if pod and pod.uid == uid and not pod.bound:
            self._waiting.unblock(pod)

    def eviction_failed(self, key: str, uid: str) -> None:
        """The preemptor looks again at once, and prefers other victims. A repeated failure is no news."""
        pod = self.pods.get(key)
        if pod and pod.uid == uid and pod.bound and not pod.eviction_failed:
            pod.eviction_failed = True
            self._nominations.forget_eviction(pod)
            self._queue.announce([left_row(pod.row)])

    def _has_stopped_waiting(self, pod: Pod, before: Pod | None) -> bool:
        """Whether a status that says CarbonDeferred is both out of date and ours to clear."""
        if names.DEFER_GATE in pod.gates:
            return False
        if pod.ours:
            return pod.bound or bool(pod.gates)
        # Another installation defers its own pods without a gate, and its Bindings leave this annotation.
        may_be_anothers = names.CPUS in pod.annotations if pod.bound else not pod.gates
        return bool(before and before.has_our_gate) or (pod.serves_gate and not may_be_anothers)

    def _arrive(self, pod: Pod, seen: api.Pod) -> None:
        if node := seen.spec.node_name:
            self._cluster.place(pod, self._cluster.row(node))
            self._announce_arrival(pod)
            self._bound(pod, node, None, is_news=pod.ours)
        elif pod.ours and seen.status.nominated_node_name:
            self._nominations.nominate(pod, seen.status.nominated_node_name)

    def _update(self, pod: Pod, before: Pod, seen: api.Pod, shape: Shape) -> None:
        after = copy(pod)
        after.update(seen, shape)
        was_on = self._cluster.names[pod.row] if pod.row != NOWHERE else ""
        node = seen.spec.node_name or was_on
        # Most often this is just our own Binding coming back, which no index need hear of.
        moves = node and (was_on != node or _footprint(before) != _footprint(after))
        if moves and was_on:
            self._cluster.remove(pod)
        pod.update(seen, shape)
        if moves:
            self._cluster.place(pod, self._cluster.row(node))
            self._queue.announce(self._filters.freed(before, before.row) if was_on else ())
            self._announce_arrival(pod)
        if pod.bound and not before.bound:
            bind = self._waiting.end(pod)
            self._bound(pod, node, bind if bind and bind.node == node else None)
        else:
            with self._faults.contained("accounting", pod.key):
                self._accountant.pod_changed(pod)
            with self._faults.contained("pinning", pod.key):
                self._pins.pod_changed(pod, before)

    def _bound(self, pod: Pod, node: str, bind: Bind | None, *, is_news: bool = True) -> None:
        with self._faults.contained("accounting", pod.key):
            self._accountant.pod_bound(pod, node, bind)
        if is_news:
            self._decisions.append(Bound(pod, node, bind))
            with self._faults.contained("pinning", pod.key):
                self._pins.lift_if_observed(pod)

    def _announce_arrival(self, pod: Pod) -> None:
        self._queue.announce(self._filters.joined(pod))
        if pod.gang:
            self._queue.announce([ClusterEvent(pod.gang)])


def _footprint(pod: Pod) -> object:
    """All that can change in a placed pod and that an index reads."""
    shape = pod.shape
    sizes = shape.requests, shape.nominal_cpu, shape.nominal_memory
    return sizes, pod.labels, pod.terminating, pod.gang, pod.cpus, pod.claim_plans


def _essentials(seen: api.Pod) -> api.Pod:
    """The pod with only its identity, its node, its gates and its requests."""
    metadata, spec = seen.metadata, seen.spec
    return api.Pod(
        replace(metadata, labels={}, annotations={}, owner_references=()),
        api.PodSpec(
            scheduler_name=spec.scheduler_name,
            node_name=spec.node_name,
            priority=spec.priority,
            scheduling_gates=spec.scheduling_gates,
            containers=spec.containers,
            init_containers=spec.init_containers,
            resources=spec.resources,
            overhead=spec.overhead,
        ),
    )


_ADMISSION_REASONS = (
    "OutOf",
    "NodeAffinity",
    "NodePorts",
    "TaintToleration",
    "TopologyAffinityError",
    "UnexpectedAdmissionError",
)


class KubeletRejections:
    def __init__(self) -> None:
        self._noticed: dict[str, str] = {}

    def is_new(self, key: str, pod: EndedPod | None) -> bool:
        """Whether this is the first sight of a pod that its kubelet would not start."""
        noticed = self._noticed.pop(key, None)
        if pod is None or pod.status.phase != "Failed":
            return False
        reason, message = pod.status.reason, pod.status.message
        if not (reason.startswith(_ADMISSION_REASONS) or message.startswith("Pod was rejected")):
            return False
        self._noticed[key] = pod.metadata.uid
        return noticed != pod.metadata.uid
