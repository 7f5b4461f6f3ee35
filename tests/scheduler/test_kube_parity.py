"""Each case in which the differential tests found that we differed from kube-scheduler 1.34."""

from tests.scheduler.builders import (
    ZONE,
    attracted,
    claim,
    expression,
    mounting,
    node,
    node_affinity,
    pod,
    spread,
    storage_class,
    term,
    thing,
    volume,
)
from tests.scheduler.devices import steps as dra
from tests.scheduler.world import World

GCE = "pd.csi.storage.gke.io"
GCE_DISK = {"gcePersistentDisk": {"pdName": "shared"}}
WEB = {"app": "web"}


def limited(node_name, driver, count):
    return thing("CSINode", node_name, spec={"drivers": [{"name": driver, "allocatable": {"count": count}}]})


def tainted(name, key):
    return node(name, taints=[{"key": key, "value": "yes", "effect": "NoSchedule"}])


def naming(*nodes):
    return node_affinity({"matchFields": [expression("metadata.name", "In", name) for name in nodes]})


def test_untolerated_taints_are_counted_together_and_not_named():
    world = World(tainted("a", "spot"), tainted("b", "dedicated"), pod("new"))
    assert world.why_pending("new") == "0/2 nodes are available: 2 node(s) had untolerated taint(s)."


def test_nodes_that_no_term_names_are_counted_apart_before_any_other_reason():
    world = World(node("a", cpu="500m"), tainted("b", "spot"), pod("new", affinity=naming("a")))
    assert world.why_pending("new") == (
        "0/2 nodes are available: 1 Insufficient cpu, 1 node(s) didn't satisfy plugin(s) [NodeAffinity]."
    )


def test_a_term_that_names_two_nodes_at_once_conflicts():
    world = World(node("a"), node("b"), pod("new", affinity=naming("a", "b")))
    assert world.why_pending("new") == "0/2 nodes are available: pod affinity terms conflict."


def test_a_vsphere_disk_counts_towards_no_limit():
    world = World(node("a"), limited("a", "csi.vsphere.vmware.com", 0))
    assert world.place(pod("new", volumes=[{"name": "disk", "vsphereVolume": {"volumePath": "x"}}])) == "a"


def test_a_disk_that_is_mounted_through_a_claim_costs_nothing_more_inline():
    world = World(node("a"), limited("a", GCE, 1), volume("pv", **GCE_DISK), claim("data", bound_to="pv"))
    world.add(pod("first", nodeName="a", volumes=mounting("data")))
    assert world.place(pod("same", volumes=[{"name": "disk", **GCE_DISK}])) == "a"
    assert not world.place(pod("other", volumes=[{"name": "disk", "gcePersistentDisk": {"pdName": "x"}}]))


def test_the_attachment_of_a_built_in_disk_is_not_counted():
    attached = {"attacher": GCE, "nodeName": "a", "source": {"persistentVolumeName": "pv"}}
    world = World(node("a"), limited("a", GCE, 1), volume("pv", **GCE_DISK))
    world.add(thing("VolumeAttachment", "pv-on-a", spec=attached))
    assert world.place(pod("new", volumes=[{"name": "disk", "gcePersistentDisk": {"pdName": "x"}}])) == "a"


def test_a_node_is_counted_under_the_first_claim_that_fails_on_it():
    world = World(node("a"), storage_class(), storage_class("metered", "csi.example.com"))
    world.add(thing("CSIDriver", "csi.example.com", spec={"storageCapacity": True}))
    world.add(claim("small", storageClassName="metered"), claim("large", "2Gi"))
    world.add(pod("new", volumes=mounting("large", "small")))
    assert world.why_pending("new") == "0/1 nodes are available: 1 node(s) did not have enough free storage."


def test_preemption_spares_a_pod_without_which_the_shared_volume_would_be_over_the_limit():
    disk = [{"name": "disk", "gcePersistentDisk": {"pdName": "shared", "readOnly": True}}]
    world = World(node("a", "2"), limited("a", GCE, 0), pod("sharer", "2", nodeName="a", volumes=disk))
    world.add(pod("new", priority=5, volumes=disk))
    assert not world.victims()


def test_unlike_kube_scheduler_a_negative_namespace_selector_excludes_what_it_says():
    teamless = term(namespaceSelector={"matchExpressions": [expression("team", "DoesNotExist")]})
    world = World(node("a"), thing("Namespace", "default", labels={"team": "a"}))
    world.add(pod("web", labels=WEB, nodeName="a"))
    assert not world.place(pod("new", affinity=attracted(teamless)))


def test_unlike_kube_scheduler_a_terminating_pod_lures_no_eviction_that_leaves_the_skew():
    leaving = pod("leaving", labels=WEB, nodeName="a")
    leaving["metadata"]["deletionTimestamp"] = "2030-01-01T00:00:00Z"
    world = World(node("a", "3", labels={ZONE: "x"}), node("b", labels={ZONE: "y"}, unschedulable=True))
    world.add(leaving, pod("stays", labels=WEB, nodeName="a", priority=9), pod("small", nodeName="a"))
    world.add(pod("new", "2", labels=WEB, priority=5, topologySpreadConstraints=[spread()]))
    assert not world.victims()


def test_a_slice_that_has_lost_all_its_devices_outdates_the_earlier_ones():
    emptied = dra.resource_slice("n", 0, name="emptied", generation=2)
    emptied["spec"]["devices"] = None  # The API server writes an empty list in this way.

    assert dra.ask(dra.world_with(emptied, n=2)) is None


def test_our_choice_among_equal_devices_leaves_no_earlier_subrequest_unused():
    """kube-scheduler gives `gpu-0` to the first request, and so must go on to the second subrequest."""
    world = dra.world_with(n=3)
    rare = dra.request(f"{dra.OWN}.index == 0", name="rare")

    dra.ask(world, dra.request(name="plain"), dra.first_available(rare, dra.request(name="any")))

    assert {each.request for each in dra.allocation(world).devices.results} == {"plain", "gpu/rare"}
