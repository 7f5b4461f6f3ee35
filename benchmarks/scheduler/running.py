"""Running pods, copied straight into etcd: 150,000 would take the API server a quarter of an hour."""

import asyncio
import base64
import functools
import itertools
import json
import uuid

import aiohttp

from benchmarks.scheduler import fleet
from e2e.steps import etcd_tls
from green_api.kube import kinds

REPLICAS = 100
_PUTS_PER_TRANSACTION = 128
_STARTED = "2020-01-01T00:00:00Z"
# Each is replaced by text of the same length, which leaves the stored protobuf valid.
_APP, _REPLICA, _NODE = "service-aaaaa", "replica-rr", "node-nnnn"
_OWNER = "00000000-0000-0000-0000-owner-of-pod"


def uid(number):
    return str(uuid.uuid5(uuid.NAMESPACE_OID, str(number)))


async def seed(plane, count, node_count, *, owned=False):
    """A fifth have a label of their own, and a tenth anti-affinity. Leaves the API server stopped.

    With `owned`, each application is a ReplicaSet, so that its pods may be moved.
    """
    owners = [await _replica_set(plane, number) for number in range(-(-count // REPLICAS) * owned)]
    connector = aiohttp.TCPConnector(ssl=etcd_tls(plane))
    async with aiohttp.ClientSession(plane.etcd_url, connector=connector, raise_for_status=True) as etcd:
        term = {"topologyKey": fleet.HOST, "labelSelector": {"matchLabels": {"app": _APP}}}
        stored = functools.partial(_stored, plane, etcd, owned)
        named = await stored({"statefulset.kubernetes.io/pod-name": f"{_APP}-{_REPLICA}"})
        repelling = await stored(affinity={"podAntiAffinity": {fleet.REQUIRED: [term]}})
        models = [named, named, repelling, *[await stored()] * 7]
        plane.api_server.kill()

        def put(number):
            app, replica = f"service-{number // REPLICAS:05}", f"replica-{number % REPLICAS:02}"
            stored, model_uid = models[number // REPLICAS % 10]
            changes = {
                model_uid: uid(number),
                _OWNER: owners[number // REPLICAS] if owned else _OWNER,
                _APP: app,
                _REPLICA: replica,
                _NODE: fleet.name(number % node_count),
            }
            for old, new in changes.items():
                stored = stored.replace(old.encode(), new.encode())
            return {
                "requestPut": {"key": _key(f"{app}-{replica}"), "value": base64.b64encode(stored).decode()}
            }

        async def work(numbers):
            while puts := list(map(put, itertools.islice(numbers, _PUTS_PER_TRANSACTION))):
                await (await etcd.post("/v3/kv/txn", json={"success": puts})).read()

        numbers = iter(range(count))
        await asyncio.gather(work(numbers), work(numbers))


async def _replica_set(plane, number):
    """Creates it, and returns its UID."""
    pod = fleet.pod("", app := f"service-{number:05}")
    labels = {"app": app}
    template = {"metadata": {"labels": labels}, "spec": pod["spec"] | {"restartPolicy": "Always"}}
    spec = {"replicas": REPLICAS, "selector": {"matchLabels": labels}, "template": template}
    manifest = {"apiVersion": "apps/v1", "kind": "ReplicaSet", "metadata": {"name": app}, "spec": spec}
    return json.loads(await plane.client.create(kinds.REPLICA_SETS, "default", manifest))["metadata"]["uid"]


async def _stored(plane, etcd, owned, labels=None, **spec):
    """What the API server keeps of a pod that a kubelet has started, and the pod's UID."""
    name = f"{_APP}-{_REPLICA}"
    pod = fleet.pod(name, _APP, nodeName=_NODE, **spec)
    pod["metadata"]["labels"] |= {"revision": f"{_APP}-1", **(labels or {})}
    if owned:
        owner = {"apiVersion": "apps/v1", "kind": "ReplicaSet", "name": _APP, "uid": _OWNER}
        pod["metadata"]["ownerReferences"] = [owner | {"controller": True}]
    main = pod["spec"]["containers"][0]
    main["image"] = f"{_APP}:1"
    conditions = ("PodReadyToStartContainers", "Initialized", "Ready", "ContainersReady", "PodScheduled")
    report = {key: main[key] for key in ("name", "image", "resources")} | {"imageID": "", "restartCount": 0}
    status = {
        "phase": "Running",
        "startTime": _STARTED,
        "conditions": [
            {"type": each, "status": "True", "lastTransitionTime": _STARTED} for each in conditions
        ],
        "containerStatuses": [report | {"ready": True, "state": {"running": {"startedAt": _STARTED}}}],
    }
    created = json.loads(await plane.client.create(kinds.PODS, "default", pod))
    await plane.client.patch(kinds.PODS, f"default/{name}", {"status": status}, "status")
    [found] = (await (await etcd.post("/v3/kv/range", json={"key": _key(name)})).json())["kvs"]
    await plane.client.delete(kinds.PODS, f"default/{name}", {"gracePeriodSeconds": 0})
    return base64.b64decode(found["value"]), created["metadata"]["uid"]


def _key(name):
    return base64.b64encode(f"/registry/pods/default/{name}".encode()).decode()
