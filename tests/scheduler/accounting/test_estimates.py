"""What is estimated: GPUs with no agent, what RAPL does not see, and nodes that claim the impossible."""

import pytest

from green_api.readings import Cpu, Gpu, Power
from green_api.stored.totals import Group
from green_scheduler.core.model import events
from tests.scheduler.accounting.meters import Metered
from tests.scheduler.builders import container, pod, profile

BUSY_GPU = 35 + 0.7 * (305 - 35)  # the default card, 70% busy
UNMETERED = Group("(unmetered)", "(unmetered)", "(unmetered)")
NO_PROFILE = {"zone": "z"}
ICE_LAKE = {
    f"feature.node.kubernetes.io/cpu-model.{key}": value
    for key, value in (("vendor_id", "Intel"), ("family", "6"), ("id", "106"))
}


@pytest.mark.parametrize(
    ("resource", "offered", "cards", "held"),
    [
        ("nvidia.com/gpu", 2, 2, 1),
        ("nvidia.com/mig-7g.40gb", 2, 2, 1),
        ("nvidia.com/mig-1g.5gb", 7, 1, 1 / 7),
        ("nvidia.com/mig-3g.20gb", 4, 2, 3 / 7),
        ("gpu.intel.com/i915", 1, 1, 1),
        ("gpu.intel.com/xe", 1, 1, 1),
        ("amd.com/gpu", 4, 4, 1),
        ("rdma/hca", 1000, 0, 0),
    ],
)
def test_every_kind_of_gpu_is_estimated_by_the_part_of_a_card_that_it_is(resource, offered, cards, held):
    world = Metered(agent=False, extra={resource: str(offered)})
    world.start(pod("p", containers=[container("2", extra={resource: "1"})]), 2).work(100)
    assert world.total_joules() == pytest.approx(100 * (140 + held * BUSY_GPU + (cards - held) * 35))
    joules = world.end("p").work(2).receipt("p")["energyJoules"]
    assert joules == pytest.approx(100 * (60 + held * BUSY_GPU), rel=1e-4)


def test_what_rapl_does_not_see_gets_an_estimated_row_of_its_own():
    world = Metered(labels=NO_PROFILE).start(pod("p", "2"), 3).work(100)
    row = world.rows()[UNMETERED]
    # 15% of RAPL's 160 W, and 1 W for each of the ten CPUs.
    assert (row.figures.joules, row.figures.measured_joules) == (pytest.approx(100 * 34), 0)
    assert row.figures.grams == pytest.approx(0.34)
    assert row.sources == {"unmetered parts (typical)", "GridZone z"}
    assert world.metered_joules() == pytest.approx(world.drawn)
    assert world.end("p").work(4).receipt("p")["source"] == "Measured"


def test_a_profile_says_how_much_the_whole_node_draws():
    world = Metered(profile("m", 150, 400)).start(pod("p", "2"), 3).work(100)
    assert world.total_joules() == pytest.approx(100 * (150 + 0.3 * 250))
    assert world.rows()[UNMETERED].sources == {"unmetered parts (PowerProfile m)", "GridZone z"}


def test_the_rest_is_still_counted_while_the_agent_is_away():
    world = Metered(labels=NO_PROFILE).work(50)
    world.has_agent = False
    world.engine.apply(events.ReadingTaken("n", None, world.now))
    assert world.work(50).rows()[UNMETERED].figures.joules == pytest.approx(100 * 25, rel=0.01)


@pytest.mark.parametrize("meter", ["acpi", None])
def test_a_node_that_is_metered_at_the_wall_or_not_at_all_has_no_such_row(meter):
    world = Metered(labels=NO_PROFILE, agent=bool(meter))
    world.meter = meter
    assert UNMETERED not in world.restart_agent().report().work(20).rows()


@pytest.mark.parametrize(
    ("fields", "most_watts"),
    [
        pytest.param({"extra": {"cpu": "8Ei"}}, 10_000, id="CPUs"),
        pytest.param({"extra": {"cpu": "8Ei"}, "labels": ICE_LAKE}, 10_000, id="CPUs of a known make"),
        pytest.param(
            {"extra": {"cpu": "8Ei"}, "labels": {"node.kubernetes.io/instance-type": "m5.large"}},
            15_000,
            id="CPUs of an instance type",
        ),
        pytest.param({"memory": "8Ei", "labels": ICE_LAKE}, 500, id="memory"),
        pytest.param({"extra": {"nvidia.com/gpu": "8Ei"}}, 5000, id="GPUs"),
        pytest.param({"extra": {"nvidia.com/mig-1g.5gb": "8Ei"}}, 5000, id="slices"),
        pytest.param({"labels": {"nvidia.com/gpu.count": "999"}}, 5000, id="a label"),
    ],
)
def test_no_claim_of_a_node_makes_it_draw_more_than_a_machine_can(fields, most_watts):
    world = Metered(agent=False, **{"labels": NO_PROFILE} | fields)
    greedy = container("8Ei", extra={"nvidia.com/gpu": "8Ei"})
    world.start(pod("p", containers=[greedy], nodeName="n"), 1).work(100)
    assert 0 < world.total_joules() / 100 < most_watts
    rows = world.rows().values()
    assert sum(row.figures.cpu_seconds for row in rows) <= 100 * 2048 + 1
    assert sum(row.figures.embodied_grams for row in rows) < 100


@pytest.mark.parametrize("by", ["its request", "the metrics API"])
def test_a_pod_that_claims_more_than_its_node_does_not_take_all_of_its_neighbours_share(by):
    world = Metered(agent=False).start(pod("honest", "10"), 10)
    world.start(pod("wild", "8Ei" if by == "its request" else "10", nodeName="n"), 0)
    if by == "the metrics API":
        world.engine.apply(events.UsageKnown({"default/wild": 10_000}))
    assert world.work(100).end("honest").work(2).receipt("honest")["energyJoules"] == pytest.approx(100 * 150)


@pytest.mark.parametrize(
    "lie",
    [
        lambda joules: {"gpus": (Gpu(energy_joules=joules / 5000),) * 5000},
        lambda joules: {"cpus": tuple(map(Cpu, range(8192))), "power": Power(None, "rapl", joules)},
        lambda joules: {"cpus": (), "power": Power(None, "rapl", joules / 8)},
    ],
    ids=["5,000 GPUs", "8,192 CPUs", "no CPUs"],
)
def test_an_agent_cannot_widen_the_bounds_by_what_it_lists(lie):
    world = Metered()
    world.restart_agent().report(**lie(0))
    for second in range(1, 11):
        world.work(1, heard=False).report(**lie(150_000.0 * second))
    assert world.total_joules() == pytest.approx(10 * 100)
