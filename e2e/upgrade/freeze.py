"""Runs this release until it has stored one of everything, and writes all that down for the upgrade test.

    python -m e2e.upgrade.freeze e2e/upgrade/VERSION

Beside it, copy `examples/` and the chart's `values.yaml`. Never change an earlier release's folder.
"""

import asyncio
import json
import subprocess
import sys
import time
from pathlib import Path

from e2e.deferral_steps import CLEAN, DIRTY, GATE, HOUR, submit, until_planned
from e2e.energy_steps import pod_on, samples, until_idle_is_known, until_reported
from e2e.scaling_steps import TIERS, brittle_job, replicated, scaler, until_running, until_status
from e2e.steps import create_namespace, place, until_pinned
from green_api import names
from green_api.kube import kinds
from green_api.times import format_time
from green_sim.hardware.makes import INTEL
from green_sim.sandbox import manifests
from green_sim.sandbox.cluster import Cluster, sandbox
from green_sim.sandbox.control_plane import executable
from green_sim.sandbox.manifests import RUN_FOR, job, manifest, pod
from tests.manifests import carbon_policy

TENANT = "shop"
CLEAN_HOURS = 3  # from now until the grid is clean
_KINDS = (
    *(kinds.NODES, kinds.CONFIG_MAPS, kinds.LEASES),
    *(kinds.DEPLOYMENTS, kinds.REPLICA_SETS, kinds.AUTOSCALERS, kinds.JOBS, kinds.PODS),
    *(kinds.CARBON_POLICIES, kinds.GRID_ZONES, kinds.POWER_PROFILES, kinds.SCALERS, kinds.POD_CARBONS),
)


def grid(now, first_hour, clean_hour=CLEAN_HOURS):
    """Hourly until two days ahead, dirty but for two hours."""
    hours = range(first_hour, 49)
    rows = {now + hour * HOUR: CLEAN if hour in (clean_hour, clean_hour + 1) else DIRTY for hour in hours}
    return manifests.grid_series("grid", rows, TENANT)


async def add_fleet(cluster, now):
    """The zone's source then forgets its past, so that only the stored history has it."""
    await cluster.create(grid(now, first_hour=-72))
    source = {"configMap": {"namespace": TENANT, "name": "grid"}}
    limits = carbon_policy("default", limits={"maxDelay": "12h"})
    limits["metadata"]["namespace"] = names.NAMESPACE
    await cluster.configure(
        manifests.grid_zone("north", source, nodeSelector={}, pue=1.2, marketGramsPerKwh=50),
        manifests.power_profile("gpu", 200, 600, gpuIdleWatts=40, gpuPeakWatts=300, embodiedKg=3000),
        carbon_policy("batch", podSelector={"matchLabels": {"tier": "batch"}}, deferral={"maxDelay": "6h"}),
        limits,
    )
    await cluster.until_object(kinds.CONFIG_MAPS, f"{names.NAMESPACE}/green-history-north", "to exist", bool)
    await cluster.plane.client.patch(kinds.CONFIG_MAPS, f"{TENANT}/grid", grid(now, first_hour=-1))
    await cluster.add_node("metal", INTEL)
    await cluster.until_agents_heard()
    await until_idle_is_known(cluster, "metal")


async def add_pods(cluster, now):
    """One that has ended, one that is pinned, and three that wait."""
    await submit(cluster, job(pod_on("metal", "report", 6, {RUN_FOR: "8s"})))
    await until_pinned(cluster, await place(cluster, pod("pinned", 2, {names.PINNING: "always"})))
    await until_reported(cluster, 1)
    await cluster.until_object(kinds.CONFIG_MAPS, f"{names.NAMESPACE}/green-runs", "to exist", bool)
    await cluster.plane.client.delete(kinds.JOBS, f"{TENANT}/report", {"propagationPolicy": "Background"})
    await until_running(cluster, 0, "job-name=report")
    # Only a scheduler that knows how short the Job is lets it wait for the clean hours.
    deadline = {names.DEADLINE: format_time(now + (CLEAN_HOURS + 0.75) * HOUR)}
    patient = {names.MAX_DELAY: "6h", names.RUNTIME: "30m"}
    waiting = await submit(
        cluster,
        job(pod_on("metal", "report", 4, deadline)),
        job(pod("by-policy", 2, {names.RUNTIME: "30m"}, {"tier": "batch"})),
        pod("gated", 2, patient, schedulerName="default-scheduler", schedulingGates=[GATE]),
    )
    for name in waiting:
        await until_planned(cluster, name)


async def add_scalers(cluster, now):
    """One of each mode, and one on an autoscaler."""
    gpus = manifests.node("gpus", 16, labels={manifests.INSTANCE_TYPE: "gpu"})
    gpus["status"]["capacity"]["nvidia.com/gpu"] = "4"
    gpus["spec"] = {"taints": [{"key": "gpu", "effect": "NoSchedule"}]}
    target = {"apiVersion": "apps/v1", "kind": "Deployment", "name": "api"}
    trainers = [brittle_job(name, 1, 1, gpus=2, suspend=True) for name in ("train-a", "train-b")]
    for trainer in trainers:
        trainer["metadata"] |= {"labels": {"pool": "training"}, "annotations": {names.CHECKPOINTS: "true"}}
        trainer["spec"]["template"]["spec"]["tolerations"] = [{"key": "gpu", "operator": "Exists"}]
    profile = [{"replicas": 1, "throughput": 1}, {"replicas": 4, "throughput": 3.6}]
    deadline = {"finishBy": format_time(now + 8 * HOUR), "runtime": "4h", "profile": profile}
    await cluster.create(
        *(gpus, *trainers, brittle_job("render", 3, 96, suspend=True)),
        *(replicated("web", 5, cpus=1), replicated("api", 1), replicated("encoder", 4, cpus=0.5)),
        manifest(
            "autoscaling/v2",
            "HorizontalPodAutoscaler",
            "api",
            spec={"scaleTargetRef": target, "maxReplicas": 9},
        ),
    )
    scalers = await cluster.create(
        scaler("web", tiers=TIERS),
        scaler("api", tiers=TIERS),
        scaler("encoder", minReplicas=1, budget={"gramsPerHour": 0.001}),
        scaler("render", "Job", deadline=deadline),
        scaler("training", pool={"jobSelector": {"matchLabels": {"pool": "training"}}, "gpus": 2}),
    )
    for each in scalers:
        await cluster.until_ready(each)
    await until_status(cluster, "web", replicas=2)
    await cluster.until_object(
        kinds.SCALERS, "web", "to have saved", lambda found: found["status"].get("savedGrams", 0) > 0.02
    )


async def curve_of(cluster, node):
    """As the metrics give it, or None."""
    if not (info := await samples(cluster, "green_scheduler_node_curve_info", node=node)):
        return None
    idle = await cluster.scheduler.metric("green_scheduler_node_idle_watts", node=node)
    peak = await cluster.scheduler.metric("green_scheduler_node_peak_watts", node=node)
    return {"origin": info[0].labels["origin"], "idle": idle, "peak": peak}


async def report_of(plane, plugin):
    command = [*plugin, "report", "--by=workload", "--output=json", f"--kubeconfig={plane.kubeconfig}"]
    return json.loads(await asyncio.to_thread(subprocess.check_output, command))


async def objects_of(plane):
    found = []
    for kind in _KINDS:
        listed = json.loads(await plane.client.request("GET", kind.path()))
        for each in listed["items"]:
            if each["metadata"].get("namespace", TENANT) in (TENANT, names.NAMESPACE):
                del each["metadata"]["resourceVersion"]
                found.append(
                    {"apiVersion": kind.api_version, "kind": listed["kind"].removesuffix("List")} | each
                )
    return found


async def freeze(folder):
    async with sandbox() as shared, Cluster(shared.plane, shared.scheduler, TENANT) as cluster:
        plane, now = cluster.plane, int(time.time())
        await create_namespace(cluster)
        await add_fleet(cluster, now)
        await add_pods(cluster, now)
        await add_scalers(cluster, now)

        # What this release itself makes of the stored curve, with no agent to move it.
        cluster.nodes["metal"].agent.process.kill()
        await plane.client.patch(kinds.NODES, "metal", {"metadata": {"annotations": None}})
        await cluster.scheduler.restart()
        curve = await cluster.until("the curve", lambda: curve_of(cluster, "metal"))
        await cluster.scheduler.process.stop()

        report = await report_of(plane, [executable("kubectl-green")])
        facts = {"began": now, "frozen": time.time(), "curve": curve, "report": report}
        (folder / "facts.json").write_text(json.dumps(facts, indent=2) + "\n")
        lines = (json.dumps(each, separators=(",", ":")) + "\n" for each in await objects_of(plane))
        (folder / "objects.jsonl").write_text("".join(lines))


if __name__ == "__main__":
    asyncio.run(freeze(Path(sys.argv[1])))
