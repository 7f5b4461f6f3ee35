"""When closed nodes come back, and which."""

import pytest

from green_scheduler.core.model.consolidation import DemandRestored, PowerKnown, SetPower
from green_scheduler.core.model.events import UsageKnown
from tests.scheduler import builders as make
from tests.scheduler.consolidation.pool import AFTER, BOOT, DAY, HOUR, MINUTE, Pool, nodes, policy

FOREIGN = {"schedulerName": "default-scheduler"}
GPU = "nvidia.com/gpu"


def asleep(*more, **spec):
    """n1 runs one pod of 1 CPU, and every other node is off."""
    world = Pool(*nodes(4), *more).deploy("anchor", ["n1"]).add(policy(**spec)).run(HOUR)
    assert world.on() == ["n1"]
    return world


@pytest.mark.parametrize("fields", [{}, FOREIGN], ids=["ours", "another scheduler's"])
@pytest.mark.parametrize(("pods", "woken"), [(3, 0), (4, 1), (7, 1), (8, 2), (40, 3)])
def test_a_burst_wakes_just_the_nodes_that_it_needs(fields, pods, woken):
    world = asleep().deploy("web", [None] * pods, cpu="2", **fields)

    assert len(world.run(2).on()) == 1 + woken
    assert len(world.run(BOOT + 2 * MINUTE).on()) == 1 + woken


def test_a_pod_that_waits_for_a_node_is_told_why_and_then_runs():
    world = asleep().add(make.pod("big", cpu="8"))

    assert world.why_pending("big") == (
        "0/4 nodes are available: 1 Insufficient cpu, 3 node(s) were closed to save energy."
    )
    assert world.run(BOOT + 2).node_of("big") == "n2"


@pytest.mark.parametrize(
    "fields",
    [
        {"cpu": "9"},
        {"cpu": "8", "nodeSelector": {"disk": "ssd"}},
        {"cpu": "8", "volumes": make.mounting("missing")},
        {"cpu": "8", "schedulingGates": [{"name": "example.com/quota"}], **FOREIGN},
        {"cpu": "8", "labels": {"scheduling.x-k8s.io/pod-group": "incomplete"}},
    ],
)
def test_a_pod_that_could_not_start_on_it_wakes_no_node(fields):
    assert asleep().add(make.pod("p", **fields)).run(HOUR).on() == ["n1"]


def test_the_node_that_suits_the_pod_is_woken_although_being_off_has_tainted_it():
    world = asleep(make.node("ssd", labels={"disk": "ssd"}))
    taints = world.get("Node", "ssd").spec.taints
    unreachable = [
        {"key": "node.kubernetes.io/unreachable", "effect": each} for each in ("NoSchedule", "NoExecute")
    ]
    world.patch("Node", "ssd", {"spec": {"taints": [*taints, *unreachable]}})

    assert world.add(make.pod("p", nodeSelector={"disk": "ssd"})).run(BOOT + MINUTE).on() == ["n1", "ssd"]
    assert world.states()["ssd"] == "Waking"  # until the node lifecycle controller has lifted its taints


def test_replicas_that_must_be_apart_wake_a_node_each():
    world = asleep().deploy("web", [None] * 3, affinity=make.repelled(make.term()), **FOREIGN)

    assert world.run(2).on() == ["n1", "n2", "n3"]


def test_the_node_with_the_fewest_grams_is_woken():
    zones = make.zone("clean", 50), make.zone("dirty", 500)
    world = asleep(*zones, make.node("x", labels={"zone": "dirty"}), make.node("y", labels={"zone": "clean"}))

    assert world.add(make.pod("big", cpu="8")).run(2).on() == ["n1", "y"]


def test_a_gpu_node_is_woken_although_its_devices_went_with_its_shutdown_and_only_one():
    world = asleep(*nodes(2, "gpu", extra={GPU: "1"}))
    for name in ("gpu1", "gpu2"):
        status = world._dicts["Node", name]["status"]
        status["allocatable"] = status["allocatable"] | {GPU: "0"}
        world.patch("Node", name, {})

    world.add(make.pod("train", containers=[make.container("1", extra={GPU: "1"})])).run(BOOT + 20)
    world.patch("Node", "gpu1", {"status": {"allocatable": {GPU: "1"}}})  # The device plugin has registered.

    assert (world.run(1).node_of("train"), world.on()) == ("gpu1", ["gpu1", "n1"])


def test_a_node_stays_on_for_a_pod_that_its_scheduler_has_yet_to_bind():
    world = asleep().add(make.pod("big", cpu="8", **FOREIGN)).run(DAY)

    assert [each.power for each in world.all(SetPower) if each.node == "n2"] == ["Off", "On"]


def test_a_pod_whose_scheduler_has_a_rule_that_we_lack_gets_each_node_tried_once():
    world = asleep()
    unschedulable = {"conditions": [{"type": "PodScheduled", "status": "False", "reason": "Unschedulable"}]}
    world.add(make.pod("claimant", **FOREIGN) | {"status": unschedulable})
    assert world.run(MINUTE).on() == ["n1"]

    assert sorted(each.node for each in world.run(DAY).all(SetPower) if each.power == "On") == [
        "n2",
        "n3",
        "n4",
    ]
    assert world.on() == ["n1"]


def test_a_node_wakes_when_headroom_runs_short_and_stays_on_for_a_while():
    world = asleep(headroomPercent=25).deploy("web", [None] * 5)
    assert world.run(MINUTE).on() == ["n1"]  # 6 of 8

    assert world.scale("web", 6).run(2).on() == ["n1", "n2"]
    assert world.scale("web", 2).run(BOOT + AFTER - 5).on() == ["n1", "n2"]
    assert world.run(2 * MINUTE).on() == ["n1"]


def use(world, minutes, cpus):
    """The metrics API says each minute that the pods use this many CPUs in all."""
    for minute in range(minutes):
        each = cpus[minute % len(cpus)] / len(world.pods)
        world.engine.apply(UsageKnown({f"default/{name}": each for name in world.pods}))
        world.run(MINUTE)
    return world


def test_a_node_wakes_for_pods_that_use_far_more_than_they_request():
    world = Pool(*nodes(3)).deploy("web", ["n1", "n1"], cpu=None).add(policy(headroomPercent=20))
    assert use(world, 60, [1]).on() == ["n1"]

    assert use(world, 1, [7.9]).scale("web", 3).run(2).on() == ["n1", "n2"]
    assert use(world, 120, [7.9]).on() == ["n1", "n2"]
    assert use(world, 120, [1]).on() == ["n1"]


def test_measured_use_that_wobbles_about_the_headroom_wakes_nothing():
    world = Pool(*nodes(2)).deploy("web", ["n1", "n1"], cpu=None).add(policy(headroomPercent=20))
    use(world, 60, [1])

    assert use(world, 120, [6, 7]).on() == ["n1"]  # 80% is 6.4


def test_a_node_that_fails_is_made_up_for_before_its_pods_are_evicted():
    world = asleep()
    world.patch("Node", "n1", {"status": {"conditions": [{"type": "Ready", "status": "Unknown"}]}})

    assert world.run(2).states()["n2"] == "Waking"


def test_demand_that_wobbles_about_the_threshold_switches_nothing_off():
    world = asleep(headroomPercent=25).deploy("web", [None] * 6).run(HOUR)
    before = len(world.all(SetPower))
    for turn in range(100):
        world.scale("web", 5 + turn % 2).run(4 * MINUTE)

    assert len(world.all(SetPower)) == before


def office_day(world, *, is_busy=True):
    """From 9 to 17 hours into the day, 20 pods more. Returns how many had to wait for a node."""
    world.run(9 * HOUR).scale("web", 22 if is_busy else 2)
    waiting = len(world.pending())
    world.run(8 * HOUR).scale("web", 2).run(7 * HOUR)
    return waiting


def test_nodes_are_ready_for_the_usual_daily_rise_and_off_in_the_night():
    world = asleep().deploy("web", [None] * 2)

    assert [office_day(world) for _ in range(3)] == [15, 0, 0]
    assert world.run(8 * HOUR).on() == ["n1"]
    assert len(world.run(55 * MINUTE).on()) == 3


def test_monday_is_foreseen_after_a_quiet_weekend_and_one_odd_day_wakes_nothing():
    world = asleep().deploy("web", [None] * 2)
    week = [True] * 5 + [False] * 2
    assert [office_day(world, is_busy=each) for each in week + week[:1]][-1] == 0

    quiet = asleep().deploy("web", [None] * 2)
    for is_busy in (False, False, True):
        office_day(quiet, is_busy=is_busy)
    assert quiet.run(9 * HOUR).on() == ["n1"]


def test_the_usual_rise_outlasts_a_restart():
    world = asleep().deploy("web", [None] * 2)
    office_day(world)
    learned = world.engine.learned_demand()

    world.restart().engine.apply(DemandRestored(learned))

    assert office_day(world) == 0


def crowded(victims_priority=0):
    """n1 is full, and the other nodes are off."""
    return asleep().add(make.pod("victim", cpu="7", priority=victims_priority)).run(MINUTE)


def test_a_pod_waits_for_a_boot_rather_than_preempt():
    world = crowded().add(make.pod("urgent", cpu="4", priority=1000)).run(BOOT + MINUTE)

    assert (world.node_of("urgent"), world.victims()) == ("n2", [])


@pytest.mark.parametrize(("priority", "victims_priority"), [(2_000_000_000, 0), (0, -1)])
def test_a_critical_pod_does_not_wait_and_a_placeholder_is_not_spared(priority, victims_priority):
    world = crowded(victims_priority).add(make.pod("urgent", cpu="4", priority=priority)).run(1)

    assert world.victims() == ["victim"]


def test_a_pod_that_fits_no_closed_node_preempts_at_once():
    only_n1 = {"kubernetes.io/hostname": "n1"}

    world = crowded().add(make.pod("urgent", cpu="4", priority=1000, nodeSelector=only_n1)).run(1)

    assert world.victims() == ["victim"]


def test_a_pod_preempts_after_all_if_no_node_wakes():
    world = crowded()
    for node in ("n2", "n3", "n4"):
        world.bmc[node] = lambda asked: PowerKnown(asked.node, None, "no route to host")

    assert world.add(make.pod("urgent", cpu="4", priority=1000)).run(MINUTE).victims() == ["victim"]


def opening_for_both_schedulers(world):
    """Runs until the first node opens, while a pod of each scheduler waits for one."""
    unschedulable = {"conditions": [{"type": "PodScheduled", "status": "False", "reason": "Unschedulable"}]}
    world.remove("Node", "n4")  # With no closed node left to wait for, our pod must still not preempt.
    world.add(make.pod("theirs", cpu="8", **FOREIGN) | {"status": unschedulable})
    world.add(make.pod("ours", cpu="7", priority=1000)).run(BOOT / 2)
    return world.run_till(lambda: "n2" not in world.states())


def test_our_pod_does_not_race_another_schedulers_for_a_node_that_opens():
    world = opening_for_both_schedulers(crowded()).run(0.5)
    assert not world.node_of("ours")

    world.patch("Pod", "default/theirs", {"spec": {"nodeName": "n2"}})

    assert (world.run(2).node_of("ours"), world.victims()) == ("n3", [])


def test_our_pod_waits_only_a_moment_for_a_scheduler_that_does_not_act():
    assert opening_for_both_schedulers(crowded()).run(1.5).node_of("ours")
