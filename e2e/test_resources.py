"""The custom resources as an administrator meets them through kubectl."""

import json
import time

import pytest

from e2e.steps import add_bare_nodes, node_of, place
from green_api import names
from green_api.kube import kinds
from green_sim.sandbox.cluster import condition
from green_sim.sandbox.control_plane import KubectlError
from green_sim.sandbox.manifests import (
    REGION,
    fixed,
    grid_series,
    grid_zone,
    manifest,
    node,
    pod,
    power_profile,
)

AT_1_GHZ = {"megahertz": 1000, "watts": 50}
FALLING = [AT_1_GHZ, {"megahertz": 2000, "watts": 40}]


def redfish(**fields):
    return {"power": {"redfish": {"secretRef": {"name": "bmc"}, **fields}}}


def priced(**price):
    return {"source": fixed(1), "price": price}


@pytest.mark.parametrize(
    ("kind", "spec", "complaint"),
    [
        ("GridZone", {}, "spec.source"),
        ("GridZone", {"source": {}}, "spec.source"),
        ("GridZone", {"source": fixed(1) | {"configMap": {"name": "grid"}}}, "spec.source"),
        ("GridZone", {"source": fixed(-1)}, "gramsPerKwh"),
        ("GridZone", {"source": fixed(1), "remote": True, "nodeSelector": {}}, "leave out its nodeSelector"),
        ("GridZone", priced(), "exactly one of"),
        ("GridZone", priced(fixed={"perKwh": 1}, configMap={"name": "a"}), "exactly one of"),
        ("GridZone", priced(fixed={"perKwh": 1}, currency="euro"), "currency"),
        ("GridZone", priced(energyCharts={"biddingZone": "FR"}, currency="USD"), "never converted"),
        ("GridZone", priced(timeOfUse={"perKwh": 1, "windows": [{"start": "08:00"}]}), "perKwh"),
        ("GridZone", priced(timeOfUse={"perKwh": 1, "windows": [{"perKwh": 2, "timeZone": "Mars"}]}), "Mars"),
        ("PowerProfile", {"pricePerHour": 1, "standbyPricePerHour": 2}, "at least as high"),
        ("GridZone", {"source": fixed(1), "pue": 0.9}, "spec.pue"),
        ("PowerProfile", {"idleWatts": 200, "peakWatts": 100}, "peakWatts must be at least idleWatts"),
        ("PowerProfile", {"limits": {}}, "give maxCelsius, maxWatts or both"),
        ("PowerProfile", {"limits": {"maxCelsius": 150}}, "spec.limits.maxCelsius"),
        ("PowerProfile", {"idleWatts": 90, "peakWatts": 99, "limits": {"maxWatts": 89.5}}, "above idleWatts"),
        ("PowerProfile", {"peakWattsByClock": [AT_1_GHZ, AT_1_GHZ | {"megahertz": 2000}]}, "needs idleWatts"),
        ("PowerProfile", {"idleWatts": 9, "peakWatts": 99, "peakWattsByClock": [AT_1_GHZ] * 2}, "clock once"),
        ("PowerProfile", {"idleWatts": 9, "peakWatts": 99, "peakWattsByClock": FALLING}, "fewer watts"),
        ("PowerProfile", {"performance": {"cpu": 0}}, "spec.performance.cpu"),
        ("CarbonPolicy", {"cores": {"pinning": "Sometimes"}}, "spec.cores.pinning"),
        ("CarbonPolicy", {"placement": {"headroomPercent": 120}}, "headroomPercent"),
        ("CarbonPolicy", {"placement": {"headroom": 20}}, "unknown field"),
        ("CarbonPolicy", {"placement": {"weights": {"fit": 1}}}, "need the strategy"),
        ("CarbonPolicy", {"placement": {"strategy": "TOPSIS", "weights": {"fit": 1}}}, "weights of TOPSIS"),
        ("CarbonPolicy", {"placement": {"strategy": "Weighted", "weights": {"fit": 0}}}, "above 0"),
        ("CarbonPolicy", {"placement": {"strategy": "Weighted", "weights": {"fit": -1}}}, "weights.fit"),
        ("CarbonPolicy", {"podSelector": {"matchExpressions": [{"key": "a", "operator": "In"}]}}, "values"),
        ("ConsolidationPolicy", redfish(), "give systems or urlTemplate"),
        ("ConsolidationPolicy", redfish(urlTemplate="https://bmc.example.com/1"), "must contain {node}"),
        ("ConsolidationPolicy", redfish(systems={"n1": "http://bmc.example.com/1"}), "plain HTTP goes only"),
    ],
)
async def test_a_bad_value_is_refused_at_apply(plane, kind, spec, complaint):
    bad = json.dumps(manifest(names.API_VERSION, kind, "bad", spec=spec))

    with pytest.raises(KubectlError, match=complaint):
        await plane.kubectl("apply", "--filename=-", stdin=bad)


@pytest.mark.parametrize(
    ("field", "meaning"),
    [
        ("gridzone.spec.pue", "Power usage effectiveness"),
        ("powerprofile.spec.idleWatts", "nothing running"),
        ("carbonpolicy.spec.cores.pinning", "Auto"),
        ("podcarbon.status.cpus", "cpuset"),
    ],
)
async def test_kubectl_explains_a_field(plane, field, meaning):
    assert meaning in " ".join((await plane.kubectl("explain", field)).split())


async def test_each_kind_becomes_ready_and_is_listed_under_green(cluster):
    await add_bare_nodes(cluster, node("n1", cpus=4, labels={REGION: "north"}))
    await cluster.configure(
        grid_zone("north", fixed(42)),
        power_profile("small", 10, 20),
        manifest(names.API_VERSION, "CarbonPolicy", "team", spec={}),
    )

    listing = await cluster.plane.kubectl("get", "green", "--namespace", cluster.namespace)

    rows = {line.split()[0]: line.split() for line in listing.splitlines() if line}
    assert {"42", "True"} <= set(rows["gridzone.green-scheduler.io/north"])
    assert "True" in rows["powerprofile.green-scheduler.io/small"]
    assert "True" in rows["carbonpolicy.green-scheduler.io/team"]


async def test_a_zone_without_data_says_so_holds_no_pod_back_and_recovers(cluster):
    await add_bare_nodes(cluster, node("n1", cpus=4, labels={REGION: "north"}))
    (zone,) = await cluster.create(grid_zone("north", {"configMap": {"name": "late"}}))

    unready = await cluster.until_ready(zone, "False")
    assert "late" in condition(unready, "Ready")["message"]
    assert "gramsPerKwh" not in unready["status"]
    assert node_of(await place(cluster, pod("batch"))) == "n1"

    await cluster.create(grid_series("late", {time.time() - 60: 123, time.time() + 86400: 456}))
    assert (await cluster.until_ready(zone))["status"]["gramsPerKwh"] == 123


async def test_ready_follows_an_edit(cluster):
    zone = grid_zone("north", fixed(42))
    await cluster.configure(zone)

    await cluster.plane.client.patch(kinds.GRID_ZONES, "north", {"spec": {"source": fixed(99)}})

    assert (await cluster.until_ready(zone))["status"]["gramsPerKwh"] == 99
