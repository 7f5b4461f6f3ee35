"""Pods that must never wait. The clean window is an hour away, so one that is bound at all did not."""

import time

from e2e.deferral_steps import (
    FOR_JOBS,
    HOUR,
    PATIENT,
    add_grid,
    annotate,
    starts_at_once,
    submit,
    until_planned,
    until_pods_of,
)
from e2e.steps import node_of, place, until_bound
from green_api import names
from green_api.kube import kinds
from green_api.times import format_time
from green_sim.sandbox.manifests import job, manifest, pod
from tests.manifests import carbon_policy, cron_job


def patient_job(name, annotations=(), labels=()):
    made = job(pod(name), annotations=PATIENT | dict(annotations))
    made["metadata"]["labels"] = dict(labels)
    return made


async def test_work_that_someone_is_waiting_for_starts_at_once(cluster):
    service = {"selector": {"app": "shop"}, "ports": [{"port": 80}], "clusterIP": "None"}
    await cluster.create(
        manifest("v1", "Service", "shop", spec=service),
        cron_job(pod("yearly", 1, PATIENT), "@yearly", suspend=True),
    )
    far = await add_grid(cluster)
    await cluster.configure(carbon_policy("team", deferral=FOR_JOBS))
    urgent = {names.LATENCY_SENSITIVE: "true", names.DEPENDS_ON: "job/load"}
    await place(cluster, pod("api", 1, PATIENT | urgent))
    exempt = {
        "behind the Service shop": pod("shop", 1, PATIENT, {"app": "shop"}, restartPolicy="Always"),
        "pod/api needs it now": patient_job("load"),
        "a Helm hook": patient_job("helm", {"helm.sh/hook": "pre-upgrade"}),
        "an Argo CD hook": patient_job("argo", {"argocd.argoproj.io/hook": "PreSync"}),
        "Kueue has admitted it": patient_job("kueue", labels={"kueue.x-k8s.io/queue-name": "main"}),
        "Placed on n1": pod("ci-runner", 1, {names.RUNTIME: "5s"}),  # a policy speaks only for Jobs
    }
    controls = (
        patient_job("annotated"),
        job(pod("governed", 1, {names.RUNTIME: "5s"})),
        pod("bare", 1, PATIENT),
    )

    await cluster.plane.kubectl("create", "job", "by-hand", "--from=cronjob/yearly", "-n", cluster.namespace)
    pods = dict(zip(exempt, await submit(cluster, *exempt.values()), strict=True))
    [pods["started by hand"]] = await until_pods_of(cluster, "by-hand")
    pods["latency-sensitive"] = "api"

    for because, name in pods.items():
        await starts_at_once(cluster, name, because)
    for name in await submit(cluster, *controls):
        await until_planned(cluster, name, far.start)


async def fail(cluster, name):
    """Long ago, so that the Job's controller has no back-off to sit out."""
    ended = {"terminated": {"exitCode": 1, "finishedAt": format_time(time.time() - HOUR)}}
    container = {"name": "main", "image": "simulated", "imageID": "", "ready": False, "restartCount": 0}
    status = {"phase": "Failed", "containerStatuses": [container | {"state": ended}]}
    await cluster.plane.client.patch(kinds.PODS, f"{cluster.namespace}/{name}", {"status": status}, "status")


async def test_a_sibling_or_a_retry_gets_no_fresh_window(cluster):
    far = await add_grid(cluster)
    growing = patient_job("growing")
    growing["spec"]["completions"] = 2
    control, elder, doomed = await submit(cluster, patient_job("control"), growing, patient_job("failing"))
    for name in (elder, doomed):
        await until_planned(cluster, name, far.start)
        await annotate(cluster, kinds.PODS, name, {names.MAX_DELAY: "0"})  # their Jobs stay patient
        await until_bound(cluster, name)

    await cluster.plane.client.patch(kinds.JOBS, f"{cluster.namespace}/growing", {"spec": {"parallelism": 2}})
    await fail(cluster, doomed)

    for owner, first in (("growing", elder), ("failing", doomed)):
        [second] = set(await until_pods_of(cluster, owner, 2)) - {first}
        await starts_at_once(cluster, second, "another pod of its workload has started")
    await until_planned(cluster, control, far.start)


async def test_waiting_pods_are_released_when_their_quota_passes_80_percent(cluster):
    await cluster.create(manifest("v1", "ResourceQuota", "team", spec={"hard": {"requests.cpu": "10"}}))
    far = await add_grid(cluster)
    await cluster.until_object(kinds.RESOURCE_QUOTAS, "team", "to count", lambda found: found["status"])

    await cluster.create(pod("up-to-80", 8, PATIENT))
    await until_planned(cluster, "up-to-80", far.start)
    assert (await cluster.get(kinds.RESOURCE_QUOTAS, "team"))["status"]["used"] == {"requests.cpu": "8"}
    await cluster.create(pod("up-to-90", 1, PATIENT))

    for name in ("up-to-80", "up-to-90"):
        assert node_of(await until_bound(cluster, name))
        assert "ResourceQuota team is over 80%" in (await cluster.until_recorded(name))["message"]
