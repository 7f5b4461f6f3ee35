"""A stand-in for an API server that can only be read, and a small pool of nodes to put in it."""

import contextlib
import json
import time
from pathlib import Path

import msgspec
from aiohttp import web
from aiohttp.test_utils import TestServer

from green_api import names
from green_api.kube import kinds
from green_api.kube.client import Client
from green_api.kube.credentials import Credentials
from green_api.resources.definitions import RESOURCES
from green_api.times import format_time
from green_sim.sandbox import manifests
from green_sim.sandbox.cluster import kind_of
from kubectl_green.cluster import Cluster
from tests.scheduler import builders

REDFISH = {"redfish": {"secretRef": {"name": "bmc"}, "urlTemplate": "https://{node}.example.com/Systems/1"}}
PROFILE = manifests.power_profile("box", idle_watts=200, peak_watts=400, standbyWatts=10)
ZONE = manifests.grid_zone("north", manifests.fixed(250), pue=2)
_FIXED = {
    "/version": {"gitVersion": "v1.34.0"},
    kinds.RESOURCE_SLICES.root: {"resources": [{"name": kinds.RESOURCE_SLICES.plural}]},
}


def node(name, state=None, policy="metal", seconds_ago=60, cpus=8, **labels):
    """It is a `box` in the `north`. With a state, it has the record that the scheduler would give it."""
    made = manifests.node(
        name, cpus, labels={manifests.INSTANCE_TYPE: "box", manifests.REGION: "north"} | labels
    )
    made["status"]["allocatable"] = made["status"]["capacity"]
    if state:
        record = {"state": state, "policy": policy, "since": int(time.time()) - seconds_ago}
        made["metadata"]["annotations"][names.CONSOLIDATION] = json.dumps(record)
        closed = {"key": names.CLOSED, "value": state, "effect": "NoSchedule"}
        made["spec"] = {
            "taints": [
                {"key": names.UNNEEDED, "effect": "PreferNoSchedule"} if state == "Unneeded" else closed
            ]
        }
    if state in ("PoweringOff", "Off", "Waking"):
        made["metadata"]["labels"]["node.kubernetes.io/exclude-disruption"] = names.GROUP
        made["status"]["conditions"] = [{"type": "Ready", "status": "Unknown"}]
    return made


def replicas(name, *nodes, cpus="1"):
    """A ReplicaSet, and a Ready pod of it on each of these nodes."""
    owner = builders.workload("ReplicaSet", name, api_version="apps/v1", replicas=len(nodes))
    ready = {"phase": "Running", "conditions": [{"type": "Ready", "status": "True"}]}
    pods = (
        builders.pod(f"{name}-{number}", cpus, owner=owner, nodeName=on, labels={"app": name})
        for number, on in enumerate(nodes)
    )
    return [owner, *(pod | {"apiVersion": "v1", "status": ready} for pod in pods)]


def policy(name="metal", status=None, problem=None, **spec):
    """With a status, the scheduler has seen it."""
    made = manifests.manifest(names.API_VERSION, "ConsolidationPolicy", name, {"generation": 1}, spec=spec)
    if status is not None:
        ready = {
            "type": "Ready",
            "status": str(problem is None),
            "reason": "PowerFailed" if problem else "InForce",
            "message": problem or "It is in force.",
            "lastTransitionTime": format_time(time.time()),
            "observedGeneration": 1,
        }
        made["status"] = {"conditions": [ready], **status}
    return made


def lease():
    """That of a scheduler that is running."""
    spec = {"holderIdentity": "one_1", "renewTime": format_time(time.time()), "leaseDurationSeconds": 3600}
    inside = {"namespace": names.NAMESPACE}
    return manifests.manifest("coordination.k8s.io/v1", "Lease", "green-scheduler", inside, spec=spec)


def has_labels(item, selector):
    labels = item["metadata"].get("labels", {})
    terms = (each.partition("=") for each in selector.split(",") if each)
    return all(key in labels and value in ("", labels[key]) for key, _, value in terms)


def _discovery(path, objects):
    """The versions of a group, or the resources of a version, as far as ours and these objects show them."""
    kinds = {*map(kind_of, objects), *(each.api for each in RESOURCES)}
    if versions := {each.api_version for each in kinds if path == f"/apis/{each.group}"}:
        return {"versions": [{"groupVersion": each} for each in sorted(versions)]}
    resources = [{"name": each.plural} for each in kinds if path == each.root]
    return resources and {"resources": resources}


@contextlib.asynccontextmanager
async def serving(folder: Path, *objects, forbidden=(), is_installed=True):
    """Yields the cluster as the plugin sees it."""

    async def answer(request):
        path = request.path
        if path in _FIXED:
            return web.json_response(_FIXED[path])
        if names.GROUP in path and not is_installed:
            raise web.HTTPNotFound
        if found := _discovery(path, objects):
            return web.json_response(found)
        if set(forbidden) & set(path.split("/")):
            raise web.HTTPForbidden
        items = []
        for item in objects:
            kind, namespace = kind_of(item), item["metadata"].get("namespace", "")
            if path == kind.path(f"{namespace}/{item['metadata']['name']}"):
                return web.json_response(item)
            if path in (kind.path(), kind.path(f"{namespace}/")):
                items += [item] * has_labels(item, request.query.get("labelSelector", ""))
        words = path.split("/")[3 if path.startswith("/api/") else 4 :]
        if len(words) % 2 == 0:  # It names one object.
            raise web.HTTPNotFound
        return web.json_response(msgspec.to_builtins({"metadata": {}, "items": items}))

    app = web.Application()
    app.router.add_get("/{path:.*}", answer)
    async with TestServer(app) as server:
        config = {
            "clusters": [{"name": "c", "cluster": {"server": str(server.make_url("")).rstrip("/")}}],
            "contexts": [{"name": "c", "context": {"cluster": "c"}}],
            "current-context": "c",
        }
        (folder / "kubeconfig").write_text(json.dumps(config))
        async with Client(Credentials(str(folder / "kubeconfig")), "test") as client:
            yield Cluster(client)
