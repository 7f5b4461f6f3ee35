"""Claims, volumes, and the wait for them before a Binding."""

import pytest

from green_scheduler.core.model.decisions import Bind, PrepareVolumes
from green_scheduler.core.model.events import NodeGone
from green_scheduler.core.model.volumes import SELECTED_NODE
from tests.scheduler.builders import (
    HOST,
    ZONE,
    bind_claim,
    claim,
    mounting,
    node,
    pod,
    storage_class,
    thing,
    volume,
)
from tests.scheduler.world import World


def cluster(*more):
    return World(node("a", labels={ZONE: "x"}), node("b", labels={ZONE: "y"}), storage_class(), *more)


def using(name, *claims):
    return pod(name, volumes=mounting(*claims))


def reserved(world):
    return {
        write.claim.key[8:]: write.volume.name for each in world.all(PrepareVolumes) for write in each.writes
    }


@pytest.mark.parametrize("disk", [volume("v", on="b"), volume("v", labels={ZONE: "y__z"})])
def test_a_pod_follows_its_bound_volume(disk):
    assert cluster(disk, claim("c", bound_to="v")).place(using("p", "c")) == "b"


def test_a_pod_waits_for_its_claim_to_exist_and_to_be_bound():
    world = cluster(volume("v"), using("p", "c"))
    assert world.why_pending("p") == '0/2 nodes are available: persistentvolumeclaim "c" not found.'
    assert "unbound immediate" in world.add(claim("c", storageClassName="")).run(1).why_pending("p")
    assert world.add(claim("c", bound_to="v")).run(1).node_of("p")


def test_each_claim_gets_the_smallest_volume_that_will_do_and_the_binding_waits_for_them():
    small, large = claim("small"), claim("large", "5Gi")
    volumes = [
        volume("a9", "a", "9Gi"),
        volume("b9", "b", "9Gi"),
        volume("b2", "b", "2Gi"),
        volume("b6", "b", "6Gi"),
    ]
    world = cluster(*volumes, small, large, using("p", "large", "small"))
    assert reserved(world) == {"small": "b2", "large": "b6"}
    assert world.add(bind_claim(small, "b2")).node_of("p") is None
    assert world.add(bind_claim(large, "b6")).node_of("p") == "b"


def test_pods_in_one_burst_never_reserve_the_same_volume():
    world = cluster(volume("only", "a"), claim("c"), claim("d"), using("p", "c"), using("q", "d"))
    assert reserved(world) == {"c": "only"}
    assert "didn't find available persistent volumes" in world.why_pending("q")
    assert reserved(world.delete("p").run(1))["d"] == "only"


def provisioned(*more):
    driver = thing("CSIDriver", "csi", spec={"storageCapacity": True})
    spaces = [
        thing(
            "CSIStorageCapacity",
            name,
            "default",
            storageClassName="local",
            capacity=size,
            nodeTopology={"matchLabels": {HOST: name}},
        )
        for name, size in (("a", "1Gi"), ("b", "10Gi"))
    ]
    return cluster(storage_class(provisioner="csi"), driver, *spaces, *more)


def test_a_volume_is_provisioned_where_there_is_space_and_again_if_the_provisioner_gives_up():
    wanted = claim("c", "5Gi")
    world = provisioned(wanted, using("p", "c"))
    assert [write.node for each in world.all(PrepareVolumes) for write in each.writes] == ["b"]
    wanted["metadata"] |= {"resourceVersion": "2", "annotations": {SELECTED_NODE: "b"}}
    assert len(world.add(wanted).run(60).all(PrepareVolumes)) == 1
    wanted["metadata"] |= {"resourceVersion": "3", "annotations": {}}
    assert len(world.add(wanted).run(1).all(PrepareVolumes)) == 2
    assert "no volume could be provisioned on b" in world.why_pending("p")


def test_the_wait_for_a_volume_ends_after_ten_minutes():
    world = provisioned(claim("c"), using("p", "c")).run(600)
    assert "not bound within 600 s" in world.why_pending("p")


def test_a_volume_that_turns_up_out_of_reach_moves_the_pod():
    wanted = claim("c", "5Gi")
    world = provisioned(wanted, using("p", "c")).add(bind_claim(wanted, "v"), volume("v", on="a")).run(1)
    assert [bind.node for bind in world.all(Bind)] == ["a"]


def test_a_node_attaches_only_so_many_distinct_volumes():
    limit = thing("CSINode", "n", spec={"drivers": [{"name": "csi", "allocatable": {"count": 1}}]})
    disks = [volume(name, csi={"driver": "csi", "volumeHandle": name}) for name in "vw"]
    world = World(
        node("n"), limit, using("first", "v"), *disks, claim("v", bound_to="v"), claim("w", bound_to="w")
    )
    assert world.place(using("sharing", "v")) == "n"
    assert world.add(using("other", "w")).why_pending("other").endswith("1 node(s) exceed max volume count.")
    assert world.delete("first", "sharing").run(1).node_of("other") == "n"


def test_read_write_once_pod_closes_every_node():
    world = cluster(volume("v"), claim("c", bound_to="v", accessModes=["ReadWriteOncePod"]), using("p", "c"))
    assert world.place(using("q", "c")) is None
    assert world.delete("p").run(1).node_of("q")


def test_an_ephemeral_volume_s_claim_must_be_the_pod_s_own():
    item, own = pod("p", volumes=[{"name": "tmp", "ephemeral": {}}]), claim("p-tmp", bound_to="v")
    world = cluster(volume("v"), own, item)
    assert "pod is not owner" in world.why_pending("p")
    own["metadata"]["ownerReferences"] = [{"uid": item["metadata"]["uid"], "controller": True}]
    assert world.add(own).run(1).node_of("p")


@pytest.mark.parametrize(
    ("first", "second", "fits"), [(True, True, True), (True, False, False), (False, True, False)]
)
def test_an_inline_disk_is_shared_only_by_readers(first, second, fits):
    def disk(read_only):
        return [{"name": "d", "iscsi": {"iqn": "iqn.2030-01.example:disk", "readOnly": read_only}}]

    assert bool(World(node("n"), pod("p", volumes=disk(first))).place(pod("q", volumes=disk(second)))) == fits


def test_the_wait_for_a_volume_ends_with_its_node():
    world = provisioned(claim("c", "5Gi"), using("p", "c"))
    world.engine.apply(NodeGone("b"))
    assert world.run().why_pending("p") == "the node b was deleted"


def test_a_reserved_volume_that_its_claim_did_not_take_goes_to_a_waiting_pod():
    first = claim("c")
    objects = storage_class(), volume("only", "a"), first, claim("d"), using("p", "c"), using("q", "d")
    world = World(node("a"), *objects, confirms=False)
    world.add(bind_claim(first, "other"), volume("other", claimRef={"namespace": "default", "name": "c"}))
    assert reserved(world.run(10)) == {"c": "only"}
    world.confirm(*world.all(Bind, "p"))
    assert reserved(world.run(1)) == {"c": "only", "d": "only"}
