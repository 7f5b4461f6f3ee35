"""Disks of the older, built-in types."""

MIGRATED_DRIVERS = (
    "ebs.csi.aws.com",
    "pd.csi.storage.gke.io",
    "disk.csi.azure.com",
    "cinder.csi.openstack.org",
    "pxd.portworx.com",
    "csi.vsphere.vmware.com",
)


def migrated_disk(dice):
    """One that a CSI driver now serves."""
    name, access = dice.one("a", "a", "b"), {"readOnly": dice.chance(0.5)}
    uri = f"/subscriptions/s/resourceGroups/g/providers/Microsoft.Compute/disks/{name}"
    common = [
        {"awsElasticBlockStore": {"volumeID": f"vol-{name}", **access}},
        {"gcePersistentDisk": {"pdName": name, **access}},
    ]
    rare = [
        {"azureDisk": {"diskName": name, "diskURI": uri, "kind": "Managed"}},
        {"cinder": {"volumeID": name}},
        {"portworxVolume": {"volumeID": name}},
        {"vsphereVolume": {"volumePath": name}},
    ]
    return dice.choice(common * 4 + rare)


def inline_disk(dice):
    name, access = dice.one("a", "a", "b"), {"readOnly": dice.chance(0.5)}
    target = {"targetPortal": "127.0.0.1", "iqn": f"iqn.2030-01.com.example:{name}", "lun": dice.one(0, 1)}
    image = {"monitors": dice.some(("m1", "m2", "m3")), "image": name, **dice.maybe(0.2, {"pool": "other"})}
    return dice.one(
        migrated_disk(dice), migrated_disk(dice), {"iscsi": target | access}, {"rbd": image | access}
    )
