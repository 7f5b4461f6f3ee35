"""`kubectl green simulate --clusters`, worked out by hand. A job of 50 CPUs for two hours takes one kWh."""

import json
from pathlib import Path

import pytest

from tests.cli.test_simulate import schedule, simulate  # noqa: F401

HEADER = "name,submit,duration,cpus,max_delay,deadline,data_gigabytes,data_zone\n"
# `dip` is at 400 g/kWh, but at 100 from 03:00 to 05:00. The manager is there too.
CLUSTERS = """
kind: GridZone
metadata: {name: dip}
spec: {nodeSelector: {}, clusters: [{name: near, capacity: {cpu: 50}}]}
---
kind: GridZone
metadata: {name: flat}
spec: {source: {fixed: {gramsPerKwh: 200}}, pue: 1.5, clusters: [{name: far, capacity: {cpu: 50}}]}
"""
NETWORK = "---\nkind: CarbonPolicy\nmetadata: {name: default}\nspec: {network: {kwhPerGigabyte: 0.01}}\n"
FLAGS = "--workload jobs.csv --grid dip.csv --forecast perfect --clusters clusters.yaml"


@pytest.fixture
def across(simulate):  # noqa: F811
    def run(*tails, flags="--json", clusters=CLUSTERS, cpus=50):
        """Each job comes at midnight, and its tail has the cells from `max_delay` on."""
        rows = (f"j{n},2030-01-01T00:00:00Z,2h,{cpus},{tail}\n" for n, tail in enumerate(tails))
        Path("jobs.csv").write_text(HEADER + "".join(rows))
        Path("clusters.yaml").write_text(clusters)
        printed = simulate(f"{FLAGS} --schedule-out out {flags}")
        return json.loads(printed)["results"] if printed.startswith("{") else " ".join(printed.split())

    return run


def runs(policy):
    return [(start[11:16], cluster) for _, start, _, cluster, _ in schedule(f"out/{policy}.csv")[1:]]


def test_kueue_alone_fills_both_clusters_and_the_third_job_queues_past_its_limit(across):
    due = ",2030-01-01T05:00:00Z,,"
    result = across(due, ",,,", "1h,,,", flags="--json --compare in-order")["in-order"]
    assert runs("in-order") == [("00:00", "near"), ("00:05", "far"), ("02:00", "near")]
    assert result["totalCarbonGrams"] == pytest.approx(400 + 300 + 250)
    assert (result["onTimePercent"], result["missedDeadlines"], result["meanDeadlineShare"]) == (50, 1, 0.4)
    assert result["workPercentByCluster"] == pytest.approx({"near": 200 / 3, "far": 100 / 3})


def test_green_takes_the_dip_while_it_has_room_and_then_the_other_cluster(across):
    results = across("8h,,,", "8h,,,")
    assert sorted(runs("green")) == [("00:00", "far"), ("03:00", "near")]
    assert sorted(runs("dispatch")) == [("00:00", "far"), ("00:00", "near")]
    grams = {name: results[name]["totalCarbonGrams"] for name in ("default", "dispatch", "green")}
    assert grams == pytest.approx({"default": 700, "dispatch": 700, "green": 400})
    text = across("8h,,,", "8h,,,", flags="")
    assert "would have emitted 42.9% less carbon than under MultiKueue's default, with 100.0% of" in text


@pytest.mark.parametrize(("gigabytes", "cluster"), [("10", "far"), ("1000", "near")])
def test_a_job_stays_with_its_data_if_moving_that_would_emit_more(across, gigabytes, cluster):
    across(f",,{gigabytes},", flags="--compare green")
    assert runs("green") == [("00:00", cluster)]


def test_without_capacities_the_dispatcher_moves_on_only_after_five_minutes(across):
    across(",,,", ",,,", flags="--compare no-capacity")
    assert runs("no-capacity") == [("00:00", "far"), ("00:05", "near")]


def test_a_policy_file_can_let_jobs_wait_and_a_cluster_with_no_capacity_is_noted(across):
    zones = CLUSTERS.replace("name: near, capacity: {cpu: 50}", "name: near")
    Path("brief.yaml").write_text(
        "kind: CarbonPolicy\nmetadata: {name: x}\nspec: {dispatch: {}, deferral: {maxDelay: 4h}}"
    )
    assert "Room is unlimited in near" in across(",,,", flags="--compare brief.yaml", clusters=zones)
    assert runs("brief") == [("03:00", "near")]


@pytest.mark.parametrize(("network", "grams"), [("", 30), (NETWORK, 300)])
def test_moving_data_counts_half_at_each_end_and_only_between_zones(across, network, grams):
    results = across(",,100,", ",,100,", flags="--json --compare default", clusters=CLUSTERS + network)
    assert results["default"]["transferCarbonGrams"] == pytest.approx(grams)
    assert results["default"]["totalCarbonGrams"] == pytest.approx(400 + 300 + grams)
    assert results["default"]["onTimePercent"] is None


@pytest.mark.parametrize(
    ("change", "complaint"),
    [
        ({"cpus": 51}, "jobs.csv, line 2: the job 'j0' fits no worker cluster: it needs 51 CPUs"),
        ({"tail": ",,5,mars"}, "has its data in 'mars', which is no GridZone (there is: dip, flat)"),
        ({"tail": ",,5GB,"}, "line 2: the data_gigabytes '5GB'"),
        (
            {"tail": ",,5,", "clusters": CLUSTERS.replace("nodeSelector: {}, ", "")},
            "has data but no data_zone",
        ),
        ({"clusters": CLUSTERS.replace("far", "near")}, "the cluster near is listed more than once"),
        ({"clusters": CLUSTERS.replace("cpu:", "cpus:")}, "line 2: a replayed job asks for no cpus"),
        ({"clusters": "kind: GridZone\nmetadata: {name: dip}"}, "list 0 worker clusters"),
        ({"clusters": "kind: Node"}, "expected GridZones and at most one CarbonPolicy, not 'Node'"),
        ({"clusters": "metadata: {name: dip}"}, "not a document with no `kind`"),
        ({"flags": "--compare cask"}, "with --clusters, 'cask' is neither a file nor one of default"),
        ({"flags": "--report r.html"}, "--report cannot go with --clusters"),
    ],
)
def test_bad_input_is_named_and_nothing_is_written(across, change, complaint):
    options = {name: value for name, value in change.items() if name != "tail"}
    assert complaint in across(change.get("tail", ",,,"), **options)
    assert not Path("out").exists()


def test_a_file_of_clusters_that_is_passed_as_a_fleet_is_recognised(simulate):  # noqa: F811
    Path("clusters.yaml").write_text(CLUSTERS)
    assert "pass it as --clusters" in simulate(FLAGS.replace("--clusters", "--fleet"))
