"""Replays small enough to work out by hand. With no fleet a CPU draws 10 W."""

import math
from dataclasses import replace
from random import Random

import numpy as np
import pytest
import yaml

from green_api.errors import SetupError
from green_scheduler.core.model.series import Series, Signal
from green_sim.replay import workers
from green_sim.replay.compare import compare
from green_sim.replay.documents import read_documents
from green_sim.replay.fleet import endless, read_fleet
from green_sim.replay.policies import named
from green_sim.replay.results import json_fields, measures_of
from green_sim.replay.scenario import Foresight, Job, Scenario
from tests.gpu_drivers import offer

HOUR, MIDNIGHT = 3600, 1_900_022_400
PERFECT = Foresight(is_learned=False)
DIP = [400] * 3 + [100] * 2 + [400] * 43


def grid(grams):
    return Signal(Series(MIDNIGHT + np.arange(len(grams) + 1.0) * HOUR, np.array(grams, float)))


def job(name="j", hour=0, hours=1, cpus=1, **more):
    return Job(name, MIDNIGHT + hour * HOUR, hours * HOUR, cpus, **more)


def results(scenario, *names):
    return {result.policy.name: result for result in compare(scenario, list(map(named, names))).results}


def hours(result):
    return ((result.outcome.starts - MIDNIGHT) / HOUR).round(4).tolist()


def node(name, cpus=4, **more):
    labels = {"zone": more.pop("zone", "z"), "make": more.pop("make", "m")}
    return {
        "kind": "Node",
        "metadata": {"name": name, "labels": labels},
        "status": {"capacity": {"cpu": cpus}},
        **more,
    }


def selecting(kind, label, name, **spec):
    return {
        "kind": kind,
        "metadata": {"name": name},
        "spec": {"nodeSelector": {"matchLabels": {label: name}}, **spec},
    }


PROFILE = selecting("PowerProfile", "make", "m", idleWatts=100, peakWatts=300)


@pytest.fixture
def fleet(tmp_path):
    def read(*documents):
        (tmp_path / "fleet.yaml").write_text(yaml.safe_dump_all(documents))
        return read_fleet(read_documents(tmp_path / "fleet.yaml"), ["z"])

    return read


def test_each_policy_with_endless_room():
    grams = [400, 190, 400, 100, 100] + [400] * 20
    scenario = Scenario({"z": grid(grams)}, [job(hours=2, cpus=5, pods=2)], endless("z"), 8 * HOUR, PERFECT)
    found = results(scenario, "default", "binpack", "threshold", "cask", "green", "oracle")
    assert [hours(each) for each in found.values()] == [[0], [0], [1], [3], [3], [3]]
    # A tenth of a kWh in each of two hours.
    assert [each.figures.workload_carbon_grams for each in found.values()] == pytest.approx(
        [59, 59, 59, 20, 20, 20]
    )
    green = found["green"].figures
    assert (green.energy_kwh, green.saved_by_time_grams, green.peak_watts) == pytest.approx((0.2, 39, 100))
    assert (green.mean_delay_seconds, green.mean_slowdown, green.shifted_percent) == (3 * HOUR, 2.5, 100)


def test_a_jobs_own_limits_come_before_the_flag():
    jobs = [
        job("flag"),
        job("now", max_delay=0),
        job("due", deadline=MIDNIGHT + 2 * HOUR),
        job("late", deadline=MIDNIGHT + 1),
    ]
    [green] = results(Scenario({"z": grid(DIP)}, jobs, endless("z"), 8 * HOUR, PERFECT), "green").values()
    assert (hours(green), green.figures.missed_deadlines) == ([3, 0, 0, 0], 1)


def test_a_policy_file_speaks_for_the_jobs(tmp_path):
    (path := tmp_path / "ours.yaml").write_text(
        "kind: CarbonPolicy\nmetadata: {name: x}\nspec: {deferral: {maxDelay: auto}}"
    )
    scenario = Scenario({"z": grid(DIP)}, [job()], endless("z"), None, PERFECT)
    assert {name: hours(each) for name, each in results(scenario, "green", str(path)).items()} == {
        "green": [0],
        "ours": [3],
    }
    path.write_text("kind: CarbonPolicy\nmetadata: {name: x}\nspec: {deferal: {}}")
    with pytest.raises(SetupError, match=r"ours\.yaml, line 1: spec\.deferal"):
        named(str(path))


def test_the_saving_splits_into_hardware_time_and_place(fleet):
    fast = selecting("PowerProfile", "make", "fast", idleWatts=100, peakWatts=300, performance={"cpu": 2})
    zones = [selecting("GridZone", "zone", name) for name in ("coal", "sun")]
    machines = fleet(node("a", zone="coal"), node("b", zone="sun", make="fast"), PROFILE, fast, *zones)
    grids = {"coal": grid([800] * 3 + [600] * 45), "sun": grid(DIP)}
    green = results(Scenario(grids, [job(cpus=2)], machines, 8 * HOUR, PERFECT), "green")["green"].figures
    # 0.1 kWh at 800 becomes 0.05 kWh, then moves to 600, and then to 100.
    parts = green.saved_by_hardware_grams, green.saved_by_time_grams, green.saved_by_place_grams
    assert parts == pytest.approx((40, 10, 25))
    idle = 0.1 * (3 * 800 + 600 / 2) + 0.1 * (3 * 400 + 100 / 2)
    assert (green.total_carbon_grams, green.saved_by_idle_grams) == pytest.approx((5 + idle, 0))


@pytest.mark.parametrize(
    ("habits", "policy", "kwh"),
    [
        ({}, "binpack", 0.3),
        ({"whenEmpty": "PowerDown"}, "default", 0.3),
        ({"whenEmpty": "PowerDown"}, "binpack", 0.2),
        ({"whenEmpty": "PowerDown"}, "green", 0.2),
        ({"lowestFrequency": 0.5}, "binpack", 0.2 + 0.05 + 0.05 / 8),
    ],
)
def test_what_an_empty_node_draws(fleet, habits, policy, kwh):
    scenario = Scenario({"z": grid(DIP)}, [job("a"), job("b")], fleet(node("n", count=2, **habits), PROFILE))
    assert results(scenario, policy)[policy].figures.energy_kwh == pytest.approx(kwh)


def test_a_jobs_pods_start_together_when_all_have_room(fleet):
    jobs = [job("first", cpus=3), job("wide", 0.5, cpus=2, pods=3)]
    scenario = Scenario({"z": grid(DIP)}, jobs, fleet(node("n", count=2), PROFILE))
    assert hours(results(scenario, "default")["default"]) == [0, 1]


def test_a_node_s_gpus_may_be_in_a_resource_slice(fleet):
    jobs = [job(name, gpus=1) for name in "abc"]
    scenario = Scenario({"z": grid(DIP)}, jobs, fleet(node("n"), offer("n", 2), PROFILE))
    assert hours(results(scenario, "default")["default"]) == [0, 0, 1]


@pytest.mark.parametrize(
    ("wrong", "cause"),
    [
        (job(cpus=5, line=7), "line 7: the job 'j' fits no node"),
        (job(gpus=1), "fits no node"),
        (job(pods=5), "more than the fleet holds"),
        (job(hour=-1), "the grid z covers only 2030-03-18T00:00:00Z to 2030-03-20T00:00:00Z"),
        (job(hour=47.5), "runs until 2030-03-20T00:30:00Z"),
    ],
)
def test_what_cannot_be_replayed_is_refused(fleet, wrong, cause):
    with pytest.raises(SetupError, match=cause):
        results(Scenario({"z": grid(DIP)}, [wrong], fleet(node("n"))), "green")


@pytest.mark.parametrize(
    ("documents", "cause"),
    [
        ([node("n", cuont=2)], "line 1: cuont"),
        ([node("n", "many")], "line 1"),
        ([node("n"), node("n")], "more than one Node named n"),
        ([node("n"), {"kind": "Pod"}], "expected a Node"),
        ([node("n"), {"kind": "ResourceSlice", "spec": {}}], "its spec is invalid: .*`driver`"),
        ([PROFILE], "no Node"),
        ([node("n", spec={"unschedulable": True})], "never starts"),
        (
            [node("n", zone="y"), selecting("GridZone", "zone", "z")],
            "no GridZone of the fleet selects the node n",
        ),
        ([node("n"), selecting("GridZone", "zone", "y")], "no GridZone named z"),
    ],
)
def test_a_wrong_fleet_is_refused(fleet, documents, cause):
    with pytest.raises(SetupError, match=cause):
        results(Scenario({"z": grid(DIP)}, [job()], fleet(*documents)), "green")


def test_a_grid_zone_may_have_an_empty_spec(fleet):
    zone = {"kind": "GridZone", "metadata": {"name": "home"}, "spec": None}
    assert [each.metadata.name for each in fleet(node("n"), zone).zones] == ["home"]


def wavy(seed, days=20):
    dice = Random(seed)
    return [
        300 + 150 * math.sin(hour / 24 * 2 * math.pi) + dice.uniform(-60, 60) for hour in range(days * 24)
    ]


def busy_days(count=100):
    dice = Random(0)
    return sorted(
        (job(str(n), dice.uniform(10, 17) * 24, dice.uniform(0.1, 5)) for n in range(count)),
        key=lambda j: j.submit,
    )


@pytest.mark.parametrize("has_fleet", [False, True])
def test_changing_the_future_changes_no_earlier_start(fleet, has_fleet):
    turn, machines = 14 * 24, fleet(node("n", count=2), PROFILE) if has_fleet else endless("z")
    scenario = Scenario({"z": grid(wavy(1))}, busy_days(), machines, 24 * HOUR)
    altered = replace(scenario, grids={"z": grid(wavy(1)[:turn] + wavy(2)[:turn:-1])})
    for own, other in zip(
        *(results(each, "threshold", "cask", "green").values() for each in (scenario, altered)), strict=True
    ):
        before = [[start if start < turn else None for start in hours(each)] for each in (own, other)]
        assert before[0] == before[1]
        assert hours(own) != hours(other)
    assert own.figures.workload_saved_percent > 15


def test_the_number_of_processes_changes_no_result(monkeypatch):
    scenario = Scenario({"z": grid(wavy(1))}, busy_days(), endless("z"), 24 * HOUR)
    alone = results(scenario, "green", "oracle")
    monkeypatch.setattr(workers, "_WORTH_A_PROCESS", 1)
    assert [each.figures for each in results(scenario, "green", "oracle").values()] == [
        each.figures for each in alone.values()
    ]


def test_no_job_waits_beyond_the_data():
    scenario = Scenario({"z": grid([400] * 7 + [50])}, [job(hours=4)], endless("z"), 24 * HOUR, PERFECT)
    for result in results(scenario, "threshold", "green", "oracle").values():
        assert hours(result) == [4]
        assert result.figures.workload_carbon_grams == pytest.approx(0.01 * (3 * 400 + 50))


def test_a_queue_that_outlasts_the_data_by_days_is_refused(fleet):
    jobs = [job(str(number), hours=24, cpus=4) for number in range(6)]
    with pytest.raises(SetupError, match="queue for room run until 2030-03-24T00:00:00Z"):
        results(Scenario({"z": grid(DIP)}, jobs, fleet(node("n"), PROFILE)), "default")


def test_deadlines_are_counted_by_a_policy_files_own_delay(fleet, tmp_path):
    policy = tmp_path / "hour.yaml"
    policy.write_text("{kind: CarbonPolicy, metadata: {name: p}, spec: {deferral: {maxDelay: 1h}}}")
    jobs = [job(str(number), hours=2, cpus=4, namespace="a/b") for number in range(3)]
    scenario = Scenario({"z": grid([400] * 48)}, jobs, fleet(node("n"), PROFILE), None, PERFECT)
    assert results(scenario, str(policy))["hour"].figures.missed_deadlines == 2


def test_the_measures_of_a_queue_order(fleet):
    def racked(name, cluster, rack):
        body = node(name, cpus=2)
        body["metadata"]["labels"] |= {
            "topology.kubernetes.io/zone": cluster,
            "green-scheduler.io/rack": rack,
        }
        return body

    nodes = fleet(racked("a1", "a", "1"), racked("a2", "a", "2"), racked("b1", "b", "1"), PROFILE)
    # Two racks of one cluster; then everything, which blocks the last although a node is free.
    jobs = [job("racks", pods=4), job("all", 0.1, hours=2, pods=6), job("last", 0.2, hours=0.5)]
    scenario = Scenario({"z": grid(DIP)}, jobs, nodes)
    found = results(scenario, "fcfs", "backfill")
    assert (hours(found["fcfs"]), hours(found["backfill"])) == ([0, 1, 3], [0, 1, 0.2])
    own = json_fields(measures_of(found["fcfs"].outcome, scenario))
    assert (own["ncc"], own["ncr"], own["makespanSeconds"]) == (0.1, 0.2, 3.5 * HOUR)
    assert own["rtcSeconds"] == {"a": (4 + 8 + 0.5) * HOUR, "b": 4 * HOUR}
    assert own["eccKwh"] == pytest.approx({"a": 1.25, "b": 0.4})
    assert (own["oecKwh"], own["ortSeconds"]) == pytest.approx((1.65, 16.5 * HOUR))
    assert own["completionByCpus"]["up to 8"]["meanSeconds"] == pytest.approx((1 + 2.9) / 2 * HOUR)
    assert own["completionByDuration"]["up to 10h"]["jobs"] == 1


def test_a_scheduler_that_acts_only_every_ten_minutes(fleet):
    jobs = [job("first", 0.05, cpus=4, hours=0.9), job("second", 0.1, cpus=4)]
    scenario = Scenario({"z": grid(DIP)}, jobs, fleet(node("n"), PROFILE), pass_interval=600)
    assert hours(results(scenario, "fcfs")["fcfs"]) == [0.1667, 1.1667]
