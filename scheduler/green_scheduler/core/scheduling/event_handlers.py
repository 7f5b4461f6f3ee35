"""Keeps the cache and the energy model in step with the API server, and tells the controllers."""

from collections.abc import Iterable
from copy import copy

from msgspec.structs import replace

from green_api import names
from green_api.objects import devices, others
from green_api.objects import pod as api
from green_api.objects.node import Node as SeenNode
from green_api.objects.others import EndedPod, Lease
from green_api.times import moment
from green_scheduler.core.cache.faults import cause_of
from green_scheduler.core.framework.cycle_state import NAMESPACE_CHANGED, NODE_CHANGED, ClusterEvent
from green_scheduler.core.framework.plugin import Controller, Plugin
from green_scheduler.core.model import events
from green_scheduler.core.model.consolidation import PoolsConfigured
from green_scheduler.core.model.decisions import Bind, Bound, Ended, Rejected, Warn
from green_scheduler.core.model.events import PodGone
from green_scheduler.core.model.node import Node
from green_scheduler.core.model.pod import NOWHERE, Pod
from green_scheduler.core.model.shape import Shape
from green_scheduler.core.scheduling.pending import PendingPods


class EventHandlers(Plugin):
    """Follows every object but pods. It subscribes first, so other subscribers find the cache current."""

    def setup(self) -> None:
        cache, energy, on = self.cache, self.energy, self.framework.on
        on(SeenNode, lambda seen: self._set_node(seen.metadata.name, seen))
        on(events.NodeGone, lambda event: self._set_node(event.name, None))
        on(events.WorkloadSeen, self._workload_seen)
        on(events.OwnerFetched, self._owner_fetched)
        on(events.RunsRestored, lambda event: cache.run_times.restore(*event))
        on(events.Configured, lambda event: cache.policies.replace(event.policies, event.paused))
        on(events.Configured, self._configured)
        on(PoolsConfigured, lambda event: cache.pools.replace(event.policies))
        on(events.IntensityKnown, lambda event: energy.zones.set_signal(event.zone, event.signal))
        on(events.PriceKnown, lambda event: energy.zones.set_prices(event.zone, event.prices))
        on(events.NodePricesKnown, lambda event: energy.prices.set_opencost(event.prices))
        on(events.CurvesRestored, lambda event: energy.curves.restore(event.curves))
        on(events.CurvesStored, lambda event: energy.curves.unsaved.difference_update(event.nodes))
        on(events.ReadingTaken, self._reading_taken)
        self.framework.watch(Lease, self._set_lease)
        self.framework.watch(others.Namespace, self._set_namespace)
        self.framework.watch(others.Service, cache.services.set)
        self.framework.watch(others.PodDisruptionBudget, cache.disruption_budgets.set)
        self.framework.watch(devices.DeviceClass, cache.devices.set_class)
        self.framework.watch(devices.ResourceSlice, cache.devices.set_slice)
        self.framework.watch(devices.ResourceClaim, cache.devices.set_claim)
        self.framework.watch(devices.ResourceClaimTemplate, cache.devices.set_template)

    def _set_node(self, name: str, seen: SeenNode | None) -> None:
        node, created = (Node.of(seen), moment(seen.metadata.creation_timestamp)) if seen else (None, None)
        self._store_node(name, created, node)

    def offer_changed(self, name: str) -> None:
        """The node's ResourceSlices may have other GPUs now."""
        node = self.cluster.nodes[self.cluster.row_of[name]]
        if node and node.claimable_gpus != self.cache.node_slices.offer(name):
            self._store_node(name, None, node)

    def _store_node(self, name: str, created: float | None, node: Node | None) -> None:
        node = node and node.with_claimable(self.cache.node_slices.offer(name))
        self.framework.notify(Controller.node_changing, name, name, created, node)
        row = self.cluster.row(name)
        if self.cluster.set_node(name, node):
            # Even a node's removal can help a pod, since a spread constraint loses a domain.
            self.framework.announce([ClusterEvent(NODE_CHANGED.topic, row)])

    def _workload_seen(self, event: events.WorkloadSeen) -> None:
        before, after = self.cache.owners.watched(*event)
        self.framework.notify(Controller.workload_seen, event.key, *event, before, after)
        if after and after != before:
            self._owner_changed(after.uid)

    def _owner_fetched(self, event: events.OwnerFetched) -> None:
        if self.cache.owners.fetched(*event):
            self._owner_changed(event.uid)

    def _owner_changed(self, uid: str) -> None:
        self.framework.announce([ClusterEvent(uid)])
        self.framework.notify(Controller.owner_changed, uid, uid)

    def _configured(self, event: events.Configured) -> None:
        self.energy.zones.replace(event.zones)
        self.energy.curves.replace(event.profiles)
        self.energy.bounds.replace(event.profiles)
        self.framework.announce([NODE_CHANGED])  # a pod that fits nowhere may now be allowed to wait

    def _reading_taken(self, event: events.ReadingTaken) -> None:
        if (row := self.cluster.present_row(event.node)) is not None:
            self.energy.readings.read(row, event.reading)
            self.energy.bounds.read(row, event.reading, event.at)

    def _set_namespace(self, name: str, namespace: others.Namespace | None) -> Iterable[ClusterEvent]:
        return [NAMESPACE_CHANGED] if self.cache.pod_counts.set_namespace(name, namespace) else []

    def _set_lease(self, key: str, lease: Lease | None) -> None:
        installations = self.cache.installations
        was_main = installations.is_main
        installations.set_lease(key, lease)
        if installations.is_main != was_main:
            for pod in self.cache.pods.values():
                pod.serves_gate = installations.is_main and not self.cache.policies.reports_only


# Two schedulers can fill the same room at once. The kubelet then fails the second pod with one of these.
_KUBELET_REJECTIONS = (
    "OutOf",
    "NodeAffinity",
    "NodePorts",
    "TaintToleration",
    "TopologyAffinityError",
    "UnexpectedAdmissionError",
)
_REPORTS_ONLY = (
    "this installation of green-scheduler only reports, so it will never start this pod; "
    f"create it again without our schedulerName and without the gate {names.DEFER_GATE}"
)


class PodCache(Plugin):
    """Follows the pods of every scheduler, and hands those that wait for us to `PendingPods`."""

    def setup(self) -> None:
        self.framework.on(api.Pod, self._seen)
        self.framework.on(PodGone, lambda event: self._gone(event.key))
        self.framework.watch(EndedPod, self._ended)
        self._pending = self.framework.get(PendingPods)
        self._rejected: dict[str, str] = {}  # by key, the UID of each pod that a kubelet has rejected

    def _seen(self, seen: api.Pod) -> None:
        pod = self.cache.pods.get(key := seen.metadata.key)
        has_ended = seen.status.phase in ("Succeeded", "Failed")
        if pod and (has_ended or pod.uid != seen.metadata.uid):
            self._gone(key)
        if has_ended:
            return
        try:
            self._store(key, seen)
        except Exception as error:
            # If the pod has a node, its requests must still count. If it waits for us, it must say why.
            self.framework.faults.report("event", key, error)
            self._store(key, _essentials(seen), defect=cause_of(error))

    def _store(self, key: str, seen: api.Pod, defect: str = "") -> None:
        pod, shape, before = self.cache.pods.get(key), self.cache.shape_of(seen), None
        changed = pod is None or pod.differs_from(seen, shape) or pod.defect != defect
        if pod is None:
            pod = self._add(key, seen, shape)
        elif changed:
            self._update(pod, before := copy(pod), seen, shape)
        else:
            pod.note_status(seen)
        pod.defect = defect
        if changed:
            self.framework.notify(Controller.pod_changed, key, pod, before)
        else:
            self.framework.notify(Controller.pod_status_changed, key, pod)
        if pod.ours and not pod.bound:
            self._pending.seen(pod, changed=changed)

    def _add(self, key: str, seen: api.Pod, shape: Shape) -> Pod:
        installations, scheduler = self.cache.installations, seen.spec.scheduler_name
        names_us, acts = scheduler == installations.name, not self.cache.policies.reports_only
        pod = self.cache.pods[key] = Pod.of(seen, shape, ours=names_us and acts)
        pod.serves_gate, pod.observable = installations.is_main and acts, installations.observes(scheduler)
        if node := seen.spec.node_name:
            self._place(pod, node)
            if pod.ours:
                self.framework.decide(Bound(pod.snapshot(), node, None))
            self.framework.notify(Controller.pod_bound, key, pod, node, None)
        elif pod.ours and seen.status.nominated_node_name:
            self.framework.reservations.nominate(pod, seen.status.nominated_node_name)
        elif not acts and (names_us or (installations.is_main and names.DEFER_GATE in pod.gates)):
            self.framework.decide(Warn(pod.snapshot(), "FailedScheduling", _REPORTS_ONLY))
        return pod

    def _update(self, pod: Pod, before: Pod, seen: api.Pod, shape: Shape) -> None:
        """The indexes count a pod as it is when placed. So a pod that changes leaves its node and returns."""
        after = copy(pod)
        after.update(seen, shape)
        was_on = self.cluster.names[pod.row] if pod.row != NOWHERE else ""
        node = seen.spec.node_name or was_on
        if node and (was_on != node or _footprint(before) != _footprint(after)):
            if was_on:
                self.framework.remove_pod(pod)
            pod.update(seen, shape)
            self._place(pod, node)
        elif node and before.cpus != after.cpus:  # This helps no waiting pod, so it is not announced.
            self.cluster.remove(pod)
            pod.update(seen, shape)
            self.cluster.place(pod, self.cluster.row(node))
        else:  # Most often this is our own Binding coming back, which no index need hear of.
            pod.update(seen, shape)
        if pod.bound and not before.bound:
            self._bound(pod, node, self._pending.end(pod))

    def recount(self, pod: Pod) -> None:
        """The pod is as it was, but its ResourceClaims may have other GPUs now."""
        if (shape := self.cache.recounted_shape(pod)) is pod.shape:
            return
        before = copy(pod)
        if pod.row == NOWHERE or shape.requests == pod.shape.requests:
            pod.shape = shape
        else:  # No filter goes by this count, so the change is not announced.
            node = self.cluster.names[pod.row]
            self.cluster.remove(pod)
            pod.shape = shape
            self.cluster.place(pod, self.cluster.row(node))
        self.framework.notify(Controller.pod_changed, pod.key, pod, before)
        if pod.ours and not pod.bound:
            self._pending.seen(pod, changed=True)

    def _bound(self, pod: Pod, node: str, bind: Bind | None) -> None:
        bind = bind if bind and bind.node == node else None  # someone else may have bound it first
        self.framework.decide(Bound(pod.snapshot(), node, bind))
        self.framework.notify(Controller.pod_bound, pod.key, pod, node, bind)

    def _place(self, pod: Pod, node: str) -> None:
        self.framework.place_pod(pod, self.cluster.row(node))
        if pod.gang:
            self.framework.announce([ClusterEvent(pod.gang)])

    def _gone(self, key: str) -> None:
        if (pod := self.cache.pods.pop(key, None)) is None:
            return
        self._pending.end(pod)
        self.framework.notify(Controller.pod_gone, key, pod)
        if pod.row != NOWHERE:
            self.framework.remove_pod(pod)
            self._pending.member_left_node(pod.gang)
        self.framework.decide(Ended(pod.snapshot()))

    def _ended(self, key: str, pod: EndedPod | None) -> None:
        """Reports each pod that we bound and its kubelet would not start, once."""
        reported = self._rejected.pop(key, None)
        if pod is None or pod.spec.scheduler_name != self.cache.installations.name:
            return
        status, uid = pod.status, pod.metadata.uid
        if status.phase == "Failed" and (
            status.reason.startswith(_KUBELET_REJECTIONS) or status.message.startswith("Pod was rejected")
        ):
            self._rejected[key] = uid
            # Those that are there before the first step were for an earlier process to report.
            if reported != uid and self.framework.has_stepped:
                self.framework.decide(Rejected(key, uid, status.reason, status.message))


def _footprint(pod: Pod) -> object:
    """All that can change in a placed pod, and that a filter reads."""
    shape = pod.shape
    amounts = shape.requests, shape.nominal_cpu, shape.nominal_memory
    return amounts, pod.device_claims, pod.labels, pod.terminating, pod.gang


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
