"""A pod's life in the engine: order, waiting, assumed room and failed Bindings."""

import itertools

from green_scheduler.core.model.decisions import Bind, Bound, Ended, Hold
from green_scheduler.core.model.events import BindFailed, NodeGone
from tests.scheduler.builders import node, pod
from tests.scheduler.world import World


def test_priority_goes_first_then_age_and_what_does_not_fit_is_passed_over():
    pods = [pod("old"), pod("young"), pod("urgent", priority=10), pod("huge", cpu="99", priority=20)]
    world = World(*pods, node("n", cpu="2"))
    assert [bind.pod.name for bind in world.all(Bind)] == ["urgent", "old"]


def test_only_our_ungated_living_pods_are_placed():
    gated, dying = pod("gated", schedulingGates=[{"name": "g"}]), pod("dying")
    dying["metadata"]["deletionTimestamp"] = "2030-01-01T00:00:00Z"
    world = World(node("n"), gated, dying, pod("theirs", schedulerName="default-scheduler"))
    assert world.decisions == []
    del gated["spec"]["schedulingGates"]
    assert world.place(gated) == "n"


def test_a_waiting_pod_costs_nothing_until_enough_room_is_freed():
    world = World(node("n", cpu="2"), pod("a"), pod("b"), pod("big", cpu="2")).run(5)
    assert world.engine.next_wakeup() is None
    world.delete("a")
    assert not world.engine.has_ready_pods
    assert world.run(2).engine.next_wakeup() is None
    assert world.delete("b").node_of("big") == "n"
    assert len(world.all(Hold)) == 1


def test_a_waiting_pod_takes_a_new_or_uncordoned_node():
    world = World(pod("p"))
    assert world.why_pending("p") == "no nodes available to schedule pods"
    assert world.add(node("n", unschedulable=True)).run(1).node_of("p") is None
    assert world.add(node("n")).run(1).node_of("p") == "n"


def test_a_bind_in_flight_holds_its_room_until_it_fails():
    world = World(node("n", cpu="1"), pod("a"), pod("b"), confirms=False).run(600)
    [bind] = world.all(Bind)
    world.engine.apply(BindFailed(bind.pod.key, bind.pod.uid, "denied by a webhook"))
    world.pods["a"]["metadata"]["deletionTimestamp"] = "2030-01-01T00:00:00Z"
    world.add(world.pods["a"])
    assert [each.pod.name for each in world.all(Bind)] == ["a", "b"]
    assert "denied by a webhook" in world.why_pending("a")


def test_a_refused_bind_is_tried_again_ever_more_slowly():
    world = World(node("n"), pod("p"), confirms=False)
    tried = []
    for _ in range(8):
        tried.append(world.now)
        world.engine.apply(BindFailed("default/p", world.pods["p"]["metadata"]["uid"], "no"))
        world.run().run(world.engine.next_wakeup() - world.now)
    assert [later - earlier for earlier, later in itertools.pairwise(tried)] == [
        0.25,
        0.5,
        1,
        2,
        4,
        8,
        10,
    ]


def test_a_pod_that_someone_else_bound_moves_its_charge():
    world = World(node("a", cpu="1"), node("b", cpu="1"), pod("p"), confirms=False)
    world.pods["p"]["spec"]["nodeName"] = "b"
    world.add(world.pods["p"], pod("q"))
    assert [(bind.pod.name, bind.node) for bind in world.all(Bind)] == [("p", "a"), ("q", "a")]
    assert world.all(Bound)[0].bind is None


def test_a_namesake_is_another_pod():
    world = World(node("n", cpu="1"), pod("p"))
    assert world.place(pod("p")) == "n"
    assert len(world.all(Ended)) == 1


def test_a_node_that_comes_back_still_holds_its_pods():
    world = World(node("n", cpu="1"), pod("a"))
    world.engine.apply(NodeGone("n"))
    assert world.place(pod("b", cpu="0")) is None
    assert world.add(node("n", cpu="1")).place(pod("c")) is None
