"""Nodes with RAPL alone are ranked by their whole power, as nodes that are metered at the wall are."""

import pytest

from green_api.readings import Cpu, Power, PowerZone, Reading
from green_api.times import format_time
from tests.scheduler.builders import pod
from tests.scheduler.power.fleet import Fleet, vm


def by_rapl(load):
    return 40 + 160 * load


def at_wall(load):
    return 120 + 240 * load


def learned(**meters):
    """Each node's agent reports a sweep. A node's meters are a function for the wall, and one for RAPL."""
    fleet = Fleet(*(vm(name, cpu="16") for name in meters))
    loads = [load for load in (0, 0.25, 0.5, 0.75, 1) for _ in range(4)]
    for step in range(len(loads) + 1):
        for name, (wall, rapl) in meters.items():
            wall_joules, rapl_joules = (f and 2.0 * sum(map(f, loads[:step])) for f in (wall, rapl))
            zones = (PowerZone("package-0", True, 0, None, rapl_joules),) if rapl else ()
            power = (
                Power(None, "acpi", wall_joules, zones) if wall else Power(None, "rapl", rapl_joules, zones)
            )
            busy, cpus = 32.0 * sum(loads[:step]), tuple(map(Cpu, range(16)))
            fleet.add(Reading(name, format_time(fleet.now), "e", 2.0 * step, busy, cpus=cpus, power=power))
        fleet.run(2)
    return fleet


def ranked_watts(fleet, name):
    draw = fleet.curves.draw("cpu")
    return draw.idle[fleet.row(name)], 16 * draw.per_cpu[fleet.row(name)]


@pytest.mark.parametrize("has_both", [True, False], ids=["the other has both meters", "it has no RAPL"])
def test_equal_nodes_tie_whatever_their_meters(has_both):
    fleet = learned(bare=(None, by_rapl), metered=(at_wall, by_rapl if has_both else None))
    assert ranked_watts(fleet, "bare") == pytest.approx((120, 240), rel=0.03)
    assert ranked_watts(fleet, "metered") == pytest.approx((120, 240), rel=0.03)
    assert "2 nodes that tie" in fleet.add(pod("p")).why_placed("p")


@pytest.mark.parametrize(("scale", "winner"), [(0.75, "bare"), (1.25, "metered")])
def test_a_true_difference_still_decides(scale, winner):
    fleet = learned(bare=(None, lambda load: scale * by_rapl(load)), metered=(at_wall, by_rapl))
    assert fleet.place(pod("p")) == winner


def test_with_no_node_to_compare_the_rest_is_typical():
    assert ranked_watts(learned(bare=(None, by_rapl)), "bare") == pytest.approx((46 + 16, 184), rel=0.03)
