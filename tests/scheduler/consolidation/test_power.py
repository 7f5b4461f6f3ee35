"""Switching nodes off and on, with BMCs and machines that misbehave, and with the scheduler killed."""

import pytest

from green_api import names
from green_api.objects.node import Node
from green_api.stored.nodes import EXCLUDE_DISRUPTION, NodeRecord, record_of
from green_scheduler.core.engine import Engine
from green_scheduler.core.model.consolidation import PoolsConfigured, PowerKnown, SetPower
from tests.scheduler import builders as make
from tests.scheduler.consolidation.pool import AFTER, BOOT, DAY, HOUR, MINUTE, POWER, Pool, nodes, policy


@pytest.fixture
def world():
    """n1 runs, and n2 and n3 are off."""
    return Pool(*nodes(3)).deploy("anchor", ["n1"]).add(policy()).run(HOUR)


def dead(asked):
    return PowerKnown(asked.node, None, "connection refused", was_refused=True)


def requests(world, node):
    return [each.power for each in world.all(SetPower) if each.node == node]


def test_a_dead_bmc_costs_no_eviction_and_lets_the_next_node_go():
    world = Pool(*nodes(3)).deploy("web", ["n1", "n1", "n1", "n2", "n2", "n3"])
    world.bmc["n3"] = dead
    world.add(policy(minNodes=2)).run(2 * MINUTE)
    assert world.why("n3") == "its power could not be controlled: connection refused"

    assert world.run(HOUR).on() == ["n1", "n3"]
    assert len(world.evicted) == 2


@pytest.mark.parametrize("power", [POWER, None], ids=["mended", "removed"])
def test_a_bmc_is_forgiven_as_soon_as_the_power_settings_change(power):
    world = Pool(*nodes(2)).deploy("anchor", ["n1"])
    world.bmc["n2"] = dead
    world.add(policy()).run(DAY)
    del world.bmc["n2"]

    assert world.add(policy(power=power)).run(5).states() == {"n2": "Unneeded"}
    assert world.why("n2") == "it runs no pod but those of DaemonSets"


def test_a_bmc_that_calls_a_running_node_off_is_not_trusted():
    world = Pool(*nodes(2))
    world.bmc["n2"] = lambda asked: PowerKnown("n2", "Off")

    assert "its BMC says that it is not on" in world.add(policy()).run(MINUTE).why("n2")
    assert requests(world.run(DAY), "n2") == []


def test_a_machine_that_went_off_in_place_of_the_node_is_switched_on_and_left_on_until_the_policy_changes():
    world = Pool(*nodes(2)).deploy("anchor", ["n1"])
    world.bmc["n2"] = lambda asked: PowerKnown("n2", (requests(world, "n2") or ["On"])[-1])
    world.add(policy()).run(3 * DAY)

    assert (requests(world, "n2"), world.states()) == (["Off", "On"], {})
    assert world.why("n2").startswith("it stayed Ready while its BMC said that it was off")

    del world.bmc["n2"]
    assert world.add(policy(power={**POWER, "bootTime": "4m"})).run(HOUR).on() == ["n1"]


def test_a_shutdown_that_is_refused_opens_the_node_at_once():
    world = Pool(*nodes(2))
    world.bmc["n2"] = lambda asked: dead(asked) if isinstance(asked, SetPower) else PowerKnown("n2", "On")
    world.add(policy()).run_till(lambda: requests(world, "n2")).run(2)

    assert "n2" not in world.states()


def test_a_shutdown_that_may_be_under_way_keeps_the_node_closed_even_when_it_is_needed():
    world = Pool(*nodes(2)).deploy("anchor", ["n1"], cpu="7")
    world.bmc["n2"] = lambda asked: (
        PowerKnown("n2", None, "timed out") if requests(world, "n2") else PowerKnown("n2", "On")
    )
    world.add(policy()).run_till(lambda: requests(world, "n2"))

    assert world.add(make.pod("big", cpu="4")).run(6 * MINUTE).pending() == ["big"]
    assert world.run(2 * MINUTE).node_of("big") == "n2"


def test_a_node_that_ignores_the_shutdown_is_forced_and_then_given_up():
    world = Pool(*nodes(2)).deploy("anchor", ["n1"])
    world.bmc["n2"] = lambda asked: PowerKnown("n2", "On")
    world.add(policy()).run_till(lambda: requests(world, "n2"))

    assert requests(world.run(170), "n2") == ["Off"]
    assert requests(world.run(40), "n2") == ["Off", "ForceOff"]
    assert (world.run(4 * MINUTE).states(), world.why("n2")) == ({}, "it did not switch off")


@pytest.mark.parametrize(
    ("bmc", "seconds", "why"),
    [
        (dead, 5, "its power could not be controlled: connection refused"),
        (lambda asked: PowerKnown("n2", "On"), 2 * BOOT + 5, "it has not come back from being off"),
        (lambda asked: None, 2 * BOOT + 5, "it has not come back from being off"),
    ],
    ids=["dead", "does not boot", "silent"],
)
def test_a_node_that_does_not_wake_says_so_and_the_next_one_is_woken(world, bmc, seconds, why):
    world.bmc["n2"] = bmc
    world.add(make.pod("big", cpu="8")).run(seconds)

    assert (world.states(), world.why("n2")) == ({"n2": "Waking", "n3": "Waking"}, why)
    assert world.run(BOOT).node_of("big") == "n3"

    del world.bmc["n2"]
    assert "n2" in world.run(12 * MINUTE).on()


def test_a_node_whose_bmc_died_while_it_was_off_shows_that_and_is_woken_last(world):
    world.bmc["n2"] = dead
    assert world.run(AFTER + 5).why("n2").endswith("connection refused")

    assert world.add(make.pod("big", cpu="8")).run(5).states() == {"n2": "Off", "n3": "Waking"}


def test_a_node_that_still_says_ready_is_not_opened_before_it_can_have_booted():
    world = Pool(*nodes(2)).deploy("anchor", ["n1"])
    world.machines._report_status = lambda node: None
    world.add(policy()).run_till(lambda: world.states() == {"n2": "Off"})

    assert world.add(make.pod("big", cpu="8")).run(BOOT - 5).pending() == ["big"]
    assert world.run(10).pending() == []


def test_a_missed_heartbeat_during_the_shutdown_is_not_taken_for_a_boot():
    world = Pool(*nodes(2)).deploy("anchor", ["n1"])
    world.bmc["n2"] = lambda asked: PowerKnown("n2", "On")
    world.add(policy()).run_till(lambda: requests(world, "n2"))
    for status in ("Unknown", "True"):
        world.patch("Node", "n2", {"status": {"conditions": [{"type": "Ready", "status": status}]}})

    world.bmc["n2"] = lambda asked: PowerKnown("n2", "Off")

    assert world.run(MINUTE).states() == {"n2": "Off"}


def test_a_node_that_is_switched_on_by_hand_is_opened_and_left_on_for_hours(world):
    world.machines.switch("n2", True, BOOT)

    assert world.run(BOOT + 5).states() == {"n3": "Off"}
    assert world.run(3 * HOUR).why("n2") == "someone switched it on by hand"
    assert world.run(2 * HOUR).on() == ["n1"]


@pytest.mark.parametrize(
    "change",
    [
        {"spec": {"taints": []}},
        {"metadata": {"labels": {names.REMOVABLE: "false"}}},
    ],
    ids=["taint removed", "marked to stay"],
)
def test_an_administrator_can_wake_one_node(world, change):
    world.patch("Node", "n2", change)

    assert (world.run(HOUR).on(), world.states()) == (["n1", "n2"], {"n3": "Off"})


def test_a_pod_that_is_bound_to_a_node_that_is_off_wakes_it(world):
    assert world.add(make.pod("pinned", nodeName="n3")).run(1).on() == ["n1", "n3"]


def test_a_daemon_sets_rollout_wakes_the_node_on_which_it_is_stuck(world):
    world.deploy("logs", ["n3"], "DaemonSet")
    assert world.run(HOUR).on() == ["n1"]

    [pod] = world.replicas("logs")
    pod["metadata"]["deletionTimestamp"] = "2030-01-01T00:00:00Z"
    assert world.add(pod).run(1).on() == ["n1", "n3"]


@pytest.mark.parametrize(
    "give_back",
    [
        lambda world: world.set_paused(True),
        lambda world: world.add(policy(mode="Observe")),
        lambda world: world.add(make.policy(mode="Observe")),
        lambda world: world.add(policy(nodeSelector={"matchLabels": {"pool": "other"}})),
        lambda world: world.add(policy(minNodes=3)),
        lambda world: world.patch("ConsolidationPolicy", "all", {"metadata": {"deletionTimestamp": "2030"}}),
        lambda world: world.remove("ConsolidationPolicy", "all"),
    ],
    ids=["pause", "Observe", "cluster's Observe", "selector", "minNodes", "being deleted", "deleted"],
)
def test_everything_is_woken_and_left_as_it_was_found(world, give_back):
    assert world.get("Node", "n2").metadata.labels[EXCLUDE_DISRUPTION]
    give_back(world)

    assert world.run(BOOT + 5).on() == ["n1", "n2", "n3"]
    for node in (world.get("Node", name) for name in world.on()):
        assert (node.spec.taints, node.metadata.annotations, list(node.metadata.labels)) == (
            (),
            {},
            [make.HOST],
        )
    assert world.engine.unfinished_nodes() == []


def test_a_cordoned_node_that_is_off_wakes_for_a_pause_but_for_no_pod(world):
    world.patch("Node", "n2", {"spec": {"unschedulable": True}})
    assert world.deploy("web", [None] * 3, cpu="8").run(HOUR).on() == ["n1", "n3"]

    world.set_paused(True)
    assert world.run(HOUR).on() == ["n1", "n2", "n3"]
    assert world.get("Node", "n2").spec.unschedulable


def test_a_node_that_is_off_and_cordoned_for_repair_is_not_woken_by_a_daemon_sets_rollout(world):
    world.deploy("logs", ["n3"], "DaemonSet").patch("Node", "n3", {"spec": {"unschedulable": True}})
    [pod] = world.replicas("logs")
    pod["metadata"]["deletionTimestamp"] = "2030-01-01T00:00:00Z"
    assert world.add(pod).run(HOUR).on() == ["n1"]

    world.patch("Node", "n3", {"spec": {"unschedulable": False}})
    assert world.run(1).on() == ["n1", "n3"]


def test_an_empty_node_that_someone_has_cordoned_stays_on_when_the_policy_gains_power():
    world = Pool(*nodes(2)).deploy("anchor", ["n1"]).add(policy(power=None)).run(HOUR)
    world.patch("Node", "n2", {"spec": {"unschedulable": True}})

    assert (world.add(policy()).run(HOUR).on(), world.states()) == (["n1", "n2"], {})


def test_no_node_is_touched_until_the_policies_are_known(world):
    engine = Engine()
    for (kind, _), item in world.objects.items():
        if kind == "Node":
            engine.apply(item)
    assert engine.step(world.now, 1) == []

    engine.apply(PoolsConfigured(()))
    assert {each.record.state for each in engine.step(world.now, 1)} == {"Waking"}


@pytest.mark.parametrize("is_done", [False, True], ids=["before", "after"])
@pytest.mark.parametrize("step", range(10))
def test_a_kill_at_any_step_leaves_a_record_and_the_work_goes_on(step, is_done):
    """The steps: Unneeded, Draining, two evictions, PoweringOff, off, Off, and then Waking, on, and open."""
    world = Pool(*nodes(2)).deploy("anchor", ["n1"]).deploy("web", ["n2", "n2"])
    killed = []

    def write(decision, write=world.write):
        is_last = not killed and world.actions()[step:] == [decision]
        if is_done or not is_last:
            write(decision)
        assert "n2" not in world.machines.off or world.states()["n2"] in ("PoweringOff", "Off", "Waking")
        if is_last:
            killed.append(decision)
            world.replace_engine(Engine())

    world.write = write
    assert world.add(policy()).run(HOUR).on() == ["n1"]
    assert world.add(make.pod("big", cpu="8")).run(BOOT + MINUTE).node_of("big") == "n2"
    assert (len(world.evicted), world.run(MINUTE).states(), len(killed)) == (2, {}, 1)


def test_the_rescue_wakes_a_node_for_a_pod_that_needs_it_and_nothing_else(world):
    world.add(policy(minNodes=1)).replace_engine(Engine(rescue=True))
    world.add(make.node("n4"), policy(minNodes=4)).run(HOUR)
    assert world.states() == {"n2": "Off", "n3": "Off"}

    world.add(*(make.pod(name, cpu="8", schedulerName="default-scheduler") for name in "ab")).run(2)
    assert world.engine.unfinished_nodes() == ["n2"]
    assert world.run(BOOT).states() == {"n3": "Off"}


@pytest.mark.parametrize(
    ("annotation", "taint", "expected"),
    [
        (
            '{"state":"Off","policy":"metal","since":1900000000.5}',
            "Off",
            NodeRecord("Off", "metal", 1900000000.5),
        ),
        ('{"state":"PoweringOff","policy":"metal","since":1}', "Empty", NodeRecord("Empty", "metal", 1)),
        ("{damaged", "Waking", NodeRecord("Waking")),
        ("", "something else", NodeRecord("Off")),
    ],
)
def test_a_stored_record_opens_and_the_taint_has_the_last_word(annotation, taint, expected):
    world = Pool(make.node("n1", taints=[{"key": names.CLOSED, "value": taint, "effect": "NoSchedule"}]))
    world.patch(Node.__name__, "n1", {"metadata": {"annotations": {names.CONSOLIDATION: annotation}}})

    assert record_of(world.get("Node", "n1")) == expected


def daemon(world, node, revision):
    world.templates["logs"][1]["labels"] = {"app": "logs", "controller-revision-hash": revision}
    world.replica("logs", node)
    return world.replicas("logs")[-1]


def update(world, node):
    """Replaces the DaemonSet's pod on the node with one of the new revision."""
    [old] = [pod for pod in world.replicas("logs") if pod["spec"]["nodeName"] == node]
    world.remove("Pod", "default/" + world.pods.pop(old["metadata"]["name"])["metadata"]["name"])
    daemon(world, node, "new")


@pytest.mark.parametrize("is_finished", [True, False])
def test_no_node_goes_off_while_a_daemon_set_is_being_updated(is_finished):
    world = Pool(*nodes(3)).deploy("anchor", ["n1"]).deploy("logs", [], "DaemonSet")
    for node in world.on():
        daemon(world, node, "old")
    update(world, "n3")
    world.add(policy()).run(50 * MINUTE)
    update(world, "n2")
    assert world.run(50 * MINUTE).states() == {}
    assert world.why("n3").endswith("belongs to a DaemonSet that is being updated")

    if is_finished:
        update(world, "n1")

    assert world.run((12 if is_finished else 22) * MINUTE).on() == ["n1"]


def test_a_new_daemon_set_that_tolerates_every_taint_wakes_a_node_once(world):
    pod = daemon(world.deploy("logs", [], "DaemonSet"), None, "first")
    pod["spec"]["nodeName"] = "n3"

    assert world.add(pod).run(1).on() == ["n1", "n3"]
    before = world.run(HOUR).actions()
    assert (world.run(6 * HOUR).on(), world.actions()) == (["n1"], before)
