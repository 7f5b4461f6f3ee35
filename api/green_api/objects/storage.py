"""Claims, volumes and what governs them."""

from msgspec import field

from green_api.objects.meta import LabelSelector, Metadata, Part
from green_api.objects.node import NodeSelector


class Disk(Part):
    """Any of the older disk types. Each names its disk by another field."""

    read_only: bool = False
    pd_name: str = ""
    volume_id: str = field(default="", name="volumeID")
    disk_uri: str = field(default="", name="diskURI")
    iqn: str = ""
    monitors: tuple[str, ...] | None = None
    pool: str = ""
    image: str = ""


class DiskSources(Part):
    """What a pod's volume and a PersistentVolume can both be."""

    aws_elastic_block_store: Disk | None = None
    azure_disk: Disk | None = None
    cinder: Disk | None = None
    gce_persistent_disk: Disk | None = None
    portworx_volume: Disk | None = None
    iscsi: Disk | None = None
    rbd: Disk | None = None


class ClaimResources(Part):
    requests: dict[str, str] = {}


class ClaimSpec(Part):
    access_modes: tuple[str, ...] = ()
    resources: ClaimResources = field(default_factory=ClaimResources)
    selector: LabelSelector | None = None
    storage_class_name: str = ""
    volume_attributes_class_name: str = ""
    volume_mode: str = "Filesystem"
    volume_name: str = ""


class Phase(Part):
    phase: str = ""


class PersistentVolumeClaim(Part):
    metadata: Metadata
    spec: ClaimSpec = field(default_factory=ClaimSpec)
    status: Phase = field(default_factory=Phase)


class ClaimReference(Part):
    namespace: str = ""
    name: str = ""
    uid: str = ""


class CsiVolume(Part):
    driver: str
    volume_handle: str


class VolumeAffinity(Part):
    required: NodeSelector | None = None


class LocalPath(Part):
    path: str = ""


class VolumeSpec(DiskSources):
    access_modes: tuple[str, ...] = ()
    capacity: dict[str, str] = {}
    claim_ref: ClaimReference | None = None
    csi: CsiVolume | None = None
    host_path: LocalPath | None = None
    local: LocalPath | None = None
    node_affinity: VolumeAffinity | None = None
    storage_class_name: str = ""
    volume_attributes_class_name: str = ""
    volume_mode: str = "Filesystem"


class PersistentVolume(Part):
    metadata: Metadata
    spec: VolumeSpec = field(default_factory=VolumeSpec)
    status: Phase = field(default_factory=Phase)


class TopologyLabel(Part):
    key: str
    values: tuple[str, ...] | None = None


class TopologyTerm(Part):
    match_label_expressions: tuple[TopologyLabel, ...] = ()


class StorageClass(Part):
    metadata: Metadata
    provisioner: str = ""
    volume_binding_mode: str = "Immediate"
    allowed_topologies: tuple[TopologyTerm, ...] = ()


class DriverSpec(Part):
    storage_capacity: bool = False
    prevent_pod_scheduling_if_missing: bool = False


class CSIDriver(Part):
    metadata: Metadata
    spec: DriverSpec = field(default_factory=DriverSpec)


class CSIStorageCapacity(Part):
    metadata: Metadata
    storage_class_name: str = ""
    node_topology: LabelSelector | None = None
    capacity: str | None = None
    maximum_volume_size: str | None = None


class Allocatable(Part):
    count: int | None = None


class NodeDriver(Part):
    name: str
    allocatable: Allocatable | None = None


class NodeDrivers(Part):
    drivers: tuple[NodeDriver, ...] | None = None


class CSINode(Part):
    metadata: Metadata
    spec: NodeDrivers = field(default_factory=NodeDrivers)


class AttachmentSource(Part):
    persistent_volume_name: str = ""


class AttachmentSpec(Part):
    node_name: str
    source: AttachmentSource


class VolumeAttachment(Part):
    metadata: Metadata
    spec: AttachmentSpec
