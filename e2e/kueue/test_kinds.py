"""The gate on kinds other than Jobs. Kueue runs here only for Jobs, so the tests play its part for these."""

import base64
import gzip
import itertools
import json
import ssl

import pytest
from aiohttp import web

from e2e.deferral_steps import PATIENT, add_grid, annotate
from e2e.kernel.needs import needs_kubernetes
from e2e.kueue.stand_in import GATED_BY, QUEUE, VERSION, WORKLOADS, gates_of
from e2e.kueue.steps import CARBON, add_queue, gates_given, queued_job, until_gating
from green_api import names
from green_api.kube import kinds
from green_api.kube.kinds import Kind
from green_api.kueue_jobs import BATCH_RESOURCES
from green_api.times import format_time
from green_sim.sandbox.cluster import kind_of
from green_sim.sandbox.manifests import manifest, pod
from green_sim.sandbox.processes import LOOPBACK, free_port
from tests.shared_data import shared_data

pytestmark = pytest.mark.slow

KUEUES_GATE = {"name": "kueue.x-k8s.io/admission"}
QUEUED = {"labels": {QUEUE: "main"}, "annotations": PATIENT}


def reference_to(owner):
    named = {part: owner["metadata"][part] for part in ("name", "uid")}
    return {"apiVersion": owner["apiVersion"], "kind": owner["kind"], "controller": True, **named}


@needs_kubernetes("1.34", "JobSet's CRD")
async def test_a_job_set_waits_as_a_whole_and_its_jobs_do_not_wait_again(cluster):
    crd = gzip.decompress(shared_data("crds/jobset-jobsets.yaml.gz").read_bytes()).decode()
    await cluster.plane.kubectl("apply", "--server-side", "--filename=-", stdin=crd)
    job = queued_job("workers")
    jobs = [{"name": "workers", "template": {"spec": job["spec"]}}]
    made = manifest("jobset.x-k8s.io/v1alpha2", "JobSet", "train", QUEUED, spec={"replicatedJobs": jobs})
    await cluster.plane.until_served(kind_of(made).path())
    far = await add_grid(cluster)
    await add_queue(cluster, cpus=1)
    await until_gating(cluster)

    [job_set] = await cluster.create(made)
    assert gates_of(job_set) == [CARBON]
    job["metadata"]["ownerReferences"] = owners = [reference_to(job_set)]
    assert await gates_given(cluster, job) == []

    metadata = {"annotations": {GATED_BY: CARBON}, "ownerReferences": owners}
    spec = {"queueName": "main", "podSets": [{"name": "workers", "template": job["spec"]["template"]}]}
    await cluster.create(manifest(VERSION, "Workload", "train", metadata, spec=spec))
    await cluster.until_object(
        WORKLOADS,
        "train",
        "to be planned",
        lambda found: found["metadata"]["annotations"].get(names.PLANNED_START) == format_time(far.start),
    )

    await annotate(cluster, kind_of(made), "train", {names.MAX_DELAY: "0"})
    for kind in kind_of(made), WORKLOADS:
        await cluster.until_object(kind, "train", "to lose the gate", lambda found: not gates_of(found))
    await cluster.plane.client.delete(WORKLOADS, f"{cluster.namespace}/train")


async def test_the_scheduler_may_lift_the_gate_of_every_kind_that_gets_one(cluster):
    reviews = Kind("authorization.k8s.io/v1", "subjectaccessreviews")
    user = f"system:serviceaccount:{names.NAMESPACE}:green-scheduler"
    for group, resources in BATCH_RESOURCES.items():
        for resource, verb in itertools.product(resources, ("get", "patch")):
            asked = {"namespace": cluster.namespace, "group": group, "resource": resource, "verb": verb}
            answer = await cluster.plane.client.create(
                reviews, "", {"spec": {"user": user, "resourceAttributes": asked}}
            )
            assert json.loads(answer)["status"]["allowed"], asked


@pytest.fixture
async def default_queue(cluster):
    """A stand-in for Kueue's webhook for pods, where there is a default queue. It is called after ours."""

    async def review(call):
        request = (await call.json())["request"]
        gates = request["object"]["spec"].get("schedulingGates", [])
        patch = [
            {"op": "add", "path": "/metadata/labels", "value": {QUEUE: "default"}},
            {"op": "add", "path": "/spec/schedulingGates", "value": [*gates, KUEUES_GATE]},
        ]
        encoded = base64.b64encode(json.dumps(patch).encode()).decode()
        response = {"uid": request["uid"], "allowed": True, "patchType": "JSONPatch", "patch": encoded}
        return web.json_response(
            {"apiVersion": "admission.k8s.io/v1", "kind": "AdmissionReview", "response": response}
        )

    plane, port, application = cluster.plane, free_port(), web.Application()
    tls = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    tls.load_cert_chain(*plane.authority.issue("pods", addresses=[LOOPBACK]))
    application.add_routes([web.post("/", review)])
    await (runner := web.AppRunner(application, access_log=None)).setup()
    await web.TCPSite(runner, LOOPBACK, port, ssl_context=tls).start()
    bundle = base64.b64encode(plane.authority.certificate.read_bytes()).decode()
    hook = {
        "name": "mpod.kb.io",
        "admissionReviewVersions": ["v1"],
        "sideEffects": "None",
        "clientConfig": {"url": f"https://{LOOPBACK}:{port}/", "caBundle": bundle},
        "rules": [
            {"apiGroups": [""], "apiVersions": ["v1"], "resources": ["pods"], "operations": ["CREATE"]}
        ],
    }
    made = manifest(
        kinds.MUTATING_WEBHOOKS.api_version, "MutatingWebhookConfiguration", "kueue-pods", webhooks=[hook]
    )
    await plane.client.create(kinds.MUTATING_WEBHOOKS, "", made)
    yield
    await plane.client.delete(kinds.MUTATING_WEBHOOKS, "kueue-pods")
    await runner.cleanup()


async def test_a_plain_pod_gets_the_admission_gate_in_place_of_the_scheduling_gate(cluster, default_queue):
    async def gates_of_pod(annotations):
        path, made = kinds.PODS.path(f"{cluster.namespace}/"), pod("task", 1, annotations)
        found = json.loads(await cluster.plane.client.request("POST", path, made, params={"dryRun": "All"}))
        return gates_of(found), found["spec"].get("schedulingGates", [])

    async def is_queued():
        return KUEUES_GATE in (await gates_of_pod({}))[1]

    await until_gating(cluster)
    await cluster.until("the API server to call the webhook for pods", is_queued)

    assert await gates_of_pod(PATIENT) == ([CARBON], [KUEUES_GATE])
    assert await gates_of_pod({}) == ([], [KUEUES_GATE])
    assert await gates_of_pod(PATIENT | {GATED_BY: CARBON}) == ([CARBON], [KUEUES_GATE])
