"""PowerCurves learned from readings, judged by the hardware model and by plain formulas."""

import math
import random

import pytest

from green_scheduler.core.model import events
from green_sim.hardware import makes
from green_sim.hardware.physics import Package
from tests.scheduler.builders import pod, profile
from tests.scheduler.power.fleet import Fleet, vm

LOADS = [step / 20 for step in range(21)]


def server(load):
    return 100 + 300 * load - 100 * load**2


def one_node(*more, **fields):
    return Fleet(vm("n", cpu="16", **fields), *more)


def assert_close(model, watts_at, within):
    assert list(map(model.watts, LOADS)) == pytest.approx(list(map(watts_at, LOADS)), rel=within)


def meter_on(make, settle):
    """Two-second readings of a machine that starts idle, each after `settle` seconds more at its load."""
    package = Package(make, 24, {}, seed=0)

    def run(load, seconds):
        before = package.joules
        for _ in range(seconds * 2):
            package.advance(0.5, [load] * len(make.cpus))
        return package.joules - before

    run(0, 60)
    return lambda load: (run(load, settle), run(load, 2) / 2)[1]


@pytest.mark.parametrize("make", [makes.INTEL, makes.AMD, makes.ARM], ids=lambda make: make.description)
def test_thirty_seconds_give_the_hardware_models_settled_curve_within_five_percent(make):
    fleet = Fleet(vm("n", cpu=str(len(make.cpus)))).sweep(meter_on(make, settle=0))
    assert fleet.model().origin == "learned"
    assert_close(fleet.model(), meter_on(make, settle=60), within=0.05)


def test_noise_and_outliers_do_not_bend_the_curve():
    dice = random.Random(1)

    def noisy(load):
        return server(load) * dice.choices([dice.gauss(1, 0.05), 0.1, 5, 1e6, math.nan], [92, 2, 2, 2, 2])[0]

    fleet = one_node().sweep(noisy, loads=[dice.random() for _ in range(1000)], samples=1)
    assert_close(fleet.model(), server, within=0.04)


def test_one_load_claims_no_curve_and_moves_no_pod():
    fleet = one_node(kind="m5.4xlarge")
    prior, draw = fleet.model(), fleet.curves.draw("cpu")
    found = fleet.sweep(server, loads=[0.6], samples=100).model()
    assert found.origin == "catalogue m5.4xlarge, adjusted to readings"
    assert found.watts(0.6) == pytest.approx(server(0.6), rel=0.01)
    assert prior.idle_watts < found.idle_watts < server(0.6) / 2
    assert fleet.curves.draw("cpu") is draw


def test_a_node_that_was_never_near_idle_says_so():
    assert one_node().sweep(server, loads=[0.4, 0.7, 1]).model().origin == "learned, idle assumed"


def test_the_curve_follows_a_change():
    fleet = one_node().sweep(server, samples=1000)
    for _ in range(60):
        fleet.sweep(lambda load: 0.6 * server(load), samples=6)
    assert_close(fleet.model(), lambda load: 0.6 * server(load), within=0.04)


def test_a_load_not_seen_for_weeks_is_forgotten():
    fleet = one_node().sweep(server)
    for _ in range(24 * 14):
        fleet.curves.observe(fleet.row(), 0.5, server(0.5), 3600, "rapl")
    assert fleet.model().origin == "typical, adjusted to readings"


def test_meters_are_not_mixed():
    fleet = one_node().sweep(server, meter="ipmi").sweep(lambda load: server(load) / 3)
    assert_close(fleet.model(), lambda load: server(load) / 3, within=0.02)
    assert_close(fleet.sweep(server, loads=[0], samples=1, meter="ipmi").model(), server, within=0.02)


def test_placement_follows_what_is_learned_unless_a_profile_says_otherwise():
    fleet = Fleet(vm("a", "c5a.xlarge"), vm("b", "c3.xlarge", labels={"make": "m"}))
    assert fleet.place(pod("p1", "100m")) == "a"
    assert fleet.sweep(server, name="a").place(pod("p2", "100m")) == "b"
    fleet.add(profile("m", 100, 900)).sweep(lambda load: 10 + load, name="b")
    assert fleet.place(pod("p3", "100m")) == "a"


def test_steady_readings_cost_placement_and_the_store_nothing():
    dice, fleet = random.Random(1), one_node().sweep(server, samples=30)
    draw = fleet.curves.draw("cpu")
    fleet.curves.unsaved.clear()
    fleet.sweep(lambda load: server(load) * dice.gauss(1, 0.02), samples=200)
    assert fleet.curves.draw("cpu") is draw
    assert not fleet.curves.unsaved


def test_the_metered_idle_is_the_profiles_until_the_meter_is_clearly_below_it():
    fleet = one_node(profile("m", 90, 410), labels={"make": "m"})
    assert fleet.metered_idle() == 90
    assert fleet.sweep(server).metered_idle() == 90
    fleet = one_node(profile("m", 250, 500), labels={"make": "m"})
    assert fleet.sweep(server, loads=[0.1, 0.4, 0.7, 1]).metered_idle() == pytest.approx(100, rel=0.05)


def test_the_metered_idle_is_never_above_a_reading_nor_held_down_by_a_false_one():
    fleet = one_node().sweep(lambda load: 3, loads=[0.5], samples=1)
    assert fleet.metered_idle() <= 3
    assert fleet.sweep(server, samples=800).metered_idle() == pytest.approx(100, rel=0.01)
    fleet.sweep(lambda load: 3, loads=[0], samples=1).sweep(server, loads=[0], samples=1)
    assert fleet.metered_idle() == pytest.approx(100, rel=0.01)


def test_a_curve_outlasts_a_new_label_but_not_its_node_or_its_size():
    fleet = one_node().sweep(server)
    assert fleet.add(vm("n", cpu="16", labels={"a": "b"})).model().origin == "learned"
    assert fleet.add(vm("n", cpu="32")).model().origin == "typical"
    fleet.sweep(server).engine.apply(events.NodeGone("n"))
    assert fleet.add(vm("n", cpu="32")).model().origin == "typical"


def test_first_readings_that_are_a_little_off_do_not_stay_in_the_curve_or_the_store():
    fleet = one_node().sweep(lambda load: 1.015 * server(load), samples=2)
    fleet.curves.unsaved.clear()
    fleet.sweep(server, samples=30)
    assert fleet.model().idle_watts == pytest.approx(server(0), rel=0.005)
    assert fleet.curves.unsaved == {"n"}


def test_two_bands_that_differ_at_almost_one_load_do_not_swing_the_curve():
    """As when one saw the chip cold and the other warm."""
    fleet = one_node().sweep(server, loads=[0, 0.5, 0.75, 1], samples=30)
    fleet.sweep(lambda load: 0.96 * server(load), loads=[0.245], samples=30)
    fleet.sweep(lambda load: 1.04 * server(load), loads=[0.255], samples=30)
    assert_close(fleet.model(), server, within=0.02)
