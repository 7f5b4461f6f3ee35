"""`kubectl green rightsize` on a real Prometheus that is backfilled from the Bitbrains trace.

The autoscaler is the real one. The kubelet and the metrics API are stand-ins, and so are the CRDs of KEDA
and of the Vertical Pod Autoscaler.
"""

import asyncio
import json
import os
import re
import time
from pathlib import Path

import numpy as np
import pytest
import yaml

from e2e.deferral_steps import add_running_node
from e2e.metrics_api import serving_metrics
from e2e.monitoring.prometheus import backfilled
from e2e.plugin_steps import green
from e2e.steps import name_of
from e2e.test_scaling_limits import definition
from green_api.kube import kinds
from green_api.kube.kinds import Kind
from green_sim.sandbox.binaries import has_kubernetes
from green_sim.sandbox.cluster import condition
from green_sim.sandbox.control_plane import control_plane
from green_sim.sandbox.manifests import manifest
from tests.usage_traces import STEPS, bitbrains_cpus, bitbrains_memory

pytestmark = pytest.mark.slow

DAY, MIB = 86_400, 2**20
CPU, MEMORY = "container_cpu_usage_seconds_total", "container_memory_working_set_bytes"
GUIDE = Path(__file__).parents[2] / "docs/guides/rightsize.md"
VPAS = Kind("autoscaling.k8s.io/v1", "verticalpodautoscalers")


def bitbrains():
    """Each VM's busy CPUs in the five-minute steps of its first week, and one VM's bytes of memory."""
    whole = [each[: 7 * STEPS] for each in bitbrains_cpus() if len(each) >= 7 * STEPS]
    return sorted(whole, key=np.mean, reverse=True), bitbrains_memory()[: 7 * STEPS]


def week_ago():
    return int(time.time()) // DAY * DAY - 7 * DAY


def scraped(namespace, pod, cpus, memory, first_step=0, every=100, **labels):
    """What cAdvisor would have shown of one container that had this use in each step."""
    labels = {"namespace": namespace, "pod": pod, "container": "app"} | labels
    edges = week_ago() + 300 * (first_step + np.arange(len(cpus) + 1))
    times = np.arange(edges[0], edges[-1] + 1, every)
    yield CPU, labels, zip(times, np.interp(times, edges, np.cumsum([0, *cpus]) * 300), strict=True)
    yield MEMORY, labels, zip(edges[1:] - 1, memory, strict=False)


def busiest_day(cpus):
    return 1000 * np.quantile(cpus.reshape(-1, STEPS), 0.95, axis=1, method="inverted_cdf").max()


def container(name="app", cpu="4", memory="4Gi", **fields):
    return {
        "name": name,
        "image": "app:1",
        "resources": {"requests": {"cpu": cpu, "memory": memory}},
        **fields,
    }


def workload(name, kind="Deployment", replicas=1, **pod):
    template = {"metadata": {"labels": {"app": name}}, "spec": {"containers": [container()], **pod}}
    if kind == "CronJob":
        template["spec"]["restartPolicy"] = "Never"
        spec = {"schedule": "0 1 * * *", "suspend": True, "jobTemplate": {"spec": {"template": template}}}
        return manifest("batch/v1", kind, name, spec=spec)
    spec = {"selector": {"matchLabels": {"app": name}}, "template": template}
    if kind == "StatefulSet":
        spec["serviceName"] = name  # Kubernetes 1.30 requires it.
    return manifest(
        "apps/v1", kind, name, spec=spec | ({} if kind == "DaemonSet" else {"replicas": replicas})
    )


def autoscaler(name, percent, **metadata):
    cpu = {"name": "cpu", "target": {"type": "Utilization", "averageUtilization": percent}}
    spec = {"scaleTargetRef": {"apiVersion": "apps/v1", "kind": "Deployment", "name": name}, "maxReplicas": 9}
    spec["metrics"] = [{"type": "Resource", "resource": cpu}]
    return manifest("autoscaling/v2", "HorizontalPodAutoscaler", name, metadata, spec=spec)


async def kubectl_with(plane, objects, *words):
    text = json.dumps({"apiVersion": "v1", "kind": "List", "items": objects})
    return await plane.kubectl(*words, "--filename=-", stdin=text)


async def apply_patch(plane, folder, text):
    """Runs the guide's own commands."""
    [script] = re.findall(r"```sh\n(\(\n.*?)```", GUIDE.read_text(), re.DOTALL)
    (folder / "rightsize.yaml").write_text(text)
    path = f"{plane.binaries['kubectl'].parent}{os.pathsep}{os.environ['PATH']}"
    env = {"PATH": path, "KUBECONFIG": str(plane.kubeconfig), "HOME": str(folder), "TMPDIR": str(folder)}
    assert await (await asyncio.create_subprocess_exec("sh", "-c", script, cwd=folder, env=env)).wait() == 0


async def kustomized(plane, folder, objects, patch):
    """Builds the guide's own overlay, on a base that sets the namespace."""
    present, for_old_kubectl = re.findall(r"```text\n(.*?)```", GUIDE.read_text(), re.DOTALL)[:2]
    files = {
        "shop/objects.yaml": yaml.safe_dump_all(objects),
        "shop/kustomization.yaml": "namespace: default\nresources: [objects.yaml]",
        "overlay/rightsize.yaml": patch,
        "overlay/kustomization.yaml": present if has_kubernetes("1.31") else for_old_kubectl,
    }
    for name, text in files.items():
        (folder / name).parent.mkdir(exist_ok=True)
        (folder / name).write_text(text)
    return list(yaml.safe_load_all(await plane.kubectl("kustomize", folder / "overlay")))


def history(cpus, memory):
    def of(pod, trace, *arguments, **labels):
        return scraped("default", pod, trace, memory, *arguments, **labels)

    # The pod of the first four days is gone. The next is scraped twice, beside series of no container.
    yield from of("web-7d9f8b6c54-x7k2p", cpus[0][: 4 * STEPS])
    for labels in ({"job": "a"}, {"job": "b"}):
        yield from of("web-5c4d9f7b86-q2w4z", cpus[0][4 * STEPS :], 4 * STEPS, **labels)
    for name in ("", "POD"):
        yield from of("web-5c4d9f7b86-q2w4z", cpus[0] + 50, container=name)
    yield from of("web-5c4d9f7b86-q2w4z", cpus[20], container="proxy")
    # Only kube-state-metrics can tell that this pod was not the Deployment's.
    stray = {"namespace": "default", "pod": "web-29123456-x7k2p"}
    yield from of(stray["pod"], cpus[0] + 50)
    yield "kube_pod_owner", stray | {"owner_kind": "Job", "owner_name": "web-29123456"}, [(week_ago(), 1)]
    yield from of("db-0", cpus[12])
    killed = {"namespace": "default", "pod": "db-0", "container": "app"}
    yield (
        "kube_pod_container_status_last_terminated_reason",
        killed | {"reason": "OOMKilled"},
        [(week_ago(), 1)],
    )
    # The next day's pod has the same name, and a limit that has killed nothing.
    limits = [(week_ago(), 5000 * MIB), (week_ago() + DAY, 6000 * MIB)]
    yield "kube_pod_container_resource_limits", killed | {"resource": "memory"}, limits
    yield from of("young-7d9f8b6c54-x7k2p", cpus[1][:36], 6 * STEPS)
    # This one is scraped only every five minutes, and not on the minute.
    yield from of("rare-7d9f8b6c54-x7k2p", [0.2] * 7 * STEPS, 0.25, 300)
    for day in range(7):
        yield from of(f"report-2912345{day}-x7k2p", [0.5] * 6, day * STEPS + 12)
    for name in ("queue", "vertical"):
        yield from of(f"{name}-7d9f8b6c54-x7k2p", cpus[12])
    yield from of("logs-x7k2p", [0.01] * 7 * STEPS)


async def test_a_viewer_gets_proposals_and_patches_with_nothing_of_ours_installed(tmp_path):
    cpus, memory = bitbrains()
    starters = [container("migrate", "1", "1Gi"), container("proxy", "2", "2Gi", restartPolicy="Always")]
    trigger = {"type": "cpu", "metricType": "Utilization", "metadata": {"value": "20"}}
    scaled = {"scaleTargetRef": {"name": "queue"}, "triggers": [trigger]}
    several = autoscaler("web", 60)
    of_proxy = {
        "name": "cpu",
        "container": "proxy",
        "target": {"type": "Utilization", "averageUtilization": 5},
    }
    queue = {"metric": {"name": "queue"}, "target": {"type": "Value", "value": "5"}}
    several["spec"]["metrics"] += [
        {"type": "External", "external": queue},
        {"type": "ContainerResource", "containerResource": of_proxy},
    ]
    objects = [
        workload("web", initContainers=starters),
        several,
        workload("logs", "DaemonSet"),
        manifest(
            "v1", "LimitRange", "floor", spec={"limits": [{"type": "Container", "min": {"cpu": "50m"}}]}
        ),
        *(workload(name) for name in ("young", "rare", "queue", "vertical")),
        workload("db", "StatefulSet"),
        workload("report", "CronJob"),
        manifest("keda.sh/v1alpha1", "ScaledObject", "queue", spec=scaled),
        manifest(
            VPAS.api_version,
            "VerticalPodAutoscaler",
            "v",
            spec={"targetRef": {"kind": "Deployment", "name": "vertical"}},
        ),
    ]
    async with control_plane() as plane, backfilled(plane, history(cpus, memory)) as prometheus:
        definitions = [
            definition(kinds.SCALED_OBJECTS, "ScaledObject"),
            definition(VPAS, "VerticalPodAutoscaler"),
        ]
        definitions[1]["metadata"]["annotations"] = {"api-approved.kubernetes.io": "unapproved, a stand-in"}
        await kubectl_with(plane, definitions, "create")
        for kind in (kinds.SCALED_OBJECTS, VPAS):
            await plane.until_served(kind.path())
        await kubectl_with(plane, objects, "apply")
        keda = json.loads(await plane.client.get(kinds.SCALED_OBJECTS, "default/queue"))
        owner = {
            "apiVersion": keda["apiVersion"],
            "kind": "ScaledObject",
            "name": "queue",
            "controller": True,
        }
        await kubectl_with(
            plane,
            [autoscaler("queue", 20, ownerReferences=[owner | {"uid": keda["metadata"]["uid"]}])],
            "create",
        )
        for what in (
            "serviceaccount viewer",
            "role viewer --verb=list --resource=*.*",
            "rolebinding viewer --role=viewer --serviceaccount=default:viewer",
        ):
            await plane.kubectl("create", *what.split())
        viewer = await plane.token_kubeconfig("default", "viewer")

        async def rightsize(*words, url=prometheus.program.url):
            return await green(plane, "rightsize", "--prometheus", url, *words, kubeconfig=viewer)

        answer = json.loads((await rightsize("-o", "json")).out)
        found = {(each["workload"], each["container"]): each for each in answer["containers"]}
        assert sorted(name for workload, name in found if workload == "web") == ["app", "migrate", "proxy"]
        for key, trace in (
            (("web", "app"), cpus[0]),
            (("web", "proxy"), cpus[20]),
            (("db", "app"), cpus[12]),
        ):
            cpu = found[key]["cpuMillicores"]
            print(key, "in the trace:", busiest_day(trace), "from Prometheus:", cpu)
            assert (cpu["use"], cpu["mean"]) == pytest.approx(
                (busiest_day(trace), 1000 * trace.mean()), 0.02, 1
            )
            # The sidecar's covers the 5% of two CPUs at which its HPA scales out.
            assert cpu["proposal"] == pytest.approx(max(1.15 * busiest_day(trace), 100), 0.03, 5)
            assert cpu["historyHours"] == pytest.approx(168, abs=0.5)
        assert found["web", "proxy"]["memoryBytes"]["proposal"] == pytest.approx(1.15 * memory.max(), abs=MIB)
        assert (found["db", "app"]["oomKilled"], found["db", "app"]["memoryBytes"]["proposal"]) == (
            True,
            6000 * MIB,
        )
        assert found["rare", "app"]["cpuMillicores"]["use"] == 200
        assert found["report", "app"]["cpuMillicores"]["proposal"] == 575
        for name, why in (("young", "Too little history: 3 h"), ("vertical", "A VerticalPodAutoscaler")):
            assert found[name, "app"]["cpuMillicores"]["proposal"] is None
            assert found[name, "app"]["notes"][0].startswith(why)
        assert found["logs", "app"]["cpuMillicores"]["proposal"] == 50
        moved, of_pod, of_container = answer["autoscalers"]
        assert moved["autoscalerKind"] == "ScaledObject"
        app, proxy = (found["web", name]["cpuMillicores"]["proposal"] for name in ("app", "proxy"))
        assert of_pod["proposedTargetPercent"] * (app + proxy) == pytest.approx(60 * 6000, 0.002)
        assert of_container["proposedTargetPercent"] * proxy == pytest.approx(5 * 2000, 0.002)
        request = found["queue", "app"]["cpuMillicores"]["proposal"]
        assert moved["proposedTargetPercent"] * request == pytest.approx(20 * 4000, 0.002)
        assert "deployment/web" in (await rightsize()).out

        # The patch gives the same objects by kustomize and by kubectl patch.
        patch = (await rightsize("-o", "patch")).out
        built = await kustomized(plane, tmp_path, objects, patch)
        committed = json.loads(await kubectl_with(plane, built, "apply", "--dry-run=server", "-o", "json"))
        await apply_patch(plane, tmp_path, patch)
        applied = json.loads(await kubectl_with(plane, built, "get", "-o", "json"))
        assert [each["spec"] for each in applied["items"]] == [each["spec"] for each in committed["items"]]
        web = json.loads(await plane.client.get(kinds.DEPLOYMENTS, "default/web"))["spec"]["template"]["spec"]
        assert [(each["name"], each["image"]) for each in web["initContainers"]] == [
            ("migrate", "app:1"),
            ("proxy", "app:1"),
        ]
        proposed = found["web", "proxy"]["cpuMillicores"]["proposal"]
        assert web["initContainers"][1]["resources"]["requests"]["cpu"] == f"{proposed}m"
        again = await rightsize("-o", "patch")
        assert (again.status, again.out, "No request should change" in again.errors) == (0, "", True)

        wrong = await rightsize(url=f"{prometheus.program.url}/graph")
        assert (wrong.status, wrong.out, "give its base URL" in wrong.errors) == (1, "", True)
        async with backfilled(plane, [("up", {}, [(week_ago(), 1)])]) as empty:
            assert f"has no recent {CPU}" in (await rightsize(url=empty.program.url)).errors
        only_cpu = next(scraped("default", "young-7d9f8b6c54-x7k2p", [0.2] * 7 * STEPS, memory))
        async with backfilled(plane, [only_cpu]) as partial:
            answer = json.loads((await rightsize("-o", "json", url=partial.program.url)).out)
        [young] = (each for each in answer["containers"] if each["workload"] == "young")
        assert (young["cpuMillicores"]["proposal"], young["memoryBytes"]["proposal"]) == (230, None)
        assert f"Prometheus has no {MEMORY}." in answer["notes"]


async def test_an_hpa_keeps_its_replicas_once_the_patch_is_applied(cluster, tmp_path):
    """Three replicas share 1440m, which is 48% of their requests. `control` gets its new requests alone."""
    cpus, memory = bitbrains()
    trace, names, plane = cpus[12] * 520 / busiest_day(cpus[12]), ("patched", "control"), cluster.plane

    async def measure(selector):
        pods = await cluster.all(kinds.PODS, labelSelector=selector, fieldSelector="status.phase=Running")
        pods = [pod for pod in pods if "deletionTimestamp" not in pod["metadata"]]
        return {
            name_of(pod): [{"name": "app", "usage": {"cpu": f"{1440 // len(pods)}m", "memory": "1Mi"}}]
            for pod in pods
        }

    def utilization(hpa):
        metrics = hpa["status"].get("currentMetrics") or [{}]
        return metrics[0].get("resource", {}).get("current", {}).get("averageUtilization")

    await add_running_node(cluster)
    for name in names:
        await cluster.create(
            workload(name, replicas=3, containers=[container(cpu="1", memory="1Gi")], schedulerName="green")
        )
        await cluster.until_object(
            kinds.DEPLOYMENTS, name, "to run", lambda d: d["status"].get("readyReplicas") == 3
        )
    series = (
        each
        for name in names
        for each in scraped(cluster.namespace, f"{name}-7d9f8b6c54-x7k2p", trace, memory)
    )
    async with backfilled(plane, series) as prometheus, serving_metrics(cluster, measure):
        for name in names:
            await cluster.create(autoscaler(name, 50))
            await cluster.until_object(
                kinds.AUTOSCALERS, name, "to measure", lambda hpa: utilization(hpa) == 48
            )

        flags = "--prometheus", prometheus.program.url, "-n", cluster.namespace
        freed = json.loads((await green(plane, "rightsize", *flags, "-o", "json")).out)["freed"]
        assert (freed["cpus"], freed["nodes"]) == (pytest.approx(6 * (1 - 0.602)), 0)
        documents = list(yaml.safe_load_all((await green(plane, "rightsize", *flags, "-o", "patch")).out))
        assert len(documents) == 4
        documents = [
            each
            for each in documents
            if (each["kind"], name_of(each)) != ("HorizontalPodAutoscaler", "control")
        ]
        await apply_patch(plane, tmp_path, yaml.safe_dump_all(documents))

        control = await cluster.until_object(
            kinds.DEPLOYMENTS, "control", "to grow", lambda d: d["spec"]["replicas"] >= 5
        )
        patched = await cluster.get(kinds.DEPLOYMENTS, "patched")
        request = int(
            patched["spec"]["template"]["spec"]["containers"][0]["resources"]["requests"]["cpu"][:-1]
        )
        assert 598 <= request < 660

        def has_settled(hpa):
            """It has measured the new pods, and holds back no wish to scale down."""
            return (
                utilization(hpa) == 48_000 // request
                and condition(hpa, "AbleToScale")["reason"] == "ReadyForNewScale"
            )

        hpa = await cluster.until_object(kinds.AUTOSCALERS, "patched", "to judge the new pods", has_settled)
    target = hpa["spec"]["metrics"][0]["resource"]["target"]["averageUtilization"]
    print(f"1000m at 50% became {request}m at {target}%: {hpa['status']['desiredReplicas']} replicas.")
    print(f"With the old target: {control['spec']['replicas']} replicas.")
    assert (hpa["status"]["desiredReplicas"], hpa["status"].get("lastScaleTime")) == (3, None)
