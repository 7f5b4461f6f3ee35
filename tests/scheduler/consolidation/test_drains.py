"""A drain, from closing the node to its last pod, and all that can go wrong on the way."""

import pytest

from green_api import names
from green_scheduler.core.model.consolidation import Evict, EvictionRefused, NodeWriteFailed, SetNodeRecord
from tests.scheduler import builders as make
from tests.scheduler.consolidation.pool import AFTER, DAY, HOUR, MINUTE, Pool, budget, nodes, policy


@pytest.fixture
def world():
    """n2 is to go, with its three pods."""
    return Pool(*nodes(2)).deploy("anchor", ["n1"]).deploy("web", ["n2"] * 3).add(policy())


def test_each_eviction_waits_until_the_last_replacement_is_ready(world):
    world.start_seconds = 120
    world.run_till(lambda: world.evicted)

    assert world.states() == {"n2": "Draining"}
    assert [len(world.run(seconds).evicted) for seconds in (119, 2, 118, 3)] == [1, 2, 2, 3]
    assert world.run(110).on() == ["n1", "n2"]
    assert world.run(15).on() == ["n1"]


def test_a_closed_node_has_a_taint_and_no_cordon_and_keeps_its_other_taints(world):
    soft = {"key": "old", "effect": "PreferNoSchedule"}
    world.patch("Node", "n2", {"spec": {"taints": [soft, *world.get("Node", "n2").spec.taints]}})
    world.run_till(lambda: world.evicted)
    spec = world.get("Node", "n2").spec

    assert [(each.key, each.effect) for each in spec.taints] == [
        tuple(soft.values()),
        (names.CLOSED, "NoSchedule"),
    ]
    assert not spec.unschedulable


def test_a_replacement_that_never_gets_ready_opens_the_node_and_spares_the_other_replicas(world):
    world.start_seconds = 10 * DAY
    world.run_till(lambda: world.evicted).run(AFTER + 5)

    assert world.states() == {}
    assert len(world.run(DAY).evicted) == 1


@pytest.mark.parametrize("answers", [True, False])
def test_an_eviction_that_is_refused_opens_the_node_and_is_tried_ever_more_rarely(world, answers):
    def write(decision, write=world.write):
        if not isinstance(decision, Evict):
            write(decision)
        elif answers:
            world.engine.apply(EvictionRefused(decision.pod.uid, "denied by a webhook"))

    world.write = write
    world.run_till(lambda: world.all(Evict)).run(MINUTE if answers else AFTER + 5)
    assert world.states() == {}
    assert world.why("n2").endswith("denied by a webhook" if answers else "there was no answer")

    closings = [each for each in world.run(DAY).all(SetNodeRecord) if each.record and each.record.is_closed]
    assert len(closings) <= 8  # after rests of 10, 20, 40 ... minutes


def test_a_blocked_node_lets_the_next_be_tried():
    world = Pool(*nodes(3)).deploy("anchor", ["n1"]).deploy("a", ["n2", "n1"]).deploy("b", ["n3", "n3"])
    world.add(policy(minNodes=2)).run(AFTER / 2)
    assert world.states() == {"n2": "Unneeded"}

    assert world.add(budget("strict", "a", 0)).run(HOUR).on() == ["n1", "n2"]


def test_a_budget_that_is_spent_for_a_moment_only_delays_the_drain(world):
    world.run_till(lambda: world.evicted).add(budget("web", "web", 0)).run(2 * MINUTE)
    assert (world.states(), len(world.evicted)) == ({"n2": "Draining"}, 1)
    assert world.why("n2").endswith("which allows no disruption")

    assert world.add(budget("web", "web", 1)).run(MINUTE).on() == ["n1"]


def test_no_pod_is_evicted_once_its_room_has_been_taken(world):
    world.run_till(lambda: world.evicted).add(make.pod("newcomer", cpu="5")).run(MINUTE)

    assert (len(world.evicted), world.states(), world.pending()) == (1, {}, [])


@pytest.mark.parametrize("most", [1, 2, 3])
def test_at_most_so_many_nodes_are_drained_at_once(most):
    world = Pool(*nodes(5, cpu="32")).deploy("anchor", ["n1"])
    for number in range(2, 6):
        world.deploy(f"web{number}", [f"n{number}"] * 3)
    world.add(policy(maxConcurrent=most)).run(AFTER - 1)

    draining = [list(world.run(1).states().values()).count("Draining") for _ in range(200)]
    assert (max(draining), world.on()) == (most, ["n1"])


def test_two_drains_never_take_two_replicas_of_one_workload():
    world = Pool(*nodes(3)).deploy("anchor", ["n1"]).deploy("web", ["n2", "n2", "n3", "n3"])
    world.add(policy(maxConcurrent=2)).run(AFTER - 1)

    ready = [sum(bool(pod["status"]) for pod in world.run(0.5).replicas("web")) for _ in range(200)]
    assert (min(ready), world.on()) == (3, ["n1"])


def test_a_terminating_pod_keeps_the_power_on(world):
    leaving = make.pod("leaving", nodeName="n2")
    leaving["metadata"]["deletionTimestamp"] = "2030-01-01T00:00:00Z"
    assert world.add(leaving).run(AFTER + 5 * MINUTE).on() == ["n1", "n2"]

    assert world.delete("leaving").run(HOUR).on() == ["n1"]


def test_a_cordon_during_the_drain_hands_the_node_over_as_it_is(world):
    world.run_till(lambda: world.evicted).patch("Node", "n2", {"spec": {"unschedulable": True}})
    spec = world.run(HOUR).get("Node", "n2").spec

    assert (len(world.evicted), spec.taints, spec.unschedulable) == (1, (), True)


def test_a_node_whose_taint_is_removed_by_hand_is_left_open_for_hours(world):
    world.run_till(lambda: world.evicted).patch("Node", "n2", {"spec": {"taints": []}})

    assert (world.run(3 * HOUR).states(), len(world.evicted)) == ({}, 1)


def test_a_node_that_cannot_be_written_says_so_and_lets_the_next_be_tried():
    world = Pool(*nodes(3))

    def write(decision, write=world.write):
        if isinstance(decision, SetNodeRecord) and decision.node == "n3":
            world.engine.apply(NodeWriteFailed("n3", "forbidden"))
        else:
            write(decision)

    world.write = write
    assert world.add(policy(minNodes=2)).run(MINUTE * 3).why("n3") == "it could not be changed: forbidden"
    assert world.run(AFTER + MINUTE).on() == ["n1", "n3"]


def test_in_a_cloud_the_emptied_node_stays_closed_until_it_is_removed_or_needed():
    world = Pool(*nodes(3)).deploy("web", ["n1", "n1", "n2"]).add(policy(power=None)).run(DAY)
    assert (world.states(), world.on()) == ({"n2": "Empty", "n3": "Empty"}, ["n1", "n2", "n3"])

    world.patch("Node", "n2", {"spec": {"unschedulable": True}})  # as an autoscaler does before it deletes
    assert world.scale("web", 10).run(2).pending() == []
    assert world.states() == {"n2": "Empty"}


def test_an_autoscaler_that_puts_each_node_back_is_not_fought():
    world = Pool(*nodes(2)).deploy("anchor", ["n1"]).deploy("web", ["n2", "n2"]).add(policy(power=None))
    drains = 0
    for minute in range(24 * 60):
        for name in [name for name, state in world.run(MINUTE).states().items() if state == "Empty"]:
            drains += 1
            world.remove("Node", name)
            world.add(make.node(f"new{minute}")).deploy(f"web{minute}", [f"new{minute}"] * 2, cpu="10m")

    assert 2 <= drains <= 9  # and not one every quarter of an hour


def test_a_pod_that_was_just_moved_is_not_moved_again():
    world = Pool(*nodes(3)).deploy("anchor", ["n1"], cpu="7").deploy("web", ["n2", "n3"], cpu="2")
    world.add(policy()).run_till(lambda: len(world.on()) == 2)
    [moved] = [name for name in world.pods if name.startswith("web") and world.pods[name]["status"]][-1:]
    world.patch("Pod", f"default/{world.pods_on('n1')[0]}", {"spec": {"containers": [make.container("1")]}})

    assert moved not in world.run(50 * MINUTE).evicted
    assert world.run(HOUR).on() == ["n1"]


def test_a_moved_pod_rests_even_if_its_drain_was_called_off_before_it_was_ready():
    world = Pool(*nodes(3)).deploy("anchor", ["n1"], cpu="7").deploy("web", ["n2", "n3"], cpu="2")
    world.start_seconds = 120
    world.add(policy()).run_till(lambda: world.evicted)
    [source], moved = world.states(), list(world.pods)[-1]
    world.patch("Node", source, {"spec": {"unschedulable": True}})
    world.patch("Pod", f"default/{world.pods_on('n1')[0]}", {"spec": {"containers": [make.container("1")]}})

    assert moved not in world.run(50 * MINUTE).evicted
    assert moved in world.run(HOUR).evicted


def test_a_new_policy_does_not_wait_out_the_calm_of_a_deleted_one_with_its_name(world):
    world.run_till(lambda: world.states() == {"n2": "Off"})
    world.add(make.pod("big", cpu="8")).run_till(lambda: not world.pending()).delete("big")
    world.deploy("api", ["n2", "n2"]).run(2 * MINUTE)
    assert world.why("n2").startswith("the pool had to grow")

    world.remove("ConsolidationPolicy", "all")
    assert world.add(policy()).run(5).states() == {"n2": "Unneeded"}
