"""Services, worked out by hand. A node has 4 CPUs, draws 100 W and 50 W a busy CPU, and 4 W when off."""

from dataclasses import replace

import numpy as np
import pytest
import yaml

from green_api.errors import SetupError
from green_sim.replay.documents import Document
from green_sim.replay.fleet import read_fleet
from green_sim.replay.policies import named
from green_sim.replay.scenario import Scenario
from green_sim.replay.services.results import compare_services
from green_sim.replay.services.run import ServiceScenario
from green_sim.replay.services.trace import Samples, Trace
from tests.simulator.replay.test_compare import HOUR, MIDNIGHT, PERFECT, grid, node
from tests.simulator.replay.test_node_power import PROFILE, pool

GIB = 2**30
OFF = pool(power={"bootTime": "15m"})


def service(request, used, replicas=1, memory=0, memory_used=np.nan):
    """Each is one value, or a list with one for each hour."""
    return Samples(replicas, request, used, memory, memory_used)


def scenario(services, hours, nodes=2, teach=0, movable=True, grams=(400,) * 200, **more):
    fields = zip(*services, strict=True)
    samples = (np.array([np.broadcast_to(each, hours) for each in field], float) for field in fields)
    names = [f"s{number}" for number in range(len(services))]
    steps = Samples(*(each.T.repeat(12, axis=0) for each in samples))
    documents = [Document("fleet", 1, each) for each in (node("n", count=nodes) | more, PROFILE)]
    setting = Scenario({"z": grid(grams)}, [], read_fleet(documents, ["z"]), foresight=PERFECT)
    return ServiceScenario(setting, Trace(names, [movable] * len(names), steps, MIDNIGHT), teach * 12)


@pytest.fixture
def under(tmp_path):
    def replay(scenario, policy=OFF, suffix=""):
        (path := tmp_path / "off.yaml").write_text(yaml.safe_dump(policy))
        name = policy if isinstance(policy, str) else f"{path}{suffix}"
        return compare_services(scenario, [named(name)]).results[0].figures

    return replay


def test_power_follows_use_and_each_hour_has_its_own_grid(under):
    own = under(scenario([service(3, [1, 3]), service(3, 0.5)], hours=2, grams=[400, 100]), "default")
    first, second = 200 + 1.5 * 50, 200 + 3.5 * 50
    assert own.energy_kwh * 1000 == pytest.approx(first + second)
    assert own.total_carbon_grams == pytest.approx(first * 0.4 + second * 0.1)
    assert (own.mean_nodes_on, own.mean_requested_cpus, own.mean_used_cpus) == (2, 6, 2.5)
    assert (own.unavailable_percent, own.worst_saturated_percent, own.moves) == (0, 0, 0)


def test_a_service_is_moved_and_its_node_goes_off_only_after_the_teaching(under):
    own = under(scenario([service(2, 1)] * 2, hours=15, teach=5))
    # The second node stays for the policy's half hour, and until the pod has started again 30 s later.
    hours_on = 0.5 + 30 / HOUR
    wh = 10 * (100 + 2 * 50) + hours_on * 100 + (10 - hours_on) * 4
    assert own.energy_kwh * 1000 == pytest.approx(wh, abs=1)
    assert own.energy_saved_percent == pytest.approx(100 * (1 - wh / 3000), abs=0.05)
    assert own.mean_nodes_on == pytest.approx(1 + hours_on / 10, abs=0.001)
    assert (own.moves, own.moves_per_service_per_day) == (1, pytest.approx(1 / 2 / (10 / 24)))
    assert own.unavailable_percent == pytest.approx(100 * 30 / (2 * 10 * HOUR))


@pytest.mark.parametrize(
    ("services", "movable"),
    [([service(2, 1)] * 2, False), ([service(0.5, 2.5)] * 2, True)],
    ids=["they may not be moved", "they use more than one node has"],
)
def test_both_nodes_stay(under, services, movable):
    own = under(scenario(services, hours=4, movable=movable))
    assert (own.mean_nodes_on, own.moves, own.saturated_percent) == (2, 0, 0)


def test_both_nodes_stay_if_the_replicas_use_more_memory_than_one_has(under):
    status = {"capacity": {"cpu": 4, "memory": "8Gi"}}
    hungry = service(1, 0.1, replicas=2, memory=GIB, memory_used=5 * GIB)
    own = under(scenario([hungry], hours=4, status=status))
    assert (own.mean_nodes_on, own.saturated_percent) == (2, 0)


def test_a_new_replica_waits_for_a_boot(under):
    own = under(scenario([service(4, 2, replicas=[1] * 5 + [2] * 5)], hours=10))
    hours_on, pod_hours = 0.5 + 5, 10 + 4.75
    wh = 10 * 100 + hours_on * 100 + (10 - hours_on) * 4 + pod_hours * 100
    assert (own.energy_kwh * 1000, own.boots) == (pytest.approx(wh, abs=1), 1)
    assert own.unavailable_percent == pytest.approx(100 * (900 + 30) / (15 * HOUR), abs=0.02)


def test_a_saturated_node_draws_its_peak_and_no_more(under):
    own = under(scenario([service(3, [6, 1, 1, 1]), service(3, 1)], hours=4), "default")
    assert own.energy_kwh * 1000 == pytest.approx(8 * 100 + (4 + 3 + 4) * 50)
    assert (own.worst_saturated_percent, own.saturated_percent) == (25, 12.5)


def test_a_node_that_lacks_memory_is_saturated_too(under):
    status = {"capacity": {"cpu": 4, "memory": "8Gi"}}
    hungry = service(1, 1, memory=GIB, memory_used=[GIB, 9 * GIB])
    assert under(scenario([hungry], hours=2, nodes=1, status=status), "default").saturated_percent == 50


def test_right_sizing_frees_nodes_that_consolidation_alone_cannot(under):
    idle = scenario([service(3, 0.4)] * 3, hours=48, nodes=3, teach=24)
    assert under(idle).mean_nodes_on == 3
    own = under(idle, suffix="+rightsize")
    assert (own.resizes, own.mean_requested_cpus) == (3, pytest.approx(3 * 0.4 * 1.15, abs=0.02))
    assert own.mean_nodes_on == pytest.approx(1 + 2 * 0.55 / 24, abs=0.01)


def test_right_sizing_knows_only_the_past_and_comes_again_when_it_is_due(under):
    rising = scenario([service(2, [0.2] * 24 + [2] * 48)], hours=72, nodes=1, teach=24)
    once = under(rising, "default+rightsize")
    assert (once.resizes, once.mean_requested_cpus) == (1, pytest.approx(0.23, abs=0.01))
    daily = under(replace(rising, rightsize_seconds=24 * HOUR), "default+rightsize")
    assert (daily.resizes, daily.mean_requested_cpus) == (2, pytest.approx((0.23 + 2.3) / 2, abs=0.01))


@pytest.mark.parametrize("used", [2.5, 3.9], ids=["under a tenth off", "more than a node has"])
def test_a_request_is_left_alone(under, used):
    assert under(scenario([service(3, used)], hours=25, teach=24), "default+rightsize").resizes == 0


def test_memory_is_right_sized_where_its_use_is_known(under):
    status = {"capacity": {"cpu": 4, "memory": "8Gi"}}
    for memory_used, nodes in ((np.nan, 2), (GIB, 1)):
        services = [service(1, 0.87, memory=5 * GIB, memory_used=memory_used)] * 2
        own = under(scenario(services, hours=48, teach=24, status=status), suffix="+rightsize")
        assert own.mean_nodes_on == pytest.approx(nodes, abs=0.03)


def test_a_new_request_rolls_out_with_no_replica_missing(under):
    own = under(scenario([service([1, 0.5], 0.5, replicas=4)], hours=2), "default")
    # One at a time, each new pod runs beside an old one for the 30 s of its start.
    assert own.energy_kwh * 1000 == pytest.approx(2 * (200 + 2 * 50) + 4 * 25 * 30 / HOUR)
    assert own.unavailable_percent == 0


def test_replicas_with_no_room_are_counted_as_missing(under):
    own = under(scenario([service(2.5, 1, replicas=3)], hours=1), "default")
    assert own.unavailable_percent == pytest.approx(100 / 3)


def test_copies_multiply_the_services(under):
    one = scenario([service(1, 0.5)], hours=1)
    own = under(replace(one, trace=replace(one.trace, copies=6)), "default")
    assert (own.mean_requested_cpus, own.energy_kwh * 1000) == (6, pytest.approx(200 + 3 * 50))


@pytest.mark.parametrize(
    ("given", "cause"),
    [
        (scenario([service(5, 1)], hours=1), "'s0' fits no node: it requests 5 CPUs"),
        (scenario([service(3, 1, replicas=3)], hours=1), "request up to 9.0 CPUs, and the fleet has only 8"),
        (scenario([service(1, 1)], hours=3, grams=[400] * 2), "the grid z covers only"),
        (scenario([service(0, 0, replicas=20_001)], hours=1), "20,001 pods at once, over the limit"),
    ],
)
def test_what_cannot_be_replayed_is_refused(under, given, cause):
    with pytest.raises(SetupError, match=cause):
        under(given)
