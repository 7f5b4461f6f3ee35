"""A scaler beside other tools, Services and tenants, with the real controllers."""

import asyncio
import time

import pytest

from e2e.deferral_steps import CLEAN, DIRTY, add_running_node, add_zone
from e2e.metrics_api import metrics_api
from e2e.release_steps import all_pods, green_release
from e2e.scaling_steps import (
    TIERS,
    brittle_job,
    delete_scaler,
    marks_on,
    patch_spec,
    replicated,
    scaler,
    set_intensity,
    until_spec,
    until_status,
)
from e2e.steps import add_bare_nodes, create_namespace, name_of, node_of, until_event
from e2e.test_scaling_limits import installed
from green_api import names
from green_api.kube import kinds
from green_api.times import format_time
from green_sim.sandbox.cluster import Cluster
from green_sim.sandbox.manifests import manifest, node
from green_sim.sandbox.processes import LOOPBACK

LARGEST = 2**31 - 1


def autoscaler(name, least, most, **spec):
    spec |= {"scaleTargetRef": {"apiVersion": "apps/v1", "kind": "Deployment", "name": name}}
    spec |= {"minReplicas": least, "maxReplicas": most}
    return manifest("autoscaling/v2", "HorizontalPodAutoscaler", name, spec=spec)


def service(name):
    return manifest("v1", "Service", name, spec={"selector": {"app": name}, "ports": [{"port": 80}]})


async def until_ready_replicas(cluster, name, count):
    await cluster.until_object(
        kinds.DEPLOYMENTS, name, f"to have {count} ready", lambda d: d["status"].get("readyReplicas") == count
    )


async def test_a_night_time_downscaler_loses_no_owners_size(cluster):
    async def scale(name, replicas):
        await cluster.plane.kubectl(
            "scale", "deployment", name, f"--replicas={replicas}", "-n", cluster.namespace
        )

    await add_zone(cluster, {})
    await cluster.create(replicated("kept", 10), replicated("dropped", 10), replicated("driven", 1))
    await cluster.create(autoscaler("driven", 1, LARGEST))
    await cluster.create(*(scaler(name, tiers=TIERS) for name in ("kept", "dropped", "driven")))
    await until_spec(cluster, kinds.AUTOSCALERS, "driven", maxReplicas=2)
    for name in ("kept", "dropped"):
        await until_spec(cluster, kinds.DEPLOYMENTS, name, replicas=2)
        await scale(name, 0)
        await until_status(cluster, name, reason="Paused", replicas=0)

    await delete_scaler(cluster, "dropped")
    await delete_scaler(cluster, "driven")
    await set_intensity(cluster, CLEAN)
    await cluster.scheduler.restart()
    await until_spec(cluster, kinds.AUTOSCALERS, "driven", maxReplicas=LARGEST)

    for name in ("kept", "dropped"):
        assert marks_on(await until_spec(cluster, kinds.DEPLOYMENTS, name, replicas=0)) == {
            names.RESTORE: "2-to-10"
        }
        await scale(name, 2)
        assert not marks_on(await until_spec(cluster, kinds.DEPLOYMENTS, name, replicas=10))


@pytest.mark.slow
@pytest.mark.parametrize("errand", ["--rescue", "--uninstall"])
async def test_a_job_that_waits_for_a_scaler_is_started_without_the_scheduler(cluster, errand):
    deadline = {"finishBy": format_time(time.time() + 86_400), "runtime": "1h"}
    pool = {"gpus": 1, "jobSelector": {"matchLabels": {"pool": "a"}}}
    jobs = {
        name: brittle_job(name, 1, 1, suspend=True)
        for name in ("planned", "pooled", "kueues", "capped", "free")
    }
    jobs["pooled"]["metadata"]["labels"] = {"pool": "a"}
    jobs["kueues"]["metadata"]["labels"] = {"pool": "a", "kueue.x-k8s.io/queue-name": "team"}
    await add_bare_nodes(cluster, node("n1", cpus=100))
    await add_zone(cluster, {})
    await cluster.create(replicated("web", 5), scaler("web", tiers=TIERS))
    await until_spec(cluster, kinds.DEPLOYMENTS, "web", replicas=2)
    await patch_spec(cluster, kinds.DEPLOYMENTS, "web", replicas=0)
    await cluster.until_object(
        kinds.DEPLOYMENTS, "web", "to be noted", lambda d: names.RESTORE in marks_on(d)
    )
    await cluster.scheduler.process.stop()
    try:
        await cluster.create(scaler("planned", "Job", deadline=deadline), scaler("pool", pool=pool))
        await cluster.create(scaler("capped", "Job", tiers=TIERS), *jobs.values())
        await patch_spec(cluster, kinds.DEPLOYMENTS, "web", replicas=2)

        await green_release(cluster, errand)

        started = {name_of(job) for job in await cluster.all(kinds.JOBS) if not job["spec"]["suspend"]}
        assert started == {"planned", "pooled"}
        bound = [name.partition("-")[0] for name, pod in (await all_pods(cluster)).items() if node_of(pod)]
        assert {"planned", "pooled"} <= set(bound)
        assert (await cluster.get(kinds.DEPLOYMENTS, "web"))["spec"]["replicas"] == 5
    finally:
        await cluster.plane.client.delete(kinds.LEASES, f"{names.NAMESPACE}/")
        await cluster.scheduler.restart()


@pytest.mark.slow
async def test_a_service_is_stepped_down_within_its_budget_and_lifted_when_it_suffers(cluster):
    """Three Services at once, since a step takes half a minute."""

    async def report_load(cpu):
        pods = await cluster.all(kinds.PODS, labelSelector="app=driven")
        usage.clear()
        usage.update({name_of(each): [cpu] for each in pods})

    usage = {}
    target = {"name": "cpu", "target": {"type": "Utilization", "averageUtilization": 50}}
    budget = {"minAvailable": 8, "selector": {"matchLabels": {"app": "quorum"}}}
    sizes = {"quorum": 12, "driven": 4, "ailing": 3}
    await add_running_node(cluster)
    await add_zone(cluster, {time.time() - 1: CLEAN})
    await cluster.create(manifest("policy/v1", "PodDisruptionBudget", "quorum", spec=budget))
    for name, replicas in sizes.items():
        await cluster.create(replicated(name, replicas), service(name), scaler(name, tiers=TIERS))
    for name, replicas in sizes.items():
        await until_ready_replicas(cluster, name, replicas)
    await cluster.until_object(
        kinds.DISRUPTION_BUDGETS, "quorum", "to be met", lambda b: b["status"]["disruptionsAllowed"] == 4
    )
    async with metrics_api(cluster, usage):
        # The HPA needs one replica, but remembers four for five minutes, and so says TooManyReplicas.
        await report_load("5m")
        await cluster.create(autoscaler("driven", 2, 9, metrics=[{"type": "Resource", "resource": target}]))
        await cluster.until_object(
            kinds.AUTOSCALERS, "driven", "to measure", lambda hpa: hpa["status"].get("currentMetrics")
        )
        await set_intensity(cluster, DIRTY)
        await until_spec(cluster, kinds.DEPLOYMENTS, "quorum", replicas=9)
        await until_spec(cluster, kinds.DEPLOYMENTS, "driven", replicas=3)
        assert "at 9" in (await until_event(cluster, "quorum", reason="SteppingDown"))["note"]

        await until_status(cluster, "ailing", reason="Capped", replicas=2)
        pods = await cluster.all(kinds.PODS, labelSelector="app=ailing")
        unready = {"status": {"conditions": [{"type": "Ready", "status": "False"}]}}
        sick = next(each for each in pods if "deletionTimestamp" not in each["metadata"])
        await cluster.plane.client.patch(
            kinds.PODS, f"{cluster.namespace}/{name_of(sick)}", unready, "status"
        )
        await until_spec(cluster, kinds.DEPLOYMENTS, "ailing", replicas=3)
        assert "unready" in (await until_event(cluster, "ailing", reason="CeilingLifted"))["note"]

        await until_status(cluster, "quorum", reason="DisruptionBudget", replicas=8)
        await until_event(cluster, "quorum", reason="DisruptionBudget")
        await until_spec(cluster, kinds.AUTOSCALERS, "driven", minReplicas=2, maxReplicas=2)
        await until_spec(cluster, kinds.DEPLOYMENTS, "driven", replicas=2)

        await report_load("100m")
        await until_spec(cluster, kinds.AUTOSCALERS, "driven", maxReplicas=9)
        await until_spec(cluster, kinds.DEPLOYMENTS, "driven", replicas=4)
        assert "saturated" in (await until_event(cluster, "driven", reason="CeilingLifted"))["note"]
        assert (await cluster.get(kinds.DEPLOYMENTS, "quorum"))["spec"]["replicas"] == 8


@pytest.mark.slow
async def test_a_tenant_whose_webhook_hangs_delays_no_other_scaler(cluster):
    async def hang(reader, writer):
        await reader.read()
        writer.close()

    async def is_enforced():
        probe = client.patch(
            kinds.DEPLOYMENTS, f"{tenant.namespace}/w0", {"metadata": {"labels": {"a": "b"}}}
        )
        done, _ = await asyncio.wait([task := asyncio.ensure_future(probe)], timeout=1)
        task.cancel()
        return not done

    client, stuck = cluster.plane.client, [f"w{number}" for number in range(40)]
    tenant = Cluster(cluster.plane, cluster.scheduler, f"{cluster.namespace}-tenant")
    await create_namespace(tenant)
    await add_zone(cluster, {time.time() - 1: CLEAN})
    for name in stuck:
        # A paused Deployment makes no pods, which this test has no use for.
        workload = replicated(name, 5)
        workload["spec"]["paused"] = True
        await tenant.create(workload, scaler(name, tiers=TIERS))
    await until_status(tenant, stuck[-1], reason="NotCapped")
    server = await asyncio.start_server(hang, LOOPBACK, 0)
    hook = {
        "name": "hangs.example.com",
        "clientConfig": {"url": f"https://{LOOPBACK}:{server.sockets[0].getsockname()[1]}"},
        "namespaceSelector": {"matchLabels": {"kubernetes.io/metadata.name": tenant.namespace}},
        "rules": [
            {
                "operations": ["UPDATE"],
                "apiGroups": ["apps"],
                "apiVersions": ["v1"],
                "resources": ["deployments"],
            }
        ],
        "admissionReviewVersions": ["v1"],
        "sideEffects": "None",
        "timeoutSeconds": 30,
    }
    hooks = manifest(
        "admissionregistration.k8s.io/v1", "ValidatingWebhookConfiguration", "hangs", webhooks=[hook]
    )
    async with installed(cluster.plane, hooks):
        await cluster.until("the webhook to be called", is_enforced)
        await set_intensity(cluster, DIRTY)
        await until_status(tenant, stuck[0], status="False", reason="Refused")

        # Four writers that each waited for a timeout would need minutes to get to this one.
        await cluster.create(replicated("web", 5), scaler("web", tiers=TIERS))
        await until_status(cluster, "web", reason="Capped", replicas=2)
        assert {each["spec"]["replicas"] for each in await tenant.all(kinds.DEPLOYMENTS)} == {5}
    server.close()

    for name in stuck:
        await until_status(tenant, name, status="True", replicas=2)
    await client.delete(kinds.NAMESPACES, tenant.namespace)
