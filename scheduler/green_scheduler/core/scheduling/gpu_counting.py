"""Keeps the claimed GPUs in every node's allocatable and every pod's shape current.

Both follow from other objects than the Node and the Pod, and those come through watches of their own, in any
order. So each change to a slice, a class, a claim or a template counts again whatever depends on it.
"""

from collections.abc import Iterable

import msgspec

from green_api.objects import devices as api
from green_api.objects.meta import Metadata
from green_api.objects.node import Node as SeenNode
from green_api.stored.nodes import ASLEEP
from green_scheduler.core.framework.plugin import Controller
from green_scheduler.core.model.events import NodeGone, ObjectSeen
from green_scheduler.core.model.pod import Pod
from green_scheduler.core.scheduling.event_handlers import EventHandlers, PodCache

# The start of the name of a slice that stands in for a real one. No real name has a slash.
_RECALLED = "recalled/"


class GpuCounting(Controller):
    name = "claimed GPUs"

    def setup(self) -> None:
        framework = self.framework
        self._nodes, self._pods = framework.get(EventHandlers), framework.get(PodCache)
        self._claims, self._slices = self.cache.gpu_claims, self.cache.node_slices
        framework.watch(api.ResourceSlice, self._slice_seen)
        framework.watch(api.DeviceClass, self._class_seen)
        framework.watch(api.ResourceClaim, lambda key, _: self._recount(self._claims.users(key)))
        framework.watch(api.ResourceClaimTemplate, self._template_seen)
        framework.on(SeenNode, lambda seen: self._recall_slices(seen.metadata.name))
        framework.on(NodeGone, lambda event: self._recall_slices(event.name))

    def pod_changed(self, pod: Pod, before: Pod | None) -> None:
        if pod.device_claims or (before and before.device_claims):
            self._recount(self._claims.follow(pod))

    def pod_gone(self, pod: Pod) -> None:
        if pod.device_claims:
            self._recount(self._claims.follow(pod, is_gone=True))

    def _class_seen(self, name: str, _: api.DeviceClass | None) -> None:
        self.cluster.nodes_version += 1  # Other nodes may suit a pod now, which plans must learn.
        self._recount(self._claims.pods)

    def _template_seen(self, key: str, _: api.ResourceClaimTemplate | None) -> None:
        """Only a pod whose claim has yet to be made counts by the template."""
        self.cluster.nodes_version += 1
        self._recount(self._claims.awaiting(key))

    def _slice_seen(self, name: str, seen: api.ResourceSlice | None) -> None:
        self.cluster.nodes_version += 1
        size_range = self._slices.size_range
        for node in self._slices.set(name, seen):
            if not name.startswith(_RECALLED):
                self._recall_slices(node)
            if (row := self.cluster.row_of.get(node)) is not None:
                self._nodes.offer_changed(node)
                self._recount(pod for pod in self.cluster.pods[row].values() if pod.shape.claimed_gpus)
        if size_range != self._slices.size_range:  # A request for all of a node's GPUs counts by this.
            self._recount(self._claims.pods)

    def _recount(self, pods: Iterable[Pod]) -> None:
        for pod in list(pods):
            self._pods.recount(pod)

    def _recall_slices(self, name: str) -> None:
        """While we have a node switched off, the slices in its record stand in for those that have gone.

        A driver withdraws its slices when it stops, and a kubelet wipes them when it starts. Without them no
        pod with a claim would seem to fit the node, so it would never be woken. It is closed meanwhile, so
        none of these devices is ever allocated.
        """
        row, specs = self.cluster.row_of.get(name), self._slices.specs(name)
        record = node.record if row is not None and (node := self.cluster.nodes[row]) else None
        shown = {each for each in specs if each.startswith(_RECALLED)}
        wanted: dict[str, api.Json] = {}
        if record and record.slices and record.state in ASLEEP:
            live = {msgspec.json.decode(specs[each])["driver"] for each in specs.keys() - shown}
            for number, spec in enumerate(record.slice_specs()):
                if spec["driver"] not in live:
                    wanted[f"{_RECALLED}{name}/{number}"] = spec | {"nodeName": name}
        for key in sorted(shown ^ wanted.keys()):
            seen = api.ResourceSlice(Metadata(key), wanted[key]) if key in wanted else None
            self.framework.dispatch(ObjectSeen(api.ResourceSlice, key, seen))
