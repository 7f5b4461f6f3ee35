"""Which of the nodes that fit is chosen."""

from collections import Counter

import pytest

from green_api.readings import Gpu, Power, PowerZone
from green_scheduler.core.model.decisions import Bind
from green_scheduler.core.model.events import IntensityKnown, ReadingTaken
from green_scheduler.core.model.series import Series, Signal
from tests.scheduler.builders import (
    batch_pod,
    container,
    expression,
    node,
    node_affinity,
    pod,
    policy,
    profile,
    reading,
    zone,
)
from tests.scheduler.world import START, World

ARCH = "kubernetes.io/arch"
GPU = "nvidia.com/gpu"


def two_zones(*more, cpu="10"):
    """The clean node is last in the alphabet, so that no tie-break can pass for a choice."""
    nodes = [node("dirty", cpu, labels={"zone": "coal"}), node("green", cpu, labels={"zone": "wind"})]
    return World(*nodes, zone("coal", 700), zone("wind", 30), *more)


def test_with_no_agent_zone_or_policy_a_pod_is_bound_at_once_and_told_what_was_missing():
    world = World(node("n"))
    assert world.place(batch_pod("p")) == "n"
    assert world.now == START
    assert all(missing in world.why_placed("p") for missing in ("GridZone", "PowerProfile", "no agent"))


@pytest.mark.parametrize(
    ("settings", "taken"), [({}, 8), ({"headroomPercent": 50}, 5), ({"headroomPercent": 0}, 10)]
)
def test_bare_pods_take_the_clean_zone_up_to_its_headroom(settings, taken):
    world = two_zones(policy(placement=settings))
    assert [world.place(pod(f"p{i}")) for i in range(taken + 1)] == ["green"] * taken + ["dirty"]


def test_headroom_never_leaves_a_pod_without_a_node():
    world = two_zones(*(pod(f"p{i}") for i in range(20)))
    assert Counter(bind.node for bind in world.all(Bind)) == {"green": 10, "dirty": 10}


def test_an_unset_request_counts_as_100m():
    world = two_zones(cpu="1")
    assert [world.place(pod(f"p{i}", cpu=None)) for i in range(9)] == ["green"] * 8 + ["dirty"]


@pytest.mark.parametrize(
    ("state", "chosen"),
    [
        (reading("green", [40, 89]), "green"),
        (reading("green", [40, 90]), "dirty"),
        (reading("green", [40, 40], busy={0: 0.9, 1: 0.6}), "green"),
        (reading("green", [40, 40], busy={0: 0.9, 1: 0.8}), "dirty"),
        (reading("green", [40, 40], gpus=(Gpu(temperature_celsius=80, critical_celsius=87),)), "dirty"),
    ],
)
def test_a_hot_or_busy_node_ranks_behind_a_dirtier_one(state, chosen):
    assert two_zones(state).place(pod("p")) == chosen


def test_a_lost_agent_s_last_reading_is_forgotten():
    world = two_zones(reading("green", [95, 95]))
    world.engine.apply(ReadingTaken("green", None, world.now))
    assert world.place(pod("p")) == "green"


@pytest.mark.parametrize(("a", "b", "chosen"), [(70, 45, "b"), (45, 70, "a"), (29, 20, "b")])
def test_of_two_equal_nodes_the_cooler(a, b, chosen):
    assert World(node("a"), node("b"), reading("a", [a] * 8), reading("b", [b] * 8)).place(pod("p")) == chosen


@pytest.mark.parametrize(("grams", "chosen"), [(104, "cool"), (106, "warm")])
def test_heat_decides_only_within_five_percent_of_the_best(grams, chosen):
    nodes = [node(name, labels={"zone": name}) for name in ("warm", "cool")]
    world = World(
        *nodes, zone("warm", 100), zone("cool", grams), reading("warm", [70]), reading("cool", [35])
    )
    assert world.place(pod("p")) == chosen


@pytest.mark.parametrize("readings", [[], [reading(name, [50] * 8) for name in "abc"]])
def test_a_burst_spreads_over_equal_nodes(readings):
    world = World(*map(node, "abc"), *readings, *(pod(f"p{i}") for i in range(9)))
    assert Counter(bind.node for bind in world.all(Bind)) == {"a": 3, "b": 3, "c": 3}


def test_grams_are_added_watts_over_performance_times_pue_times_intensity():
    world = World(
        node("a", cpu="8", labels={"zone": "a", "make": "a"}),
        node("b", cpu="16", labels={"zone": "b", "make": "b"}),
        zone("a", 100, pue=1.5),
        zone("b", 200),
        profile("a", 90, 410),
        profile("b", 100, 420, performance={"cpu": 2}),
        pod("p", cpu="2"),
    )
    # a: 2 CPUs of 40 W is 0.08 kW, at 1.5 * 100 g/kWh. b: 2 CPUs of 20 W for half as long, at 200 g/kWh.
    winner, loser = world.all(Bind)[0].ranking.candidates
    assert (winner.node, winner.grams_per_hour, loser.grams_per_hour) == (
        "b",
        pytest.approx(4),
        pytest.approx(12),
    )
    assert loser.score / winner.score == pytest.approx(4 / 12)


def test_the_workload_type_picks_the_rating():
    makes = [profile("a", 50, 100, performance={"cpu": 2, "io": 0.5}), profile("b", 50, 100)]
    world = World(*(node(name, labels={"make": name}) for name in "ab"), *makes)
    assert world.place(pod("compute")) == "a"
    assert world.place(pod("copy", annotations={"workload-type": "IO"})) == "b"


@pytest.mark.parametrize(
    ("label", "known"),
    [
        ("make", [profile("good", 50, 100), profile("poor", 50, 400)]),
        ("zone", [zone("good", 0), zone("poor", 400)]),
    ],
)
def test_an_unknown_node_counts_as_typical_and_never_as_best(label, known):
    world = World(node("a-unknown", "2"), node("good", "2", labels={label: "good"}), *known)
    assert world.place(pod("first")) == "good"
    world.add(node("a-poor", "2", labels={label: "poor"}))
    assert [world.place(pod(name)) for name in ("second", "third")] == ["a-unknown", "a-poor"]


def test_an_empty_node_that_an_autoscaler_could_remove_is_charged_its_idle_power():
    spare = node("spare", labels={"make": "new", "karpenter.sh/nodepool": "x"})
    world = World(
        spare, node("used", labels={"make": "old"}), profile("new", 60, 140), profile("old", 60, 220)
    )
    assert world.place(pod("a")) == "used"
    assert world.add(pod("tenant", nodeName="spare")).place(pod("b")) == "spare"


@pytest.mark.parametrize(("runtime", "chosen"), [("10m", "green"), ("2h", "dirty")])
def test_intensity_is_averaged_over_the_expected_run(runtime, chosen):
    world = two_zones()
    calm_then_coal = Series.of_rows([START, START + 900, START + 7200], [30, 900, 900])
    world.engine.apply(IntensityKnown("wind", Signal(calm_then_coal)))
    assert world.place(pod("p", annotations={"runtime": runtime})) == chosen


def test_a_selector_beats_no_selector_and_priority_beats_the_name():
    everywhere = {"nodeSelector": {}}
    world = World(node("n"), zone("a-rest", 1, nodeSelector=None, priority=9), zone("b", 2, **everywhere))
    assert world.engine.nodes_by_zone() == {"b": 1, "a-rest": 0}
    world.add(zone("c", 3, priority=1, **everywhere))
    assert world.engine.nodes_by_zone() == {"c": 1, "b": 0, "a-rest": 0}


@pytest.mark.parametrize(
    ("says", "chosen"),
    [
        ({}, "dirty"),
        ({"tolerations": [{"operator": "Exists"}]}, "dirty"),
        ({"cpu": "12"}, "green"),
        ({"annotations": {"architectures": "AMD64, arm64"}}, "green"),
        ({"annotations": {"architectures": "amd64"}, "cpu": "12"}, None),
        ({"tolerations": [{"key": ARCH, "operator": "Exists"}]}, "green"),
        (
            {"affinity": node_affinity({"matchExpressions": [expression(ARCH, "In", "amd64", "arm64")]})},
            "green",
        ),
        ({"namespace": "multi-arch"}, "green"),
    ],
)
def test_arm_is_chosen_only_for_a_pod_that_says_so_or_fits_nowhere_else(says, chosen):
    world = two_zones(
        node("dirty", "10", labels={"zone": "coal", ARCH: "amd64"}),
        node("green", "20", labels={"zone": "wind", ARCH: "arm64"}),
        policy(namespace="multi-arch", placement={"defaultArchitectures": []}),
    )
    assert world.place(pod("p", **says)) == chosen


def test_ties_break_the_same_way_in_whatever_order_nodes_arrive():
    assert World(*map(node, "cab")).place(pod("p")) == World(*map(node, "bca")).place(pod("p")) == "a"


def test_the_message_gives_the_reason_in_one_sentence():
    world = two_zones(profile("any", 100, 300, nodeSelector={}), reading("green", [61, 42]), batch_pod("p"))
    assert world.why_placed("p") == (
        "Placed on green, where it adds the fewest grams of 2 nodes "
        "(zone wind at 30 g/kWh, an estimated 0.6 g/h); pinned to CPU 1 at 42 °C."
    )


def gpu_pod(name, cpu="1", **fields):
    return pod(name, containers=[container(cpu, extra={GPU: "1"})], **fields)


def test_a_gpu_pod_is_rated_as_gpu_work_unless_it_says_otherwise():
    makes = [profile("a", 50, 100, performance={"cpu": 2, "gpu": 0.5}), profile("b", 50, 100)]
    world = World(*(node(name, labels={"make": name}, extra={GPU: "2"}) for name in "ab"), *makes)
    assert world.place(gpu_pod("train")) == "b"
    assert world.place(gpu_pod("prepare", annotations={"workload-type": "cpu"})) == "a"


def test_a_gpu_pod_takes_the_cooler_gpus_and_another_pod_the_cooler_cores():
    def placed(submitted):
        states = (
            reading("a", [40], gpus=(Gpu(temperature_celsius=70),)),
            reading("b", [60], gpus=(Gpu(temperature_celsius=45),)),
        )
        return World(*(node(name, extra={GPU: "2"}) for name in "ab"), *states).place(submitted)

    assert (placed(gpu_pod("p")), placed(pod("p"))) == ("b", "a")


@pytest.mark.parametrize(("watts", "chosen"), [((12, 4), "b"), ((4, 12), "a"), ((None, 4), "b")])
def test_of_two_equally_warm_nodes_the_one_whose_package_draws_less(watts, chosen):
    states = [
        reading(name, [50], power=Power(zones=(PowerZone("package-0", True, 0, drawn),)))
        for name, drawn in zip("ab", watts, strict=True)
    ]
    assert World(node("a"), node("b"), *states).place(pod("p")) == chosen


@pytest.mark.parametrize(("grams", "chosen"), [(140, "plain"), (160, "gpus")])
def test_taking_the_cpus_of_idle_gpus_costs_half_as_much_again(grams, chosen):
    nodes = node("gpus", labels={"zone": "a"}, extra={GPU: "4"}), node("plain", labels={"zone": "b"})
    world = World(*nodes, zone("a", 100), zone("b", grams))
    assert world.place(pod("p")) == chosen
    assert ("1 greener node so as not to strand" in world.why_placed("p")) == (chosen == "plain")


def test_cpus_that_no_gpu_is_left_to_need_cost_nothing_extra():
    nodes = node("gpus", labels={"zone": "a"}, extra={GPU: "1"}), node("plain", labels={"zone": "b"})
    assert World(*nodes, zone("a", 100), zone("b", 110), gpu_pod("train")).place(pod("p")) == "gpus"


def test_a_gpu_pod_goes_where_it_leaves_the_other_gpus_their_cpus():
    world = World(node("a-many", "16", extra={GPU: "8"}), node("b-few", "16", extra={GPU: "2"}))
    assert world.place(gpu_pod("p", cpu="6")) == "b-few"


@pytest.mark.parametrize(("memory", "chosen"), [("1Gi", "small"), ("200Gi", "large")])
def test_leaving_most_of_a_node_s_memory_without_cpus_costs_extra(memory, chosen):
    nodes = (
        node("large", "8", "512Gi", labels={"zone": "a"}),
        node("small", "16", "256Gi", labels={"zone": "b"}),
    )
    world = World(*nodes, zone("a", 100), zone("b", 103), reading("large", [40]), reading("small", [60]))
    assert world.place(pod("p", "6", memory)) == chosen
