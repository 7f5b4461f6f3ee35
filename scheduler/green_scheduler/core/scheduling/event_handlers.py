"""Keeps the cache and the energy model in step with everything but pods, which `pod_cache` follows."""

from collections.abc import Iterable

from green_api.objects import node as api
from green_api.objects import others
from green_api.objects.others import Lease
from green_api.times import moment
from green_scheduler.core.framework.cluster_events import NAMESPACE_CHANGED, NODE_CHANGED, ClusterEvent
from green_scheduler.core.framework.framework import Framework
from green_scheduler.core.framework.plugin import Controller, Plugin
from green_scheduler.core.model import events
from green_scheduler.core.model.node import Node


class EventHandlers(Plugin):
    """The engine makes this first, so any other subscriber to an event finds the cache up to date."""

    def __init__(self, framework: Framework) -> None:
        super().__init__(framework)
        cache, energy = self.cache, self.energy
        framework.on(api.Node, lambda seen: self._set_node(seen.metadata.name, seen))
        framework.on(events.NodeGone, lambda event: self._set_node(event.name, None))
        framework.on(events.WorkloadSeen, self._workload_seen)
        framework.on(events.OwnerFetched, self._owner_fetched)
        framework.on(events.RunsRestored, lambda event: cache.run_times.restore(*event))
        framework.on(events.Configured, lambda event: cache.policies.replace(event.policies, event.paused))
        framework.on(events.Configured, self._configured)
        framework.on(events.IntensityKnown, lambda event: energy.zones.set_signal(event.zone, event.signal))
        framework.on(events.CurvesRestored, lambda event: energy.curves.restore(event.curves))
        framework.on(events.CurvesStored, lambda event: energy.curves.unsaved.difference_update(event.nodes))
        framework.on(events.ReadingTaken, self._reading_taken)
        framework.watch(Lease, self._set_lease)
        framework.watch(others.Namespace, self._set_namespace)
        framework.watch(others.Service, cache.services.set)
        framework.watch(others.PodDisruptionBudget, cache.disruption_budgets.set)

    def _set_node(self, name: str, seen: api.Node | None) -> None:
        node, created = (Node.of(seen), moment(seen.metadata.creation_timestamp)) if seen else (None, None)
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
        self.framework.announce([NODE_CHANGED])  # a pod that fits nowhere may now be allowed to wait

    def _reading_taken(self, event: events.ReadingTaken) -> None:
        if (row := self.cluster.present_row(event.node)) is not None:
            self.energy.readings.read(row, event.reading)

    def _set_namespace(self, name: str, namespace: others.Namespace | None) -> Iterable[ClusterEvent]:
        return [NAMESPACE_CHANGED] if self.cache.pod_counts.set_namespace(name, namespace) else []

    def _set_lease(self, key: str, lease: Lease | None) -> None:
        installations = self.cache.installations
        was_main = installations.is_main
        installations.set_lease(key, lease)
        if installations.is_main != was_main:
            for pod in self.cache.pods.values():
                pod.serves_gate = installations.is_main
