"""The cluster's claims, volumes and classes, and what assumed pods have reserved of them."""

from collections import Counter
from collections.abc import Hashable, Iterable
from typing import NamedTuple, TypeVar

from green_api.objects import storage as api
from green_scheduler.core.cache.columns import adjust
from green_scheduler.core.framework.cluster_events import ClusterEvent
from green_scheduler.core.framework.framework import Framework
from green_scheduler.core.framework.plugin import Plugin
from green_scheduler.core.model.pod import Pod
from green_scheduler.core.model.volumes import Traits, Volume, VolumeClaim

K = TypeVar("K", bound=Hashable)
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
    def __init__(self, framework: Framework) -> None:
        super().__init__(framework)
        framework.watch(api.PersistentVolumeClaim, self._set_claim)
        framework.watch(api.PersistentVolume, self._set_volume)
        framework.watch(api.StorageClass, lambda name, item: _put(self.classes, name, item))
        framework.watch(api.CSIDriver, lambda name, item: _put(self.drivers, name, item))
        framework.watch(api.CSIStorageCapacity, lambda key, item: _put(self.capacities, key, item))
        self.claims: dict[str, VolumeClaim] = {}
        self.volumes: dict[str, Volume] = {}
        self.classes: dict[str, api.StorageClass] = {}
        self.drivers: dict[str, api.CSIDriver] = {}
        self.capacities: dict[str, api.CSIStorageCapacity] = {}
        self.available: dict[Traits, dict[str, Volume]] = {}
        self.reserved = Counter[str]()  # volumes
        self._claims_by_volume: dict[str, dict[str, VolumeClaim]] = {}
        self._promised: dict[str, dict[str, Volume]] = {}  # by the claim that their claimRef names
        self._planned: dict[str, Counter[tuple[str | None, str]]] = {}  # by claim: the volume and the node

    def _set_claim(self, key: str, seen: api.PersistentVolumeClaim | None) -> Iterable[ClusterEvent]:
        if before := self.claims.pop(key, None):
            _unfile(self._claims_by_volume, before.volume, key)
        if seen:
            claim = self.claims[key] = VolumeClaim.of(seen)
            self._claims_by_volume.setdefault(claim.volume, {})[key] = claim
        return (claim_changed(key),)

    def _set_volume(self, name: str, seen: api.PersistentVolume | None) -> Iterable[ClusterEvent]:
        if before := self.volumes.pop(name, None):
            _unfile(self.available, before.offers, name)
            _unfile(self._promised, before.claim_key or "", name)
        if seen:
            volume = self.volumes[name] = Volume.of(seen)
            if volume.available:
                self.available.setdefault(volume.offers, {})[name] = volume
            elif volume.claim_key:
                self._promised.setdefault(volume.claim_key, {})[name] = volume
        return (STORAGE_CHANGED, volume_changed(name), *map(claim_changed, self.claims_on(name)))

    def count_plans(self, claim_plans: Iterable[ClaimPlan], change: int) -> None:
        """Sets the volumes of an assumed pod aside (+1), or gives them back (-1)."""
        for claim, volume, node in claim_plans:
            plans = self._planned.setdefault(claim, Counter())
            adjust(plans, (volume, node), change)
            if not plans:
                del self._planned[claim]
            if volume:
                adjust(self.reserved, volume, change)

    def claims_of(self, pod: Pod) -> list[VolumeClaim]:
        return [self.claims[use.key] for use in pod.claims if use.key in self.claims]

    def claims_on(self, volume: str) -> Iterable[str]:
        return self._claims_by_volume.get(volume, ())

    def waits_for_pod(self, claim: VolumeClaim) -> bool:
        """Whether the claim is unbound, and leaves the choice of its volume to the scheduler."""
        storage_class = self.classes.get(claim.wants.storage_class)
        return (
            not claim.volume
            and storage_class is not None
            and storage_class.volume_binding_mode != "Immediate"
        )

    def selected_node(self, claim: VolumeClaim) -> str | None:
        """The node for which the claim's volume is being provisioned, if any."""
        planned = (node for volume, node in self._planned.get(claim.key, ()) if volume is None)
        return claim.selected_node or next(planned, None)

    def promised_volume(self, claim: VolumeClaim) -> Volume | None:
        """The volume that a claimRef, or another pod's plan, has already set aside for it."""
        planned = (self.volumes.get(name or "") for name, _ in self._planned.get(claim.key, ()))
        for volume in (*self._promised.get(claim.key, {}).values(), *filter(None, planned)):
            if (
                volume.claim_uid in ("", claim.uid)
                and not volume.deleting
                and volume.offers.could_hold(claim.wants)
            ):
                return volume
        return None


def _put(store: dict[str, V], key: str, item: V | None) -> Iterable[ClusterEvent]:
    if item is None:
        store.pop(key, None)
    else:
        store[key] = item
    return (STORAGE_CHANGED,)


def _unfile(files: dict[K, dict[str, V]], under: K, name: str) -> None:
    if under in files and files[under].pop(name, None) and not files[under]:
        del files[under]
