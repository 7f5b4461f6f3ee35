"""Sleep and `wake`, with the real Deployment, StatefulSet, CronJob and HPA controllers."""

import json
import time
from datetime import UTC, datetime

import pytest

from e2e.deferral_steps import HOUR, add_running_node
from e2e.metrics_api import metrics_api
from e2e.plugin_steps import as_admin, drawn, green, tenant_kubeconfig
from e2e.release_steps import bring_back_the_scheduler, green_release
from e2e.scaling_steps import (
    delete_scaler,
    marks_on,
    patch_spec,
    replicated,
    until_running,
    until_spec,
    until_status,
)
from e2e.steps import name_of
from e2e.test_scaling_limits import definition, installed
from green_api import names
from green_api.kube import kinds
from green_api.times import format_time, parse_time
from green_sim.sandbox.cluster import condition
from green_sim.sandbox.control_plane import KubectlError
from green_sim.sandbox.manifests import job, manifest, pod
from kubectl_green import status
from kubectl_green.doctor import diagnosis

PAUSED_REPLICAS = "autoscaling.keda.sh/paused-replicas"
SCALER = "night"


@pytest.fixture(autouse=True)
async def back_to_work(cluster):
    yield
    await bring_back_the_scheduler(cluster)


def window(start, end):
    """From and until so many seconds from now, every day."""
    times = (f"{datetime.fromtimestamp(time.time() + ahead, UTC):%H:%M:%S}" for ahead in (start, end))
    return dict(zip(("start", "end"), times, strict=True))


def sleeper(*awake, **fields):
    spec = {"sleep": {"awake": awake or [window(6 * HOUR, 7 * HOUR)]}, **fields}
    return manifest(names.API_VERSION, "CarbonAwareScaler", SCALER, spec=spec)


def cron_job(name, schedule="0 0 1 1 *", **spec):
    spec |= {"schedule": schedule, "jobTemplate": {"spec": job(pod(name, 0.1))["spec"]}}
    return manifest("batch/v1", "CronJob", name, spec=spec)


async def kubectl(cluster, *words, given=None):
    return await cluster.plane.kubectl(*words, "-n", cluster.namespace, stdin=json.dumps(given))


async def until_asleep(cluster, count):
    def has_count(found):
        return found.get("status", {}).get("sleep", {}).get("asleep") == count

    return (await cluster.until_object(kinds.SCALERS, SCALER, f"to hold {count}", has_count))["status"]


async def until_told(cluster, *reasons):
    async def are_told():
        events = await cluster.all(kinds.EVENTS)
        return set(reasons) <= {each["reason"] for each in events if each["regarding"]["name"] == SCALER}

    await cluster.until(f"the events {reasons}", are_told)


@pytest.mark.parametrize(
    ("bad", "complaint"),
    [
        (sleeper({"days": ["Funday"]}), r"awake\[0\].days\[0\]"),
        (sleeper({"start": "8am"}), r"awake\[0\].start"),
        (sleeper({"timeZone": "Europe/Berln"}), "Europe/Berln.*timeZone must be a name such as"),
        (sleeper(sleep={}), "awake: Required"),
        (sleeper(sleep={"awake": []}), "at least 1"),
        (sleeper(scaleTargetRef={"name": "web"}), "nor does sleep"),
        (sleeper(minReplicas=1), "takes no minReplicas"),
        (sleeper(pool={"gpus": 1}), "exactly one of"),
    ],
)
async def test_bad_hours_are_refused_at_apply(cluster, bad, complaint):
    with pytest.raises(KubectlError, match=complaint):
        await kubectl(cluster, "apply", "--filename=-", given=bad)


async def test_a_namespace_sleeps_is_woken_and_sleeps_again(cluster):
    await add_running_node(cluster)
    doomed = replicated("scratch", 1, "StatefulSet")
    doomed["spec"]["persistentVolumeClaimRetentionPolicy"] = {"whenScaled": "Delete"}
    nightly = cron_job("nightly", f"0 {datetime.now(UTC).hour - 1 if datetime.now(UTC).hour else 23} * * *")
    nightly["spec"]["startingDeadlineSeconds"] = 60
    await cluster.create(replicated("web", 2), replicated("db", 1, "StatefulSet"), replicated("off", 0))
    await cluster.create(doomed, nightly, cron_job("held", suspend=True))
    await until_running(cluster, 4, "app")
    scaler = sleeper(window(6 * HOUR, 7 * HOUR) | {"days": ["weekdays", "Saturday - sun"], "timeZone": "UTC"})
    await kubectl(cluster, "apply", "--filename=-", given=scaler)

    said = await until_asleep(cluster, 3)
    await until_running(cluster, 1, "app")
    assert (await cluster.get(kinds.CRON_JOBS, "nightly"))["spec"]["suspend"]
    assert parse_time(said["nextChange"]) == pytest.approx(time.time() + 6 * HOUR, abs=120)
    row = (await kubectl(cluster, "get", "carbonawarescalers")).splitlines()[1]
    assert row.split()[:5] == [SCALER, "1", said["nextChange"], "Asleep", "True"]
    assert await cluster.scheduler.metric("green_scheduler_scaler_asleep_workloads", scaler=SCALER) == 3
    admin = as_admin(cluster.plane)
    assert "Asleep" in drawn(status.draw, await status.gather(admin, cluster.namespace))
    findings = (await diagnosis.examine(admin, cluster.namespace)).findings
    scratch, never = (each.message for each in findings if (each.check, each.level) == ("Scalers", "warning"))
    assert "would delete its volumes" in scratch
    assert "CronJob nightly never runs" in never

    woken = await green(cluster.plane, "wake", "-n", cluster.namespace)
    assert woken.status == 0
    assert "(in 2h). Woke 3 workloads." in woken.out
    await until_running(cluster, 4, "app")
    await kubectl(cluster, "replace", "--filename=-", given=scaler)  # The bluntest of syncs.
    assert not marks_on(await cluster.get(kinds.SCALERS, SCALER))
    await patch_spec(cluster, kinds.SCALERS, SCALER, hysteresisPercent=1)
    await until_status(cluster, SCALER, reason="Woken", replicas=4)
    assert not marks_on(await until_spec(cluster, kinds.CRON_JOBS, "nightly", suspend=False))
    await until_spec(cluster, kinds.CRON_JOBS, "held", suspend=True)

    await kubectl(cluster, "annotate", "carbonawarescaler", SCALER, f"{names.WOKEN_UNTIL}={in_seconds(1)}")
    await until_asleep(cluster, 3)
    await until_told(cluster, "Asleep", "Woken", "DeletesVolumes", "NeverRuns")


def is_paused(scaler):
    return condition(scaler, "Ready")["reason"] == "SchedulerPaused"


def in_seconds(seconds):
    return format_time(time.time() + seconds)


@pytest.mark.slow
async def test_wake_says_what_it_does_and_why_it_cannot(cluster):
    async def wake(*flags, **options):
        return await green(cluster.plane, "wake", "-n", cluster.namespace, *flags, **options)

    assert f"no CarbonAwareScaler puts {cluster.namespace} to sleep" in (await wake()).errors
    assert "expected a duration" in (await wake("--for", "2")).errors
    assert "at most 31d" in (await wake("--for", "32d")).errors
    await cluster.create(replicated("web", 2), sleeper())
    await until_asleep(cluster, 1)
    refused = await wake(kubeconfig=await tenant_kubeconfig(cluster))
    assert refused.status == 1
    assert "you may not patch carbonawarescalers in" in refused.errors

    [first] = json.loads((await wake("--for", "6h30m", "-o", "json")).out)["scalers"]
    assert parse_time(first["until"]) == pytest.approx(time.time() + 7 * HOUR, abs=120)
    [second] = json.loads((await wake("-o", "json")).out)["scalers"]
    assert (first["woken"], second["woken"], second["until"]) == (1, 0, first["until"])
    managers = json.loads(
        await kubectl(cluster, "get", str(kinds.SCALERS), "-ojson", "--show-managed-fields")
    )
    assert "green-wake" in [each["manager"] for each in managers["items"][0]["metadata"]["managedFields"]]
    assert "sleeps now" in (await wake("--for", "0")).out
    await until_asleep(cluster, 1)

    try:
        assert not (await green(cluster.plane, "pause")).status
        await cluster.until_object(kinds.SCALERS, SCALER, "to be paused", is_paused)
        assert "is awake, as nothing sleeps in a pause" in (await wake("--for", "0")).out
    finally:
        await green(cluster.plane, "resume")
    await until_asleep(cluster, 1)

    await cluster.scheduler.process.stop()
    unheard = await wake()
    assert unheard.status == 1
    assert "has not carried it out" in unheard.out
    await bring_back_the_scheduler(cluster)
    await until_spec(cluster, kinds.DEPLOYMENTS, "web", replicas=2)


@pytest.mark.slow
async def test_a_real_hpa_rests_at_night_and_resumes_at_the_hour(cluster):
    async def until_the_hpa_wants(replicas):
        async def wants():
            usage.update({name_of(each): ["100m"] for each in await cluster.all(kinds.PODS)})
            return (await cluster.get(kinds.DEPLOYMENTS, "web"))["spec"]["replicas"] == replicas

        await cluster.until(f"the HPA to want {replicas}", wants)

    def is_resting(found):
        return "ScalingDisabled" in [each["reason"] for each in found["status"]["conditions"]]

    usage, busy = {}, {"name": "cpu", "target": {"type": "Utilization", "averageUtilization": 10}}
    spec = {"scaleTargetRef": {"apiVersion": "apps/v1", "kind": "Deployment", "name": "web"}}
    spec |= {"minReplicas": 2, "maxReplicas": 3, "metrics": [{"type": "Resource", "resource": busy}]}
    await add_running_node(cluster)
    async with metrics_api(cluster, usage):
        hpa = manifest("autoscaling/v2", "HorizontalPodAutoscaler", "web", spec=spec)
        await cluster.create(replicated("web", 2), hpa)
        await until_the_hpa_wants(3)
        await cluster.create(sleeper())
        await until_running(cluster, 0, "app=web")
        await patch_spec(cluster, kinds.AUTOSCALERS, "web", maxReplicas=5)
        await cluster.until_object(kinds.AUTOSCALERS, "web", "to rest", is_resting)

        cluster.scheduler.process.kill()
        await bring_back_the_scheduler(cluster)
        await patch_spec(cluster, kinds.SCALERS, SCALER, sleep={"awake": [window(3, HOUR)]})
        await until_status(cluster, SCALER, reason="Awake")
        await until_the_hpa_wants(5)


@pytest.mark.slow
async def test_a_missed_run_starts_at_waking_just_where_the_status_says_so(cluster):
    due = datetime.fromtimestamp(time.time() - 2 * HOUR, UTC)
    schedule, last_run = f"{due.minute} {due.hour} * * *", in_seconds(-74 * HOUR)
    await cluster.create(sleeper(), cron_job("late", schedule))
    await cluster.create(cron_job("strict", schedule, startingDeadlineSeconds=HOUR))
    await until_asleep(cluster, 2)
    for name in ("late", "strict"):  # As after a long weekend.
        patch = {"status": {"lastScheduleTime": last_run}}
        await cluster.plane.client.patch(kinds.CRON_JOBS, f"{cluster.namespace}/{name}", patch, "status")

    def names_both(found):
        notes = {each["workload"]: each["reason"] for each in found["status"]["sleep"]["cronJobs"]}
        return notes == {"CronJob late": "RunsLate", "CronJob strict": "NeverRuns"}

    await cluster.until_object(kinds.SCALERS, SCALER, "to name both", names_both)
    assert not await cluster.all(kinds.JOBS)

    await delete_scaler(cluster, SCALER)

    await until_spec(cluster, kinds.CRON_JOBS, "strict", suspend=False)
    await cluster.until_object(kinds.CRON_JOBS, "late", "to run", lambda found: found["status"].get("active"))
    assert list(map(name_of, await cluster.all(kinds.JOBS))) == [f"late-{int(due.timestamp()) // 60}"]


@pytest.mark.slow
@pytest.mark.parametrize("how", ["pause", "--rescue", "--uninstall"])
async def test_everything_is_given_back_while_the_scheduler_is_down(cluster, how):
    """KEDA itself does not run here, and its CRD is a stand-in."""

    async def as_written():
        found = [each for kind in held for each in await cluster.all(kind)]
        keda = found[-1]["metadata"].get("annotations", {}).get(PAUSED_REPLICAS)
        return keda, [(each["spec"], marks_on(each)) for each in found]

    held = kinds.DEPLOYMENTS, kinds.STATEFUL_SETS, kinds.CRON_JOBS, kinds.SCALED_OBJECTS
    async with installed(cluster.plane, definition(kinds.SCALED_OBJECTS, "ScaledObject")):
        await cluster.plane.until_served(kinds.SCALED_OBJECTS.path())
        keda = manifest("keda.sh/v1alpha1", "ScaledObject", "web", spec={"scaleTargetRef": {"name": "web"}})
        await cluster.create(keda, replicated("web", 2), replicated("db", 1, "StatefulSet"), cron_job("c"))
        await add_running_node(cluster)
        before = await as_written()
        await cluster.create(sleeper())
        await cluster.until_object(kinds.SCALED_OBJECTS, "web", "to be paused", marks_on)
        await until_asleep(cluster, 3)
        assert (await as_written())[0] == "0"
        await cluster.scheduler.process.stop()

        if how == "pause":
            assert "4 scaled workloads" in (await green(cluster.plane, "pause")).out
            assert not (await green(cluster.plane, "resume")).status
        else:
            await green_release(cluster, how)

        assert await as_written() == before
