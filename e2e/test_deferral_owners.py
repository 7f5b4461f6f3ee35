"""Custom owners, under the shipped RBAC. Their CRDs are real, but none of their controllers runs."""

import gzip
import json

import pytest

from e2e.deferral_steps import (
    HOUR,
    PATIENT,
    add_grid,
    created_at,
    owned_by,
    starts_at_once,
    submit,
    until_planned,
)
from e2e.kernel.needs import needs_kubernetes
from e2e.release_steps import green_release
from e2e.steps import node_of
from e2e.test_estimate import green
from green_api import names
from green_api.kube import kinds
from green_api.times import parse_time
from green_sim.sandbox.cluster import kind_of
from green_sim.sandbox.manifests import job, manifest, pod, template
from tests.cli.test_estimate import write_grid
from tests.manifests import cron_job
from tests.shared_data import shared_data

pytestmark = [pytest.mark.slow, needs_kubernetes("1.34", "JobSet's CRD")]

ARGO, JOBSET = "argoproj.io/v1alpha1", "jobset.x-k8s.io/v1alpha2"
WIDGET = manifest("example.com/v1", "Widget", "widget")
WIDGETS = {
    "group": "example.com",
    "scope": "Namespaced",
    "names": {"kind": "Widget", "plural": "widgets"},
    "versions": [
        {"name": "v1", "served": True, "storage": True, "schema": {"openAPIV3Schema": {"type": "object"}}}
    ],
}


@pytest.fixture(scope="module", autouse=True)
async def crds(shared_cluster):
    plane = shared_cluster.plane
    files = [
        shared_data(f"crds/{name}.yaml.gz")
        for name in ("argo-workflows", "argo-cronworkflows", "jobset-jobsets")
    ]
    texts = [gzip.decompress(file.read_bytes()).decode() for file in files]
    texts.append(
        json.dumps(
            manifest(
                "apiextensions.k8s.io/v1", "CustomResourceDefinition", "widgets.example.com", spec=WIDGETS
            )
        )
    )
    for text in texts:
        await plane.kubectl("apply", "--server-side", "--filename=-", stdin=text)
    for served in (
        workflow("w"),
        manifest(ARGO, "CronWorkflow", "c"),
        manifest(JOBSET, "JobSet", "j"),
        WIDGET,
    ):
        await plane.until_served(kind_of(served).path())


def workflow(name, **spec):
    return manifest(ARGO, "Workflow", name, {"annotations": PATIENT}, spec=spec)


async def test_pods_wait_within_the_limits_of_their_owners(cluster):
    far = await add_grid(cluster)
    replicated = [{"name": "workers", "template": {"spec": {"template": template(pod("workers"))}}}]
    hurried, limited, templated, hourly, job_set, widget = await cluster.create(
        workflow("hurried", activeDeadlineSeconds=600),
        workflow("limited", activeDeadlineSeconds=2 * HOUR),
        workflow("templated", workflowTemplateRef={"name": "t"}),
        manifest(ARGO, "CronWorkflow", "hourly", spec={"schedules": ["@every 3h"], "workflowSpec": {}}),
        manifest(JOBSET, "JobSet", "set", {"annotations": PATIENT}, spec={"replicatedJobs": replicated}),
        WIDGET,
    )
    headless = {"clusterIP": "None", "selector": {"jobset.sigs.k8s.io/jobset-name": "set"}}
    run, nightly, _ = await cluster.create(
        owned_by(hourly, workflow("run")),
        owned_by(widget, cron_job(pod("nightly"), "@yearly", suspend=True)),
        owned_by(job_set, manifest("v1", "Service", "set", spec=headless)),
    )

    *_, in_job_set, in_cron_job = await submit(
        cluster,
        owned_by(hurried, pod("hurried")),
        owned_by(limited, pod("limited")),
        owned_by(templated, pod("templated", activeDeadlineSeconds=600)),
        owned_by(run, pod("run")),
        owned_by(widget, pod("unread", 1, PATIENT)),
        owned_by(job_set, job(pod("workers", labels=headless["selector"]))),
        owned_by(nightly, job(pod("nightly", 1, PATIENT))),
    )

    for name in ("hurried", "templated"):
        await starts_at_once(cluster, name, "no cleaner start is forecast within its window")
    await starts_at_once(cluster, "unread", "lacks the right to get widgets.example.com")
    for name in ("limited", "run", in_job_set, in_cron_job):
        await until_planned(cluster, name, far.start)
    for name, owner, hours in (("limited", limited, 2), ("run", run, 3)):
        record = await cluster.until_recorded(name, "Deferred")
        assert hours - 0.5 < (parse_time(record["latestStart"]) - created_at(owner)) / HOUR < hours


async def test_the_rescue_knows_the_same_limits(cluster):
    await add_grid(cluster)
    hurried, limited, widget = await cluster.create(
        workflow("hurried", activeDeadlineSeconds=100),
        workflow("limited", activeDeadlineSeconds=2 * HOUR),
        WIDGET,
    )
    await cluster.scheduler.process.stop()
    try:
        unread = pod("unread", 1, {names.MAX_DELAY: "4h"})
        await cluster.create(
            owned_by(hurried, pod("hurried")), owned_by(limited, pod("limited")), owned_by(widget, unread)
        )

        await green_release(cluster, "--rescue")

        assert {each["metadata"]["name"] for each in await cluster.all(kinds.PODS) if node_of(each)} == {
            "hurried",
            "unread",
        }
    finally:
        await cluster.scheduler.restart()


async def test_an_estimate_counts_a_cron_workflow_by_its_schedules(cluster, tmp_path):
    step = {"name": "main", "container": {"image": "simulated", "resources": {"requests": {"cpu": 1}}}}
    spec = {"schedules": ["0 0 * * *", "0 1 * * 0"], "workflowSpec": {"templates": [step]}}
    await cluster.create(manifest(ARGO, "CronWorkflow", "etl", spec=spec))
    flags = "--kubeconfig", cluster.plane.kubeconfig, "-n", cluster.namespace, "--max-delay", "8h"

    answer = await green("estimate", *flags, "--grid", write_grid(tmp_path / "grid.csv"), "-o", "json")

    [etl] = (each for each in answer["workloads"] if each["name"] == "etl")
    assert (etl["kind"], etl["recursBy"], etl["runsPerYear"]) == ("CronWorkflow", "schedule", 365 + 52)
