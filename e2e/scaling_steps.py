"""Steps for tests of CarbonAwareScalers."""

import time

from e2e.deferral_steps import forecast
from green_api import names
from green_api.kube import kinds
from green_sim.sandbox import manifests
from green_sim.sandbox.cluster import condition
from green_sim.sandbox.manifests import RUN_FOR, manifest, pod, template

TIERS = [{"upToGramsPerKwh": 200, "maxReplicas": 20}, {"upToGramsPerKwh": 400, "maxReplicas": 2}]


def scaler(name, kind="Deployment", target=None, **spec):
    reference = {} if "pool" in spec else {"scaleTargetRef": {"kind": kind, "name": target or name}}
    return manifest(names.API_VERSION, "CarbonAwareScaler", name, spec=reference | spec)


def replicated(name, replicas, kind="Deployment", cpus=0.1):
    model = pod(name, cpus, labels={"app": name}, restartPolicy="Always")
    spec = {"replicas": replicas, "selector": {"matchLabels": {"app": name}}, "template": template(model)}
    return manifest("apps/v1", kind, name, spec=spec)


def brittle_job(name, parallelism, completions, run_for=None, annotations=(), gpus=0, **spec):
    """One counted failure fails it."""
    model = pod(name, 0.1, {RUN_FOR: run_for} if run_for else {})
    if gpus:
        model["spec"]["containers"][0]["resources"]["limits"]["nvidia.com/gpu"] = str(gpus)
    job = manifests.job(model, parallelism, dict(annotations))
    job["spec"] |= {"completions": completions, "backoffLimit": 0, **spec}
    return job


async def set_intensity(cluster, grams_per_kwh):
    await forecast(cluster, {time.time() - 1: grams_per_kwh})


async def patch_spec(cluster, kind, name, **fields):
    await cluster.plane.client.patch(kind, f"{cluster.namespace}/{name}", {"spec": fields})


async def delete_scaler(cluster, name):
    await cluster.plane.client.delete(kinds.SCALERS, f"{cluster.namespace}/{name}")


async def until_spec(cluster, kind, name, **fields):
    return await cluster.until_object(
        kind, name, f"to have {fields}", lambda found: fields.items() <= found["spec"].items()
    )


async def until_status(cluster, name, **fields):
    """A scaler's. `reason` is its Ready condition's, which must be about its present spec."""

    def holds(found):
        ready = condition(found, "Ready")
        is_current = ready.get("observedGeneration") == found["metadata"]["generation"]
        return is_current and fields.items() <= (found["status"] | ready).items()

    found = await cluster.until_object(kinds.SCALERS, name, f"to say {fields}", holds)
    return found["status"] | condition(found, "Ready")


async def until_running(cluster, count, selector):
    async def so_many():
        pods = await cluster.all(kinds.PODS, labelSelector=selector, fieldSelector="status.phase=Running")
        return len(pods) == count

    await cluster.until(f"{count} pods with {selector} to run", so_many)


def marks_on(found):
    """Our labels and annotations."""
    both = found["metadata"].get("labels", {}) | found["metadata"].get("annotations", {})
    return {key: value for key, value in both.items() if key.startswith(names.PREFIX)}
