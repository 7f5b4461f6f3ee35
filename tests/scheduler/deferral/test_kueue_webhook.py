"""What the webhook asks of a new object that Kueue will queue."""

import json
from pathlib import Path

import pytest
import yaml

from green_api import names
from green_api.kueue_jobs import BATCH_RESOURCES, gets_own_workload, pod_sets_in
from green_api.objects import kueue
from green_api.objects.meta import Metadata, OwnerReference
from green_api.objects.workload import decode
from tests.scheduler.builders import container, metadata, policy, thing, workload
from tests.scheduler.deferral.day import DIP, HOUR, Day
from tests.scheduler.deferral.queues import WAIT

SHIPPED = Path(__file__).parents[3] / "manifests/plain/programs.yaml"


def template(annotations=None, **labels):
    return {
        "metadata": metadata("", labels=labels, annotations=annotations),
        "spec": {"containers": [container("1")]},
    }


# Where each kind keeps its pod templates, by its own API.
SPECS = {
    ("batch/v1", "Job"): lambda pods: {"template": pods},
    ("jobset.x-k8s.io/v1alpha2", "JobSet"): lambda pods: {
        "replicatedJobs": [{"template": {"spec": {"template": pods}}}]
    },
    ("kubeflow.org/v1", "PyTorchJob"): lambda pods: {"pytorchReplicaSpecs": {"Worker": {"template": pods}}},
    ("ray.io/v1", "RayJob"): lambda pods: {"rayClusterSpec": {"workerGroupSpecs": [{"template": pods}]}},
    ("workload.codeflare.dev/v1beta2", "AppWrapper"): lambda pods: {
        "components": [{"template": {"kind": "Job", "spec": {"template": pods}}}]
    },
}


def hours_allowed(day, api_version, kind, annotations=None, owner=None, **spec):
    made = workload(kind, "new", annotations, owner, api_version, **spec)
    made["metadata"]["labels"][kueue.QUEUE_NAME] = "main"
    new, reference = decode(json.dumps(made).encode()), OwnerReference(api_version, kind)
    answer = day.engine.kueue_eligibility(reference, new, pod_sets_in(spec), day.now)
    return answer.latest and (answer.latest - day.now) / HOUR


@pytest.mark.parametrize(("api_version", "kind"), SPECS)
def test_the_object_and_its_templates_both_have_a_say(api_version, kind):
    day, spec = Day(), SPECS[api_version, kind]
    assert hours_allowed(day, api_version, kind, **spec(template())) is None
    assert hours_allowed(day, api_version, kind, WAIT, **spec(template())) == 8
    assert hours_allowed(day, api_version, kind, **spec(template({"max-delay": "2h"}))) == 2
    assert (
        hours_allowed(day, api_version, kind, WAIT, **spec(template({"latency-sensitive": "true"}))) is None
    )


def test_a_kind_without_templates_goes_by_its_own_annotations_and_the_policy():
    train_job = "trainer.kubeflow.org/v1alpha1", "TrainJob"
    assert hours_allowed(Day(), *train_job, WAIT, runtimeRef={"name": "torch"}) == 8
    assert hours_allowed(Day(DIP, policy(deferral={"maxDelay": "3h"})), *train_job) == 3
    assert hours_allowed(Day(DIP, policy(mode="Observe")), *train_job, WAIT) is None


def test_only_a_service_with_clients_keeps_a_run_from_waiting():
    def day(**spec):
        return Day(DIP, thing("Service", "ui", "default", spec={"selector": {"app": "a"}, **spec}))

    pytorch = "kubeflow.org/v1", "PyTorchJob"
    spec = SPECS[pytorch](template(app="a"))
    assert hours_allowed(day(clusterIP="None"), *pytorch, WAIT, **spec) == 8
    assert hours_allowed(day(), *pytorch, WAIT, **spec) is None


def test_a_cron_jobs_run_may_wait_and_a_job_sets_part_may_not():
    nightly = workload("CronJob", "nightly", WAIT, schedule="0 0 * * *")
    job_set = workload("JobSet", "set", WAIT, api_version="jobset.x-k8s.io/v1alpha2")
    day = Day(DIP, nightly, job_set)
    assert hours_allowed(day, "batch/v1", "Job", owner=nightly) == 8
    assert hours_allowed(day, "batch/v1", "Job", owner=job_set) is None


@pytest.mark.parametrize(
    "marks",
    [
        {"labels": {"kueue.x-k8s.io/multikueue-origin": "multikueue"}},
        {"labels": {"kueue.x-k8s.io/prebuilt-workload-name": "w"}},
        {"annotations": {"kueue.x-k8s.io/prebuilt-workload-name": "w"}},
        {"annotations": {"kueue.x-k8s.io/pod-suspending-parent": "statefulset"}},
        {"annotations": {"kueue.x-k8s.io/elastic-job": "true"}},
    ],
)
def test_what_gets_no_suspended_workload_of_its_own_gets_no_gate(marks):
    assert gets_own_workload(Metadata(annotations={names.MAX_DELAY: "8h"}))
    assert not gets_own_workload(Metadata(**marks))


def test_the_chart_sends_the_webhook_just_the_kinds_that_it_gates():
    shipped = filter(None, yaml.safe_load_all(SHIPPED.read_text()))
    _, hook = next(each for each in shipped if each["kind"] == "MutatingWebhookConfiguration")["webhooks"]
    sent = {group: tuple(rule["resources"]) for rule in hook["rules"] for group in rule["apiGroups"]}
    assert sent == BATCH_RESOURCES
