"""Classes, drivers, volumes and claims."""

from green_sim.sandbox.manifests import manifest

from .dice import NODE_LABELS, NODES, OLD_ZONE, REGION, ZONE
from .disks import MIGRATED_DRIVERS, migrated_disk
from .nodes import volume_affinity

_API = "storage.k8s.io/v1"
_PLAIN, _METERED = "plain.example.com", "metered.example.com"
_PROVISIONERS = {
    "local": "kubernetes.io/no-provisioner",
    "plain": _PLAIN,
    "metered": _METERED,
    "in-tree": "kubernetes.io/aws-ebs",
}
_SIZES = ("1Gi", "2Gi", "3G")
_VOLUME_LABELS = {"speed": ("fast", "slow")}
_ZONE_LABELS = {ZONE: ("north", "south__west"), OLD_ZONE: ("north", "west"), REGION: ("eu",)}
DELETED = {"deletionTimestamp": "2030-01-01T00:00:00Z", "finalizers": ["example.com/keep"]}


def storage(dice, nodes):
    """Everything but the claims and their volumes."""
    yield from (_class(dice, name, provisioner) for name, provisioner in _PROVISIONERS.items())
    yield manifest(_API, "StorageClass", "immediate", provisioner=_PLAIN)
    yield manifest(_API, "CSIDriver", _METERED, spec={"storageCapacity": dice.chance(0.9)})
    yield from (_capacity(dice, f"capacity-{number}") for number in range(3))
    yield from (_limits(dice, node) for node in nodes if dice.chance(0.8))
    for number in range(6):
        free = _volume(dice, f"free-{number}", dice.one("local", "local", "local", "plain"))
        free["metadata"] |= dice.maybe(0.05, DELETED)
        yield free | dice.maybe(0.92, {"status": {"phase": "Available"}})


def _class(dice, name, provisioner):
    terms = [
        {"matchLabelExpressions": [{"key": key, "values": dice.some(NODE_LABELS[key])}]}
        for key in dice.some((ZONE, REGION), 0)
    ]
    fields = {"provisioner": provisioner, "volumeBindingMode": "WaitForFirstConsumer"}
    return manifest(_API, "StorageClass", name, **fields, allowedTopologies=terms)


def _capacity(dice, name):
    sizes = dice.labels({"capacity": _SIZES}) | dice.labels({"maximumVolumeSize": _SIZES}, 0.3)
    where = {
        "storageClassName": dice.one(*["metered"] * 5, "plain"),
        "nodeTopology": dice.selector(NODE_LABELS),
    }
    return manifest(_API, "CSIStorageCapacity", name, {"namespace": "blue"}, **sizes, **where)


def _limits(dice, node):
    drivers = [
        {"name": name, "nodeID": node, **dice.maybe(0.8, {"allocatable": {"count": dice.one(0, 1, 1, 2, 3)}})}
        for name in (_PLAIN, _METERED, *MIGRATED_DRIVERS)
        if dice.chance(0.7)
    ]
    # Every kubelet says so, and without it kube-scheduler counts no Portworx disk.
    migrated = {"storage.alpha.kubernetes.io/migrated-plugins": "kubernetes.io/portworx-volume"}
    return manifest(_API, "CSINode", node, {"annotations": migrated}, spec={"drivers": drivers})


def _traits(dice, storage_class):
    return {
        "storageClassName": storage_class,
        **dice.maybe(0.07, {"volumeMode": "Block"}),
        **dice.maybe(0.04, {"volumeAttributesClassName": "gold"}),
    }


def _volume(dice, name, storage_class):
    spec = {
        "csi": {"driver": dice.one(_PLAIN, _PLAIN, _METERED), "volumeHandle": name},
        "capacity": {"storage": dice.choice(_SIZES)},
        "accessModes": dice.one(["ReadWriteOnce"], ["ReadWriteOnce", "ReadWriteMany"]),
        **_traits(dice, storage_class),
        **dice.maybe(0.6, {"nodeAffinity": volume_affinity(dice)}),
    }
    labels = dice.labels(_VOLUME_LABELS) | dice.labels(_ZONE_LABELS, 0.15)
    return manifest("v1", "PersistentVolume", name, {"labels": labels}, spec=spec)


def claim_spec(dice):
    classes = dice.choices([*_PROVISIONERS, "immediate", "missing"], (16, 8, 10, 4, 1, 1))
    return {
        "accessModes": dice.choices(["ReadWriteOnce", "ReadWriteMany", "ReadWriteOncePod"], (7, 1, 2)),
        "resources": {"requests": {"storage": dice.one("1Gi", *_SIZES)}},
        **_traits(dice, classes[0]),
        **dice.maybe(0.2, {"selector": dice.selector(_VOLUME_LABELS)}),
    }


def claim(dice, name):
    """The claim, and then what belongs to it."""
    metadata = {"namespace": "red", "annotations": {}, **dice.maybe(0.02, DELETED)}
    item = manifest("v1", "PersistentVolumeClaim", name, metadata, spec=claim_spec(dice))
    volume = _volume(dice, f"for-{name}", item["spec"]["storageClassName"])
    volume["spec"]["claimRef"] = {"namespace": "red", "name": name}
    match dice.choices(["bound", "waiting", "promised", "provisioning"], (9, 7, 2, 1))[0]:
        case "bound":
            return _bound(dice, item, volume)
        case "promised":
            volume["spec"]["claimRef"] |= dice.maybe(0.2, {"uid": "of-an-earlier-claim"})
            return [item, volume]
        case "provisioning":
            metadata["annotations"]["volume.kubernetes.io/selected-node"] = dice.choice(NODES)
    return [item]


def _bound(dice, item, volume):
    name = item["spec"]["volumeName"] = volume["metadata"]["name"]
    item["metadata"]["annotations"] |= dice.maybe(0.97, {"pv.kubernetes.io/bind-completed": "yes"})
    item |= dice.maybe(0.03, {"status": {"phase": "Lost"}})
    driver = volume["spec"]["csi"]["driver"]
    if dice.chance(0.2):
        del volume["spec"]["csi"]
        volume["spec"].pop("volumeAttributesClassName", None)  # Only a CSI volume may have one.
        volume["spec"] |= migrated_disk(dice)
    where = {"attacher": driver, "nodeName": dice.choice(NODES), "source": {"persistentVolumeName": name}}
    attachment = manifest(_API, "VolumeAttachment", name, spec=where)
    return [item, *[volume] * dice.chance(0.97), *[attachment] * dice.chance(0.5)]
