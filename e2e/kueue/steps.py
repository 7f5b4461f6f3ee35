"""Steps for tests with Kueue. A test's ClusterQueue and flavor are named as its namespace."""

import json
import time

from e2e.deferral_steps import PATIENT, series
from e2e.kueue.stand_in import (
    CHECKS,
    CLUSTER_QUEUES,
    CONFIGS,
    FLAVORS,
    MULTIKUEUE,
    QUEUE,
    VERSION,
    WORKLOADS,
    gates_of,
    is_true,
)
from green_api import names
from green_api.kube import kinds
from green_api.times import parse_time
from green_sim.sandbox import manifests
from green_sim.sandbox.cluster import condition
from green_sim.sandbox.manifests import manifest
from green_sim.sandbox.processes import until
from tests.manifests import carbon_policy

CARBON = "green-scheduler.io/carbon"  # our gate, and our checks' controller
WORKERS = ("north", "south")


def queued_job(name, annotations=(), cpus=1, **spec):
    made = manifests.job(manifests.pod(name, cpus, **spec), annotations=dict(annotations))
    made["metadata"]["labels"] = {QUEUE: "main"}
    return made


async def opt_in(cluster):
    label = {"metadata": {"labels": {"green-scheduler.io/defer": "enabled"}}}
    await cluster.plane.client.patch(kinds.NAMESPACES, cluster.namespace, label)


async def gates_given(cluster, job, namespace=None):
    """The admission gates that the Job would be created with."""
    path = kinds.JOBS.path(f"{namespace or cluster.namespace}/")
    return gates_of(
        json.loads(await cluster.plane.client.request("POST", path, job, params={"dryRun": "All"}))
    )


async def until_gating(cluster):
    async def is_gated():
        return await gates_given(cluster, queued_job("probe", PATIENT)) == [CARBON]

    await cluster.until("the webhook to gate a Job", is_gated)


async def add_check(cluster, controller=CARBON, **spec):
    """Returns its name."""
    name = f"{cluster.namespace}-{controller.rpartition('/')[2]}"
    made = manifest(VERSION, "AdmissionCheck", name, spec={"controllerName": controller, **spec})
    await cluster.plane.client.create(CHECKS, "", made)
    return name


async def add_multikueue_check(cluster):
    config = manifest(VERSION, "MultiKueueConfig", cluster.namespace, spec={"clusters": WORKERS})
    await cluster.plane.client.create(CONFIGS, "", config)
    parameters = {"apiGroup": CONFIGS.group, "kind": "MultiKueueConfig", "name": cluster.namespace}
    return await add_check(cluster, MULTIKUEUE, parameters=parameters)


async def add_queue(cluster, cpus, checks=()):
    """The LocalQueue `main`, with a ClusterQueue of this quota. Returns once that is active."""
    client, name = cluster.plane.client, cluster.namespace
    flavor = {"name": name, "resources": [{"name": "cpu", "nominalQuota": str(cpus)}]}
    spec = {"namespaceSelector": {}, "resourceGroups": [{"coveredResources": ["cpu"], "flavors": [flavor]}]}
    if checks:
        spec["admissionChecksStrategy"] = {"admissionChecks": [{"name": each} for each in checks]}
    await client.create(FLAVORS, "", manifest(VERSION, "ResourceFlavor", name))
    await client.create(CLUSTER_QUEUES, "", manifest(VERSION, "ClusterQueue", name, spec=spec))
    await cluster.create(manifest(VERSION, "LocalQueue", "main", spec={"clusterQueue": name}))
    await cluster.until_object(
        CLUSTER_QUEUES, f"/{name}", "to be active", lambda found: is_true(found, "Active")
    )


async def clear_queues(cluster):
    """Call it once the Jobs are deleted."""

    async def are_workloads_gone():
        return not await cluster.all(WORKLOADS)

    await cluster.until("the Workloads to go", are_workloads_gone)
    for kind in (CLUSTER_QUEUES, CHECKS, CONFIGS, FLAVORS):
        await cluster.plane.client.delete(kind, "")


async def workload_of(cluster, job):
    """In a worker too, where the Workload has no owner at first. None if there is none."""
    found = await cluster.all(WORKLOADS)
    return next((each for each in found if each["metadata"]["name"].rpartition("-")[0] == f"job-{job}"), None)


async def until_workload(cluster, job, what, holds):
    found = None

    async def probe():
        nonlocal found
        found = await workload_of(cluster, job)
        return found if found and holds(found) else None

    try:
        return await until(f"the Workload of {job} {what}", probe)
    except Exception as error:
        error.add_note(f"It has {found and (found['metadata'].get('annotations'), found.get('status'))}.")
        raise


async def until_admitted(cluster, job):
    return await until_workload(cluster, job, "to be admitted", lambda found: is_true(found, "Admitted"))


async def until_gated(cluster, job, start=None):
    """The Workload, once Kueue says that it is gated, and we say that it is planned for that start."""

    def is_planned(found):
        assert not is_true(found, "QuotaReserved"), f"{job} did not wait"
        planned = found["metadata"].get("annotations", {}).get(names.PLANNED_START)
        is_gated = condition(found, "QuotaReserved").get("reason") == "AdmissionGated"
        return is_gated and planned and start in (None, int(parse_time(planned)))

    return await until_workload(cluster, job, f"to be planned for {start or 'later'}", is_planned)


def nominated(workload):
    return sorted(workload.get("status", {}).get("nominatedClusterNames", ()))


def since(workload, name):
    """When that condition last changed, by Kueue's clock."""
    return int(parse_time(condition(workload, name)["lastTransitionTime"]))


async def finish(cluster, job):
    """Lets the Job's pod succeed, as no kubelet will."""

    async def pods():
        return await cluster.all(kinds.PODS, labelSelector=f"job-name={job}")

    for pod in await cluster.until(f"{job} to have a pod", pods):
        key = f"{cluster.namespace}/{pod['metadata']['name']}"
        await cluster.plane.client.patch(kinds.PODS, key, {"status": {"phase": "Succeeded"}}, "status")


async def add_worker_zone(cluster, worker, changes):
    """The worker's GridZone, with that intensity from each time on. Call it again to change the forecast."""
    name, client = zone_of(cluster, worker), cluster.plane.client
    made = series(cluster, changes)
    made["metadata"]["name"] = name
    if await cluster.get(kinds.CONFIG_MAPS, name):
        await client.patch(kinds.CONFIG_MAPS, f"{cluster.namespace}/{name}", made)
        return
    await cluster.create(made)
    spec = {
        "clusters": [{"name": worker}],
        "source": {"configMap": {"namespace": cluster.namespace, "name": name}},
    }
    await cluster.configure(manifest(names.API_VERSION, "GridZone", name, spec=spec))


def zone_of(cluster, worker):
    return f"{cluster.namespace}-{worker}"


async def add_multikueue(cluster, workers, grams=(), next_cluster_after="1h"):
    """Makes the scheduler the dispatcher for workers that each have room for one Job."""
    for worker in workers.values():
        await add_queue(worker, cpus=1)
    await add_queue(cluster, cpus=9, checks=[await add_multikueue_check(cluster)])
    for name, intensity in dict(grams).items():
        await add_worker_zone(cluster, name, {time.time() - 60: intensity})
    policy = carbon_policy("default", dispatch={"nextClusterAfter": next_cluster_after})
    policy["metadata"]["namespace"] = names.NAMESPACE
    await cluster.configure(policy)


async def fill(worker):
    """Takes its quota with a Job of its own, which the manager knows nothing of."""
    await worker.create(queued_job("local"))
    await until_admitted(worker, "local")


async def until_nominated(cluster, job, *workers):
    return await until_workload(
        cluster, job, f"to be nominated for {workers}", lambda w: nominated(w) == sorted(workers)
    )


async def runs_in(cluster, job):
    return (await until_admitted(cluster, job))["status"]["clusterName"]
