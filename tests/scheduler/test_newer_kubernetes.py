"""The rules of Kubernetes 1.35 and later, as kube-scheduler's plugins and component-helpers have them."""

import msgspec
import pytest

from green_api.objects.pod import PodSpec
from green_scheduler.core.model.decisions import Hold
from green_scheduler.core.model.requests import template_requests
from tests.scheduler.builders import claim, container, mounting, node, pod, storage_class, thing, volume
from tests.scheduler.world import World

RESTARTING = container(restartPolicy="Never", restartPolicyRules=[{"action": "RestartAllContainers"}])
NO_EXEC = container(volumeMounts=[{"name": "data", "mountPath": "/data", "bindMountOptions": ["noexec"]}])


def declaring(*features):
    item = node("n")
    item["status"]["declaredFeatures"] = features
    return item


@pytest.mark.parametrize(
    ("feature", "spec"),
    [
        ("RestartAllContainersOnContainerExits", {"containers": [RESTARTING]}),
        ("RestartAllContainersOnContainerExits", {"initContainers": [RESTARTING]}),
        ("UserNamespacesHostNetworkSupport", {"hostNetwork": True, "hostUsers": False}),
        ("VolumeBindMountOptions", {"containers": [NO_EXEC]}),
    ],
)
def test_a_pod_waits_for_a_node_that_declares_the_feature_it_needs(feature, spec):
    world = World(node("old"), declaring("Another"), pod("p", **spec))
    assert "2 node(s) didn't match Pod's required features" in world.why_pending("p")
    assert world.add(declaring("Another", feature)).run(5).node_of("p") == "n"


@pytest.mark.parametrize(
    "spec",
    [
        {"hostNetwork": True},
        {"hostUsers": False},
        {"containers": [container(restartPolicyRules=[{"action": "Restart"}], volumeMounts=[{"name": "a"}])]},
    ],
)
def test_other_pods_need_no_declared_feature(spec):
    assert World(node("n")).place(pod("p", **spec)) == "n"


@pytest.mark.parametrize(
    ("field", "value"),
    [("schedulingGroup", {"podGroupName": "g"}), ("workloadRef", {"name": "w", "podGroup": "g"})],
)
def test_a_native_gang_is_refused_by_name(field, value):
    (hold,) = World(node("n"), pod("p", **{field: value})).all(Hold)
    assert hold.reason == "Unsupported"
    assert field in hold.message


@pytest.mark.parametrize(
    ("asked", "allocated", "in_effect", "pending", "held"),
    [
        ("2", "6", "2", "", 6),
        ("2", "2", "6", "", 6),
        ("6", "2", "2", "Deferred", 6),
        ("60", "2", "3", "Infeasible", 3),
    ],
)
def test_a_pod_that_is_resized_as_a_whole_holds_the_largest_size(asked, allocated, in_effect, pending, held):
    resized = pod("resized", cpu=None, nodeName="n", resources={"requests": {"cpu": asked}})
    resized["status"] = {
        "allocatedResources": {"cpu": allocated},
        "resources": {"requests": {"cpu": in_effect}},
        "conditions": [{"type": "PodResizePending", "reason": pending}] if pending else [],
    }
    world = World(node("n", cpu="8"), resized)
    assert world.place(pod("too-large", cpu=str(8 - held + 1))) is None
    assert world.place(pod("fits", cpu=str(8 - held))) == "n"


@pytest.mark.parametrize(
    ("operator", "limit", "taint", "tolerates"),
    [
        ("Gt", "900", "1000", True),
        ("Gt", "900", "900", False),
        ("Lt", "900", "1000", False),
        ("Lt", "0", "-5", True),
        ("Gt", "900", "0950", False),
        ("Gt", "900", "high", False),
        ("Gt", "900", str(2**63), False),
    ],
)
def test_a_toleration_compares_whole_numbers(operator, limit, taint, tolerates):
    world = World(node("n", taints=[{"key": "sla", "value": taint, "effect": "NoSchedule"}]))
    placed = world.place(pod("p", tolerations=[{"key": "sla", "operator": operator, "value": limit}]))
    assert bool(placed) == tolerates


def csi_node(name, *drivers):
    return thing("CSINode", name, spec={"drivers": [{"name": driver} for driver in drivers]})


def csi_driver(prevents):
    return thing("CSIDriver", "ebs", spec={"preventPodSchedulingIfMissing": prevents})


@pytest.mark.parametrize(
    "storage",
    [
        [volume("disk", csi={"driver": "ebs", "volumeHandle": "1"}), claim("data", bound_to="disk")],
        [storage_class(provisioner="ebs"), claim("data")],
    ],
    ids=["bound", "to be provisioned"],
)
@pytest.mark.parametrize(
    "remedy", [csi_node("n", "nfs", "ebs"), csi_driver(False)], ids=["installed", "allowed"]
)
def test_a_pod_waits_for_a_csi_driver_that_must_be_on_the_node(storage, remedy):
    nodes = [node("n"), csi_node("n", "nfs"), node("without-csinode")]
    world = World(*nodes, csi_driver(True), *storage, pod("p", volumes=mounting("data")))
    assert "2 ebs CSI driver is not installed on the node" in world.why_pending("p")
    before = len(world.decisions)
    assert type(world.add(remedy).run(5).decisions[before]).__name__ in ("Bind", "PrepareVolumes")


def test_a_template_s_limits_become_requests_as_the_api_server_would_make_them():
    def limited(**limits):
        return {"resources": {"limits": limits}}

    spec = {
        "containers": [limited(cpu="1", **{"nvidia.com/gpu": "1"})],
        "initContainers": [limited(**{"nvidia.com/gpu": "1"}) | {"restartPolicy": "Always"}],
        **limited(cpu="4", memory="1Ki"),
    }
    assert template_requests(msgspec.convert(spec, PodSpec)) == {
        "cpu": 1000,
        "memory": 1024,
        "nvidia.com/gpu": 2,
    }
