"""Weighted and TOPSIS against examples worked by hand, and what holds for every strategy."""

from collections import Counter

import pytest

from green_scheduler.core.model.decisions import Bind
from green_scheduler.core.model.events import IntensityKnown
from green_scheduler.core.model.series import Series, Signal
from tests.scheduler.builders import container, node, pod, policy, profile, reading, zone
from tests.scheduler.world import World

DISK = "ephemeral-storage"
every_strategy = pytest.mark.parametrize("strategy", ["Emissions", "Weighted", "TOPSIS"])


def own_kind(name, watts_per_cpu, grams=100):
    """A node of 10 CPUs, 10 GiB and 10 GiB of disk, with a make and a zone to itself."""
    machine = node(name, "10", "10Gi", labels={"zone": name, "make": name}, extra={DISK: "10Gi"})
    return machine, profile(name, 100, 100 + 10 * watts_per_cpu), zone(name, grams)


def assert_ranked(world, **merits):
    candidates = world.all(Bind)[-1].ranking.candidates
    assert [each.node for each in candidates] == list(merits)
    assert [each.score / candidates[0].score for each in candidates] == pytest.approx(
        [merit / max(merits.values()) for merit in merits.values()], abs=2e-4
    )


def weighted_example(renewable, *policies):
    """With a pod of 1 CPU and 1 GiB:

         work per watt    g/kWh        share in use   renewable %
    a    1/10  -> 1       500 -> 0     0.1 -> 0       10 -> 0
    b    1/20  -> 1/3     100 -> 1     0.3 -> 0.5     90 -> 1
    c    1/40  -> 0       200 -> 0.75  0.5 -> 1       50 -> 0.5
    """
    grams = {"a": 500, "b": 100, "c": 200}
    world = World(
        *(
            part
            for name, watts in zip("abc", (10, 20, 40), strict=True)
            for part in own_kind(name, watts, grams[name])
        ),
        pod("on-b", "2", "2Gi", nodeName="b"),
        pod("on-c", "4", "4Gi", nodeName="c"),
        *policies,
    )
    for name, percent in renewable.items():
        world.engine.apply(
            IntensityKnown(name, Signal(Series.constant(grams[name]), Series.constant(percent)))
        )
    return world.add(pod("p", "1", "1Gi"))


def test_weighted_matches_its_worked_example():
    world = weighted_example({"a": 10, "b": 90, "c": 50}, policy(placement={"strategy": "Weighted"}))
    # b: 0.35/3 + 0.30 + 0.25/2 + 0.10.  c: 0.30 * 0.75 + 0.25 + 0.10/2.  a: 0.35.
    assert_ranked(world, b=0.6417, c=0.525, a=0.35)
    assert world.why_placed("p").startswith("Placed on b, which has the best Weighted score of 3 nodes (")


@pytest.mark.parametrize(
    ("renewable", "merits"),
    [
        ({}, {"b": 0.5417 / 0.9, "c": 0.475 / 0.9, "a": 0.35 / 0.9}),
        ({"a": 10, "b": 90}, {"b": 0.6417, "c": 0.475 / 0.9, "a": 0.35}),
    ],
)
def test_a_missing_term_s_weight_goes_to_the_others(renewable, merits):
    assert_ranked(weighted_example(renewable, policy(placement={"strategy": "Weighted"})), **merits)


def test_a_policy_s_weights_replace_all_the_defaults():
    weighed = policy(placement={"strategy": "Weighted", "weights": {"efficiency": 3, "fit": 1}})
    assert_ranked(weighted_example({}, weighed), a=3, b=3 / 3 + 0.5, c=1)


def test_weights_come_only_with_their_own_policy_s_strategy():
    of_cluster = policy(placement={"strategy": "TOPSIS", "weights": {"cpu": 1}})
    of_tenant = policy(namespace="default", placement={"strategy": "Weighted"})
    assert weighted_example({}, of_cluster).node_of("p") == "c"
    assert weighted_example({}, of_cluster, of_tenant).node_of("p") == "b"


def test_topsis_matches_its_worked_example():
    """With the pod, and each column over its length:

            the most in use       the least
            CPU   memory  disk    watts  pods  MB to pull
    a       2/7   2/7     1/3     2/7    1/3   0
    b       3/7   6/7     2/3     3/7    2/3   3/5
    c       6/7   3/7     2/3     6/7    2/3   4/5

            squared distance to the ideal          and to the worst                      closeness
    a       16/49 + 16/49 + 1/9         = 0.7642   16/49 + 1/9 + 16/25        = 1.0776   0.5429
    b       9/49 + 1/49 + 1/9 + 9/25    = 0.6752   26/49 + 1/9 + 1/25         = 0.6817   0.5012
    c       9/49 + 16/49 + 1/9 + 16/25  = 1.2613   16/49 + 1/49 + 1/9         = 0.4580   0.3760
    """

    def using(cpu, memory, **fields):
        return container(cpu, memory, extra={DISK: "1Gi"}, **fields)

    a, b, c = own_kind("a", 10), own_kind("b", 15), own_kind("c", 30)
    app, setup = {"names": ["app:1"], "sizeBytes": 3_000_000}, {"names": ["setup:1"], "sizeBytes": 4_000_000}
    for (machine, *_), images in ((a, [app, setup]), (b, [setup]), (c, [app])):
        machine["status"]["images"] = images
    world = World(
        *a,
        *b,
        *c,
        pod("on-b", containers=[using("1", "4Gi")], nodeName="b"),
        pod("on-c", containers=[using("4", "1Gi")], nodeName="c"),
        policy(placement={"strategy": "TOPSIS"}),
        pod("p", containers=[using("2", "2Gi")], initContainers=[container(image="setup:1")]),
    )
    assert_ranked(world, a=0.5429, b=0.5012, c=0.3760)
    assert world.why_placed("p").startswith("Placed on a, which has the best TOPSIS score of 3 nodes (")


@every_strategy
def test_equal_nodes_tie_and_the_coolest_wins(strategy):
    readings = reading("a", [70]), reading("b", [40]), reading("c", [60])
    world = World(*map(node, "abc"), *readings, policy(placement={"strategy": strategy}))
    assert world.place(pod("p")) == "b"
    assert "the coolest and least busy of 3 nodes that tie on" in world.why_placed("p")
    assert ("emissions" in world.why_placed("p")) == (strategy == "Emissions")


@pytest.mark.parametrize(("fit", "chosen"), [(96, "b"), (94, "a")])
def test_a_score_within_five_percent_of_the_best_ties(fit, chosen):
    weighed = policy(placement={"strategy": "Weighted", "weights": {"efficiency": 100, "fit": fit}})
    world = World(*own_kind("a", 10), *own_kind("b", 20), pod("tenant", nodeName="b"), weighed)
    assert world.add(reading("a", [70]), reading("b", [40])).place(pod("p")) == chosen


@every_strategy
def test_a_hot_node_ranks_behind_one_that_is_worse_in_every_way(strategy):
    world = World(*own_kind("a", 10, 50), *own_kind("b", 40, 700), policy(placement={"strategy": strategy}))
    assert world.add(reading("a", [95])).place(pod("p")) == "b"
    better = "greener" if strategy == "Emissions" else "higher-scoring"
    assert f"passed over 1 {better} node for heat or headroom" in world.why_placed("p")


@every_strategy
def test_no_node_is_filled_past_its_headroom_while_another_has_some(strategy):
    world = World(*own_kind("a", 10, 50), *own_kind("b", 40, 700), policy(placement={"strategy": strategy}))
    assert Counter(world.place(pod(f"p{i}")) for i in range(16)) == {"a": 8, "b": 8}
    assert all(world.place(pod(f"more{i}")) for i in range(4))
