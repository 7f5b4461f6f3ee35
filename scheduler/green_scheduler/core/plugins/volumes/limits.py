"""A node can attach only so many volumes of each CSI driver, and some drivers must be on it beforehand."""

from collections import Counter, defaultdict
from collections.abc import Iterable
from typing import Literal, NamedTuple

import numpy as np

from green_api.objects import storage
from green_scheduler.core.cache.columns import Column, Counters
from green_scheduler.core.framework.cycle_state import ClusterEvent, CycleState
from green_scheduler.core.framework.plugin import Filter, Veto
from green_scheduler.core.model.node import Node
from green_scheduler.core.model.pod import Pod
from green_scheduler.core.model.settings import Settings
from green_scheduler.core.model.volumes import MIGRATED, Attachable
from green_scheduler.core.plugins.volumes.binding import storage_waits
from green_scheduler.core.plugins.volumes.storage import STORAGE_CHANGED, Storage, claim_changed

_DRIVER_OF_PLUGIN = dict(MIGRATED.values())


class _Reference(NamedTuple):
    """A claim or a volume by its name, since the disk behind it may not be known yet."""

    kind: Literal["claim", "volume"]
    name: str


_Use = _Reference | Attachable


class VolumeLimits(Filter):
    """Counts the volumes that each node has attached, and vetoes the nodes that have no room for more.

    A change only marks its nodes as stale. They are counted again when a pod with volumes is next filtered.
    """

    def setup(self) -> None:
        self._storage = self.framework.get(Storage)
        self.framework.watch(storage.CSINode, self._set_limits)
        self.framework.watch(storage.VolumeAttachment, self._set_attachment)
        self.framework.watch(storage.PersistentVolumeClaim, self._claim_changed)
        self.framework.watch(storage.PersistentVolume, self._volume_changed)
        self.framework.watch(storage.StorageClass, lambda *_: self._mark(self._uses))
        self._limits: dict[str, dict[str, int]] = {}  # by node and driver
        self._drivers: dict[str, set[str]] = {}  # by node
        self._attachments: dict[str, tuple[str, _Reference]] = {}
        self._uses = Counters[str, _Use]()  # by node
        self._nodes_using = Counters[_Use, str]()
        self._mounted: dict[str, set[Attachable]] = {}  # by the pods of each node that has limits
        self._nodes_mounting = Counters[Attachable, str]()
        self._stale: set[str] = set()
        column = self.cluster.table.column  # The next two have one for each driver.
        self._spare: dict[str, Column[np.float64]] = defaultdict(lambda: column(np.float64, np.inf))
        self._installed: dict[str, Column[np.bool_]] = defaultdict(lambda: column(np.bool_))

    def vetoes(self, state: CycleState, pod: Pod, settings: Settings) -> Iterable[Veto]:
        if not (pod.claims or pod.shape.attachables):
            return
        self._recount()
        volumes, waits = self._resolved(_uses_of(pod)), storage_waits(pod)
        drivers = sorted({volume.driver for volume in volumes})
        for name in drivers:
            if (driver := self._storage.drivers.get(name)) and driver.spec.prevent_pod_scheduling_if_missing:
                missing = ~self._installed[name].values
                yield Veto(missing, f"{name} CSI driver is not installed on the node", waits)
        for name in filter(self._spare.__contains__, drivers):
            new = np.zeros(self.cluster.table.size)  # how many volumes each node would have to add
            for volume in volumes:
                if volume.driver == name:
                    new += 1
                    new[[self.cluster.row_of[node] for node in self._nodes_mounting.get(volume, ())]] -= 1
            over = (new > 0) & (new > self._spare[name].values)
            yield Veto(over, "node(s) exceed max volume count", waits, over.copy)

    def is_eased_by_neighbours(self, pod: Pod) -> bool:
        return bool(pod.claims or pod.shape.attachables)

    def pod_left(self, pod: Pod, row: int) -> Iterable[ClusterEvent]:
        return (STORAGE_CHANGED,) if pod.claims or pod.shape.attachables else ()

    def pod_joined(self, pod: Pod) -> Iterable[ClusterEvent]:
        """A volume that another pod brought to a node costs the next one nothing there."""
        return [claim_changed(use.key) for use in pod.claims]

    def _set_limits(self, node: str, csi_node: storage.CSINode | None) -> Iterable[ClusterEvent]:
        self._limits.pop(node, None)
        self._drivers.pop(node, None)
        for driver in (csi_node.spec.drivers if csi_node else None) or ():
            self._drivers.setdefault(node, set()).add(driver.name)
            if driver.allocatable and driver.allocatable.count is not None:
                self._limits.setdefault(node, {})[driver.name] = driver.allocatable.count
        self._mark([node])
        return (STORAGE_CHANGED,)

    def _set_attachment(
        self, name: str, attachment: storage.VolumeAttachment | None
    ) -> Iterable[ClusterEvent]:
        if before := self._attachments.pop(name, None):
            self._use(*before, -1)
        if attachment:
            spec = attachment.spec
            self._attachments[name] = spec.node_name, _Reference("volume", spec.source.persistent_volume_name)
            self._use(*self._attachments[name], 1)
        return () if attachment else (STORAGE_CHANGED,)

    def _claim_changed(self, key: str, _: object) -> Iterable[ClusterEvent]:
        """Another pod's claim can change what a node has attached."""
        nodes = self._nodes_using.get(_Reference("claim", key), ())
        self._mark(nodes)
        return (STORAGE_CHANGED,) if nodes else ()

    def _volume_changed(self, name: str, _: object) -> None:
        self._mark(self._nodes_using.get(_Reference("volume", name), ()))
        for claim in self._storage.claims_on(name):
            self._claim_changed(claim, None)

    def node_changed(self, row: int, node: Node | None) -> None:
        if node:
            self._stale.add(node.name)
        else:
            self._stale.discard(self.cluster.names[row])
            self._set_mounted(self.cluster.names[row], set())

    def count(self, pod: Pod, change: int) -> None:
        if pod.claims or pod.shape.attachables:
            for use in _uses_of(pod):
                self._use(self.cluster.names[pod.row], use, change)

    def _use(self, node: str, use: _Use, change: int) -> None:
        self._uses.add(node, use, change)
        self._nodes_using.add(use, node, change)
        self._mark([node])

    def _mark(self, nodes: Iterable[str]) -> None:
        self._stale.update(node for node in nodes if node in self.cluster.row_of)

    def _recount(self) -> None:
        for node in self._stale & self.cluster.row_of.keys():
            row, limits = self.cluster.row_of[node], self._limits.get(node, {})
            uses = list(self._uses.get(node, ())) if limits and self.cluster.present[row] else []
            self._set_mounted(node, self._resolved(filter(_is_by_pod, uses)))
            attached = Counter(volume.driver for volume in self._resolved(uses))
            for driver in limits.keys() | self._spare.keys():
                self._spare[driver].values[row] = limits.get(driver, np.inf) - attached[driver]
            installed = self._drivers.get(node, set())
            for driver in installed | self._installed.keys():
                self._installed[driver].values[row] = driver in installed
        self._stale.clear()

    def _set_mounted(self, node: str, volumes: set[Attachable]) -> None:
        """Records the disks that a node's pods mount, each once, whether by several claims or inline."""
        for volume in self._mounted.pop(node, ()):
            self._nodes_mounting.add(volume, node, -1)
        if volumes:
            self._mounted[node] = volumes
        for volume in volumes:
            self._nodes_mounting.add(volume, node, 1)

    def _resolved(self, uses: Iterable[_Use]) -> set[Attachable]:
        return set(filter(None, map(self._resolve, uses)))

    def _resolve(self, use: _Use) -> Attachable | None:
        if isinstance(use, Attachable):
            return use
        claim = self._storage.claims.get(use.name) if use.kind == "claim" else None
        if volume := self._storage.volumes.get(claim.volume if claim else use.name):
            # kube-scheduler overlooks the VolumeAttachment of a built-in type's disk.
            return volume.attachable if claim or volume.is_csi else None
        if claim and (storage_class := self._storage.classes.get(claim.wants.storage_class)):
            provisioner = storage_class.provisioner
            return Attachable(_DRIVER_OF_PLUGIN.get(provisioner, provisioner), f"the volume of {claim.key}")
        return None


def _uses_of(pod: Pod) -> list[_Use]:
    return [*(_Reference("claim", use.key) for use in pod.claims), *pod.shape.attachables]


def _is_by_pod(use: _Use) -> bool:
    return isinstance(use, Attachable) or use.kind == "claim"
