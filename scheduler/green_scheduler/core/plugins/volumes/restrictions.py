"""Volumes that two pods cannot share, and volumes that are tied to a zone by their labels."""

from collections.abc import Iterable

from green_scheduler.core.framework.cycle_state import CycleState
from green_scheduler.core.framework.plugin import Filter, Veto
from green_scheduler.core.model.node import Mask
from green_scheduler.core.model.pod import Pod
from green_scheduler.core.model.selectors import NodeTerms, Requirement
from green_scheduler.core.model.settings import Settings
from green_scheduler.core.model.volumes import ExclusiveDisk
from green_scheduler.core.plugins.exclusive import Exclusive
from green_scheduler.core.plugins.volumes.binding import storage_waits
from green_scheduler.core.plugins.volumes.storage import Storage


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

    def setup(self) -> None:
        super().setup()
        self._storage = self.framework.get(Storage)

    def held_by(self, pod: Pod) -> Iterable[str]:
        return [use.key for use in pod.claims]

    def rivals_of(self, pod: Pod) -> Iterable[str]:
        return [
            claim.key for claim in self._storage.claims_of(pod) if "ReadWriteOncePod" in claim.wants.modes
        ]

    def reach(self, holding: Mask) -> Mask:
        return self.cluster.present


# Each label, and the one that a node may have in its place.
_SUCCESSORS = {
    "topology.kubernetes.io/zone": "topology.kubernetes.io/zone",
    "topology.kubernetes.io/region": "topology.kubernetes.io/region",
    "failure-domain.beta.kubernetes.io/zone": "topology.kubernetes.io/zone",
    "failure-domain.beta.kubernetes.io/region": "topology.kubernetes.io/region",
}
_IN_NO_ZONE = tuple(Requirement(key, "DoesNotExist") for key in _SUCCESSORS)


class VolumeZone(Filter):
    """A volume's zone and region labels must match its node's."""

    is_lasting = True

    def setup(self) -> None:
        self._storage = self.framework.get(Storage)

    def vetoes(self, state: CycleState, pod: Pod, settings: Settings) -> Iterable[Veto]:
        for claim in self._storage.claims_of(pod):
            volume = self._storage.volumes.get(claim.volume)
            for key, value in volume.labels.items() if volume else ():
                if key in _SUCCESSORS and all(zones := tuple(zone.strip() for zone in value.split("__"))):
                    elsewhere = ~self.cluster.matching_any(_nodes_in(key, zones))
                    yield Veto(elsewhere, "node(s) had no available volume zone", storage_waits(pod))


def _nodes_in(key: str, zones: tuple[str, ...]) -> NodeTerms:
    by_successor = (Requirement(key, "DoesNotExist"), Requirement(_SUCCESSORS[key], "In", zones))
    return (Requirement(key, "In", zones),), by_successor, _IN_NO_ZONE
