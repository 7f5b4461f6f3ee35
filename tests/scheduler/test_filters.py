"""The hard rules. Expected values follow kube-scheduler 1.34."""

import pytest

from tests.scheduler.builders import container, expression, node, node_affinity, pod
from tests.scheduler.world import World


def sidecar(cpu, **fields):
    return container(cpu, restartPolicy="Always", **fields)


@pytest.mark.parametrize(
    ("spec", "millicores"),
    [
        ({"containers": [container("500m"), container("0.25")]}, 750),
        ({"containers": [container("1")], "initContainers": [container("3"), container("2")]}, 3000),
        ({"containers": [container("1")], "initContainers": [sidecar("500m")]}, 1500),
        (
            {
                "containers": [container("1")],
                "initContainers": [sidecar("1"), container("2"), sidecar("1500m")],
            },
            3500,
        ),
        (
            {"containers": [container("1")], "initContainers": [sidecar("1"), container("3"), sidecar("1")]},
            4000,
        ),
        ({"containers": [container("1")], "overhead": {"cpu": "250m"}}, 1250),
        (
            {
                "containers": [container("1")],
                "resources": {"requests": {"cpu": "2"}},
                "overhead": {"cpu": "1"},
            },
            3000,
        ),
        ({"containers": [container("1500u"), container("1500u")]}, 3),
    ],
)
def test_a_pod_fits_exactly_its_effective_request(spec, millicores):
    assert World(node("n", cpu=f"{millicores}m")).place(pod("p", **spec)) == "n"
    assert World(node("n", cpu=f"{millicores - 1}m")).place(pod("p", **spec)) is None


@pytest.mark.parametrize(("infeasible", "fits"), [(False, "1"), (True, "2")])
def test_a_resizing_pod_holds_the_larger_amount_unless_that_is_infeasible(infeasible, fits):
    resizing = pod("resizing", cpu="3", nodeName="n")
    resizing["status"] = {
        "containerStatuses": [{"name": "main", "resources": {"requests": {"cpu": "2"}}}],
        "conditions": [{"type": "PodResizePending", "reason": "Infeasible" if infeasible else "Deferred"}],
    }
    world = World(node("n", cpu="4"), resizing)
    assert world.place(pod("fits", cpu=fits)) == "n"
    assert world.place(pod("one-more", cpu="1m")) is None


def test_other_schedulers_pods_and_terminating_pods_take_room():
    leaving = pod("leaving", nodeName="n")
    leaving["metadata"]["deletionTimestamp"] = "2030-01-01T00:00:00Z"
    theirs = pod("theirs", nodeName="n", schedulerName="default-scheduler")
    assert World(theirs, leaving, node("n", cpu="2")).place(pod("p")) is None


def test_a_pod_that_requests_nothing_fits_an_overcommitted_node():
    assert World(node("n", cpu="1"), pod("big", cpu="2", nodeName="n")).place(pod("p", cpu="0")) == "n"


def test_an_absurd_request_is_merely_too_large():
    world = World(node("n"), pod("p", memory="1e999999"))
    assert world.why_pending("p") == "0/1 nodes are available: 1 Insufficient memory."


def test_extended_resources_and_the_pod_count_are_limited():
    world = World(node("plain", extra={"pods": "1"}), node("gpu", extra={"nvidia.com/gpu": "1", "pods": "1"}))
    assert world.place(pod("a", containers=[container(extra={"nvidia.com/gpu": "1"})])) == "gpu"
    world.add(pod("b", containers=[container(extra={"nvidia.com/gpu": "1"})]))
    assert (
        world.why_pending("b") == "0/2 nodes are available: 1 Too many pods, 2 Insufficient nvidia.com/gpu."
    )


@pytest.mark.parametrize(
    ("toleration", "fits"),
    [
        ({"key": "team", "value": "a"}, True),
        ({"key": "team", "value": "b"}, False),
        ({"key": "team", "operator": "Exists"}, True),
        ({"operator": "Exists"}, True),
        ({"operator": "Exists", "effect": "NoExecute"}, False),
        ({"key": "other", "operator": "Exists"}, False),
    ],
)
def test_tolerations(toleration, fits):
    tainted = node("n", taints=[{"key": "team", "value": "a", "effect": "NoSchedule"}])
    assert bool(World(tainted).place(pod("p", tolerations=[toleration]))) == fits


def test_a_cordon_can_be_tolerated_and_a_soft_taint_need_not_be():
    world = World(node("n", unschedulable=True, taints=[{"key": "k", "effect": "PreferNoSchedule"}]))
    assert world.place(pod("a")) is None
    assert world.place(
        pod("b", tolerations=[{"key": "node.kubernetes.io/unschedulable", "operator": "Exists"}])
    )


@pytest.mark.parametrize(
    ("terms", "fits"),
    [
        ([{"matchExpressions": [expression("disk", "In", "ssd", "nvme")]}], True),
        ([{"matchExpressions": [expression("disk", "NotIn", "ssd")]}], False),
        ([{"matchExpressions": [expression("absent", "NotIn", "x")]}], True),
        ([{"matchExpressions": [expression("disk", "Exists"), expression("disk", "DoesNotExist")]}], False),
        (
            [
                {"matchExpressions": [expression("absent", "Exists")]},
                {"matchExpressions": [expression("gen", "Gt", "4")]},
            ],
            True,
        ),
        ([{"matchExpressions": [expression("gen", "Lt", "5")]}], False),
        ([{"matchExpressions": [expression("disk", "Gt", "1")]}], False),
        ([{"matchFields": [expression("metadata.name", "In", "n")]}], True),
        ([{"matchFields": [expression("metadata.name", "NotIn", "n")]}], False),
        ([{}], False),
        ([], False),
    ],
)
def test_node_affinity(terms, fits):
    world = World(node("n", labels={"disk": "ssd", "gen": "5"}))
    assert bool(world.place(pod("p", affinity=node_affinity(*terms)))) == fits


@pytest.mark.parametrize(
    ("held", "wanted", "fits"),
    [
        ({}, {}, False),
        ({}, {"protocol": "UDP"}, True),
        ({}, {"hostPort": 81}, True),
        ({}, {"hostIP": "127.0.0.1"}, False),
        ({"hostIP": "127.0.0.1"}, {}, False),
        ({"hostIP": "127.0.0.1"}, {"hostIP": "127.0.0.1"}, False),
        ({"hostIP": "127.0.0.1"}, {"hostIP": "127.0.0.2"}, True),
    ],
)
def test_host_ports(held, wanted, fits):
    holder = pod("holder", nodeName="n", initContainers=[sidecar("1", ports=[{"hostPort": 80, **held}])])
    newcomer = pod("p", containers=[container(ports=[{"hostPort": 80, **wanted}])])
    assert bool(World(node("n"), holder).place(newcomer)) == fits


def test_each_node_is_counted_under_the_first_rule_that_rejects_it():
    world = World(
        node("cordoned", cpu="1", unschedulable=True),
        node("tainted", cpu="1", taints=[{"key": "team", "value": "a", "effect": "NoExecute"}]),
        node("elsewhere", cpu="1"),
        node("small", cpu="1", memory="1Gi", labels={"pool": "x"}),
        pod("p", cpu="2", memory="2Gi", nodeSelector={"pool": "x"}),
    )
    assert world.why_pending("p") == (
        "0/4 nodes are available: 1 Insufficient cpu, 1 Insufficient memory, "
        "1 node(s) didn't match Pod's node affinity/selector, 1 node(s) had untolerated taint(s), "
        "1 node(s) were unschedulable."
    )


def test_a_request_counts_once_its_node_starts_to_offer_the_resource():
    def wanting(name, **spec):
        return pod(name, containers=[container(extra={"example.com/fpga": "1"})], **spec)

    world = World(node("n"), wanting("holder", nodeName="n"), node("n", extra={"example.com/fpga": "1"}))
    assert world.place(wanting("p")) is None
    assert world.delete("holder").run(1).node_of("p") == "n"
