"""The cluster's claims, volumes and classes, and where an unbound claim can get a volume."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from typing import NamedTuple, TypeVar

import numpy as np

from green_api.objects import storage as api
from green_api.quantities import nanos
from green_scheduler.core.cache.cluster import Cluster
from green_scheduler.core.cache.columns import Counters, adjust
from green_scheduler.core.framework.cycle_state import ClusterEvent
from green_scheduler.core.framework.plugin import Plugin
from green_scheduler.core.model.node import Ints, Mask
from green_scheduler.core.model.pod import Pod
from green_scheduler.core.model.selectors import (
    ANYWHERE,
    NOTHING,
    NodeTerms,
    Requirement,
    label_selector,
    matches,
)
from green_scheduler.core.model.volumes import Traits, Volume, VolumeClaim

V = TypeVar("V")

# Announced for any change of storage but a claim's, which has a topic of its own.
STORAGE_CHANGED = ClusterEvent("storage")


def claim_changed(key: str) -> ClusterEvent:
    return ClusterEvent(("claim", key))


def volume_changed(name: str) -> ClusterEvent:
    return ClusterEvent(("volume", name))


class ClaimPlan(NamedTuple):
    """How an unbound claim is to get its volume on the pod's node: this one, or with None a new one."""

    claim: str
    volume: str | None
    node: str


class Storage(Plugin):
    def setup(self) -> None:
        self.framework.watch(api.PersistentVolumeClaim, self._set_claim)
        self.framework.watch(api.PersistentVolume, self._set_volume)
        self.framework.watch(api.StorageClass, lambda name, item: _put(self.classes, name, item))
        self.framework.watch(api.CSIDriver, lambda name, item: _put(self.drivers, name, item))
        self.framework.watch(api.CSIStorageCapacity, lambda key, item: _put(self.capacities, key, item))
        self.claims: dict[str, VolumeClaim] = {}
        self.volumes: dict[str, Volume] = {}
        self.classes: dict[str, api.StorageClass] = {}
        self.drivers: dict[str, api.CSIDriver] = {}
        self.capacities: dict[str, api.CSIStorageCapacity] = {}
        self.available = Counters[Traits, str]()  # the names of the volumes that any claim may take
        self.reserved = Counter[str]()  # the names of the volumes that assumed pods plan to take
        self._claims_by_volume = Counters[str, str]()
        self._promised = Counters[str, str]()  # the names of volumes, by the claim that their claimRef names
        self._planned = Counters[str, tuple[str | None, str]]()  # by claim: the volume and the node

    def _set_claim(self, key: str, seen: api.PersistentVolumeClaim | None) -> Iterable[ClusterEvent]:
        if before := self.claims.pop(key, None):
            self._claims_by_volume.add(before.volume, key, -1)
        if seen:
            claim = self.claims[key] = VolumeClaim.of(seen)
            self._claims_by_volume.add(claim.volume, key, 1)
        return (claim_changed(key),)

    def _set_volume(self, name: str, seen: api.PersistentVolume | None) -> Iterable[ClusterEvent]:
        if before := self.volumes.pop(name, None):
            self._count_volume(before, -1)
        if seen:
            volume = self.volumes[name] = Volume.of(seen)
            self._count_volume(volume, 1)
        return (STORAGE_CHANGED, volume_changed(name), *map(claim_changed, self.claims_on(name)))

    def _count_volume(self, volume: Volume, change: int) -> None:
        if volume.available:
            self.available.add(volume.offers, volume.name, change)
        elif volume.claim_key:
            self._promised.add(volume.claim_key, volume.name, change)

    def count_plans(self, claim_plans: Iterable[ClaimPlan], change: int) -> None:
        """Sets the volumes of an assumed pod aside (+1), or gives them back (-1)."""
        for claim, volume, node in claim_plans:
            self._planned.add(claim, (volume, node), change)
            if volume:
                adjust(self.reserved, volume, change)

    def claims_of(self, pod: Pod) -> list[VolumeClaim]:
        return [self.claims[use.key] for use in pod.claims if use.key in self.claims]

    def claims_on(self, volume: str) -> Iterable[str]:
        return self._claims_by_volume.get(volume, ())

    def waits_for_pod(self, claim: VolumeClaim) -> bool:
        """Whether the claim is unbound, and leaves the choice of its volume to the scheduler."""
        storage_class = self.classes.get(claim.wants.storage_class)
        return bool(not claim.volume and storage_class and storage_class.volume_binding_mode != "Immediate")

    def selected_node(self, claim: VolumeClaim) -> str | None:
        """The node for which the claim's volume is being provisioned, if any."""
        planned = (node for volume, node in self._planned.get(claim.key, ()) if volume is None)
        return claim.selected_node or next(planned, None)

    def promised_volume(self, claim: VolumeClaim) -> Volume | None:
        """The volume that a claimRef, or another pod's plan, has already set aside for it."""
        planned = (name for name, _ in self._planned.get(claim.key, ()) if name)
        for volume in filter(None, map(self.volumes.get, (*self._promised.get(claim.key, ()), *planned))):
            is_free = volume.claim_uid in ("", claim.uid) and not volume.deleting
            if is_free and volume.offers.could_hold(claim.wants):
                return volume
        return None

    def provisionable(self, claim: VolumeClaim) -> Mask:
        """The nodes for which the claim's class can make a new volume."""
        storage_class = self.classes[claim.wants.storage_class]
        if storage_class.provisioner in ("", "kubernetes.io/no-provisioner"):
            return self.cluster.table.mask()
        terms = tuple(
            tuple(Requirement(each.key, "In", each.values or ()) for each in term.match_label_expressions)
            or NOTHING
            for term in storage_class.allowed_topologies
        )
        return self.cluster.matching_any(terms or ANYWHERE)

    def has_capacity(self, claim: VolumeClaim) -> Mask:
        """The nodes for which the driver reports enough space, or all of them if it reports none at all."""
        wants = claim.wants
        driver = self.drivers.get(self.classes[wants.storage_class].provisioner)
        if not (driver and driver.spec.storage_capacity and wants.size):
            return self.cluster.present
        large_enough = (
            (label_selector(each.node_topology),)
            for each in self.capacities.values()
            if each.storage_class_name == wants.storage_class
            and nanos(each.maximum_volume_size or each.capacity or "0") >= wants.size
        )
        return reach(self.cluster, large_enough) > 0


def _put(store: dict[str, V], key: str, item: V | None) -> Iterable[ClusterEvent]:
    if item is None:
        store.pop(key, None)
    else:
        store[key] = item
    return (STORAGE_CHANGED,)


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
        for offers, names in storage.available.items():
            suits = tuple(offers.satisfies(claim.wants) for claim in self._claims)
            if not any(suits):
                continue
            lots = defaultdict(list)
            for volume in (storage.volumes[name] for name in names if name not in storage.reserved):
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


def reach(cluster: Cluster, affinities: Iterable[NodeTerms]) -> Ints:
    """How many of the node affinities each node meets.

    Local storage has an affinity for each node. So simple ones are counted by label value, without a mask.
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
        label = cluster.label(key)
        codes = np.array([label.code_of[value] for value in values if value in label.code_of], np.intp)
        counts += np.bincount(codes, minlength=label.code_count)[label.codes]
    for terms, times in intricate.items():
        counts += cluster.matching_any(terms) * times
    return counts
