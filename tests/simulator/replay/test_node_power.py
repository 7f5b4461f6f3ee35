"""Jobs under a ConsolidationPolicy, worked out by hand. A node has 4 CPUs, and draws 100 to 300 W."""

import pytest
import yaml

from green_api.errors import SetupError
from green_sim.replay.documents import Document
from green_sim.replay.fleet import endless, read_fleet
from green_sim.replay.scenario import Scenario
from tests.simulator.replay.test_compare import HOUR, MIDNIGHT, PERFECT, grid, job, node, results, selecting

PROFILE = selecting("PowerProfile", "make", "m", idleWatts=100, peakWatts=300, standbyWatts=4)
# One node is busy for ten hours. The other is needed only for an hour, from hour 5.
JOBS = [job("long", hours=10, cpus=4), job("late", hour=5, cpus=4)]
JOBS_WH, FIRST_NODE_WH = 11 * 200, 10 * 100


def scenario(jobs=JOBS, **options):
    documents = [Document("fleet", 1, each) for each in (node("n", count=2, **options), PROFILE)]
    return Scenario({"z": grid([400] * 48)}, jobs, read_fleet(documents, ["z"]), foresight=PERFECT)


def pool(**spec):
    spec = {"minNodes": 1, "headroomPercent": 0, "after": "30m", **spec}
    return {"kind": "ConsolidationPolicy", "metadata": {"name": "all"}, "spec": spec}


@pytest.fixture
def under(tmp_path):
    def replay(scenario, *documents):
        (path := tmp_path / "off.yaml").write_text(yaml.safe_dump_all(documents))
        return results(scenario, str(path))["off"]

    return replay


def test_a_node_goes_off_and_a_job_waits_for_its_boot(under):
    result = under(scenario(), pool(power={"bootTime": "15m"}))
    assert result.outcome.starts[1] - MIDNIGHT == pytest.approx(5.25 * HOUR, abs=10)
    # It is on for the first half hour, for its boot, for the job, and for half an hour after that.
    hours_on, own = 0.5 + 0.25 + 1 + 0.5, result.figures
    second_node = hours_on * 100 + (10 - hours_on) * 4
    assert own.energy_kwh * 1000 == pytest.approx(JOBS_WH + FIRST_NODE_WH + second_node, abs=4)
    assert own.saved_by_idle_grams == pytest.approx((1000 - second_node) * 0.4, abs=2)
    assert (own.mean_nodes_on, own.boots, own.moves) == (pytest.approx(1 + hours_on / 10, abs=0.005), 1, 0)


def test_a_boot_draws_idle_power_even_if_an_empty_node_draws_less(under):
    result = under(scenario(lowestFrequency=0.5), pool(power={"bootTime": "15m"}))
    second_node = 1 * 56.25 + 1.25 * 100 + 7.75 * 4
    assert result.figures.energy_kwh * 1000 == pytest.approx(JOBS_WH + FIRST_NODE_WH + second_node, abs=4)


def test_without_power_an_autoscaler_removes_the_node_and_adds_it_again(under):
    carbon = {
        "kind": "CarbonPolicy",
        "metadata": {"name": "x"},
        "spec": {"deferral": {"nodeBootTime": "15m"}},
    }
    result = under(scenario(), pool(), carbon)
    assert result.outcome.starts[1] - MIDNIGHT == pytest.approx(5.25 * HOUR, abs=15)
    hours_on = 2 * (0.5 + 1 / 6) + 0.25 + 1
    assert result.figures.energy_kwh * 1000 == pytest.approx(JOBS_WH + FIRST_NODE_WH + hours_on * 100, abs=4)
    assert "an autoscaler is simulated" in result.notes[0]


def test_a_node_that_the_fleet_powers_down_saves_nothing_twice(under):
    bmc = {"secretRef": {"name": "bmc"}, "urlTemplate": "https://{node}.example.com/redfish/v1/Systems/1"}
    plain = under(scenario(), pool(power={"redfish": bmc}))
    result = under(scenario(whenEmpty="PowerDown"), pool(power={"redfish": bmc}))
    assert result.figures.energy_kwh == pytest.approx(plain.figures.energy_kwh, abs=0.004)
    assert "Take it out" in result.notes[0]
    assert results(scenario(whenEmpty="PowerDown"), "default")["default"].figures.mean_nodes_on == 1.1


def test_a_policy_that_observes_switches_nothing(under):
    result = under(scenario(), pool(power={}, mode="Observe"))
    assert (result.figures.mean_nodes_on, result.figures.saved_percent) == (2, 0)
    assert "only observes" in result.notes[0]


def test_what_cannot_be_replayed_is_refused(under):
    with pytest.raises(SetupError, match="add --fleet"):
        under(Scenario({"z": grid([400] * 48)}, JOBS, endless("z")), pool())
    with pytest.raises(SetupError, match="more than one ConsolidationPolicy named all"):
        under(scenario(), pool(), pool())
    with pytest.raises(SetupError, match="never starts"):
        under(scenario(spec={"unschedulable": True}), pool(power={}))
