"""Nodes that are off. One draws 100 W idle and 10 W off, and a joule emits a tenth of a milligram."""

import json

import pytest

from green_api import names
from green_api.stored.totals import IDLE, OFF, ZERO
from green_api.times import format_time
from green_scheduler.core.model import events
from green_scheduler.operator.metrics.energy import EnergyMetrics
from tests.scheduler.accounting.meters import Metered
from tests.scheduler.builders import node, pod, profile, workload, zone
from tests.scheduler.consolidation import pool
from tests.scheduler.world import START


class Switched(Metered):
    """The test writes the node's record, as the scheduler or its rescue would."""

    def set(self, state, ready=False, *, seen=True):
        machine = self._fixed[0]
        record = json.dumps({"state": state, "policy": "all", "since": self.now})
        machine["metadata"]["annotations"] = {names.CONSOLIDATION: record} if state else {}
        machine["spec"]["taints"] = [{"key": names.CLOSED, "value": state, "effect": "NoSchedule"}] * bool(
            state
        )
        return self.set_ready(ready, seen=seen)

    def set_ready(self, ready, *, seen=True):
        condition = {"type": "Ready", "status": str(ready), "lastTransitionTime": format_time(self.now)}
        self._fixed[0]["status"]["conditions"] = [condition]
        if seen:
            self.show(self._fixed[0])
        if self.has_agent and not ready:
            self.has_agent = False
            self.engine.apply(events.ReadingTaken("n", None, self.now))
        return self

    def off(self):
        return self.rows()[OFF].figures if OFF in self.rows() else ZERO


def test_a_node_that_is_off_draws_its_standby_power_and_its_shutdown_and_boot_save_nothing():
    world = Switched(agent=False).set("PoweringOff").work(12).set("Off").work(100).set("Waking").work(30)

    off = world.off()
    assert (off.joules, off.measured_joules, off.grams) == pytest.approx((1000, 0, 0.1))
    assert (off.saved_joules, off.saved_by_power_off) == pytest.approx((9000, 0.9))
    assert world.rows()[IDLE].figures.joules == pytest.approx(100 * (12 + 30))


@pytest.mark.parametrize(("standby", "saved"), [(25, 75), (0, 100), (130, -30)])
def test_a_profile_states_the_standby_power_and_the_saving_is_signed(standby, saved):
    world = Switched(profile("m", 100, 300, standbyWatts=standby), agent=False).set("Off").work(100)

    assert (world.off().joules, world.off().saved_joules) == pytest.approx((100 * standby, 100 * saved))
    assert world.rows()[OFF].sources >= {"standby power (PowerProfile)", "GridZone z"}


def test_the_saving_follows_the_intensity_of_each_moment_and_the_pue():
    world = Switched(zone("z", 0, pue=1.5), grams=None, agent=False).grid({-10: 720, 25: 36, 1000: None})
    grams = 90 * 1.5 * (25 * 720 + 75 * 36) / 3.6e6
    assert world.set("Off").work(100).off().saved_by_power_off == pytest.approx(grams)


@pytest.mark.parametrize(
    ("fields", "idle"),
    [
        ({"agent": False, "extra": {"nvidia.com/gpu": "2"}}, 100 + 2 * 35),
        ({"labels": {"zone": "z"}}, 100 + 15 + 10),  # by RAPL, and the parts that it misses
    ],
)
def test_the_baseline_is_the_whole_node(fields, idle):
    world = Switched(**fields).work(100).set("Off").work(100)
    assert world.off().joules + world.off().saved_joules == pytest.approx(100 * idle, rel=0.01)


def test_a_daemon_on_a_node_that_is_off_uses_nothing():
    daemon = pod("p", "2", owner=workload("DaemonSet", "logs", api_version="apps/v1"), nodeName="n")
    world = Switched(agent=False).start(daemon, 2).work(10).set("Off").work(100)
    assert world.end("p").work(2).receipt("p")["energyJoules"] == pytest.approx(10 * 60)


@pytest.mark.parametrize("state", [None, "Empty"])
def test_a_node_that_we_did_not_switch_off_is_no_saving_of_ours(state):
    world = Switched(agent=False).set(state, ready=False).work(100)
    world.remove("Node", "n")
    assert world.work(100).off() == ZERO


def test_the_saving_ends_when_the_node_is_deleted():
    world = Switched(agent=False).set("Off").work(100)
    world.remove("Node", "n")
    assert world.run().work(100).off().saved_joules == pytest.approx(9000)


@pytest.mark.parametrize(
    ("before", "meanwhile", "seconds_off"),
    [
        ("Off", lambda world: world, 1000),
        ("Off", lambda world: world.set("Waking", seen=False), 400),
        ("PoweringOff", lambda world: world.set("Off", seen=False), 600),
        # Nothing says when these two were switched on.
        ("Off", lambda world: world.set(None, ready=True, seen=False), 0),
        ("Off", lambda world: world.set_ready(True, seen=False), 0),
    ],
)
def test_an_outage_of_the_scheduler_is_settled_by_the_nodes_record(before, meanwhile, seconds_off):
    world = Switched(agent=False).set(before).run()
    checkpoint = world.checkpoint()
    meanwhile(world.work(400, heard=False)).work(600, heard=False).restart(checkpoint)
    world.engine.apply(events.EstimatesDue())

    assert world.run().off().saved_joules == pytest.approx(90 * seconds_off)
    assert world.total_joules() == pytest.approx(100 * 1000 - 90 * seconds_off)


def test_the_first_reading_after_a_boot_does_not_cover_the_time_off():
    world = Switched().work(10).set("Off").run(100).set("Waking").run(20).set(None, ready=True)
    world.has_agent = True

    assert world.restart_agent().report().off().joules == pytest.approx(1000, rel=0.01)
    assert world.total_joules() == pytest.approx(30 * 100 + 1000)


@pytest.mark.parametrize(("spec", "watts"), [({}, 60), ({"mode": "Observe"}, 80), ({"power": None}, 80)])
def test_a_deferred_pod_does_not_claim_the_idle_power_that_switching_off_saves(spec, watts):
    world = Metered(pool.policy(**spec)).grid({-1000: 720, -500: 360, 1000: None})
    waited = pod("p", "2", annotations={"planned-start": format_time(START)}, nodeName="n")
    waited["metadata"]["creationTimestamp"] = format_time(START - 900)
    world.add(waited).busy["p"] = 3

    receipt = world.work(100).end("p").work(4).receipt("p")

    assert receipt["savedByTimeGrams"] == pytest.approx(100 * watts * 1e-4)


def test_the_totals_and_the_metrics_agree_with_the_machines_that_consolidation_switched():
    labels = {"zone": "z", "make": "m"}
    world = pool.Pool(
        node("n1", labels=labels), node("n2", labels=labels), profile("m", 100, 300), zone("z", 360)
    )
    world.deploy("anchor", ["n1"], cpu="6").add(pool.policy()).run_till(lambda: "n2" in world.machines.off)
    off_at = world.now
    world.run(pool.HOUR).deploy("burst", [None], cpu="6").run_till(lambda: world.states()["n2"] == "Waking")
    seconds = world.now - off_at
    world.run(pool.BOOT + 60).engine.apply(events.EstimatesDue())
    (metrics := EnergyMetrics()).follow(world.run().engine)

    shown = {
        (each.name, *each.labels.values()): each.value for kind in metrics.collect() for each in kind.samples
    }
    assert shown["green_scheduler_power_off_saved_joules",] == pytest.approx(90 * seconds, rel=0.01)
    assert shown["green_scheduler_saved_grams", "(off)", "power_off"] == pytest.approx(
        0.009 * seconds, rel=0.01
    )
    assert shown["green_scheduler_energy_joules_total", "(off)", "estimated"] == pytest.approx(
        10 * seconds, rel=0.01
    )
