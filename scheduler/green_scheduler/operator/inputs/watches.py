"""Watches the built-in kinds that the engine needs, and keeps a standby's cache of them.

An engine cannot be kept warm on a standby: its accounting must go on from the leader's latest checkpoint, and
must have that before it sees any node or pod. So a standby keeps the objects themselves, compressed, and
replays them into a new engine when it takes over. That engine then hears just what a list would have told it,
but the API server is not asked for anything.
"""

import asyncio
import zlib
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any, NamedTuple

import msgspec

from green_api.defects import contained, keep_running
from green_api.kube import kinds
from green_api.kube.backoff import persistently
from green_api.kube.client import Client
from green_api.kube.kinds import Kind
from green_api.kube.watch import Listing, Watch
from green_api.objects import devices, others, storage
from green_api.objects.meta import HasMetadata
from green_api.objects.node import Node
from green_api.objects.others import Lease
from green_api.objects.pod import Pod
from green_api.objects.workload import Workload
from green_scheduler.core.model.events import (
    DeviceClaimsListing,
    Event,
    NodeGone,
    ObjectSeen,
    PodGone,
    WorkloadSeen,
)

WORKLOADS = {
    "CronJob": kinds.CRON_JOBS,
    "DaemonSet": kinds.DAEMON_SETS,
    "Deployment": kinds.DEPLOYMENTS,
    "Job": kinds.JOBS,
    "ReplicaSet": kinds.REPLICA_SETS,
    "ReplicationController": kinds.REPLICATION_CONTROLLERS,
    "StatefulSet": kinds.STATEFUL_SETS,
}
_OTHERS: dict[Kind, type[HasMetadata]] = {
    kinds.NAMESPACES: others.Namespace,
    kinds.SERVICES: others.Service,
    kinds.RESOURCE_QUOTAS: others.ResourceQuota,
    kinds.DISRUPTION_BUDGETS: others.PodDisruptionBudget,
    kinds.STORAGE_CLASSES: storage.StorageClass,
    kinds.VOLUMES: storage.PersistentVolume,
    kinds.CLAIMS: storage.PersistentVolumeClaim,
    kinds.CSI_DRIVERS: storage.CSIDriver,
    kinds.CSI_NODES: storage.CSINode,
    kinds.STORAGE_CAPACITIES: storage.CSIStorageCapacity,
    kinds.VOLUME_ATTACHMENTS: storage.VolumeAttachment,
}
_ENDED = "status.phase!=Pending,status.phase!=Running,status.phase!=Unknown"
_NOT_ENDED = "status.phase!=Succeeded,status.phase!=Failed"
_WINDOW = -12  # to zlib: no header, and a window of 4 KiB, which is quick to set up for each object
_REPLAYED_PER_TURN = 64  # about 4 ms of the event loop

Apply = Callable[[Event], None]


class Followed(NamedTuple):
    """One watch. `event` takes an object's key, and the object or None if it is gone."""

    kind: Kind
    model: type[HasMetadata]
    event: Callable[[str, Any], Event]
    options: Mapping[str, Any] = {}
    listing: Callable[[Listing], Event] | None = None  # for a kind of which the engine must know it has all


def _objects(kind: Kind, model: type[HasMetadata], **options: Any) -> Followed:
    return Followed(kind, model, partial(ObjectSeen, model), options)


def _taint_rules(kind: Kind) -> Followed:
    """Each version has keys of its own, so that the rules stay when one of two versions is switched off."""

    def event(name: str, rule: devices.DeviceTaintRule | None) -> Event:
        return ObjectSeen(devices.DeviceTaintRule, f"{kind.api_version}/{name}", rule)

    return Followed(kind, devices.DeviceTaintRule, event, {"optional": True})


# In the order in which the engine first hears of them.
FOLLOWED = (
    # The Leases say which installation is the main one, which must be known before any pod is seen.
    _objects(kinds.LEASES, Lease, fields="metadata.namespace!=kube-node-lease"),
    Followed(kinds.NODES, Node, lambda name, node: node or NodeGone(name)),
    *(Followed(kind, Workload, partial(WorkloadSeen, name)) for name, kind in WORKLOADS.items()),
    *(_objects(kind, model) for kind, model in _OTHERS.items()),
    _objects(kinds.POD_GROUPS, others.PodGroup, optional=True),
    _objects(kinds.VOLCANO_POD_GROUPS, others.VolcanoPodGroup, optional=True),
    # Kubernetes serves these from 1.34, so they can appear while we run.
    _objects(kinds.DEVICE_CLASSES, devices.DeviceClass, optional=True),
    _objects(kinds.RESOURCE_SLICES, devices.ResourceSlice, optional=True),
    *map(_taint_rules, kinds.DEVICE_TAINT_RULES),
    _objects(kinds.RESOURCE_CLAIM_TEMPLATES, devices.ResourceClaimTemplate, optional=True),
    _objects(kinds.RESOURCE_CLAIMS, devices.ResourceClaim, optional=True)._replace(
        listing=DeviceClaimsListing
    ),
    _objects(kinds.PODS, others.EndedPod, fields=_ENDED),
    # When a list follows a gap in the watch, no waiting pod may be placed before all bound pods are known.
    Followed(
        kinds.PODS,
        Pod,
        lambda key, pod: pod or PodGone(key),
        {"fields": _NOT_ENDED, "last": lambda pod: not pod.spec.node_name},
    ),
)


def watches(client: Client, apply: Apply) -> list[Watch[Any]]:
    """Watches that keep no cache, and pass each event straight on."""
    return [_Store(client, followed, apply).watch for followed in FOLLOWED]


async def follow_all(watches: Sequence[Watch[Any]], tasks: asyncio.TaskGroup) -> None:
    """Starts the watches in `tasks`, and returns once each has listed its objects.

    The lists run side by side, since a slow API server takes seconds over each. The pods are listed last.
    """

    async def follow(watch: Watch[Any]) -> None:
        await persistently(watch.kind, watch.sync)
        tasks.create_task(keep_running(watch.run))

    # Every list ends before a fault is raised, so that none outlives `tasks` and the first fault is named.
    others = (follow(watch) for watch in watches if watch.kind != kinds.PODS)
    for fault in await asyncio.gather(*others, return_exceptions=True):
        if fault:
            raise fault
    for watch in watches:
        if watch.kind == kinds.PODS:
            await follow(watch)


class ClusterCache:
    """The watches of one term of a replica, from standing by to leading.

    A standby calls `fill`. To take over, it calls `feed` for a new engine, and `disconnect` if it drops that
    engine again. Once it leads, it calls `catch_up` and `clear`. A replica that leads from its start calls
    only `feed`, which then lists the cluster, and keeps no cache.
    """

    def __init__(self, client: Client, tasks: asyncio.TaskGroup, on_progress: Callable[[], None]) -> None:
        self.is_filled = False
        self._tasks = tasks
        self._on_progress = on_progress
        self._stores = [_Store(client, followed) for followed in FOLLOWED]
        self.watches = [store.watch for store in self._stores]

    async def fill(self) -> None:
        for store in self._stores:
            store.packed = {}
        await follow_all(self.watches, self._tasks)
        self.is_filled = True

    async def feed(self, apply: Apply) -> None:
        """Returns once `apply` has heard of every object. From then on it hears of every change."""
        for store in self._stores:
            await store.replay(apply, self._on_progress)
        if not self.is_filled:
            await follow_all(self.watches, self._tasks)

    def disconnect(self) -> None:
        for store in self._stores:
            store.apply = None

    async def catch_up(self) -> None:
        """Waits until every Binding of an earlier leader has been heard of, or a node could be overcommitted.

        A list that began after the lease was won has them all already.
        """
        if self.is_filled:
            await self.watches[-1].catch_up()

    def clear(self) -> None:
        """Frees the cache for good. The watches go on."""
        for store in self._stores:
            store.packed = None


class _Store:
    """The objects of one watch, each with only the fields that we read, in compressed MessagePack."""

    def __init__(self, client: Client, followed: Followed, apply: Apply | None = None) -> None:
        changed, deleted = (lambda item: self._seen(item.metadata.key, item)), partial(self._seen, item=None)
        self.watch = Watch(
            client, followed.kind, followed.model, changed, deleted, listing=self._listing, **followed.options
        )
        self.packed: dict[str, bytes] | None = None  # by key; None while no cache is kept
        self.apply = apply
        self._followed = followed
        self._unreplayed: set[str] = set()
        self._listed: Listing | None = None
        # The first object is the dictionary for compressing all, which takes a pod from 800 bytes to 150.
        self._sample = b""

    async def replay(self, apply: Apply, on_progress: Callable[[], None]) -> None:
        """Changes keep arriving meanwhile. One to an object that is still to come only updates the cache."""
        packed, decoder = self.packed or {}, msgspec.msgpack.Decoder(self._followed.model)
        self.apply, self._unreplayed = apply, set(packed)
        for count, key in enumerate(list(packed), 1):
            self._unreplayed.remove(key)
            if key in packed:
                with contained("watch", key):
                    encoded = zlib.decompressobj(_WINDOW, self._sample).decompress(packed[key])
                    apply(self._followed.event(key, decoder.decode(encoded)))
            if count % _REPLAYED_PER_TURN == 0:
                on_progress()
                await asyncio.sleep(0)
        self._unreplayed = set()  # a set that was emptied keeps its memory
        if self._listed and self._followed.listing:
            apply(self._followed.listing(self._listed))

    def _listing(self, state: Listing) -> None:
        if state != self._listed and self.apply and self._followed.listing:
            self.apply(self._followed.listing(state))
        self._listed = state

    def _seen(self, key: str, item: object) -> None:
        if self.apply and key not in self._unreplayed:
            self.apply(self._followed.event(key, item))
        if self.packed is not None:
            if item is None:
                self.packed.pop(key, None)
            else:
                self.packed[key] = self._compress(msgspec.msgpack.encode(item))

    def _compress(self, encoded: bytes) -> bytes:
        self._sample = self._sample or encoded
        compressor = zlib.compressobj(1, wbits=_WINDOW, memLevel=3, zdict=self._sample)
        return compressor.compress(encoded) + compressor.flush()
