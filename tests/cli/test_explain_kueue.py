"""`explain` of work that Kueue queues."""

import time

import pytest

from green_api import names
from green_api.errors import SetupError
from green_api.objects import kueue
from green_api.objects.kueue import GATE, GATED_BY
from green_api.stored.kueue_plan import KueuePlan
from green_api.times import format_time
from kubectl_green import explain, queueing
from tests.cli.stand_in import serving
from tests.cli.test_explain_workload import explained, pod_of
from tests.scheduler.builders import reference_to, workload

START = int(time.time()) + 3 * 3600 + 1800
PLAN = KueuePlan(
    START, START + 3600, "its max-delay", site="zone north", grams_per_kwh=100, saving_percent=75
)
WAITING = {GATED_BY: GATE, names.PLANNED_START: format_time(START - 600), names.KUEUE_PLAN: PLAN.encode()}


def queued(owner, annotations=WAITING, **status):
    """The owner as Kueue has it, and its Workload."""
    owner["metadata"]["labels"][kueue.QUEUE_NAME] = "main"
    owner["metadata"]["annotations"] |= {GATED_BY: GATE} if GATED_BY in annotations else {}
    metadata = {"name": "job-train-1", "namespace": "default", "annotations": annotations}
    metadata |= {
        "labels": {"kueue.x-k8s.io/job-uid": owner["metadata"]["uid"]},
        "ownerReferences": [reference_to(owner)],
    }
    made = {"apiVersion": kueue.API_VERSION, "kind": "Workload", "metadata": metadata}
    return owner, made | {"spec": {"queueName": "main"}, "status": status}


def job(**more):
    return workload("Job", "train", suspend=True, **more)


async def test_a_gated_job_shows_its_plan_and_how_to_queue_it(tmp_path):
    found, text = await explained(tmp_path, "jobs", "train", *queued(job()))

    assert (found.state, found.planned_start) == ("CarbonDeferred", format_time(START))
    assert "State:     Suspended until Kueue admits it." in text
    assert f"It holds no quota, behind the admission gate {GATE}. It joins the queue main from" in text
    assert f"Waiting until {format_time(START)}, when zone north is forecast at 100 g/kWh" in text
    assert "kubectl green release job/train -n default" in text


async def test_a_job_that_waits_for_quota_quotes_kueue(tmp_path):
    reserved = {"type": "QuotaReserved", "status": "False", "message": "insufficient unused quota for cpu"}

    found, text = await explained(tmp_path, "jobs", "train", *queued(job(), {}, conditions=[reserved]))

    assert found.planned_start is None
    assert "It waits for quota in the queue main: insufficient unused quota for cpu." in text
    assert "Not deferred. To wait, new work needs a delay or a deadline" in text


async def test_a_job_that_has_a_delay_is_told_what_else_it_lacked(tmp_path):
    _, text = await explained(tmp_path, "jobs", "train", *queued(job(annotations={"max-delay": "8h"}), {}))

    assert f"no admission gate when it was created. That needs the label {names.DEFER_GATE}=enabled" in text


async def test_an_admitted_pod_is_not_advised_to_take_the_scheduling_gate(tmp_path):
    pod = pod_of(None, "task", "Pending", schedulerName="default-scheduler")
    pod["metadata"]["labels"]["kueue.x-k8s.io/podset"] = "main"

    async with serving(tmp_path, pod) as cluster:
        reasons = (await explain.gather(cluster, "default", "task")).reasons

    assert reasons.why.endswith("give its template schedulerName: green.")


async def test_a_user_who_may_not_read_workloads_is_sent_to_the_events(tmp_path):
    _, text = await explained(tmp_path, "jobs", "train", *queued(job()), forbidden=["workloads"])

    assert (
        "It has our admission gate, but you may not list workloads in default; its events have the plan."
        in text
    )


async def test_a_cron_job_shows_its_newest_run(tmp_path):
    nightly = workload("CronJob", "nightly", schedule="0 0 * * *")

    found, _ = await explained(tmp_path, "cronjobs", "nightly", nightly, *queued(job(owner=nightly)))

    assert found.planned_start == format_time(START)


async def test_a_plain_pod_says_that_it_waits_for_us(tmp_path):
    pod = pod_of(None, "task", "Pending", schedulingGates=[{"name": "kueue.x-k8s.io/admission"}])

    async with serving(tmp_path, *queued(pod)) as cluster:
        reasons = (await explain.gather(cluster, "default", "task")).reasons

    assert reasons.when.startswith(f"Waiting until {format_time(START)}")
    assert reasons.release == "kubectl green release workload/job-train-1 -n default"


async def test_any_other_kind_is_found_by_its_own_name_or_its_workloads(tmp_path):
    _, made = queued(workload("JobSet", "train", api_version="jobset.x-k8s.io/v1alpha2"))

    async with serving(tmp_path, made) as cluster:
        found = await queueing.gather(cluster, "default", "train")
        assert found == await queueing.gather(cluster, "default", "job-train-1")
        with pytest.raises(SetupError, match="Kueue has no Workload 'other' in default"):
            await queueing.gather(cluster, "default", "other")

    assert found.release == "kubectl green release workload/job-train-1 -n default"
