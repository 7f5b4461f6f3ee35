"""Volumes as the rules see them: claims, persistent volumes, and inline disks of the older built-in types."""

from collections.abc import Iterator
from dataclasses import dataclass
from sys import intern
from typing import NamedTuple, Self

from msgspec.structs import replace

from green_api.objects.node import NodeSelectorTerm
from green_api.objects.pod import Pod
from green_api.objects.storage import DiskSources, PersistentVolume, PersistentVolumeClaim
from green_api.quantities import nanos
from green_scheduler.core.model.selectors import ANYWHERE, NodeTerms, Selector, label_selector, node_term

# By the built-in type's field: its plugin, and the CSI driver that now serves it.
# vSphere is left out, as kube-scheduler counts its disks towards no limit.
MIGRATED = {
    "aws_elastic_block_store": ("kubernetes.io/aws-ebs", "ebs.csi.aws.com"),
    "azure_disk": ("kubernetes.io/azure-disk", "disk.csi.azure.com"),
    "cinder": ("kubernetes.io/cinder", "cinder.csi.openstack.org"),
    "gce_persistent_disk": ("kubernetes.io/gce-pd", "pd.csi.storage.gke.io"),
    "portworx_volume": ("kubernetes.io/portworx-volume", "pxd.portworx.com"),
}


class ClaimUse(NamedTuple):
    key: str
    ephemeral: bool


class Attachable(NamedTuple):
    """A volume that counts towards a node's limit for its driver."""

    driver: str
    handle: str


class ExclusiveDisk(NamedTuple):
    """A disk that two pods on a node can share only if both mount it read-only."""

    identity: tuple[str, ...]
    read_only: bool


def claims_of(pod: Pod) -> tuple[ClaimUse, ...]:
    uses = {}
    for volume in pod.spec.volumes:
        if volume.persistent_volume_claim:
            uses[volume.persistent_volume_claim.claim_name] = False
        elif volume.ephemeral:
            uses[f"{pod.metadata.name}-{volume.name}"] = True
    return tuple(ClaimUse(f"{pod.metadata.namespace}/{name}", ephemeral) for name, ephemeral in uses.items())


def local_volumes(pod: Pod) -> tuple[str, ...]:
    """The names of the volumes whose data would not follow the pod to another node.

    As for Cluster Autoscaler, an emptyDir in memory is not among them.
    """
    return tuple(
        intern(each.name)
        for each in pod.spec.volumes
        if each.host_path or each.ephemeral or (each.empty_dir and each.empty_dir.medium != "Memory")
    )


def attachable(source: DiskSources) -> Attachable | None:
    for field, (_, driver) in MIGRATED.items():
        if disk := getattr(source, field):
            return Attachable(driver, disk.volume_id or disk.pd_name or disk.disk_uri)
    return None


def exclusive_disks(source: DiskSources) -> Iterator[ExclusiveDisk]:
    if disk := source.gce_persistent_disk:
        yield ExclusiveDisk(("gce", disk.pd_name), disk.read_only)
    if disk := source.aws_elastic_block_store:
        yield ExclusiveDisk(("ebs", disk.volume_id), read_only=False)
    if disk := source.iscsi:
        yield ExclusiveDisk(("iscsi", disk.iqn), disk.read_only)
    if disk := source.rbd:
        for monitor in disk.monitors or ():
            yield ExclusiveDisk(("rbd", monitor, disk.pool, disk.image), disk.read_only)


SELECTED_NODE = "volume.kubernetes.io/selected-node"
_OLD_CLASS = "volume.beta.kubernetes.io/storage-class"


class Traits(NamedTuple):
    """What a claim asks of a volume, or a volume offers. Many volumes have the same."""

    size: int
    storage_class: str
    attributes_class: str
    volume_mode: str
    modes: frozenset[str]

    def could_hold(self, wanted: "Traits") -> bool:
        """Like `satisfies`, but ignores access modes, as kube-scheduler does for a pre-bound volume."""
        return (
            self.size >= wanted.size
            and self.storage_class == wanted.storage_class
            and self.attributes_class == wanted.attributes_class
            and self.volume_mode == wanted.volume_mode
        )

    def satisfies(self, wanted: "Traits") -> bool:
        return self.could_hold(wanted) and self.modes >= wanted.modes


def _traits(item: PersistentVolume | PersistentVolumeClaim, sizes: dict[str, str]) -> Traits:
    spec = item.spec
    return Traits(
        nanos(sizes.get("storage", "0")),
        item.metadata.annotations.get(_OLD_CLASS, spec.storage_class_name),
        spec.volume_attributes_class_name,
        spec.volume_mode,
        frozenset(spec.access_modes),
    )


@dataclass(frozen=True, slots=True)
class VolumeClaim:
    key: str
    uid: str
    version: str
    owner_uid: str | None
    wants: Traits
    selector: Selector
    volume: str
    bound: bool
    selected_node: str | None
    lost: bool
    deleting: bool

    @classmethod
    def of(cls, claim: PersistentVolumeClaim) -> Self:
        metadata, spec = claim.metadata, claim.spec
        return cls(
            key=metadata.key,
            uid=metadata.uid,
            version=metadata.resource_version,
            owner_uid=metadata.controller.uid if metadata.controller else None,
            wants=_traits(claim, spec.resources.requests),
            selector=label_selector(spec.selector) if spec.selector else (),
            volume=spec.volume_name,
            bound=bool(spec.volume_name) and "pv.kubernetes.io/bind-completed" in metadata.annotations,
            selected_node=metadata.annotations.get(SELECTED_NODE),
            lost=claim.status.phase == "Lost",
            deleting=bool(metadata.deletion_timestamp),
        )


@dataclass(frozen=True, slots=True)
class Volume:
    name: str
    version: str
    labels: dict[str, str]
    offers: Traits
    nodes: NodeTerms
    claim_key: str | None
    claim_uid: str
    available: bool
    deleting: bool
    is_csi: bool
    is_local: bool  # its data is on one node's own disk
    attachable: Attachable | None

    @classmethod
    def of(cls, volume: PersistentVolume) -> Self:
        metadata, spec, claim, csi = volume.metadata, volume.spec, volume.spec.claim_ref, volume.spec.csi
        required = spec.node_affinity.required if spec.node_affinity else None
        return cls(
            name=metadata.name,
            version=metadata.resource_version,
            labels=metadata.labels,
            offers=_traits(volume, spec.capacity),
            nodes=tuple(map(_by_labels, required.node_selector_terms or ())) if required else ANYWHERE,
            claim_key=f"{claim.namespace}/{claim.name}" if claim else None,
            claim_uid=claim.uid if claim else "",
            available=volume.status.phase == "Available" and not claim and not metadata.deletion_timestamp,
            deleting=bool(metadata.deletion_timestamp),
            is_csi=csi is not None,
            is_local=bool(spec.host_path or spec.local),
            attachable=Attachable(csi.driver, csi.volume_handle) if csi else attachable(spec),
        )


def _by_labels(term: NodeSelectorTerm) -> Selector:
    """A volume's affinity sees only the node's labels, so its `matchFields` always hold."""
    return (
        () if term.match_fields and not term.match_expressions else node_term(replace(term, match_fields=()))
    )
