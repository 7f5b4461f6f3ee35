"""Which nodes go, and which stay."""

import pytest

from green_api import names
from green_scheduler.core.model.consolidation import Evict, PoolReviewed
from green_scheduler.core.model.events import ContainersMeasured, ContainerUse, UsageKnown
from tests.scheduler import builders as make
from tests.scheduler.consolidation.pool import AFTER, DAY, HOUR, Pool, nodes, policy


def quarter_requested():
    """Twelve nodes of 8 CPUs, each with two pods of 1 CPU."""
    world = Pool(*nodes(12))
    for number in range(6):
        world.deploy(f"web{number}", [f"n{(4 * number + each) % 12 + 1}" for each in range(4)])
    return world


@pytest.mark.parametrize(
    ("spec", "least"),
    [
        ({"headroomPercent": 0}, 3),  # 24 / 8
        ({"headroomPercent": 20}, 4),  # 24 / 6.4
        ({"headroomPercent": 50}, 6),
        ({"minNodes": 7}, 7),
    ],
)
def test_a_pool_shrinks_to_within_one_of_the_least_and_no_pod_moves_twice(spec, least):
    world = quarter_requested()
    originals = set(world.pods)

    world.add(policy(**spec)).run(2 * HOUR)

    assert least <= len(world.on()) <= least + (spec.get("headroomPercent") == 0)
    assert set(world.evicted) <= originals
    assert not world.pending()


def test_the_defaults_keep_two_nodes_and_a_fifth_free():
    bare = {"kind": "ConsolidationPolicy", "metadata": make.metadata("all"), "spec": {}}
    assert len(Pool(*nodes(5), bare).run(HOUR).states()) == 3
    assert len(quarter_requested().add(bare).run(2 * HOUR).states()) == 8


def test_a_steady_pool_is_never_touched_again():
    world = quarter_requested().add(policy(headroomPercent=20)).run(2 * HOUR)
    before = world.actions()

    assert world.run(15 * DAY).restart().run(DAY).actions() == before


def test_nothing_closes_before_it_has_been_unneeded_for_long_enough():
    world = Pool(*nodes(2), policy()).run(AFTER - 1)
    assert world.states() == {"n2": "Unneeded"}

    assert world.restart().run(10).states() == {"n2": "Off"}


def test_a_node_that_is_needed_meanwhile_starts_its_time_afresh():
    world = Pool(*nodes(2), policy()).run(AFTER / 2).deploy("web", [None] * 12).run(AFTER / 4)
    assert world.states() == {}

    assert world.scale("web", 2).run(AFTER - 1).states() in ({"n1": "Unneeded"}, {"n2": "Unneeded"})


def test_the_dirty_and_the_inefficient_go_first():
    world = Pool(
        make.zone("clean", 50),
        make.zone("dirty", 500),
        make.profile("old", 200, 400),
        make.profile("new", 50, 200),
        *(
            make.node(f"{zone}-{kind}", labels={"zone": zone, "make": kind})
            for zone in ("clean", "dirty")
            for kind in ("old", "new")
        ),
    )
    # At half load they emit 15, 6.25, 150 and 62.5 g an hour.
    for keep, expected in ((3, "dirty-old"), (2, "dirty-new"), (1, "clean-old")):
        before = set(world.on())
        assert before - set(world.add(policy(minNodes=keep)).run(HOUR).on()) == {expected}

    off = {each.node: each for each in world.pools["all"].verdicts}["dirty-old"]
    assert (off.saved_watts, off.saved_grams_per_hour) == (190, pytest.approx(95))


def test_a_dirty_node_is_drained_onto_a_clean_empty_one():
    clean, dirty = make.node("a", labels={"zone": "clean"}), make.node("b", labels={"zone": "dirty"})
    world = Pool(make.zone("clean", 50), make.zone("dirty", 500), clean, dirty).deploy("web", ["b", "b"])

    assert world.add(policy()).run(HOUR).on() == ["a"]


def test_among_equal_nodes_the_one_with_least_to_move_goes():
    world = Pool(*nodes(3)).deploy("web", ["n1", "n2", "n2", "n3", "n3", "n3"])

    assert world.add(policy(minNodes=2)).run(HOUR).on() == ["n2", "n3"]


def test_a_node_stays_if_its_pods_would_emit_more_elsewhere():
    clean = make.node("clean", labels={"zone": "clean", "make": "any", "pool": "yes"})
    dirty = make.node("dirty", labels={"zone": "dirty", "make": "any", "pool": "yes"})
    world = Pool(make.zone("clean", 20), make.zone("dirty", 600), make.profile("any", 100, 300), clean, dirty)
    world.deploy("web", ["clean", "clean"]).deploy("db", ["dirty"]).add(policy()).run(HOUR)

    # Going saves 90 W * 20 g/kWh, and two CPUs of 25 W would then run at 600.
    assert world.why("clean") == "its pods would emit more on the other nodes"


def test_the_room_that_one_nodes_pods_take_is_not_promised_to_anothers():
    world = Pool(*nodes(3)).deploy("big", ["n1", "n2", "n3"], cpu="3").add(policy()).run(AFTER / 2)

    assert list(world.states().values()) == ["Unneeded"]


@pytest.mark.parametrize(
    "fields",
    [
        {"affinity": make.repelled(make.term())},
        {"containers": [make.container("1", ports=[{"hostPort": 80}])]},
    ],
    ids=["anti-affinity", "host port"],
)
def test_replicas_that_must_be_apart_keep_a_node_each(fields):
    world = Pool(*nodes(6)).deploy("web", ["n4", "n5", "n6"], **fields)
    world.deploy("other", ["n1", "n1", "n2", "n2", "n3", "n3"]).add(policy()).run(AFTER / 2)
    assert len(world.states()) == 3

    assert len(world.run(3 * HOUR).on()) == 3
    assert not world.pending()


def test_a_spread_constraint_still_counts_the_zone_of_a_node_that_is_off():
    zoned = [make.node(name, labels={make.ZONE: name[0]}) for name in ("a1", "a2", "b1", "b2")]
    world = Pool(*zoned).deploy("web", ["a1", "a2", "b1", "b2"], topologySpreadConstraints=[make.spread()])

    assert [name[0] for name in world.add(policy()).run(3 * HOUR).on()] == ["a", "b"]
    assert not world.pending()


def test_a_pod_that_another_scheduler_placed_keeps_its_node_selector_and_tolerations():
    taint = {"key": "db", "effect": "NoSchedule"}
    world = Pool(make.node("n1"), make.node("n2", labels={"disk": "ssd"}), make.node("n3", taints=[taint]))
    world.deploy("web", ["n2", "n2"], schedulerName="default-scheduler", nodeSelector={"disk": "ssd"})
    world.deploy("db", ["n1"]).add(policy()).run(HOUR)

    assert world.why("n2").endswith(
        "would fit on no other node: 1 node(s) didn't match Pod's node affinity/selector"
    )


def test_a_pod_is_not_planned_onto_another_architecture_unless_it_says_so():
    def pool(**fields):
        arm, x86 = (make.node(each, labels={"kubernetes.io/arch": each}) for each in ("arm64", "amd64"))
        world = Pool(arm, x86).deploy("db", ["arm64"], annotations={"architectures": "arm64"})
        return world.deploy("web", ["amd64", "amd64"], **fields).add(policy()).run(HOUR)

    assert pool().why("amd64").endswith("1 node(s) had another architecture")
    assert pool(annotations={"architectures": "amd64,arm64"}).on() == ["arm64"]


def test_a_pod_is_not_planned_onto_another_operating_system():
    world = Pool(*(make.node(each, labels={"kubernetes.io/os": each}) for each in ("linux", "windows")))
    world.deploy("iis", ["windows"]).deploy("web", ["linux", "linux"]).add(policy()).run(HOUR)

    assert world.why("linux").endswith("1 node(s) had another operating system")


def test_a_daemon_sets_pods_keep_no_node_but_take_room():
    world = Pool(*nodes(4)).deploy("logs", ["n1", "n2", "n3", "n4"], "DaemonSet", cpu="4")
    world.deploy("web", ["n1", "n2", "n3", "n4", "n1", "n2"]).add(policy()).run(2 * HOUR)

    assert len(world.on()) == 2
    assert all(name.startswith("web") for name in world.evicted)


def test_measured_use_above_the_requests_keeps_nodes():
    world = (
        Pool(*nodes(4)).deploy("web", ["n1", "n2", "n3", "n4"], cpu="100m").add(policy(headroomPercent=20))
    )
    for _ in range(120):
        world.engine.apply(UsageKnown({f"default/{name}": 4.0 for name in world.pods}))
        world.run(60)

    assert len(world.on()) == 3  # 16 busy CPUs / 6.4


def test_pods_with_no_requests_are_not_packed_beyond_the_memory_that_they_use():
    world = Pool(*nodes(4)).deploy("web", ["n1", "n2", "n3", "n4"] * 2, cpu=None)
    world.add(policy(headroomPercent=20))
    for _ in range(120):
        uses = {f"default/{name}": [ContainerUse("main", 0.1, 8 * 2**30)] for name in world.pods}
        world.engine.apply(ContainersMeasured(world.now, uses))
        world.run(60)

    assert len(world.on()) == 3  # 64 GiB / 25.6


def test_room_on_dedicated_nodes_is_not_headroom():
    taint = {"key": "gpu", "effect": "NoSchedule"}
    world = Pool(*nodes(3), *nodes(2, "gpu", cpu="64", taints=[taint])).deploy("web", ["n1"] * 7)

    assert world.add(policy(headroomPercent=20)).run(2 * HOUR).on() == ["n1", "n2"]


GPU = {"nvidia.com/gpu": "1"}


def test_busy_gpus_keep_no_node_that_has_none():
    world = Pool(make.node("gpu", extra=GPU), *nodes(4))
    world.deploy("train", ["gpu"], containers=[make.container("1", extra=GPU)])

    assert world.add(policy(headroomPercent=20)).run(HOUR).on() == ["gpu"]


def test_pods_that_move_between_dedicated_nodes_need_no_headroom_on_the_others():
    taint = {"key": "gpu", "effect": "NoSchedule"}
    world = Pool(*nodes(1), *nodes(2, "gpu", extra={"nvidia.com/gpu": "4"}, taints=[taint]))
    world.deploy("serve", ["gpu1", "gpu2"], containers=[make.container("1", extra=GPU)], tolerations=[taint])

    assert world.add(policy(headroomPercent=20)).run(HOUR).on() == ["gpu1", "n1"]


def test_pods_leave_a_dedicated_node_only_if_the_others_keep_their_headroom():
    taint = {"key": "db", "effect": "NoSchedule"}
    world = Pool(*nodes(1), make.node("db", taints=[taint])).deploy("anchor", ["n1"], cpu="5")
    world.deploy("cache", ["db", "db"], tolerations=[taint]).add(policy(headroomPercent=20)).run(HOUR)

    assert (world.why("db"), world.evicted) == ("the pool needs it to keep 20% of its CPU free", [])


def annotated(node, key, value):
    node["metadata"]["annotations"][key] = value
    return node


@pytest.mark.parametrize(
    ("node", "why"),
    [
        (make.node("n2", labels={"node-role.kubernetes.io/control-plane": ""}), "it is a control-plane node"),
        (make.node("n2", labels={"node-role.kubernetes.io/master": ""}), "it is a control-plane node"),
        (make.node("n2", unschedulable=True), "someone has cordoned it"),
        (make.node("n2", labels={names.REMOVABLE: "false"}), f"it is marked {names.REMOVABLE}: false"),
        *(
            (annotated(make.node("n2"), key, "true"), f"it is marked {key}")
            for key in ("karpenter.sh/do-not-disrupt", "cluster-autoscaler.kubernetes.io/scale-down-disabled")
        ),
        *(
            (make.node("n2", taints=[{"key": key, "effect": "NoSchedule"}]), "an autoscaler is removing it")
            for key in ("ToBeDeletedByClusterAutoscaler", "karpenter.sh/disrupted")
        ),
        (
            make.node("n2", taints=[{"key": "node.kubernetes.io/unreachable", "effect": "NoSchedule"}]),
            "it is not Ready",
        ),
    ],
)
def test_some_nodes_are_never_touched(node, why):
    world = Pool(make.node("n1"), node).deploy("db", ["n1"]).add(policy()).run(HOUR)

    assert (world.actions(), world.why("n2")) == ([], why)


def test_karpenters_nodes_count_only_if_the_selector_names_its_label():
    world = Pool(make.node("n1"), *nodes(2, "k", labels={"karpenter.sh/nodepool": "spot"}))
    assert world.add(policy(power=None)).run(HOUR).actions() == []

    selector = {"matchLabels": {"karpenter.sh/nodepool": "spot"}}
    assert world.add(policy(power=None, nodeSelector=selector)).run(HOUR).states() == {"k2": "Empty"}


def test_a_node_belongs_to_the_first_policy_by_name():
    kept = policy("a", nodeSelector={"matchLabels": {"keep": "yes"}}, minNodes=2)
    world = Pool(*nodes(2, "k", labels={"keep": "yes"}), *nodes(3), kept, policy("b")).run(HOUR)

    assert world.on() == ["k1", "k2", "n1"]
    assert (world.pools["a"].taken, world.pools["b"].taken) == (0, 2)


def test_the_last_node_stays_for_the_scheduler_even_with_no_minimum():
    world = Pool(*nodes(2), policy(minNodes=0)).run(HOUR)

    assert world.on() == ["n1"]
    assert world.why("n1") == "it has the last room for the scheduler and its rescue"


def test_room_stays_for_one_more_of_our_own_pods():
    own = make.pod("scheduler", namespace=names.NAMESPACE, nodeName="n1")
    world = Pool(*nodes(2), own).deploy("web", ["n1"] * 7).add(policy()).run(HOUR)
    assert world.why("n2") == "it has the last room for the scheduler and its rescue"

    assert world.scale("web", 6).run(HOUR).on() == ["n1"]


@pytest.mark.parametrize(
    "observe", [lambda: [policy(mode="Observe")], lambda: [make.policy(mode="Observe"), policy()]]
)
def test_under_observe_the_status_says_what_would_go_and_nothing_does(observe):
    world = Pool(*nodes(3)).deploy("web", ["n1", "n1", "n2"]).add(*observe()).run(HOUR)

    assert world.actions() == []
    assert [(each.state, each.pods_to_move) for each in world.pools["all"].verdicts] == [
        ("Needed", 0),
        ("Unneeded", 1),
        ("Unneeded", 0),
    ]
    assert world.engine.consolidation_plan(world.now) == (world.pools["all"],)


def test_a_large_plan_is_made_in_turns_between_which_pods_are_bound():
    world = Pool(*nodes(300))
    for number in range(100):
        world.deploy(f"web{number}", [f"n{3 * number + each}" for each in (1, 2, 3)])

    world.add(policy(headroomPercent=20))
    assert world.place(make.pod("lone"))
    assert not world.pools

    assert sum(each.can_go for each in world.run(5).pools["all"].verdicts) == 300 - 47  # 300 / 6.4
    assert len(world.states()) == 200
    assert not world.all(Evict)


def test_a_pause_follows_each_turn_of_a_plan_however_long_the_turn_took():
    def pauses(seconds_per_turn):
        world = Pool(*nodes(80)).deploy("web", [f"n{each}" for each in range(1, 81)] * 5).add(policy())
        engine, now, decisions, number = world.engine, world.now, [], 0
        while not any(isinstance(each, PoolReviewed) for each in decisions):
            assert engine.next_wakeup() > now
            began, number = engine.next_wakeup(), number + 1
            now = began + seconds_per_turn
            decisions = [*engine.step(began, budget=1), *engine.step(now, budget=1)]
        return number

    assert pauses(0.03) == pauses(0) > 10


def test_nodes_on_which_another_schedulers_short_jobs_overlap_are_emptied_too():
    """Every minute a Job of six minutes goes to the node with the fewest, among the unmarked ones if any."""
    world = Pool(*nodes(4)).add(policy())
    for minute in range(120):
        marked = world.states()
        node = min(world.on(), key=lambda name: (name in marked, len(world.pods_on(name))))
        world.job(f"j{minute}", [node], checkpoints=False, schedulerName="default-scheduler")
        if minute >= 6:
            [old] = world.replicas(f"j{minute - 6}")
            world.remove("Pod", "default/" + world.pods.pop(old["metadata"]["name"])["metadata"]["name"])
        world.run(60)

    assert (len(world.on()), world.evicted) == (1, [])  # 7 CPUs of 8
    assert sum(type(each).__name__ == "SetPower" for each in world.actions()) == 3


def test_a_node_with_one_long_job_is_not_marked():
    world = Pool(*nodes(2)).deploy("anchor", ["n1"])
    world.job("long", ["n2"], checkpoints=False, schedulerName="default-scheduler")

    assert world.add(policy()).run(2 * HOUR).actions() == []
