"""Volumes that two pods cannot share."""

from collections.abc import Iterable

from green_scheduler.core.cluster.cluster import Cluster
from green_scheduler.core.cluster.columns import Mask
from green_scheduler.core.cluster.disks import ExclusiveDisk
from green_scheduler.core.cluster.pod import Pod
from green_scheduler.core.filters.exclusive import Exclusive
from green_scheduler.core.storage.storage import Storage


class InlineDisks(Exclusive[ExclusiveDisk]):
    reason = "node(s) had no available disk"

    def held_by(self, pod: Pod) -> Iterable[ExclusiveDisk]:
        return pod.shape.exclusive_disks

    def rivals_of(self, pod: Pod) -> Iterable[ExclusiveDisk]:
        for disk in pod.shape.exclusive_disks:
            yield disk._replace(read_only=False)
            if not disk.read_only:
                yield disk._replace(read_only=True)


class SinglePodClaims(Exclusive[str]):
    reason = (
        "node(s) unavailable due to PersistentVolumeClaim with ReadWriteOncePod access mode "
        "already in-use by another pod"
    )

    def __init__(self, cluster: Cluster, storage: Storage) -> None:
        super().__init__(cluster)
        self._storage = storage

    def held_by(self, pod: Pod) -> Iterable[str]:
        return [use.key for use in pod.claims]

    def rivals_of(self, pod: Pod) -> Iterable[str]:
        return [
            claim.key for claim in self._storage.claims_of(pod) if "ReadWriteOncePod" in claim.wants.modes
        ]

    def reach(self, holding: Mask) -> Mask:
        return self.cluster.present
