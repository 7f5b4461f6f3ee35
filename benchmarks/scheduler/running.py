"""Running pods, written straight into etcd: 150,000 would take the API server a quarter of an hour."""

import asyncio
import base64
import itertools
import json
import uuid

import aiohttp

from benchmarks.scheduler import fleet
from green_api.kube import kinds

REPLICAS = 100
_PUTS_PER_TRANSACTION = 128
_STARTED = "2030-01-01T00:00:00Z"


async def running_pods(plane, numbers, node_count):
    """As a kubelet would have left them. A fifth have a label of their own, and a tenth anti-affinity."""
    answer = await plane.client.request(
        "POST", kinds.PODS.path("default/"), fleet.pod("x"), params={"dryRun": "All"}
    )
    template = json.loads(answer)
    resources = template["spec"]["containers"][0]["resources"]
    conditions = ("PodReadyToStartContainers", "Initialized", "Ready", "ContainersReady", "PodScheduled")
    container = {"name": "main", "image": "simulated", "imageID": "", "ready": True, "restartCount": 0}
    status = {
        "phase": "Running",
        "startTime": _STARTED,
        "conditions": [
            {"type": each, "status": "True", "lastTransitionTime": _STARTED} for each in conditions
        ],
        "containerStatuses": [
            container | {"resources": resources, "state": {"running": {"startedAt": _STARTED}}}
        ],
    }

    def pod(number):
        app, name = number // REPLICAS, f"service-{number // REPLICAS}-{number % REPLICAS}"
        labels = {"app": f"service-{app}", "revision": f"{app:010x}"}
        spec = template["spec"] | {"nodeName": f"node-{number % node_count}"}
        spec["containers"] = [spec["containers"][0] | {"image": f"service-{app}:1"}]
        if app % 5 == 0:
            labels["statefulset.kubernetes.io/pod-name"] = name
        if app % 10 == 1:
            term = {"topologyKey": fleet.HOST, "labelSelector": {"matchLabels": {"app": labels["app"]}}}
            spec["affinity"] = {"podAntiAffinity": {fleet.REQUIRED: [term]}}
        metadata = template["metadata"] | {"name": name, "uid": str(uuid.uuid4()), "labels": labels}
        return template | {"metadata": metadata, "spec": spec, "status": status}

    return map(pod, numbers)


async def seed(plane, pods):
    """The API server reads JSON from etcd as well as its own protobuf."""

    def put(pod):
        key, value = f"/registry/pods/default/{pod['metadata']['name']}", json.dumps(pod)
        return {"requestPut": {"key": _encoded(key), "value": _encoded(value)}}

    async def work(session):
        while puts := list(map(put, itertools.islice(pods, _PUTS_PER_TRANSACTION))):
            async with session.post("/v3/kv/txn", json={"success": puts}) as answer:
                await answer.read()

    async with aiohttp.ClientSession(plane.etcd_url, raise_for_status=True) as session:
        await asyncio.gather(work(session), work(session))


def _encoded(text):
    return base64.b64encode(text.encode()).decode()
