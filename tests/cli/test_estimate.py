"""The batch half of `estimate`, against an API server that only lists. Expected values are worked by hand.

Every CPU adds 10 W. The grid is at 400 g/kWh, but at 100 from 03:00 to 06:00 UTC.
"""

import base64
import json
import zlib
from pathlib import Path

import msgspec
import pytest
import yaml

from green_api import names
from green_api.errors import SetupError
from green_api.kube.client import Client
from green_api.kube.credentials import Credentials
from green_api.money import Money
from green_api.resources.grid_zone import GridZone
from green_api.times import format_time, parse_time
from green_scheduler.forecast.history import History, Track, ZoneMemory
from green_sim.replay.inputs.workloads import read_grid
from green_sim.sandbox import manifests
from kubectl_green.cluster import Cluster
from kubectl_green.estimate.batch.answer import Answer, Name, Row, Saving, as_json, as_table
from kubectl_green.estimate.batch.inventory import read_batch
from kubectl_green.estimate.batch.query import Query
from kubectl_green.estimate.batch.replay import estimate_batch
from kubectl_green.snapshot import read_with_gaps
from tests.manifests import cron_job as plain_cron_job
from tests.scheduler.grid.provider import HOUR, running_provider

MONDAY = parse_time("2023-01-02")
GLOBAL_KINDS = ("Node", "GridZone", "PowerProfile", "PersistentVolume", "StorageClass", "RuntimeClass")
AN_HOUR = {names.RUNTIME: "1h"}
PROFILE = manifests.power_profile("box", idle_watts=20, peak_watts=100)


def write_grid(path, days=12, scale=1):
    rows = (
        f"{format_time(MONDAY + h * HOUR)},{scale * (100 if 3 <= h % 24 < 6 else 400)}\n"
        for h in range(days * 24)
    )
    path.write_text("time,intensity\n" + "".join(rows))
    return path


def node(name="n1", region="north", architecture="amd64", **spec):
    labels = {manifests.INSTANCE_TYPE: "box", manifests.REGION: region}
    made = manifests.node(name, 8, architecture=architecture, labels=labels) | {"spec": spec}
    return made | {"status": dict.fromkeys(("capacity", "allocatable"), made["status"]["capacity"])}


def cron_job(name, schedule="0 0 * * *", annotations=AN_HOUR, cpus=2, labels=(), job=(), **spec):
    made = plain_cron_job(manifests.pod(name, cpus, annotations, labels), schedule, **spec)
    made["spec"]["jobTemplate"]["spec"].update(job)
    return made


def owned(made, kind, owner):
    reference = {"apiVersion": "batch/v1", "kind": kind, "name": owner, "uid": owner, "controller": True}
    made["metadata"]["ownerReferences"] = [reference]
    return made


def finished_job(name, minutes, day="2024-05-01", annotations=None):
    made, start = manifests.job(manifests.pod(name, 2), annotations=annotations or {}), parse_time(day)
    made["metadata"]["creationTimestamp"] = format_time(start)
    times = {"startTime": format_time(start), "completionTime": format_time(start + minutes * 60)}
    return made | {"status": times | {"succeeded": 1, "conditions": [{"type": "Complete", "status": "True"}]}}


def bound_pod(name, cpus, **spec):
    containers = [{"name": "main", "resources": {"requests": {"cpu": str(cpus)}}}]
    return manifests.pod(name, nodeName="n1", containers=containers, **spec)


def finished_pod(name, cpus):
    made = bound_pod(name, cpus)
    ended = {"name": "main", "state": {"terminated": {"finishedAt": "2024-05-01T01:00:00Z"}}}
    status = {"phase": "Succeeded", "startTime": "2024-05-01T00:00:00Z", "containerStatuses": [ended]}
    return made | {"status": status}


@pytest.fixture
async def ask(tmp_path):
    async def ask(*objects, forbidden=(), table=False, **question):
        for kind in {each["kind"] for each in objects}:
            items = [each for each in objects if each["kind"] == kind]
            for metadata in (each["metadata"] for each in items):
                metadata.setdefault("creationTimestamp", "2024-05-01T00:00:00Z")
                is_global = kind in GLOBAL_KINDS
                metadata |= {"uid": metadata["name"]} | ({} if is_global else {"namespace": "batch"})
            server.serve(f"/{kind.lower()}e?s", {"metadata": {}, "items": items})
        for version in {each["apiVersion"] for each in objects} - {names.API_VERSION}:
            plurals = {each["kind"].lower() + "s" for each in objects if each["apiVersion"] == version}
            server.serve(f"/apis/{version}", {"resources": [{"name": each} for each in plurals]})
        for plural in forbidden:
            server.serve(f"/{plural}", status=403)
        question.setdefault("grids", [write_grid(tmp_path / "grid.csv")])
        query = Query(**question)
        async with Client(Credentials(str(kubeconfig)), "test") as client:
            snapshot = await read_with_gaps(Cluster(client), query.namespace)
            answer = estimate_batch(await read_batch(snapshot, query))
        answer.notes.extend(snapshot.notes)
        assert {request.method for request in server.requests} == {"GET"}
        return as_table(answer) if table else json.loads(json.dumps(as_json(answer)))

    async with running_provider() as server:
        server.serve("", {"metadata": {}, "items": []})
        server.serve("/v1([a-z]+[0-9])?", status=404)
        ours = [{"name": name} for name in ("gridzones", "powerprofiles", "carbonpolicies")]
        server.serve(f"/{names.API_VERSION}$", {"resources": ours})
        server.serve("/configmaps/[^/]+", status=404)
        config = {
            "clusters": [{"name": "c", "cluster": {"server": server.url}}],
            "contexts": [{"name": "c", "context": {"cluster": "c"}}],
            "current-context": "c",
        }
        (kubeconfig := tmp_path / "kubeconfig").write_text(json.dumps(config))
        yield ask


def by_name(answer):
    return {each["name"]: each for each in answer["workloads"]}


def kg(grams):
    return pytest.approx(grams / 1000, rel=0.01)


async def test_a_nightly_job_moves_to_the_clean_hours_and_is_scaled_to_a_year(ask):
    answer = await ask(node(), PROFILE, cron_job("small", cpus=1), cron_job("large"))

    large, small = answer["workloads"]
    # 20 Wh a night: 8 g at midnight, and 2 g between three and six.
    assert (large["name"], large["runsPerYear"], large["runtimeFrom"]) == ("large", 365, "annotation")
    assert (large["defaultKgPerYear"], large["savedKgPerYear"]) == (kg(365 * 8), kg(365 * 6))
    assert 3 * HOUR <= large["meanDelaySeconds"] <= large["longestDelaySeconds"] <= 5 * HOUR
    assert large["annotationsToAdd"] == {names.MAX_DELAY: "auto"}
    assert (small["savedKgPerYear"], answer["total"]["savedKgPerYear"]) == (kg(365 * 3), kg(365 * 9))
    assert "only 9 days" in " ".join(answer["notes"])


async def test_work_that_kueue_queues_counts_unless_it_runs_in_another_cluster(ask):
    queue = {"labels": {"kueue.x-k8s.io/queue-name": "main"}}
    nightly = cron_job("nightly", job={"activeDeadlineSeconds": 3700})
    nightly["spec"]["jobTemplate"]["metadata"] = queue
    waiting, sent = (
        manifests.job(manifests.pod(name, 2), annotations=AN_HOUR) for name in ("waiting", "sent")
    )
    for each in waiting, sent:
        each["metadata"] |= queue
        each["spec"]["suspend"] = True
    sent["spec"]["managedBy"] = "kueue.x-k8s.io/multikueue"

    answer = await ask(node(), PROFILE, nightly, waiting, sent)

    assert set(by_name(answer)) == {"nightly", "waiting"}
    assert "Work that Kueue queues waits only in a namespace with the label" in " ".join(answer["notes"])
    assert by_name(answer)["nightly"]["savedKgPerYear"] == kg(365 * 6)


async def test_a_year_of_runs_is_sampled_and_comes_to_the_same(ask, tmp_path):
    work = cron_job("nightly"), cron_job("twice", "0 1,13 * * *", cpus=1)
    grids = [write_grid(tmp_path / "year.csv", days=372)]

    found = by_name(await ask(node(), PROFILE, *work, grids=grids))

    assert (found["nightly"]["defaultKgPerYear"], found["nightly"]["savedKgPerYear"]) == (kg(2920), kg(2190))
    # Only the run at one o'clock can reach the clean hours.
    assert (found["twice"]["defaultKgPerYear"], found["twice"]["savedKgPerYear"]) == (kg(2920), kg(1095))
    assert {each["basis"] for each in found.values()} == {"sample"}


async def test_work_beyond_the_sample_is_modelled_and_not_refused(ask):
    work = [cron_job(f"c{number}", cpus=0.01 * (1 + number % 2)) for number in range(120)]

    answer = await ask(node(), PROFILE, *work)

    assert answer["total"]["savedKgPerYear"] == kg(365 * 3 * 1.8)
    assert {each["basis"] for each in answer["workloads"]} == {"sample", "model"}


async def test_the_table_has_the_total_the_label_and_what_to_do(ask):
    objects = node(architecture="arm64"), PROFILE, cron_job("report"), cron_job("paused", suspend=True)

    text = await ask(*objects, table=True, max_delay="6h")

    assert text.startswith("Simulated: green would save 2.19 kg")
    assert ["TOTAL", "2.92", "2.19", "75.0"] in map(str.split, text.splitlines())
    assert "kubectl -n batch annotate cronjob/report green-scheduler.io/max-delay=6h" in text
    assert "schedulerName: green" in text
    assert "Suspended CronJobs and Jobs, which are left out: 1." in text


async def test_the_scheduler_s_own_rules_say_who_waits(ask):
    service = manifests.manifest("v1", "Service", "web", spec={"selector": {"app": "web"}})
    answer = await ask(
        *(node(), PROFILE, service),
        cron_job("served", labels={"app": "web"}),
        cron_job("urgent", annotations={names.LATENCY_SENSITIVE: "true"}),
        cron_job("minutely", "* * * * *"),
        cron_job("typo", annotations={names.RUNTIME: "long"}),
        cron_job("never", "0 0 30 2 *"),
        cron_job("huge", cpus=9),
        cron_job("killed", job={"activeDeadlineSeconds": 7200}),
        cron_job("own", annotations=AN_HOUR | {names.MAX_DELAY: "3h"}),
        finished_job("migrate", 5, annotations={"helm.sh/hook": "pre-install"}),
    )

    found = by_name(answer)
    assert {name: each["reason"][:42] for name, each in found.items() if not each["replayed"]} == {
        "served": "it is behind the Service web",
        "urgent": "it is latency-sensitive",
        "minutely": "its CronJob's next run allows no more wait",
        "typo": "green-scheduler.io/runtime: 'long' on the ",
        "never": "its CronJob's schedule could not be read",
        "huge": "it fits in the free room of no present nod",
        "migrate": "it is a Helm hook",
    }
    assert found["minutely"]["runsPerYear"] == 365 * 24 * 60
    assert found["killed"]["delayLimitedBy"] == "its Job's activeDeadlineSeconds"
    assert found["killed"]["savedKgPerYear"] == kg(0)  # it may wait 42 minutes
    assert (found["own"]["longestDelaySeconds"], found["own"]["annotationsToAdd"]) == (
        pytest.approx(3 * HOUR, abs=5),
        {},
    )


async def test_past_jobs_give_the_run_time_and_nothing_is_counted_twice(ask):
    past = [
        owned(finished_job(f"etl-{n}", m, f"2024-05-0{n}"), "CronJob", "etl")
        for n, m in enumerate((10, 30, 90), 1)
    ]
    others = (
        finished_job("once", 60),
        owned(finished_pod("once-x", 2), "Job", "once"),
        finished_pod("bare", 1),
    )

    found = by_name(
        await ask(node(), PROFILE, cron_job("etl"), cron_job("new", annotations={}), *past, *others)
    )

    assert {
        name: (each["runsPerYear"], each["runtimeSeconds"], each["runtimeFrom"])
        for name, each in found.items()
    } == {
        "etl": (365, 1800, "past runs"),
        "new": (365, 3600, "default"),
        "once": (1, 3600, "past runs"),
        "bare": (1, 3600, "past runs"),
    }
    # A Job may wait four hours, and a bare pod one, which does not reach the clean hours.
    assert [found[name]["savedKgPerYear"] for name in ("etl", "once", "bare")] == [kg(365 * 3), kg(6), kg(0)]


async def test_the_fleet_has_the_room_that_servers_leave_and_wide_jobs_take_turns(ask, tmp_path):
    tainted = node("master", taints=[{"key": "control-plane", "effect": "NoSchedule"}])
    nodes = node(), tainted, node("drained", unschedulable=True)
    pods = bound_pod("server", 3.5, restartPolicy="Always"), bound_pod("passing", 2)
    wide = cron_job("wide", job={"parallelism": 4})

    answer = await ask(*nodes, PROFILE, *pods, wide, fleet_out=tmp_path / "f", workload_out=tmp_path / "w")

    kept, profile = yaml.safe_load_all((tmp_path / "f").read_text())
    assert (kept["status"]["allocatable"]["cpu"], profile["spec"]["peakWatts"]) == ("4500m", 100)
    assert "Left out: 1 tainted, 1 cordoned." in " ".join(answer["notes"])
    assert (tmp_path / "w").read_text().splitlines()[
        1
    ] == "cronjob/wide,2023-01-05T00:00:00Z,7200,2,0,0,2,batch,28800,"
    assert answer["total"]["savedKgPerYear"] == kg(365 * 24)


async def test_a_run_that_waiting_makes_late_is_counted(ask):
    """The long one takes the whole node from three to six, since it cannot know of the short one."""
    long = cron_job("long", "0 0 * * *", {names.RUNTIME: "3h", names.MAX_DELAY: "4h"}, cpus=8)
    short = cron_job("short", "0 4 * * *", {names.RUNTIME: "10m", names.MAX_DELAY: "10m"}, cpus=8)

    found = by_name(await ask(node(), PROFILE, long, short))

    assert (found["long"]["lateRunsPerYear"], found["short"]["lateRunsPerYear"]) == (0, 365)


async def test_each_region_can_have_its_own_grid(ask, tmp_path):
    grids = [f"north={write_grid(tmp_path / 'n.csv')}", f"south={write_grid(tmp_path / 's.csv', scale=2)}"]
    objects = node(), node("n2", "south"), node("n3", "west"), PROFILE, cron_job("report")

    answer = await ask(*objects, grids=list(map(Path, grids)))

    assert answer["total"]["defaultKgPerYear"] - answer["total"]["savedKgPerYear"] == kg(365 * 2)
    assert "1 without grid data" in " ".join(answer["notes"])


SOUTH = [{"key": manifests.REGION, "operator": "In", "values": ["south"]}]
IN_THE_SOUTH = {"nodeSelectorTerms": [{"matchExpressions": SOUTH}]}
REQUIRED = "requiredDuringSchedulingIgnoredDuringExecution"
BESIDE_THE_DATABASE = [{"topologyKey": manifests.REGION, "labelSelector": {"matchLabels": {"app": "db"}}}]
ONE_DISK = {"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "1Gi"}}}
TIES_TO_THE_SOUTH = {
    "selector": {"nodeSelector": {manifests.REGION: "south"}},
    "node affinity": {"affinity": {"nodeAffinity": {REQUIRED: IN_THE_SOUTH}}},
    "pod affinity": {"affinity": {"podAffinity": {REQUIRED: BESIDE_THE_DATABASE}}},
    "volume": {"volumes": [{"name": "data", "persistentVolumeClaim": {"claimName": "data"}}]},
    "ephemeral volume": {
        "volumes": [{"name": "a", "ephemeral": {"volumeClaimTemplate": {"spec": ONE_DISK}}}]
    },
    "runtime class": {"runtimeClassName": "southern"},
    "runtime class's overhead": {"runtimeClassName": "accelerated"},
    "device": {"overhead": {"example.com/fpga": "1"}},
}


def tied(name, **pod_spec):
    made = cron_job(name)
    made["spec"]["jobTemplate"]["spec"]["template"]["spec"].update(pod_spec)
    return made


def runtime_class(name, **fields):
    return manifests.manifest("node.k8s.io/v1", "RuntimeClass", name, handler="runc", **fields)


def two_regions(**north):
    """The south has a database, a volume, the only storage class and the only FPGA."""
    south, database = node("n2", "south"), bound_pod("db", 1, restartPolicy="Always")
    south["status"]["capacity"]["example.com/fpga"] = "1"
    database["spec"]["nodeName"], database["metadata"]["labels"] = "n2", {"app": "db"}
    bound = {"annotations": {"pv.kubernetes.io/bind-completed": "yes"}}
    default = {"annotations": {"storageclass.kubernetes.io/is-default-class": "true"}}
    topology = [{"matchLabelExpressions": [{"key": manifests.REGION, "values": ["south"]}]}]
    storage = (
        manifests.manifest(
            "v1", "PersistentVolume", "disk", spec={"nodeAffinity": {"required": IN_THE_SOUTH}}
        ),
        manifests.manifest("v1", "PersistentVolumeClaim", "data", bound, spec={"volumeName": "disk"}),
        manifests.manifest(
            "v1", "StorageClass", "ssd", default, provisioner="csi", allowedTopologies=topology
        ),
    )
    runtimes = (
        runtime_class("southern", scheduling={"nodeSelector": {manifests.REGION: "south"}}),
        runtime_class("accelerated", overhead={"podFixed": {"example.com/fpga": "1"}}),
        runtime_class("tolerant", scheduling={"tolerations": [{"key": "dedicated", "operator": "Exists"}]}),
    )
    return node(**north), south, database, PROFILE, *storage, *runtimes


@pytest.fixture
def dirty_south(tmp_path):
    north, south = write_grid(tmp_path / "n.csv", days=5), write_grid(tmp_path / "s.csv", days=5, scale=2)
    return [Path(f"north={north}"), Path(f"south={south}")]


def grams_a_night(workload):
    default, saved = (workload[key] * 1000 / 365 for key in ("defaultKgPerYear", "savedKgPerYear"))
    return round(default, 1), round(default - saved, 1)


@pytest.mark.parametrize("tie", TIES_TO_THE_SOUTH)
async def test_work_that_is_tied_to_a_dirty_zone_is_replayed_only_there(ask, dirty_south, tie):
    work = tied("tied", **TIES_TO_THE_SOUTH[tie]), cron_job("free")

    found = by_name(await ask(*two_regions(), *work, grids=dirty_south))

    # 20 Wh in the south: 16 g at midnight, and 4 g between three and six. The north has half of that.
    assert grams_a_night(found["tied"]) == (16, 4)
    assert grams_a_night(found["free"])[1] == 2


@pytest.mark.parametrize(
    "spec", [{"tolerations": [{"operator": "Exists"}]}, {"runtimeClassName": "tolerant"}]
)
async def test_one_workload_s_toleration_opens_a_node_to_no_other(ask, dirty_south, tmp_path, spec):
    cluster = two_regions(taints=[{"key": "dedicated", "effect": "NoSchedule"}])
    work = tied("invited", **spec), cron_job("other")

    found = by_name(await ask(*cluster, *work, grids=dirty_south, workload_out=tmp_path / "w"))

    assert (grams_a_night(found["other"]), grams_a_night(found["invited"])[1]) == ((16, 4), 2)
    assert "green-scheduler.io/node-group in (1)" in (tmp_path / "w").read_text()


async def test_work_whose_place_is_impossible_or_unknown_is_not_replayed(ask, dirty_south):
    work = (
        tied("lost", nodeSelector={"pool": "gone"}),
        tied("western", nodeSelector={manifests.REGION: "west"}),
        tied("placed", nodeName="n2"),
        tied("stored", **TIES_TO_THE_SOUTH["volume"]),
    )
    cluster = *two_regions(), node("n3", "west")

    answer = await ask(*cluster, *work, grids=dirty_south, forbidden=["persistentvolumes"])

    reasons = {name: each["reason"] for name, each in by_name(answer).items()}
    assert "3 node(s) didn't match Pod's node affinity/selector" in reasons["lost"]
    assert "have no grid data" in reasons["western"]
    assert "nodeName" in reasons["placed"]
    assert 'persistentvolume "disk" not found' in reasons["stored"]
    assert "You may not list persistentvolumes" in " ".join(answer["notes"])


async def test_without_the_nodes_tied_work_is_put_in_no_zone(ask, dirty_south):
    work = tied("tied", **TIES_TO_THE_SOUTH["selector"]), cron_job("free")
    found = by_name(await ask(*work, grids=dirty_south, forbidden=["nodes"]))
    assert (found["tied"]["replayed"], found["free"]["replayed"]) == (False, True)
    assert "its zone is unknown" in found["tied"]["reason"]


def in_region(region, **fields):
    return node(region=region, **fields), PROFILE, cron_job("report")


async def test_without_grid_data_the_carbon_is_yearly_and_the_saving_is_marked_as_typical(ask):
    zone = manifests.grid_zone(
        "north", {"neso": {"url": "http://127.0.0.1:9"}}, averageGramsPerKwh=250, pue=1.2
    )

    answer = await ask(*in_region("north"), zone, grids=[])
    text = await ask(*in_region("north"), zone, grids=[], table=True)

    [report] = answer["workloads"]
    # It runs for an hour and may wait eight, which saves 13.5% on the median grid of docs/methods/savings.md.
    assert (report["defaultKgPerYear"], report["savedKgPerYear"]) == (kg(365 * 6), kg(365 * 6 * 0.135))
    assert (report["basis"], report["replayed"], report["meanDelaySeconds"]) == ("typical", False, None)
    assert answer["total"]["typical"]
    assert text.startswith("On a typical grid (~)")
    assert "--source energy-charts:COUNTRY" in " ".join(text.split())


async def test_a_node_in_no_known_region_counts_at_the_world_s_average(ask):
    answer = await ask(*in_region("nowhere"), grids=[])
    assert answer["total"]["defaultKgPerYear"] == kg(365 * 0.02 * 481)
    assert "stand-in: world average" in " ".join(answer["notes"])


async def test_a_fixed_intensity_saves_nothing_and_says_so(ask):
    objects = *in_region("north"), manifests.grid_zone("north", manifests.fixed(300))

    total = (await ask(*objects, grids=[]))["total"]

    assert (total["defaultKgPerYear"], total["savedKgPerYear"], total["typical"]) == (kg(365 * 6), 0, False)
    assert (await ask(*objects, grids=[], table=True)).startswith(
        "Waiting saves nothing, since the intensity"
    )


NIGHT = {"days": ["Mon-Sun"], "start": "02:00", "end": "07:00", "timeZone": "UTC", "perKwh": 0.1}
TIME_OF_USE = {"currency": "EUR", "timeOfUse": {"perKwh": 0.3, "windows": [NIGHT]}}


@pytest.mark.parametrize(
    ("price", "days", "saved"),
    [
        (TIME_OF_USE, 12, 365 * 0.02 * 1.5 * 0.2),
        (TIME_OF_USE, 372, 365 * 0.02 * 1.5 * 0.2),
        (TIME_OF_USE, 0, None),  # Nobody can tell when it would start.
        ({"currency": "EUR", "fixed": {"perKwh": 0.3}}, 12, 0),
        ({"currency": "EUR", "fixed": {"perKwh": 0.3}}, 0, 0),
        ({"currency": "EUR", "configMap": {"name": "missing"}}, 12, None),
        (None, 12, None),
    ],
)
async def test_waiting_saves_money_where_the_price_varies(ask, tmp_path, price, days, saved):
    zone = manifests.grid_zone("north", {"configMap": {"name": "grid"}}, pue=1.5, price=price)
    grids = [write_grid(tmp_path / "own.csv", days)] if days else []

    total = (await ask(*in_region("north"), zone, grids=grids))["total"]

    expected = (None, None) if saved is None else (pytest.approx(saved, abs=0.01), "EUR")
    assert (total["savedCostPerYear"], total["currency"]) == expected


def with_autoscaler(sign):
    made = node()
    if sign == "Karpenter":
        made["metadata"]["labels"]["karpenter.sh/nodepool"] = "default"
    pod = bound_pod("autoscaler", 0, restartPolicy="Always")
    pod["spec"]["containers"][0]["image"] = "example.com/cluster-autoscaler:v1.34.0"
    return [made, pod] if sign == "Cluster Autoscaler" else [made]


@pytest.mark.parametrize("sign", ["Karpenter", "Cluster Autoscaler", None])
async def test_work_that_an_autoscaler_would_make_room_for_counts(ask, sign):
    work = (
        cron_job("crowded"),
        cron_job("huge", cpus=20),
        tied("scaled-to-zero", nodeSelector={"pool": "batch"}),
        tied("pinned", nodeSelector={"kubernetes.io/hostname": "gone"}),
    )
    full = bound_pod("server", 8, restartPolicy="Always")

    found = by_name(await ask(*with_autoscaler(sign), full, PROFILE, *work))

    saved = {name: each["savedKgPerYear"] for name, each in found.items() if each["replayed"]}
    assert saved == ({"crowded": kg(2190), "huge": kg(21_900), "scaled-to-zero": kg(2190)} if sign else {})


@pytest.mark.parametrize("sign", ["Karpenter", "Cluster Autoscaler"])
@pytest.mark.parametrize(("workloads", "pods"), [(6, 1), (1, 6), (3, 4)])
async def test_an_autoscaler_adds_a_node_for_each_pod_that_would_queue(ask, sign, workloads, pods):
    work = [cron_job(f"c{number}", cpus=8, job={"parallelism": pods}) for number in range(workloads)]

    answer = await ask(*with_autoscaler(sign), PROFILE, *work)

    # A pod takes a whole node, and 80 Wh a night: 32 g at midnight, and 8 g between three and six.
    assert [
        (each["defaultKgPerYear"], each["savedKgPerYear"], each["lateRunsPerYear"], each["basis"])
        for each in answer["workloads"]
    ] == [(kg(365 * 32 * pods), kg(365 * 24 * pods), 0, "replay")] * workloads
    assert "finds no room" not in await ask(*with_autoscaler(sign), PROFILE, *work, table=True)


async def test_an_autoscaler_adds_no_node_while_a_present_one_has_room(ask, dirty_south):
    """The new node would be like the larger one, in the north."""
    north, south = node(), node("n2", "south")
    north["status"]["capacity"]["memory"], north["status"]["capacity"]["cpu"] = "1Ti", "8001m"
    north["metadata"]["labels"]["karpenter.sh/nodepool"] = "default"
    work = cron_job("wide", annotations={names.RUNTIME: "3h"}, cpus=8, job={"parallelism": 3})

    answer = await ask(north, south, PROFILE, work, grids=dirty_south)

    # 240 Wh a pod. Two are in the north, at 400 or 100 g/kWh, and one in the south, at twice that.
    assert grams_a_night(answer["workloads"][0]) == pytest.approx((4 * 96, 4 * 24), rel=0.01)


async def test_an_autoscaler_adds_gpu_nodes_too(ask):
    [made] = with_autoscaler("Karpenter")
    made["status"]["capacity"]["nvidia.com/gpu"] = "1"
    profile = manifests.power_profile("box", 20, 100, gpuIdleWatts=50, gpuPeakWatts=230)
    work = [cron_job(f"c{number}", job={"parallelism": 2}) for number in range(3)]
    for each in work:
        [container] = each["spec"]["jobTemplate"]["spec"]["template"]["spec"]["containers"]
        container["resources"] = {"requests": {"cpu": "2", "nvidia.com/gpu": "1"}}

    answer = await ask(made, profile, *work)

    # Six pods of 20 + 180 W, for an hour at 100 g/kWh in place of 400.
    assert answer["total"]["savedKgPerYear"] == kg(365 * 6 * 60)


async def test_no_autoscaler_helps_work_that_is_pinned_to_its_node(ask):
    work = cron_job("wide", cpus=8, job={"parallelism": 6})
    work["spec"]["jobTemplate"]["spec"]["template"]["spec"]["nodeSelector"] = {"kubernetes.io/hostname": "n1"}

    [wide] = (await ask(*with_autoscaler("Karpenter"), PROFILE, work))["workloads"]

    # Its pods take turns from midnight to six, which has all three clean hours already.
    assert (wide["defaultKgPerYear"], wide["savedKgPerYear"]) == (kg(365 * 3 * (32 + 8)), 0)


@pytest.mark.parametrize("cpus", [8, 7.3, 5.1])
async def test_work_that_only_swaps_its_turns_saves_exactly_nothing(ask, cpus):
    """With no autoscaler the six fill the hours from midnight to six, in whichever order."""
    waiting = AN_HOUR | {names.MAX_DELAY: "5h"}
    objects = node(), PROFILE, *(cron_job(f"c{n}", annotations=waiting, cpus=cpus) for n in range(6))

    assert repr((await ask(*objects))["total"]["savedKgPerYear"]) == "0.0"
    assert "would save 0 kg" in await ask(*objects, table=True)


def test_savings_that_cancel_leave_no_rounding_noise():
    savings = [Saving(100, each, 1, 1, 0, saved_cost=Money({"EUR": each})) for each in (0.3, -0.1, -0.2)]
    rows = [Row(Name("batch", "Job", "a"), 1, 60, "default", False, "", each) for each in savings]

    total = as_json(answer := Answer(rows, "auto", 0, []))["total"]

    assert (repr(total["savedKgPerYear"]), repr(total["savedCostPerYear"])) == ("0.0", "0.0")
    assert "would save 0 kg CO2e a year" in as_table(answer)


async def test_work_that_has_run_before_evidently_finds_room(ask):
    past = owned(finished_job("etl-1", 60), "CronJob", "etl")
    answer = await ask(node(), PROFILE, tied("etl", nodeSelector={"pool": "batch"}), past)
    assert (answer["total"]["savedKgPerYear"], answer["workloads"][0]["needsNewNode"]) == (kg(2190), True)


async def test_a_server_s_anti_affinity_keeps_batch_work_out_of_its_region(ask, dirty_south):
    term = {"topologyKey": manifests.REGION, "labelSelector": {"matchLabels": {"app": "noisy"}}}
    server = bound_pod("server", 1, restartPolicy="Always", affinity={"podAntiAffinity": {REQUIRED: [term]}})

    answer = await ask(*two_regions(), server, cron_job("noisy", labels={"app": "noisy"}), grids=dirty_south)

    assert grams_a_night(answer["workloads"][0]) == (16, 4)


async def test_a_grid_zone_gives_its_stored_history_and_its_pue(ask, tmp_path):
    zone = manifests.grid_zone("north", {"neso": {"url": "http://127.0.0.1:9"}}, pue=1.5)
    history = History(Track(read_grid(write_grid(tmp_path / "past.csv")).intensity))
    memory = ZoneMemory(GridZone.model_validate(zone).spec.source.meaning, history)
    packed = base64.b64encode(zlib.compress(msgspec.msgpack.encode(memory.to_stored()))).decode()
    stored = manifests.manifest(
        "v1", "ConfigMap", "green-history-north", data={"version": "1"}, binaryData={"packed": packed}
    )

    answer = await ask(node(), PROFILE, zone, stored, cron_job("report"), grids=[], fleet_out=tmp_path / "f")

    assert answer["total"]["savedKgPerYear"] == kg(365 * 6 * 1.5)
    assert "NESO's Carbon Intensity API, under CC BY 4.0" in " ".join(answer["notes"])
    assert "127.0.0.1" not in (tmp_path / "f").read_text()


async def test_what_may_not_be_read_is_said_and_passed_over(ask):
    answer = await ask(cron_job("report"), forbidden=("nodes", "services", "deployments", "daemonsets"))

    assert answer["total"]["savedKgPerYear"] == kg(365 * 6)
    assert [note.partition(", so")[0] for note in answer["notes"][-3:]] == [
        f"You may not list {what}" for what in ("nodes", "services", "deployments, daemonsets")
    ]


async def test_an_empty_cluster_needs_no_grid(ask):
    assert (await ask(grids=[], table=True)).startswith("Found no CronJob, Job or finished pod")


@pytest.mark.parametrize(
    ("question", "complaint"),
    [
        ({"forbidden": ("nodes", "pods", "jobs", "cronjobs")}, "pass -n NAMESPACE"),
        ({"max_delay": "8"}, "is not auto or a duration"),
        ({"grids": [], "source": "sun"}, "is not like neso"),
    ],
)
async def test_errors_say_what_to_do(ask, question, complaint):
    with pytest.raises(SetupError, match=complaint):
        await ask(node(), cron_job("report"), **question)


async def test_two_days_of_grid_data_are_too_few(ask, tmp_path):
    with pytest.raises(SetupError, match=r"covers 2\.0 days"):
        await ask(node(), cron_job("report"), grids=[write_grid(tmp_path / "short.csv", days=2)])


@pytest.mark.parametrize("flag", ["workload_out", "fleet_out"])
async def test_an_output_never_overwrites_the_grid_data(ask, tmp_path, flag):
    with pytest.raises(SetupError, match="it is one of the inputs"):
        await ask(node(), cron_job("report"), **{flag: tmp_path / "grid.csv"})
    assert (tmp_path / "grid.csv").read_text().startswith("time,intensity")


async def test_auto_in_capitals_gets_the_same_advice(ask):
    answer = await ask(node(), cron_job("minutely", "* * * * *"), max_delay="Auto")
    assert "Try --max-delay 30m" in " ".join(answer["notes"])


async def test_the_two_outputs_need_a_file_each(ask, tmp_path):
    with pytest.raises(SetupError, match="two results would go there"):
        await ask(node(), cron_job("report"), workload_out=tmp_path / "out", fleet_out=tmp_path / "out")
