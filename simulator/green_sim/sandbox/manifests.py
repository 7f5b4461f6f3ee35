"""Short ways to write the objects that the demo, or a user of the sandbox, submits."""

from collections.abc import Mapping
from typing import Any

from green_api import names, times
from green_api.kube import kinds
from green_sim.hardware.gpus import DRIVER, Gpus
from green_sim.hardware.gpus import RESOURCE as GPU
from green_sim.sandbox.binaries import KUBERNETES_VERSION

Manifest = dict[str, Any]

REGION = "topology.kubernetes.io/region"
INSTANCE_TYPE = "node.kubernetes.io/instance-type"
# No container runs in the sandbox. A pod with this annotation succeeds once it has run for that long.
RUN_FOR = "sandbox.green-scheduler.io/run-for"
# The share of the time, from 0 to 1, that a pod keeps its GPUs working. The default is 1.
GPU_LOAD = "sandbox.green-scheduler.io/gpu-load"


def manifest(
    api_version: str, kind: str, name: str, metadata: Mapping[str, object] = {}, **body: object
) -> Manifest:
    return {"apiVersion": api_version, "kind": kind, "metadata": {"name": name, **metadata}, **body}


def node(
    name: str,
    cpus: int,
    memory_gib: int = 64,
    architecture: str = "amd64",
    labels: Mapping[str, str] = {},
    agent_url: str = "",
    gpus: int = 0,
) -> Manifest:
    """A Ready Node. Pods can be bound to it, but with no kubelet none will start."""
    defaults = {
        "kubernetes.io/hostname": name,
        "kubernetes.io/os": "linux",
        "kubernetes.io/arch": architecture,
    }
    metadata = {
        "labels": {**defaults, **labels},
        "annotations": {names.AGENT_URL: agent_url} if agent_url else {},
    }
    status = {
        "capacity": {"cpu": str(cpus), "memory": f"{memory_gib}Gi", "pods": "110"} | _gpus(gpus),
        "conditions": [{"type": "Ready", "status": "True", "reason": "Simulated"}],
        "nodeInfo": {"architecture": architecture, "kubeletVersion": f"v{KUBERNETES_VERSION}-simulated"},
    }
    return manifest("v1", "Node", name, metadata, status=status)


def _gpus(count: int) -> dict[str, str]:
    return {GPU: str(count)} if count else {}


def gpu_slice(node: str, gpus: Gpus) -> Manifest:
    """The ResourceSlice in which a DRA driver would offer the node's stand-in GPUs."""
    pool = {"name": node, "generation": 1, "resourceSliceCount": 1}
    spec = {"driver": DRIVER, "nodeName": node, "pool": pool, "devices": gpus.devices()}
    return manifest(kinds.RESOURCE_SLICES.api_version, "ResourceSlice", f"{node}-{DRIVER}", spec=spec)


def gpu_class() -> Manifest:
    """The DeviceClass of all stand-in GPUs, as their driver's chart has it."""
    spec = {"selectors": [{"cel": {"expression": f"device.driver == '{DRIVER}'"}}]}
    return manifest(kinds.DEVICE_CLASSES.api_version, "DeviceClass", DRIVER, spec=spec)


def pod(
    name: str,
    cpus: float = 1,
    annotations: Mapping[str, str] = {},
    labels: Mapping[str, str] = {},
    gpus: int = 0,
    **spec: object,
) -> Manifest:
    """A pod for the green scheduler that runs to completion. Further keywords are fields of its spec."""
    limits = {"cpu": str(cpus)} | _gpus(gpus)
    container = {"name": "main", "image": "simulated", "resources": {"limits": limits}}
    defaults = {"schedulerName": names.SCHEDULER_NAME, "restartPolicy": "Never", "containers": [container]}
    metadata = {"annotations": dict(annotations), "labels": dict(labels)}
    return manifest("v1", "Pod", name, metadata, spec=defaults | spec)


def template(model: Manifest) -> Manifest:
    """A pod template that makes pods like this one."""
    metadata = {part: model["metadata"][part] for part in ("labels", "annotations")}
    return {"metadata": metadata, "spec": model["spec"]}


def job(model: Manifest, pods: int = 1, annotations: Mapping[str, str] = {}) -> Manifest:
    """A Job that is named after the model pod, and runs `pods` copies of it at once."""
    spec = {"parallelism": pods, "completions": pods, "template": template(model)}
    return manifest(
        "batch/v1", "Job", model["metadata"]["name"], {"annotations": dict(annotations)}, spec=spec
    )


def deployment(model: Manifest, replicas: int, kind: str = "Deployment") -> Manifest:
    """A Deployment or StatefulSet that is named after the model pod. Its pods get that as the label `app`."""
    name, made = model["metadata"]["name"], template(model)
    made["metadata"]["labels"] = {**model["metadata"]["labels"], "app": name}
    made["spec"] = {**model["spec"], "restartPolicy": "Always"}
    spec = {"replicas": replicas, "selector": {"matchLabels": {"app": name}}, "template": made}
    return manifest("apps/v1", kind, name, spec=spec)


def disruption_budget(app: str, min_available: int, name: str = "") -> Manifest:
    """A PodDisruptionBudget for the pods with that label `app`."""
    spec = {"minAvailable": min_available, "selector": {"matchLabels": {"app": app}}}
    return manifest("policy/v1", "PodDisruptionBudget", name or app, spec=spec)


def consolidation_policy(name: str, **spec: object) -> Manifest:
    return manifest(names.API_VERSION, "ConsolidationPolicy", name, spec=spec)


def grid_zone(region: str, source: Mapping[str, object], **spec: object) -> Manifest:
    """A GridZone for the nodes whose region label is `region`."""
    fields = {"nodeSelector": {"matchLabels": {REGION: region}}, "source": source, **spec}
    return manifest(names.API_VERSION, "GridZone", region, spec=fields)


def fixed(grams_per_kwh: float) -> Manifest:
    return {"fixed": {"gramsPerKwh": grams_per_kwh}}


def grid_series(
    name: str, grams_per_kwh: Mapping[float, float], namespace: str = names.NAMESPACE
) -> Manifest:
    """A ConfigMap for a GridZone to read, with the intensity from each moment on."""
    rows = (f"{times.format_time(moment)},{grams}\n" for moment, grams in grams_per_kwh.items())
    data = {"intensity.csv": "time,intensity\n" + "".join(rows)}
    return manifest("v1", "ConfigMap", name, {"namespace": namespace}, data=data)


def power_profile(instance_type: str, idle_watts: float, peak_watts: float, **spec: object) -> Manifest:
    """A PowerProfile for the nodes whose instance type label is `instance_type`."""
    selector = {"matchLabels": {INSTANCE_TYPE: instance_type}}
    fields = {"nodeSelector": selector, "idleWatts": idle_watts, "peakWatts": peak_watts, **spec}
    return manifest(names.API_VERSION, "PowerProfile", instance_type, spec=fields)
