"""Which pools of devices each node can reach, and when that, or the use of those devices, last changed."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from itertools import count
from weakref import WeakValueDictionary

import numpy as np

from green_api.objects import devices as api
from green_scheduler.core.cache.columns import Categories, Counters
from green_scheduler.core.cache.devices import DeviceListener
from green_scheduler.core.framework.cycle_state import ClusterEvent
from green_scheduler.core.framework.plugin import Plugin
from green_scheduler.core.model.devices import Device, DeviceSlice, devices_held
from green_scheduler.core.model.node import Node
from green_scheduler.core.model.selectors import matches
from green_scheduler.core.plugins.devices.search import Flaw

# Announced when devices come, change or are freed, and when a class changes.
DEVICES_CHANGED = ClusterEvent("devices")

_PoolId = tuple[str, str]
_NO_EFFECT = ("", "None")


class DevicePool:
    """A driver's pool as a node sees it: the newest generation among those slices that reach the node."""

    def __init__(
        self, slices: Sequence[DeviceSlice], taints: Iterable[api.TaintedDevices], serial: int
    ) -> None:
        first = slices[0]
        self.serial = serial  # no other pool ever has it, so a selector can keep its results under it
        self.id = first.driver, first.pool
        self.slices = slices
        self.devices = [device for each in slices for device in each.devices]
        self.is_local = any(each.node for each in slices)
        seen = Counters[str, int]()
        for position, device in enumerate(self.devices):
            seen.add(device.id.device, position, 1)
        self.duplicate = next((name for name, found in seen.items() if len(found) > 1), "")
        self.flaw: Flaw = (
            "invalid" if self.duplicate else "" if len(slices) == first.slice_count else "incomplete"
        )
        # By position: what of a later Kubernetes we would have to follow to give that device out.
        self.passed_over = {
            position: unknown
            for position, device in enumerate(self.devices)
            if (unknown := device.unknown or _tainted(device, taints))
        }

    def __str__(self) -> str:
        return "/".join(self.id)

    def slice_of(self, device: Device) -> DeviceSlice:
        return next(each for each in self.slices if any(other is device for other in each.devices))


_Pools = tuple[DevicePool, ...]


def _tainted(device: Device, taints: Iterable[api.TaintedDevices]) -> tuple[str, ...]:
    for each in taints:
        if all(
            want in ("", have)
            for want, have in zip((each.driver, each.pool, each.device), device.id, strict=True)
        ):
            return ("a DeviceTaintRule",)
    return ()


class Inventory(Plugin, DeviceListener):
    """A change only marks the nodes that it touches. `update` then works out their pools, when a pod asks.

    A node's *local* pools have a slice that names it. Its *shared* pools, such as those of a rack's switch,
    are the same objects for all the nodes that reach them, so that they are looked at once for all.
    """

    def setup(self) -> None:
        self.cache.devices.listeners.append(self)
        self.framework.watch(api.DeviceTaintRule, self._set_taint_rule)
        table = self.cluster.table
        self.version = 1  # rises with every change
        self.local: dict[int, tuple[DevicePool, ...]] = {}  # by row
        self.has_local = table.column(np.bool_)
        self.shared = Categories[tuple[DevicePool, ...]](table)
        # For each row, the version at which its pools last changed, and that at which they or their use did.
        self.pools_changed_at = table.column(np.int64)
        self.changed_at = table.column(np.int64)
        self.shared_used_at: dict[_PoolId, int] = {}  # the same for the use of each pool with a shared slice
        self._shared_pools: dict[int, tuple[DevicePool, ...]] = {}  # by row
        self._local_slices = Counters[str, str]()  # by node
        self._shared_slices: dict[str, DeviceSlice] = {}
        self._shared_by_row: dict[int, set[str]] = defaultdict(set)
        self._nodes_by_pool = Counters[_PoolId, str]()  # a shared slice counts under the empty name
        self._labels: dict[int, dict[str, str]] = {}
        self._taints: dict[str, api.TaintedDevices] = {}
        self._outdated: set[int] = set()
        self._pools = WeakValueDictionary[tuple[int, ...], DevicePool]()  # by the identity of their slices
        self._serials = count()

    @property
    def pool_count(self) -> int:
        return len(self._pools)

    def pools_of(self, row: int) -> tuple[DevicePool, ...]:
        return self.local.get(row, ()) + self._shared_pools.get(row, ())

    def node_changed(self, row: int, node: Node | None) -> None:
        if self._labels.pop(row, None) != (node.labels if node else None):
            self._outdated.add(row)
            self._shared_by_row.pop(row, None)
            for name, each in self._shared_slices.items() if node else ():
                if node and any(matches(term, node.labels) for term in each.nodes):
                    self._shared_by_row[row].add(name)
        if node:
            self._labels[row] = node.labels

    def slice_changed(self, before: DeviceSlice | None, after: DeviceSlice | None) -> None:
        rows = [
            row for each, change in ((before, -1), (after, 1)) if each for row in self._count(each, change)
        ]
        self._outdated.update(rows)
        self.framework.announce(ClusterEvent(DEVICES_CHANGED.topic, row) for row in rows)

    def _count(self, each: DeviceSlice, change: int) -> list[int]:
        """Adds a slice, or takes it away. Returns the rows that it reaches."""
        self._nodes_by_pool.add(pool := (each.driver, each.pool), each.node, change)
        if each.node:
            self._local_slices.add(each.node, each.name, change)
            return [row] if (row := self.cluster.present_row(each.node)) is not None else []
        rows: list[int] = self.cluster.matching_any(each.nodes).nonzero()[0].tolist()
        if change > 0:
            self._shared_slices[each.name] = each
        else:
            del self._shared_slices[each.name]
            if "" not in self._nodes_by_pool.get(pool, ()):
                self.shared_used_at.pop(pool, None)
        for row in rows:
            (set.add if change > 0 else set.discard)(self._shared_by_row[row], each.name)
        return rows

    def allocation_changed(
        self, claim: str, before: api.Allocation | None, after: api.Allocation | None
    ) -> None:
        self.use_changed(before, after)

    def use_changed(self, *allocations: api.Allocation | None) -> list[int | None]:
        """Notes that these devices were taken or freed. Returns their rows, with None for a shared pool."""
        self.version += 1
        rows: list[int | None] = []
        for pool in dict.fromkeys(device[:2] for each in allocations for device in devices_held(each)):
            for node in self._nodes_by_pool.get(pool, ()):
                if not node:
                    self.shared_used_at[pool] = self.version
                    rows.append(None)
                elif (row := self.cluster.present_row(node)) is not None:
                    self.changed_at.values[row] = self.version
                    rows.append(row)
        return rows

    def _set_taint_rule(self, name: str, rule: api.DeviceTaintRule | None) -> Iterable[ClusterEvent]:
        tainted = rule.spec.device_selector if rule and rule.spec.taint.effect not in _NO_EFFECT else None
        before = self._taints.pop(name, None)
        if tainted is not None:
            self._taints[name] = tainted
        if tainted == before:
            return ()
        self._pools.clear()
        self._outdated.update(self._labels)
        return (DEVICES_CHANGED,)

    def update(self) -> None:
        if self._outdated:
            self.version += 1
        known: dict[frozenset[str], _Pools] = {}  # Most nodes reach the same shared slices, if any.
        while self._outdated:
            local, shared = self._pools_from(row := self._outdated.pop(), known)
            self.local[row], self._shared_pools[row] = local, shared
            self.has_local.values[row] = bool(local)
            self.shared.set(row, shared or None)
            self.pools_changed_at.values[row] = self.changed_at.values[row] = self.version

    def _pools_from(self, row: int, known: dict[frozenset[str], _Pools]) -> tuple[_Pools, _Pools]:
        """The node's local pools and its shared ones, each in order of name."""
        if (node := self.cluster.nodes[row]) is None:
            return (), ()
        own, shared = self._local_slices.get(node.name, ()), frozenset(self._shared_by_row.get(row, ()))
        local = self._pools_with(own)
        if any("" in self._nodes_by_pool[pool.id] for pool in local):  # A pool has slices of both kinds.
            pools = self._pools_with((*own, *shared))
            return tuple(each for each in pools if each.is_local), tuple(
                each for each in pools if not each.is_local
            )
        if shared not in known:
            known[shared] = self._pools_with(shared)
        return local, known[shared]

    def _pools_with(self, names: Iterable[str]) -> _Pools:
        by_pool = defaultdict[_PoolId, list[DeviceSlice]](list)
        for name in sorted(names):
            each = self.cache.devices.slices[name]
            by_pool[each.driver, each.pool].append(each)
        pools = []
        for _, slices in sorted(by_pool.items()):
            newest = max(each.generation for each in slices)
            kept = [each for each in slices if each.generation == newest]
            if (pool := self._pools.get(key := tuple(map(id, kept)))) is None:
                pool = self._pools[key] = DevicePool(kept, self._taints.values(), next(self._serials))
            pools.append(pool)
        return tuple(pools)
