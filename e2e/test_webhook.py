"""A namespace opts in by its label. The API server calls a standby replica, over loopback."""

import base64
import json
from datetime import UTC, datetime, timedelta
from pathlib import Path

import pytest
import yaml

from e2e.deferral_steps import (
    FOR_JOBS,
    GATE,
    PATIENT,
    add_grid,
    bound_at,
    bring_window_near,
    owned_by,
    submit,
    until_planned,
)
from e2e.plugin_steps import green
from e2e.release_steps import LEASE
from e2e.steps import until_bound, until_event
from green_api import names
from green_api.kube import kinds
from green_api.kube.client import JSON_PATCH
from green_scheduler.operator.webhook.certificate import Certificate
from green_sim.sandbox.control_plane import start_kube_scheduler, start_scheduler
from green_sim.sandbox.manifests import job, manifest, pod, template
from green_sim.sandbox.processes import LOOPBACK, free_port
from tests.manifests import carbon_policy, cron_job

SECRET = f"{names.NAMESPACE}/green-scheduler-webhook"
SERVICE = {"name": "green-scheduler", "namespace": names.NAMESPACE}
OTHER_GATE = {"name": "example.com/approval"}
SHIPPED = Path(__file__).parents[1] / "manifests/plain/programs.yaml"


@pytest.fixture(scope="module")
async def replica(shared_cluster):
    """The shipped configuration. There is no kube-proxy here, so its Service is a name for loopback."""
    plane, port = shared_cluster.plane, free_port()
    shipped = filter(None, yaml.safe_load_all(SHIPPED.read_text()))
    configuration = next(each for each in shipped if each["kind"] == "MutatingWebhookConfiguration")
    for hook in configuration["webhooks"]:
        hook["clientConfig"]["service"]["port"] = port
    alias = {"type": "ExternalName", "externalName": "localhost"}
    await shared_cluster.create(manifest("v1", "Service", SERVICE["name"], SERVICE, spec=alias))
    await plane.client.create(kinds.MUTATING_WEBHOOKS, "", configuration)
    replica = await start_scheduler(plane, {"webhook-listen": f"{LOOPBACK}:{port}"})
    await replica.until_ready()
    yield replica
    replica.process.kill()
    await plane.client.delete(kinds.MUTATING_WEBHOOKS, "green-scheduler")
    await plane.client.delete(kinds.SERVICES, f"{names.NAMESPACE}/green-scheduler")
    assert "Traceback" not in replica.process.log()
    assert "forbidden" not in replica.process.log()


@pytest.fixture(autouse=True)
async def opted_in(cluster, replica):
    label = {"metadata": {"labels": {"green-scheduler.io/defer": "enabled"}}}
    await cluster.plane.client.patch(kinds.NAMESPACES, cluster.namespace, label)
    await until_gates(cluster, theirs("probe"), [GATE])
    yield
    # The namespace outlasts the test, and `doctor` faults one that has opted in where there is no webhook.
    label["metadata"]["labels"]["green-scheduler.io/defer"] = None
    await cluster.plane.client.patch(kinds.NAMESPACES, cluster.namespace, label)


def theirs(name, annotations=PATIENT, labels=(), **spec):
    return pod(name, 1, annotations, dict(labels), schedulerName="default-scheduler", **spec)


def owned(owner):
    return owned_by(owner, theirs("owned", {}))


async def gates_of(cluster, made, namespace=None):
    """Those that it is admitted with. It is not stored, so no scheduler can lift one."""
    path = kinds.PODS.path(f"{namespace or cluster.namespace}/")
    answer = await cluster.plane.client.request("POST", path, made, params={"dryRun": "All"})
    return json.loads(answer)["spec"].get("schedulingGates", [])


async def until_gates(cluster, made, expected):
    async def as_expected():
        return await gates_of(cluster, made) == expected

    await cluster.until(f"{made['metadata']['name']} to be admitted with {expected}", as_expected)


async def test_an_unchanged_job_waits_and_the_default_scheduler_binds_it(cluster):
    kube_scheduler = await start_kube_scheduler(cluster.plane)
    try:
        far = await add_grid(cluster)
        await cluster.configure(carbon_policy("batch", deferral=FOR_JOBS))
        [name] = await submit(cluster, job(theirs("report", {names.RUNTIME: "5s"})))
        await cluster.create(theirs("runner", {}))
        await until_bound(cluster, "runner")
        assert (await until_planned(cluster, name, far.start))["spec"]["schedulingGates"] == [GATE]

        near = await bring_window_near(cluster)

        assert bound_at(await until_bound(cluster, name)) in near
        await until_event(cluster, name, reason="Scheduled", reportingController="default-scheduler")
    finally:
        kube_scheduler.kill()


async def test_only_pods_that_may_wait_get_the_gate(cluster):
    def idle_job(name, annotations):
        made = job(theirs(name, {}), annotations=annotations)
        made["spec"]["suspend"] = True
        return made

    service = manifest("v1", "Service", "web", spec={"selector": {"app": "web"}, "ports": [{"port": 80}]})
    needy = idle_job("needy", {names.LATENCY_SENSITIVE: "true", names.DEPENDS_ON: "job/needed"})
    owners = {"patient": PATIENT, "silent": {}, "hook": PATIENT | {"helm.sh/hook": "test"}, "needed": PATIENT}
    patient, silent, hook, needed = await cluster.create(*(idle_job(*each) for each in owners.items()))
    await cluster.create(service, needy)

    assert await gates_of(cluster, owned(patient)) == [GATE]
    assert await gates_of(cluster, theirs("twice", schedulingGates=[OTHER_GATE])) == [OTHER_GATE, GATE]
    assert await gates_of(cluster, theirs("again", schedulingGates=[GATE])) == [GATE]
    assert await gates_of(cluster, theirs("elsewhere"), "default") == []
    for made in (
        owned(silent),
        owned(hook),
        theirs("silent", {}),
        theirs("now", {names.MAX_DELAY: "0"}),
        theirs("invalid", {names.MAX_DELAY: "soon"}),
        theirs("late", {names.DEADLINE: "2020-01-01T00:00:00Z"}),
        theirs("urgent", PATIENT | {names.LATENCY_SENSITIVE: "true"}),
        theirs("placed", nodeName="n1"),
        theirs("mirror", PATIENT | {"kubernetes.io/config.mirror": "x"}, nodeName="n1"),
    ):
        assert await gates_of(cluster, made) == [], made["metadata"]
    await until_gates(cluster, theirs("served", labels={"app": "web"}), [])
    await until_gates(cluster, owned(needed), [])
    await cluster.create(carbon_policy("batch", deferral=FOR_JOBS))
    await until_gates(cluster, owned(silent), [GATE])
    await cluster.create(carbon_policy("trial", mode="Observe", priority=1))
    await until_gates(cluster, owned(patient), [])


async def test_the_webhook_reads_owners_and_services_as_the_scheduler_does(cluster):
    headless = manifest("v1", "Service", "peers", spec={"clusterIP": "None", "selector": {"app": "peer"}})
    # The scheduler may not get a PodTemplate, so it stands for an operator's kind.
    operator = manifest("v1", "PodTemplate", "operator", template=template(theirs("t")))
    _, operator = await cluster.create(headless, operator)
    [nightly] = await cluster.create(owned_by(operator, cron_job(theirs("nightly"), "@yearly", suspend=True)))
    run = owned_by(nightly, job(theirs("run", {}), annotations=PATIENT))
    run["spec"]["suspend"] = True
    [run] = await cluster.create(run)

    await until_gates(cluster, theirs("database", labels={"app": "peer"}, restartPolicy="Always"), [])
    assert await gates_of(cluster, theirs("driver", labels={"app": "peer"})) == [GATE]
    assert await gates_of(cluster, owned(run)) == [GATE]
    assert await gates_of(cluster, owned_by(operator, theirs("unread"))) == []


async def test_a_bad_annotation_gives_the_event_and_explain_gives_the_cause(cluster):
    bad_value, bad_key = await submit(
        cluster,
        theirs("value", {names.MAX_DELAY: "8 hours"}),
        job(theirs("key", {}), annotations={"green-scheduler.io/maxDelay": "8h"}),
    )

    for name in (bad_value, bad_key):
        await until_event(cluster, name, reason="InvalidAnnotation")
    assert (
        "'8 hours' on the pod is invalid" in (await cluster.until_recorded(bad_value, "Pending"))["message"]
    )
    await cluster.until_recorded(bad_key, "Pending")
    ran = await green(cluster.plane, "explain", bad_key, "-n", cluster.namespace, "-o", "json")
    reasons = json.loads(ran.out)["reasons"]
    assert "did you mean green-scheduler.io/max-delay?" in reasons["when"]
    assert not reasons["why"]


async def test_a_certificate_near_its_end_is_renewed_and_a_lost_bundle_restored(cluster):
    client, long_ago = cluster.plane.client, datetime.now(UTC) - timedelta(days=360)
    old = Certificate.issue("green-scheduler.green-system.svc", long_ago)
    await client.patch(
        kinds.SECRETS, SECRET, {"data": dict(zip(("tls.crt", "tls.key", "ca.crt"), old, strict=True))}
    )
    lose = [{"op": "remove", "path": "/webhooks/0/clientConfig/caBundle"}]
    await client.patch(kinds.MUTATING_WEBHOOKS, "green-scheduler", lose, style=JSON_PATCH)

    async def renewed():
        hooks = json.loads(await client.get(kinds.MUTATING_WEBHOOKS, "green-scheduler"))["webhooks"]
        bundle, *others = {base64.b64decode(hook["clientConfig"].get("caBundle", "")) for hook in hooks}
        return bundle if old.served in bundle and not others else None

    bundle = await cluster.until("the bundle to be restored", renewed)
    served = base64.b64decode((await cluster.get(kinds.SECRETS, SECRET))["data"]["tls.crt"])
    assert bundle == served + old.served
    await until_gates(cluster, theirs("probe"), [GATE])


async def test_no_gate_is_added_during_an_uninstall_or_without_a_replica(cluster, replica):
    client = cluster.plane.client
    await client.patch(kinds.LEASES, LEASE, {"spec": {"holderIdentity": "green-release/test"}})
    await until_gates(cluster, theirs("probe"), [])

    replica.process.kill()
    await client.patch(kinds.LEASES, LEASE, {"spec": {"holderIdentity": ""}})
    await cluster.scheduler.restart()
    assert await gates_of(cluster, theirs("probe")) == []
