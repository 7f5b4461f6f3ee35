"""Where an unbound claim can get a volume: an existing one, or one that is provisioned for it."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence

import numpy as np

from green_api.quantities import nanos
from green_scheduler.core.cache.cluster import Cluster
from green_scheduler.core.model.arrays import Ints, Mask
from green_scheduler.core.model.selectors import (
    ANYWHERE,
    NOTHING,
    NodeTerms,
    Requirement,
    label_selector,
    matches,
)
from green_scheduler.core.model.volumes import Volume, VolumeClaim
from green_scheduler.core.plugins.volumes.storage import Storage


class AvailableVolumes:
    """The existing volumes for one pod's claims. As in kube-scheduler, the smallest claim picks first,
    and takes the smallest volume that will do."""

    def __init__(self, storage: Storage, claims: Iterable[VolumeClaim]) -> None:
        self._cluster = storage.cluster
        self._claims = sorted(claims, key=lambda claim: claim.wants.size)
        self._promised = [storage.promised_volume(claim) for claim in self._claims]
        self._lots = sorted(self._interchangeable(storage), key=lambda lot: (lot[1][0].offers.size, lot[0]))

    def _interchangeable(self, storage: Storage) -> Iterator[tuple[tuple[bool, ...], list[Volume]]]:
        """Lots of volumes that differ only in where they are, each with the claims that it can serve."""
        has_selectors = any(claim.selector for claim in self._claims)
        for offers, volumes in storage.available.items():
            suits = tuple(offers.satisfies(claim.wants) for claim in self._claims)
            if not any(suits):
                continue
            lots = defaultdict(list)
            for name, volume in volumes.items():
                if name not in storage.reserved:
                    lots[self._selecting(volume, suits) if has_selectors else suits].append(volume)
            yield from lots.items()

    def _selecting(self, volume: Volume, suits: tuple[bool, ...]) -> tuple[bool, ...]:
        pairs = zip(self._claims, suits, strict=True)
        return tuple(suited and matches(claim.selector, volume.labels) for claim, suited in pairs)

    def unserved(self) -> Iterator[tuple[VolumeClaim, Mask]]:
        """For each claim, the nodes on which no existing volume is left for it."""
        stocks = [reach(self._cluster, (volume.nodes for volume in lot)) for _, lot in self._lots]
        for position, (claim, promised) in enumerate(zip(self._claims, self._promised, strict=True)):
            if promised:
                yield claim, ~self._cluster.matching_any(promised.nodes)
                continue
            wanting = self._cluster.table.mask(True)
            for (suits, _), stock in zip(self._lots, stocks, strict=True):
                if suits[position]:
                    taken = wanting & (stock > 0)
                    stock -= taken
                    wanting &= ~taken
            yield claim, wanting

    def pick(self, labels: dict[str, str]) -> dict[str, str]:
        """On the node with these labels, the volume for each claim that gets one."""
        picked: dict[str, str] = {}
        for position, (claim, promised) in enumerate(zip(self._claims, self._promised, strict=True)):
            suitable = (volume for suits, lot in self._lots if suits[position] for volume in lot)
            for volume in (promised,) if promised else suitable:
                if volume.name not in picked.values() and any(matches(term, labels) for term in volume.nodes):
                    picked[claim.key] = volume.name
                    break
        return picked


def provisionable(storage: Storage, claim: VolumeClaim) -> Mask:
    cluster, storage_class = storage.cluster, storage.classes[claim.wants.storage_class]
    if storage_class.provisioner in ("", "kubernetes.io/no-provisioner"):
        return cluster.table.mask()
    terms = tuple(
        tuple(Requirement(each.key, "In", each.values or ()) for each in term.match_label_expressions)
        or NOTHING
        for term in storage_class.allowed_topologies
    )
    return cluster.matching_any(terms or ANYWHERE)


def has_capacity(storage: Storage, claim: VolumeClaim) -> Mask:
    wants = claim.wants
    driver = storage.drivers.get(storage.classes[wants.storage_class].provisioner)
    if not (driver and driver.spec.storage_capacity and wants.size):
        return storage.cluster.present
    large_enough = (
        (label_selector(each.node_topology),)
        for each in storage.capacities.values()
        if each.storage_class_name == wants.storage_class
        and nanos(each.maximum_volume_size or each.capacity or "0") >= wants.size
    )
    return reach(storage.cluster, large_enough) > 0


def reach(cluster: Cluster, affinities: Iterable[NodeTerms]) -> Ints:
    """How many of the node affinities each node meets.

    Local storage has one affinity for each node, so simple ones are counted by label value, with no mask
    each.
    """
    values_by_key: dict[str, list[str]] = defaultdict(list)
    intricate = Counter[NodeTerms]()
    for terms in affinities:
        if len(terms) == 1 and len(terms[0]) == 1 and terms[0][0].operator == "In":
            values_by_key[terms[0][0].key] += set(terms[0][0].values)
        else:
            intricate[terms] += 1
    counts = np.zeros(cluster.table.size, np.int64)
    for key, values in values_by_key.items():
        counts += _occurrences(cluster, key, values)
    for terms, times in intricate.items():
        counts += cluster.matching_any(terms) * times
    return counts


def _occurrences(cluster: Cluster, key: str, values: Sequence[str]) -> Ints:
    label = cluster.label(key)
    codes = np.array([label.code_of[value] for value in values if value in label.code_of], np.intp)
    return np.bincount(codes, minlength=label.code_count)[label.codes]
