"""Kueue's objects, as the controllers that gate and dispatch its Workloads read them."""

import zlib
from collections.abc import Callable, Iterable
from functools import partial
from typing import Any

import msgspec

from green_api.objects import kueue
from green_api.objects.kueue import CheckState, KueueWorkload
from green_scheduler.core.framework.plugin import Plugin

# Takes the Workload's key, the Workload as it was, and as it is. None is one that did not or does not exist.
WorkloadListener = Callable[[str, KueueWorkload | None, KueueWorkload | None], None]


class KueueIndex(Plugin):
    """Get it with `framework.get(KueueIndex)`. Without Kueue it stays empty.

    The kinds come from separate watches, so a Workload may be seen before its queue or its check.
    """

    def setup(self) -> None:
        self.workloads: dict[str, KueueWorkload] = {}  # by namespace/name; none has finished
        # Kueue keeps a finished Workload for as long as its Job exists, so these may be the great majority.
        # They are read only for a late receipt, and are kept as compressed JSON.
        self._finished: dict[str, bytes] = {}
        self.local_queues: dict[str, kueue.LocalQueue] = {}  # by namespace/name
        self.cluster_queues: dict[str, kueue.ClusterQueue] = {}
        self.flavors: dict[str, kueue.ResourceFlavor] = {}
        self.checks: dict[str, kueue.AdmissionCheck] = {}
        self.configs: dict[str, kueue.MultiKueueConfig] = {}
        self.clusters: dict[str, kueue.MultiKueueCluster] = {}
        self._by_owner: dict[str, str] = {}  # a Workload's key, by the UID of each of its owners
        self._workload_listeners: list[WorkloadListener] = []
        self._setup_listeners: list[Callable[[], None]] = []
        self.framework.watch(KueueWorkload, self._set_workload)
        for model, objects in (
            (kueue.LocalQueue, self.local_queues),
            (kueue.ClusterQueue, self.cluster_queues),
            (kueue.ResourceFlavor, self.flavors),
            (kueue.AdmissionCheck, self.checks),
            (kueue.MultiKueueConfig, self.configs),
            (kueue.MultiKueueCluster, self.clusters),
        ):
            self.framework.watch(model, partial(self._set_other, objects))

    def on_workload(self, listener: WorkloadListener) -> None:
        """Calls `listener` after each change of a Workload."""
        self._workload_listeners.append(listener)

    def on_setup(self, listener: Callable[[], None]) -> None:
        """Calls `listener` after a queue, flavor, check or worker cluster has changed in what we read."""
        self._setup_listeners.append(listener)

    @property
    def is_ours(self) -> bool:
        """Whether this installation writes to Kueue's objects. The gate names none, so the main one does."""
        return self.cache.installations.is_main and not self.cache.policies.reports_only

    @property
    def has_workloads(self) -> bool:
        return bool(self.workloads or self._finished)

    def workload(self, key: str) -> KueueWorkload | None:
        """The Workload of this namespace/name, even if it has finished."""
        if packed := self._finished.get(key):
            return msgspec.json.decode(zlib.decompress(packed), type=KueueWorkload)
        return self.workloads.get(key)

    def of_owner(self, uid: str) -> KueueWorkload | None:
        """The latest Workload of the Job, pod or other owner with this UID."""
        return self.workload(self._by_owner.get(uid, ""))

    def cluster_queue(self, workload: KueueWorkload) -> kueue.ClusterQueue | None:
        """The queue whose quota the Workload holds, or else the one in which it would wait."""
        if admission := workload.status.admission:
            return self.cluster_queues.get(admission.cluster_queue)
        local = self.local_queues.get(f"{workload.metadata.namespace}/{workload.spec.queue_name}")
        return self.cluster_queues.get(local.spec.cluster_queue) if local else None

    def our_pending_checks(self, workload: KueueWorkload) -> list[CheckState]:
        """The entries that wait for our answer. There are none until the Workload holds quota."""
        entries = workload.status.admission_checks if workload.awaits_checks else ()
        return [
            each
            for each in entries
            if each.state == "Pending" and self._controller(each.name) == kueue.CHECK_CONTROLLER
        ]

    def has_our_check(self, workload: KueueWorkload) -> bool:
        return kueue.CHECK_CONTROLLER in map(self._controller, self._check_names(workload))

    def has_only_our_checks(self, workload: KueueWorkload) -> bool:
        return set(map(self._controller, self._check_names(workload))) == {kueue.CHECK_CONTROLLER}

    def multikueue_check(self, workload: KueueWorkload) -> kueue.AdmissionCheck | None:
        """The check through which the Workload goes to a worker cluster, or None if it runs here."""
        names = self._check_names(workload)
        found = (name for name in names if self._controller(name) == kueue.MULTIKUEUE_CONTROLLER)
        return self.checks.get(next(found, ""))

    def worker_clusters(self, workload: KueueWorkload) -> tuple[str, ...]:
        """The clusters that could take the Workload now, in the order of their MultiKueueConfig.

        Those that the manager is not connected to are left out, since Kueue fails on their names.
        """
        check = self.multikueue_check(workload)
        config = self.configs.get(check.spec.parameters.name) if check and check.spec.parameters else None
        names = config.spec.clusters if config else ()
        return tuple(name for name in names if (cluster := self.clusters.get(name)) and cluster.is_active)

    def awaits_dispatch(self, workload: KueueWorkload) -> bool:
        """Whether it holds quota and no worker cluster has taken it yet. Some may be nominated already."""
        if not workload.awaits_checks or workload.status.cluster_name:
            return False
        check = self.multikueue_check(workload)
        entry = workload.check(check.metadata.name) if check else None
        return entry is not None and entry.state == "Pending"

    def _check_names(self, workload: KueueWorkload) -> list[str]:
        """Kueue lists a Workload's checks in its status only some time after its creation.

        Until it holds quota, the checks of its queue therefore count too.
        """
        names = [each.name for each in workload.status.admission_checks]
        if workload.status.admission is None and (queue := self.cluster_queue(workload)):
            names += (rule.name for rule in queue.spec.admission_checks_strategy.admission_checks)
        return names

    def _controller(self, check: str) -> str:
        return found.spec.controller_name if (found := self.checks.get(check)) else ""

    def _set_workload(self, key: str, workload: KueueWorkload | None) -> None:
        before = self.workload(key)
        self.workloads.pop(key, None)
        self._finished.pop(key, None)
        for uid in _owner_uids(before):
            if self._by_owner.get(uid) == key:
                del self._by_owner[uid]
        if workload:
            if workload.is_finished:
                self._finished[key] = zlib.compress(msgspec.json.encode(workload))
            else:
                self.workloads[key] = workload
            for uid in _owner_uids(workload):
                # Kueue replaces the Workload of a resized Job, and the old one may still change as it ends.
                if not (workload.is_finished and uid in self._by_owner):
                    self._by_owner[uid] = key
        for listener in self._workload_listeners:
            with self.framework.faults.contained("event", key):
                listener(key, before, workload)

    def _set_other(self, objects: dict[str, Any], key: str, item: Any) -> None:
        before = objects.pop(key, None)
        if item is not None:
            objects[key] = item
        # A queue's status changes with every admission, in counts that we do not read.
        if _content(before) != _content(item):
            self.setup_changed(key)

    def setup_changed(self, key: str = "") -> None:
        """Also called when we have learned something new of a worker cluster's room."""
        for listener in self._setup_listeners:
            with self.framework.faults.contained("event", key):
                listener()


def _owner_uids(workload: KueueWorkload | None) -> Iterable[str]:
    return (each.uid for each in workload.metadata.owner_references) if workload else ()


def _content(item: Any) -> object:
    return item and (item.metadata.uid, getattr(item, "spec", None), getattr(item, "status", None))
