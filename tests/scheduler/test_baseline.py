"""The saving by place is against every node that fitted, and never against a guess."""

import pytest

from green_scheduler.core.model.decisions import Bind
from tests.scheduler.accounting.meters import Metered
from tests.scheduler.builders import node, pod, policy, profile, zone
from tests.scheduler.deferral.day import Day, task
from tests.scheduler.world import World

ZONES = zone("clean", 200), zone("dirty", 800)
# The mean of 200 and 800 g/kWh, over 200.
MEAN_OVER_CLEAN = 2.5


def in_zone(name, cpu="8", **labels):
    return node(name, cpu, labels={"zone": name, "topology.kubernetes.io/zone": name, **labels})


def baseline(world, name):
    return world.all(Bind, name)[-1].ranking.mean_over_own


def day_of_two_zones(*objects):
    day = Day(None, in_zone("clean"), in_zone("dirty"), *objects)
    return day.forecast([400] * 3 + [200] * 45, "clean").forecast([800] * 48, "dirty")


def test_a_pod_that_waited_has_the_baseline_and_the_reasons_of_one_that_did_not():
    day = day_of_two_zones()
    assert day.start_of(task("waited")) == 3
    day.delete("waited").add(task("prompt", delay=None))
    assert baseline(day, "waited") == baseline(day, "prompt") == pytest.approx(MEAN_OVER_CLEAN)
    assert "the only node" not in day.why_placed("waited")
    assert day.why_placed("waited").endswith(day.why_placed("prompt"))


def test_a_pod_that_is_kept_in_its_planned_zone_says_so():
    day = day_of_two_zones(pod("crowd", cpu="6", nodeName="clean"))
    assert day.start_of(task("waited")) == 3
    assert day.node_of("waited") == "clean"
    assert baseline(day, "waited") == pytest.approx(MEAN_OVER_CLEAN)
    assert "the best node in the zone that it waited for" in day.why_placed("waited")


def test_every_member_of_a_gang_is_compared_with_the_nodes_of_other_racks_too():
    members = [pod(f"m{n}", labels={"kueue.x-k8s.io/pod-group-name": "g"}) for n in range(3)]
    for member in members:
        member["metadata"]["annotations"]["kueue.x-k8s.io/pod-group-total-count"] = "3"
    world = World(*ZONES, in_zone("clean"), in_zone("dirty"), *members)
    assert [baseline(world, f"m{n}") for n in range(3)] == pytest.approx([MEAN_OVER_CLEAN] * 3)


def test_a_nominee_on_the_dirty_node_has_a_negative_saving():
    nominee = pod("p")
    nominee["status"]["nominatedNodeName"] = "dirty"
    world = World(*ZONES, in_zone("clean"), in_zone("dirty"), nominee)
    assert (world.node_of("p"), baseline(world, "p")) == ("dirty", pytest.approx(500 / 800))


def test_the_fastest_node_is_compared_with_the_slower_ones():
    nodes = in_zone("clean", make="fast"), in_zone("dirty", make="slow")
    makes = profile("fast", 100, 300, performance={"cpu": 2}), profile("slow", 100, 300)
    world = World(*ZONES, *nodes, *makes, policy(queue={"order": "MinMin"}), pod("p"))
    # The slow node takes twice the energy at four times the intensity.
    assert baseline(world, "p") == pytest.approx((1 + 8) / 2)


def test_a_receipt_has_no_saving_against_nodes_without_grid_data():
    world = Metered(*(node(f"dark-{n}", "10", labels={"make": "m"}) for n in range(9)))
    receipt = world.start(pod("p", "2"), 3).work(100).end("p").work(4).receipt("p")
    assert receipt["carbonGrams"] > 0
    assert receipt["savedByPlaceGrams"] is None


def test_nodes_without_grid_data_neither_raise_nor_lower_a_known_saving():
    dark = (node(f"dark-{n}") for n in range(9))
    nodes = in_zone("clean"), in_zone("dirty"), node("dirty-too", labels={"zone": "dirty"})
    assert baseline(World(*ZONES, *nodes, *dark, pod("p")), "p") == pytest.approx((200 + 800 + 800) / 3 / 200)


def test_a_pod_on_a_node_without_grid_data_has_no_baseline():
    world = World(*ZONES, in_zone("clean"), in_zone("dirty"), node("dark"))
    world.add(pod("p"))
    unknown = pod("q")
    unknown["status"]["nominatedNodeName"] = "dark"
    assert (world.place(unknown), baseline(world, "q")) == ("dark", None)


@pytest.mark.parametrize(("other_zone", "expected"), [("clean", 1), ("dirty", MEAN_OVER_CLEAN)])
def test_an_unknown_curve_counts_as_taking_the_same_energy(other_zone, expected):
    nodes = in_zone("clean", make="m"), node("unrated", labels={"zone": other_zone})
    world = World(*ZONES, *nodes, profile("m", 100, 300), pod("p"))
    assert (world.node_of("p"), baseline(world, "p")) == ("clean", pytest.approx(expected))
