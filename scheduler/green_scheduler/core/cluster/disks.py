"""The volumes that a pod names: its claims, and disks of the older, built-in types."""

from collections.abc import Iterator
from typing import NamedTuple

from green_api.objects.pod import Pod
from green_api.objects.storage import DiskSources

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


class ClaimPlan(NamedTuple):
    """How an unbound claim gets its volume on the pod's node: this one, or with None a new one."""

    claim: str
    volume: str | None


class Attachable(NamedTuple):
    """A volume that counts towards a node's limit for its driver."""

    driver: str
    handle: str


class ExclusiveDisk(NamedTuple):
    """Two pods on a node can share it only if both mount it read-only."""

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
