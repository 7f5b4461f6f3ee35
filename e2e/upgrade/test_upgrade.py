"""This release, on a real API server with today's CRDs, opens all that 0.1.0 left and reads all its examples.

`0.1.0/objects.jsonl` is a cluster that was run by 0.1.0, and `facts.json` is what 0.1.0 itself said about it;
`freeze.py` made both. The objects go straight into etcd, as no client may choose a UID or a creation time.
"""

import base64
import functools
import json
import shutil
import subprocess
import sys
import time
from pathlib import Path

import aiohttp
import msgspec
import pytest
import yaml

from e2e.deferral_steps import GATE, HOUR, planned_start
from e2e.install.helm import RELEASE, helm, render
from e2e.scaling_steps import delete_scaler, marks_on, until_spec
from e2e.steps import create_namespace, delete_pod, etcd_tls, name_of, node_of
from e2e.upgrade.freeze import CLEAN_HOURS, TENANT, curve_of, grid, report_of
from green_api import names
from green_api.kube import kinds
from green_api.stored.scalers import ScalerMemory
from green_sim.sandbox.cluster import Cluster, kind_of
from green_sim.sandbox.control_plane import SCHEDULER, Program, control_plane, executable
from green_sim.sandbox.manifests import manifest
from green_sim.sandbox.processes import LOOPBACK, free_port, until
from tools.helm import CHART

pytestmark = pytest.mark.slow

FROZEN = Path(__file__).parent / "0.1.0"
FACTS = json.loads((FROZEN / "facts.json").read_text())
OBJECTS = [json.loads(line) for line in (FROZEN / "objects.jsonl").read_text().splitlines()]
OURS = [each for each in OBJECTS if each["apiVersion"] == names.API_VERSION]
WAITING = [each for each in OBJECTS if each["kind"] == "Pod" and planned_start(each)]

# Runs a program with its clock set back, so that the frozen plans and forecasts never grow old.
WITH_CLOCK_SET_BACK = """
import importlib, sys, time
now, seconds = time.time, float(sys.argv.pop(1))
time.time = lambda: now() - seconds
importlib.import_module(sys.argv.pop(1) + ".main").main()
"""


@functools.cache
def seconds_back():
    """From its first use on, the programs' clock runs from the moment of the freeze."""
    return time.time() - FACTS["frozen"]


def back_then(package):
    return [sys.executable, "-c", WITH_CLOCK_SET_BACK, str(seconds_back()), package]


def frozen(kind, name):
    (found,) = (each for each in OBJECTS if (each["kind"], name_of(each)) == (kind, name))
    return found


def key_of(found):
    return f"{found['metadata'].get('namespace', '')}/{name_of(found)}"


def contains(new, old):
    """Whether `new` has all of `old`. It may have gained keys, and its arrays may have grown at the end."""
    if isinstance(old, dict):
        return isinstance(new, dict) and all(key in new and contains(new[key], old[key]) for key in old)
    if isinstance(old, list):
        return isinstance(new, list) and len(new) >= len(old) and all(map(contains, new, old))
    return new == old


async def restore(plane):
    """In one transaction, so that the garbage collector never sees a pod without its owner."""

    def put(found):
        kind = kind_of(found)
        folder = f"{kind.group}/{kind.plural}" if found in OURS else kind.plural.replace("nodes", "minions")
        entry = {"key": f"/registry/{folder}/{key_of(found).lstrip('/')}", "value": json.dumps(found)}
        return {
            "requestPut": {part: base64.b64encode(text.encode()).decode() for part, text in entry.items()}
        }

    async with aiohttp.ClientSession(plane.etcd_url, raise_for_status=True) as etcd:
        await etcd.post("/v3/kv/txn", json={"success": list(map(put, OBJECTS))}, ssl=etcd_tls(plane))


@pytest.fixture(scope="module")
async def restored():
    """Today's CRDs and rights, and no scheduler yet. Gives what the API server and the plugin then show."""
    async with control_plane(api_flags={"allow-privileged": "true"}) as plane:
        await plane.install()
        await create_namespace(cluster := Cluster(plane, None, TENANT))
        await restore(plane)
        served = [await cluster.get(kind_of(each), key_of(each)) for each in OURS]
        yield plane, served, await report_of(plane, back_then("kubectl_green"))


@pytest.fixture(scope="module")
async def upgraded(restored):
    plane, address = restored[0], f"{LOOPBACK}:{free_port()}"
    flags = f"--kubeconfig={await plane.token_kubeconfig(names.NAMESPACE, SCHEDULER)}", f"--listen={address}"
    command = [*back_then("green_scheduler"), *flags]
    scheduler = Program(plane.spawn(SCHEDULER, command), f"http://{address}")
    await scheduler.until_ready()
    return Cluster(plane, scheduler, TENANT)


@pytest.fixture
def cluster(upgraded):
    yield upgraded
    print(log := upgraded.scheduler.process.log())  # pytest shows it beside a failure
    assert not any(word in log for word in ("Traceback", "ERROR", "forbidden"))


async def test_the_crds_prune_nothing(restored):
    _, served, _ = restored
    assert {each["kind"] for each in OURS} >= {
        "CarbonAwareScaler",
        "CarbonPolicy",
        "GridZone",
        "PodCarbon",
        "PowerProfile",
    }
    assert [key_of(old) for new, old in zip(served, OURS, strict=True) if not contains(new, old)] == []


async def test_the_plugin_reports_the_same_totals(restored):
    _, _, report = restored
    assert contains(report["rows"], FACTS["report"]["rows"]), report
    assert contains(report["total"], FACTS["report"]["total"]), report


@pytest.mark.parametrize("name", ["web", "api", "encoder", "render", "training"])
def test_a_scalers_memory_is_read_whole(name):
    stored = frozen("CarbonAwareScaler", name)["status"]["memory"]
    assert contains(
        json.loads(msgspec.json.encode(msgspec.json.decode(stored, type=ScalerMemory))), json.loads(stored)
    )


async def test_a_scaler_adds_to_what_it_had_saved(cluster):
    before = frozen("CarbonAwareScaler", "web")["status"]["savedGrams"]

    after = await cluster.until_object(
        kinds.SCALERS, "web", "to be reviewed", lambda found: found["status"].get("savedGrams") != before
    )

    assert after["status"]["savedGrams"] > before
    assert after["status"]["replicas"] == 2


async def test_the_learned_curve_is_the_same(cluster):
    async def learned():
        curve = await curve_of(cluster, "metal")
        return curve if curve and curve["origin"] == FACTS["curve"]["origin"] == "learned" else None

    curve = await cluster.until("the stored curve", learned)

    assert [curve["idle"], curve["peak"]] == pytest.approx([FACTS["curve"]["idle"], FACTS["curve"]["peak"]])


async def test_plans_hold_and_follow_the_forecast_within_their_old_windows(cluster):
    """The Job's window ends 45 minutes after the clean hours begin, so it needs the stored run time."""

    async def until_all_planned_for(start):
        for old in WAITING:
            pod = await cluster.until_object(
                kinds.PODS,
                name_of(old),
                "to be planned",
                lambda pod: node_of(pod) or planned_start(pod) == start,
            )
            assert not node_of(pod)

    async def all_counted():
        return await cluster.scheduler.metric("green_scheduler_deferred_pods") == len(WAITING) == 3

    await cluster.until("all three pods to wait", all_counted)
    await until_all_planned_for(FACTS["began"] + CLEAN_HOURS * HOUR)

    sooner = grid(FACTS["began"], first_hour=-1, clean_hour=CLEAN_HOURS - 1)
    await cluster.plane.client.patch(kinds.CONFIG_MAPS, f"{TENANT}/grid", sooner)
    await until_all_planned_for(FACTS["began"] + (CLEAN_HOURS - 1) * HOUR)

    assert (await cluster.get(kinds.PODS, "gated"))["spec"]["schedulingGates"] == [GATE]
    for name in map(name_of, WAITING):
        before = frozen("PodCarbon", name)["status"]
        receipt = await cluster.until_object(
            kinds.POD_CARBONS,
            name,
            "to be rewritten",
            lambda found, before=before: found["status"]["plannedStart"] != before["plannedStart"],
        )
        assert receipt["status"]["latestStart"] == before["latestStart"]


async def test_every_resource_is_judged_anew_and_the_zone_keeps_its_history(cluster):
    """An edit makes the scheduler write each status, which would else be the frozen one."""
    for kind in (kinds.GRID_ZONES, kinds.POWER_PROFILES, kinds.CARBON_POLICIES):
        for old in (each for each in OURS if kind_of(each) == kind):
            await cluster.plane.client.patch(kind, key_of(old), {"spec": {"priority": 7}})
            await cluster.until_ready(old)

    hours = (await cluster.get(kinds.GRID_ZONES, "north"))["status"]["historyHours"]
    assert hours == frozen("GridZone", "north")["status"]["historyHours"] == 72


async def test_a_running_pod_keeps_its_pin_and_its_account_and_joins_the_old_totals(cluster):
    def rows_of(report):
        return {row["workload"].rpartition("/")[2]: row for row in report["rows"]}

    async def with_its_end():
        rows = rows_of(await report_of(cluster.plane, back_then("kubectl_green")))
        return rows if rows["pinned"]["pods"] else None

    assert contains(marks_on(await cluster.get(kinds.PODS, "pinned")), marks_on(frozen("Pod", "pinned")))
    await delete_pod(cluster, "pinned")

    # A new leader waits 45 s for the node's agent before it estimates, and this node has none.
    new = await until("the totals to count its end", with_its_end, seconds=120)
    old, receipt = rows_of(FACTS["report"]), await cluster.until_recorded("pinned", "Finished")

    assert receipt["cpus"] == frozen("PodCarbon", "pinned")["status"]["cpus"]
    assert receipt["energyJoules"] >= old["pinned"]["energyJoules"] > 0
    assert new["pinned"]["energyJoules"] == pytest.approx(receipt["energyJoules"], rel=1e-3)
    assert contains(new["report"], old["report"])


@pytest.mark.parametrize(
    ("scaler", "kind", "name", "owners"),
    [
        ("web", kinds.DEPLOYMENTS, "web", {"replicas": 5}),
        ("encoder", kinds.DEPLOYMENTS, "encoder", {"replicas": 4}),
        ("api", kinds.AUTOSCALERS, "api", {"maxReplicas": 9}),
        ("render", kinds.JOBS, "render", {"parallelism": 3, "suspend": False}),
        ("training", kinds.JOBS, "train-a", {"parallelism": 1, "suspend": False}),
    ],
)
async def test_owners_get_their_sizes_back(cluster, scaler, kind, name, owners):
    assert not contains((await cluster.get(kind, name))["spec"], owners)

    await delete_scaler(cluster, scaler)

    assert not marks_on(await until_spec(cluster, kind, name, **owners)).get(names.SCALED)


async def apply_strictly(plane, objects):
    for namespace in {each["metadata"].get("namespace", "default") for each in objects}:
        await plane.kubectl("apply", "--filename=-", stdin=json.dumps(manifest("v1", "Namespace", namespace)))
    strictly = "--server-side", "--force-conflicts", "--validate=strict", "--warnings-as-errors"
    text = yaml.safe_dump_all(objects)
    applied = await plane.kubectl("apply", "--dry-run=server", *strictly, "--filename=-", stdin=text)
    assert len(applied.splitlines()) == len(objects)


async def test_its_examples_apply(restored):
    files = sorted(FROZEN.glob("examples/*.yaml"))
    objects = [each for file in files for each in yaml.safe_load_all(file.read_text())]
    assert len(files) == 26
    await apply_strictly(restored[0], objects)


async def test_its_values_make_a_chart_that_applies(restored):
    values = yaml.safe_load((FROZEN / "values.yaml").read_text())
    monitoring = yaml.safe_load((FROZEN / "examples/monitoring/values.yaml").read_text())

    assert await render(values) == await render()
    await apply_strictly(restored[0], list((await render(values)).values()))
    assert ("ServiceMonitor", "green-scheduler") in await render(monitoring)


def test_its_replay_runs():
    inputs = (
        "--workload=jobs.csv",
        "--grid=grid.csv",
        "--fleet=fleet.yaml",
        "--compare=default,green,scaler.yaml",
    )
    done = subprocess.run(
        [executable("kubectl-green"), "simulate", *inputs],
        cwd=FROZEN / "examples/replay",
        capture_output=True,
    )
    assert not done.returncode, done.stderr


async def test_an_upgrade_that_reuses_its_values_gets_the_new_defaults(tmp_path):
    """`helm upgrade --reuse-values` puts the old chart's values.yaml in place of the new one's."""
    chart = shutil.copytree(CHART, tmp_path / "chart")
    shutil.copy(FROZEN / "values.yaml", chart)

    assert await helm("template", RELEASE, chart) == await helm("template", RELEASE, CHART)


async def test_an_empty_node_affinity_is_still_accepted():
    assert await render({"agent": {"affinity": {"nodeAffinity": None}}}) == await render()
