"""Pod affinity, topology spread, and a pod's own preferences."""

from collections import Counter

import pytest

from green_scheduler.core.model.decisions import Bind
from tests.scheduler.builders import (
    HOST,
    ZONE,
    attracted,
    expression,
    node,
    pod,
    repelled,
    spread,
    term,
    thing,
    workload,
    zone,
)
from tests.scheduler.world import World

WEB = {"app": "web"}
PREFERRED = "preferredDuringSchedulingIgnoredDuringExecution"


def zoned(*more):
    return World(*(node(name, labels={ZONE: name[0]}) for name in ("a1", "a2", "b1")), *more)


def nodes_used(world):
    return Counter(bind.node for bind in world.all(Bind))


def test_anti_affinity_holds_within_one_burst():
    world = zoned(*(pod(f"p{i}", labels=WEB, affinity=repelled(term(ZONE))) for i in range(3)))
    assert sorted(name[0] for name in nodes_used(world).elements()) == ["a", "b"]
    assert (
        world.why_pending("p2") == "0/3 nodes are available: 3 node(s) didn't match pod anti-affinity rules."
    )
    assert world.delete("p0").run(1).node_of("p2")


def test_a_placed_pod_s_anti_affinity_keeps_out_a_pod_that_declares_none():
    world = zoned(pod("guard", nodeName="a1", affinity=repelled(term(ZONE))))
    assert [world.place(pod(f"p{i}", labels=WEB)) for i in range(3)] == ["b1"] * 3


def test_the_first_of_pods_that_attract_each_other_may_start_and_others_wait_for_company():
    world = zoned(pod("fan", affinity=attracted(term())))
    assert world.node_of("fan") is None
    first = world.place(pod("first", labels=WEB, affinity=attracted(term())))
    assert world.run(1).node_of("fan") == first


def test_one_pod_must_match_all_affinity_terms():
    world = zoned(pod("web", labels=WEB, nodeName="a1"), pod("db", labels={"tier": "db"}, nodeName="a1"))
    assert world.place(pod("p", affinity=attracted(term(), term(labels={"tier": "db"})))) is None


def test_a_namespace_selector_follows_the_namespace_s_labels():
    world = zoned(thing("Namespace", "shop"), pod("web", namespace="shop", labels=WEB, nodeName="b1"))
    world.add(pod("p", affinity=attracted(term(namespaceSelector={"matchLabels": {"team": "x"}}))))
    assert world.node_of("p") is None
    assert world.add(thing("Namespace", "shop", labels={"team": "x"})).run(1).node_of("p") == "b1"


@pytest.mark.parametrize(
    ("fields", "fits"),
    [
        ({}, False),
        ({"nodeTaintsPolicy": "Honor"}, True),
        ({"nodeTaintsPolicy": "Honor", "minDomains": 2}, False),
    ],
)
def test_a_tainted_node_is_an_empty_domain_unless_taints_are_honoured(fields, fits):
    tainted = node("b1", labels={ZONE: "b"}, taints=[{"key": "k", "effect": "NoSchedule"}])
    world = zoned(tainted, pod("web", labels=WEB, nodeName="a1"))
    assert bool(world.place(pod("p", labels=WEB, topologySpreadConstraints=[spread(**fields)]))) == fits


def test_hard_spread_holds_within_one_burst_and_needs_its_label():
    world = zoned(
        node("bare"), *(pod(f"p{i}", labels=WEB, topologySpreadConstraints=[spread()]) for i in range(6))
    )
    assert Counter(name[0] + name[1:].strip("12") for name in nodes_used(world).elements()) == {
        "a": 3,
        "b": 3,
    }


def clean_and_dirty(*more, dirty=("dirty",)):
    nodes = [node(name, "64", labels={"zone": "coal"}) for name in dirty]
    return World(
        node("clean", "64", labels={"zone": "wind"}), *nodes, zone("wind", 20), zone("coal", 800), *more
    )


@pytest.mark.parametrize("replicas", [2, 3, 10])
def test_carbon_never_puts_more_than_half_of_the_replicas_on_one_node(replicas):
    owner = workload("ReplicaSet", "web", api_version="apps/v1", selector={"matchLabels": WEB})
    pods = [pod(f"p{i}", labels=WEB, owner=owner) for i in range(replicas)]
    used = nodes_used(clean_and_dirty(owner, *pods, dirty=("d1", "d2", "d3")))
    assert used["clean"] == max(used.values()) == replicas // 2


def test_a_service_s_pods_are_spread_by_default_among_equal_nodes():
    service = thing("Service", "web", "default", spec={"selector": WEB})
    world = World(node("big", "64"), node("small", "2"), service, pod("first", labels=WEB, nodeName="big"))
    world.add(pod("filler", nodeName="small"))
    assert world.place(pod("stranger", cpu="100m")) == "big"
    assert world.place(pod("p", cpu="100m", labels=WEB)) == "small"


@pytest.mark.parametrize(
    "wish",
    [
        {
            "affinity": {
                "nodeAffinity": {
                    PREFERRED: [
                        {"weight": 1, "preference": {"matchExpressions": [expression(HOST, "In", "dirty")]}}
                    ]
                }
            }
        },
        {"affinity": {"podAntiAffinity": {PREFERRED: [{"weight": 1, "podAffinityTerm": term()}]}}},
        {"topologySpreadConstraints": [spread(HOST, when="ScheduleAnyway")]},
    ],
)
def test_a_pod_s_own_preference_outweighs_carbon(wish):
    world = clean_and_dirty(pod("web", labels=WEB, nodeName="clean"))
    assert world.place(pod("p", **wish)) == "dirty"
    assert "outweigh emissions" in world.why_placed("p")


def test_a_soft_taint_outweighs_carbon_unless_tolerated():
    world = clean_and_dirty(
        node("clean", labels={"zone": "wind"}, taints=[{"key": "k", "effect": "PreferNoSchedule"}])
    )
    assert world.place(pod("a")) == "dirty"
    assert world.place(pod("b", tolerations=[{"key": "k", "operator": "Exists"}])) == "clean"


def test_a_large_image_draws_a_pod_while_the_node_has_it():
    holder = node("z")
    holder["status"]["images"] = [{"names": ["app:1"], "sizeBytes": 900 * 2**20}]
    world = World(node("a"), holder)
    assert world.place(pod("first", cpu="0")) == "z"
    assert world.add(node("z")).place(pod("second")) == "a"
