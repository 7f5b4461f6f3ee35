"""All or nothing, and close together."""

import pytest

from green_scheduler.core.decisions import Bind, Hold, PrepareVolumes, Rejected
from green_scheduler.core.events import BindFailed
from tests.scheduler.builders import (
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


def member(name, gang="g", size=3, convention="kueue", **fields):
    item = pod(name, **fields)
    labels, annotations = item["metadata"]["labels"], item["metadata"]["annotations"]
    if convention == "kueue":
        labels["kueue.x-k8s.io/pod-group-name"] = gang
        annotations["kueue.x-k8s.io/pod-group-total-count"] = str(size)
    elif convention == "PodGroup":
        labels["scheduling.x-k8s.io/pod-group"] = gang
    else:
        annotations["scheduling.k8s.io/group-name"] = gang
    return item


def gang(name, size, **fields):
    return [member(f"{name}{i}", name, size, **fields) for i in range(size)]


@pytest.mark.parametrize("convention", ["kueue", "PodGroup", "VolcanoPodGroup"])
def test_a_gang_waits_for_its_last_pod_without_alerting_autoscalers(convention):
    *first, last = gang("g", 3, convention=convention)
    groups = [] if convention == "kueue" else [thing(convention, "g", "default", spec={"minMember": 3})]
    world = World(node("n"), *first).add(*groups).run(5)
    assert ({hold.reason for hold in world.all(Hold)}, world.all(Bind)) == ({"WaitingForGang"}, [])
    assert len(world.add(last).run(1).all(Bind)) == 3


def test_two_gangs_that_compete_for_room_for_one_run_in_turn():
    interleaved = [each for pair in zip(gang("a", 3), gang("b", 3), strict=True) for each in pair]
    world = World(node("m", cpu="2"), node("n", cpu="2"), *interleaved)
    assert [bind.pod.name for bind in world.all(Bind)] == ["a0", "a1", "a2"]
    assert world.all(Hold, "b0")[-1].reason == "Unschedulable"
    assert len(world.delete("a0").run(1).all(Bind)) == 3
    assert len(world.delete("a1").run(1).all(Bind)) == 6


def test_pods_beyond_the_minimum_follow_one_by_one():
    group = thing("PodGroup", "g", "default", spec={"minMember": 2})
    world = World(node("n", cpu="3"), group, *gang("g", 5, convention="PodGroup"))
    assert len(world.all(Bind)) == 3
    assert len(world.delete("g0").run(1).all(Bind)) == 4


def test_a_replacement_need_not_wait_for_pods_that_have_succeeded():
    done = [each | {"kind": "EndedPod", "status": {"phase": "Succeeded"}} for each in gang("g", 3)[:2]]
    assert World(node("n"), *done).place(member("retry")) == "n"


def test_a_partly_bound_gang_is_completed_before_an_older_one_starts():
    started = gang("started", 2)
    started[0]["spec"]["nodeName"] = "n"
    world = World(node("n", cpu="3"), *gang("older", 2), *started)
    assert [bind.pod.name for bind in world.all(Bind)] == ["started1"]


def test_pods_of_mixed_sizes_are_packed_if_spreading_them_fails():
    members = [member(f"p{i}", size=5, cpu=cpu) for i, cpu in enumerate("33222")]
    assert len(World(node("a", cpu="6"), node("b", cpu="6"), *members).all(Bind)) == 5


@pytest.mark.parametrize(("size", "racks"), [(2, 1), (5, 1), (6, 2), (7, 2), (9, 2), (10, 3)])
def test_the_fewest_racks_and_then_the_fewest_zones(size, racks):
    # Zone x has one rack of five nodes, and zone y racks of four and three.
    layout = {"x/1": 5, "y/1": 4, "y/2": 3}
    nodes = [
        node(f"{rack}/{i}", cpu="1", labels={ZONE: rack[0], "topology.kubernetes.io/rack": rack[2]})
        for rack, count in layout.items()
        for i in range(count)
    ]
    used = {bind.node[:3] for bind in World(*nodes, *gang("g", size)).all(Bind)}
    assert len(used) == racks
    assert len({rack[0] for rack in used}) == (1 if size <= 7 else 2)


@pytest.mark.parametrize(("size", "victims"), [(2, 2), (3, 0)])
def test_a_gang_evicts_only_if_all_of_it_then_fits(size, victims):
    low = [pod(f"low-{name}", nodeName=name) for name in "ab"]
    world = World(node("a", cpu="1"), node("b", cpu="1"), *low, *gang("g", size, priority=5))
    assert len(world.victims()) == victims
    assert world.delete("low-a").run(1).all(Bind) == []
    assert len(world.delete("low-b").run(1).all(Bind)) == victims


def test_no_pod_of_a_gang_is_bound_before_all_its_volumes():
    data = claim("data")
    members = [member("a", size=2), member("b", size=2, volumes=mounting("data"))]
    world = World(node("n"), storage_class(), volume("disk", "n"), data, *members)
    assert (len(world.all(PrepareVolumes)), world.all(Bind)) == (1, [])
    assert len(world.add(bind_claim(data, "disk")).all(Bind)) == 2


def test_a_kubelet_s_rejection_is_counted_once_and_only_if_it_is_new():
    def failed(name, reason):
        return thing(
            "EndedPod",
            name,
            "default",
            spec={"schedulerName": "green"},
            status={"phase": "Failed", "reason": reason},
        )

    world, lost = World(node("n"), failed("earlier", "OutOfcpu"), pod("p")), failed("lost", "OutOfmemory")
    world.add(lost, lost, failed("crashed", ""))
    assert [(each.key, each.reason) for each in world.all(Rejected)] == [("default/lost", "OutOfmemory")]


def test_a_further_pod_does_not_start_while_the_first_wait_for_their_volumes():
    data, group = claim("data"), thing("PodGroup", "g", "default", spec={"minMember": 2})
    first = gang("g", 2, convention="PodGroup", volumes=mounting("data"))
    world = World(node("n"), storage_class(), volume("disk", "n"), data, group, *first)
    assert world.add(member("late", convention="PodGroup")).run(60).all(Bind) == []
    assert len(world.add(bind_claim(data, "disk")).run(1).all(Bind)) == 3


def test_a_pod_whose_binding_fails_keeps_its_room():
    world = World(node("n", cpu="2"), *gang("g", 2), pod("rival"), confirms=False)
    bound, failed = world.all(Bind)
    world.confirm(bound)
    world.engine.apply(BindFailed(failed.pod.key, failed.pod.uid, "refused"))
    assert [bind.pod.name for bind in world.run(5).all(Bind)] == ["g0", "g1", "g1"]


def test_bare_pods_that_follow_a_complete_run_are_a_new_gang():
    done = [each | {"kind": "EndedPod", "status": {"phase": "Succeeded"}} for each in gang("g", 3)]
    assert World(node("n"), *done).place(member("again")) is None


def test_pods_beyond_the_minimum_preempt_too():
    group = thing("PodGroup", "g", "default", spec={"minMember": 2})
    members = gang("g", 3, convention="PodGroup", priority=5)
    assert World(node("n", cpu="3"), pod("low", nodeName="n"), group, *members).victims() == ["low"]


def test_a_gang_is_packed_tightly_rather_than_spilled_onto_arm():
    members = [member(f"p{i}", size=5, cpu=cpu) for i, cpu in enumerate("33222")]
    world = World(
        node("a", "6"), node("b", "6"), node("arm", labels={"kubernetes.io/arch": "arm64"}), *members
    )
    assert {bind.node for bind in world.all(Bind)} == {"a", "b"}
