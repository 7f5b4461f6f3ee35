"""A volume's zone and region labels must match its node's."""

from collections.abc import Iterable

from green_scheduler.core.cluster.pod import Pod
from green_scheduler.core.cluster.selectors import NodeTerms, Requirement
from green_scheduler.core.filters.rule import Filter, Veto
from green_scheduler.core.filters.volume_binding import storage_waits
from green_scheduler.core.policy.settings import Settings
from green_scheduler.core.storage.storage import Storage

# Each label, and the one that a node may have in its place.
_SUCCESSORS = {
    "topology.kubernetes.io/zone": "topology.kubernetes.io/zone",
    "topology.kubernetes.io/region": "topology.kubernetes.io/region",
    "failure-domain.beta.kubernetes.io/zone": "topology.kubernetes.io/zone",
    "failure-domain.beta.kubernetes.io/region": "topology.kubernetes.io/region",
}
_IN_NO_ZONE = tuple(Requirement(key, "DoesNotExist") for key in _SUCCESSORS)


class VolumeZone(Filter):
    def __init__(self, storage: Storage) -> None:
        super().__init__(storage.cluster)
        self._storage = storage

    def vetoes(self, pod: Pod, settings: Settings) -> Iterable[Veto]:
        for claim in self._storage.claims_of(pod):
            volume = self._storage.volumes.get(claim.volume)
            for key, value in volume.labels.items() if volume else ():
                if key in _SUCCESSORS and all(zones := tuple(zone.strip() for zone in value.split("__"))):
                    elsewhere = ~self.cluster.matching_any(_nodes_in(key, zones))
                    yield Veto(elsewhere, "node(s) had no available volume zone", storage_waits(pod))


def _nodes_in(key: str, zones: tuple[str, ...]) -> NodeTerms:
    by_successor = (Requirement(key, "DoesNotExist"), Requirement(_SUCCESSORS[key], "In", zones))
    return (Requirement(key, "In", zones),), by_successor, _IN_NO_ZONE
