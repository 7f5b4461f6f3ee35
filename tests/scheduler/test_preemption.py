"""Whom a pod evicts, and how its room is held meanwhile."""

import pytest

from green_scheduler.core.model.decisions import Hold
from tests.scheduler.builders import container, node, pod, repelled, term, thing
from tests.scheduler.world import World


def running(name, on, priority=0, started="2030-01-01T00:00:00Z", **fields):
    return pod(name, nodeName=on, priority=priority, **fields) | {"status": {"startTime": started}}


def urgent(name="urgent", **fields):
    return pod(name, **{"priority": 100, **fields})


def two_nodes(*pods):
    return World(node("a", cpu="2"), node("b", cpu="2"), *pods)


@pytest.mark.parametrize(
    ("on_a", "on_b", "victims"),
    [
        ([{"priority": 5, "cpu": "2"}], [{"priority": 1}, {"priority": 4}], {"b0", "b1"}),
        ([{"priority": 5}, {"priority": 2}], [{"priority": 5}, {"priority": 1}], {"b0", "b1"}),
        ([{"priority": 5}, {"priority": -9}], [{"priority": 5, "cpu": "2"}], {"b0"}),
        ([{"cpu": "2"}], [{"cpu": "2", "started": "2030-01-02T00:00:00Z"}], {"b0"}),
        ([{"priority": 100}], [{"priority": 99}], {"b0"}),
    ],
)
def test_the_node_is_the_one_with_the_least_harm(on_a, on_b, victims):
    pods = [
        running(f"{name}{i}", name, **fields)
        for name, on in (("a", on_a), ("b", on_b))
        for i, fields in enumerate(on)
    ]
    assert set(two_nodes(*pods, urgent(cpu="2")).victims()) == victims


def test_as_many_as_can_stay_do_and_a_budget_s_pods_first():
    pods = [running("high", "n", 9), running("middle", "n", 5), running("low", "n", 1, labels={"app": "web"})]
    assert World(node("n", cpu="3"), *pods, urgent()).victims() == ["low"]
    budget = thing(
        "PodDisruptionBudget", "web", "default", spec={"selector": {"matchLabels": {"app": "web"}}}
    )
    assert World(node("n", cpu="3"), budget, *pods, urgent()).victims() == ["middle"]
    assert World(node("n", cpu="1"), budget, pods[2], urgent()).victims() == ["low"]


@pytest.mark.parametrize(
    ("holder", "wanting"),
    [
        ({"labels": {"app": "web"}}, {"affinity": repelled(term())}),
        ({"affinity": repelled(term())}, {"labels": {"app": "web"}}),
        ({"containers": [container(ports=[{"hostPort": 80}])]},) * 2,
    ],
)
def test_only_the_pod_in_the_way_is_evicted(holder, wanting):
    world = World(
        node("n"), running("bystander", "n"), running("holder", "n", 5, **holder), urgent(**wanting)
    )
    assert world.victims() == ["holder"]


@pytest.mark.parametrize(
    "fields", [{"preemptionPolicy": "Never"}, {"cpu": "3"}, {"nodeSelector": {"no": "node"}}]
)
def test_nobody_is_evicted_in_vain(fields):
    assert World(node("n", cpu="2"), running("low", "n", cpu="2"), urgent(**fields)).victims() == []


def test_the_room_is_held_from_all_but_higher_priorities_and_nobody_is_evicted_twice():
    world = World(node("n", cpu="2"), running("x", "n"), running("y", "n"), urgent(cpu="2"))
    assert world.all(Hold)[-1].nominated == "n"
    assert world.delete("x").run(5).place(urgent("equal")) is None
    assert world.delete("y").run(1).node_of("urgent") == "n"
    assert sorted(world.victims()) == ["x", "y"]


def test_a_nominee_yields_to_a_higher_priority():
    world = World(node("n", cpu="2"), running("x", "n"), running("y", "n"), urgent(cpu="2")).delete("x")
    assert world.place(urgent("higher", priority=200)) == "n"
    assert world.delete("y").run(1).all(Hold, "urgent")[-1].nominated == ""
    assert world.place(pod("small")) == "n"


def test_a_nomination_survives_a_restart():
    leaving = running("leaving", "n")
    leaving["metadata"]["deletionTimestamp"] = "2030-01-01T00:00:00Z"
    nominee = urgent(cpu="2") | {"status": {"nominatedNodeName": "n"}}
    world = World(node("n", cpu="2"), leaving, pod("small"), nominee).run(100)
    assert (world.victims(), world.node_of("small")) == ([], None)
    assert world.delete("leaving").run(1).node_of("urgent") == "n"


def test_an_eviction_that_never_took_effect_is_made_again():
    assert World(node("n", cpu="1"), running("x", "n"), urgent()).run(31).victims() == ["x", "x"]


def test_the_nominated_node_comes_first_although_another_has_room_too():
    world = World(node("a", "1"), node("z", "1"), running("x", "a"), running("y", "z", 100), urgent())
    assert world.delete("x", "y").run(1).node_of("urgent") == "a"


def test_a_nominee_gives_up_a_node_that_has_died_with_its_victim():
    victim = running("x", "a")
    world = World(node("a", "1"), node("b", "1"), victim, running("y", "b", 5), urgent())
    victim["metadata"]["deletionTimestamp"] = "2030-01-01T00:00:00Z"
    world.add(
        victim, node("a", "1", taints=[{"key": "node.kubernetes.io/unreachable", "effect": "NoSchedule"}])
    )
    assert world.run(1).victims() == ["x", "y"]
