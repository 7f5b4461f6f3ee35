"""Watches the API server and the machines' power, and notes every broken promise.

It sees every version of every pod, node and budget, so a moment's harm cannot hide between two polls. It asks
the scheduler nothing, and reads plain JSON, so that it shares no code with what it judges.
"""

import asyncio
import contextlib
import json
from collections import Counter

import aiohttp

from e2e.steps import name_of, node_of
from green_api.kube import kinds
from green_sim.sandbox.cluster import condition
from green_sim.sandbox.processes import until

CPUS = 8  # of every node
PROTECTED = "protected"  # the label of a pod or a node that must never be touched
_CLOSED, _RECORD = "green-scheduler.io/closed", "green-scheduler.io/consolidation"
_ASLEEP = ("PoweringOff", "Off", "Waking")


def state_of(node):
    """What the node's record says, or None."""
    return json.loads(node["metadata"].get("annotations", {}).get(_RECORD, "{}")).get("state")


def closed_as(node):
    return next(
        (each.get("value") for each in node["spec"].get("taints", ()) if each["key"] == _CLOSED), None
    )


def marks_on(node):
    """All that consolidation may have put on the node."""
    metadata = node["metadata"]
    taints = (each["key"] for each in node["spec"].get("taints", ()))
    keys = (*metadata.get("annotations", ()), *metadata["labels"], *taints)
    return [key for key in keys if key.startswith("green-scheduler.io/") or "exclude-disruption" in key]


def app_of(pod):
    return pod["metadata"].get("labels", {}).get("app")


def is_serving(pod):
    return condition(pod, "Ready").get("status") == "True" and "deletionTimestamp" not in pod["metadata"]


def _is_active(pod):
    return pod["status"]["phase"] in ("Pending", "Running")


def _needs_node(pod):
    owners = (each["kind"] for each in pod["metadata"].get("ownerReferences", ()))
    return "DaemonSet" not in owners and _is_active(pod)


def _version(manifest):
    return int(manifest["metadata"]["resourceVersion"])


class Witness:
    def __init__(self, client, namespace):
        self.faults = []
        self.expects_faults = False
        self.pods, self.nodes, self.budgets = {}, {}, {}  # by UID, by name, and minAvailable by `app`
        self.states = {}  # by node: each state that its record has had, in order
        self.evicted = {}  # by UID: each pod that left through the Eviction API
        self.fewest_serving = {}  # by `app`, just after any of its evictions
        self.shutdowns = 0
        self._client, self._namespace = client, namespace
        # By node, from the request to shut down until it is on again: the cluster's version at that request.
        self._down_since = {}
        self._seen = Counter()

    def serving(self, app):
        return sum(app_of(pod) == app and is_serving(pod) for pod in self.pods.values())

    def pods_on(self, node):
        return [pod for pod in self.pods.values() if node_of(pod) == node and _needs_node(pod)]

    def in_state(self, *states):
        return sorted(name for name, node in self.nodes.items() if state_of(node) in states)

    async def shutdown_requested(self, name):
        self.shutdowns += 1
        self._down_since[name] = await self._check_empty(name, "was told to shut down")

    async def power_changed(self, name, is_on):
        if is_on:
            self._down_since.pop(name, None)
        else:
            await self._check_empty(name, "lost power")

    async def _check_empty(self, name, what):
        """Asks afresh, since a watch may lag. Returns the version of the answer."""
        here = {"fieldSelector": f"spec.nodeName={name}"}
        pods = json.loads(await self._client.request("GET", kinds.PODS.path(), params=here))
        node = json.loads(await self._client.get(kinds.NODES, name))
        self.faults += [f"{name} {what} under {name_of(pod)}" for pod in pods["items"] if _needs_node(pod)]
        if closed_as(node) not in _ASLEEP:
            self.faults.append(f"{name} {what} while it was {closed_as(node) or 'open'}")
        return _version(pods)

    def _is_down(self, name, manifest):
        return name in self._down_since and _version(manifest) > self._down_since[name]

    def _see_node(self, node, is_gone):
        name, state = name_of(node), state_of(node)
        before, self.nodes[name] = self.nodes.get(name), node
        if is_gone:
            del self.nodes[name]
        if state != (before and state_of(before)):
            self.states.setdefault(name, []).append(state)
        if closed_as(node) != (None if state == "Unneeded" else state):
            self.faults.append(f"{name} is closed as {closed_as(node)}, and its record says {state}")
        if self._is_down(name, node) and state not in _ASLEEP:
            self.faults.append(f"{name} is down, and its record says {state}")
        if PROTECTED in node["metadata"]["labels"] and marks_on(node):
            self.faults.append(f"the protected node {name} got {marks_on(node)}")
        if before and before["spec"].get("unschedulable") != node["spec"].get("unschedulable"):
            self.faults.append(f"{name} was cordoned or uncordoned")

    def _see_pod(self, pod, is_gone):
        name, uid, app = name_of(pod), pod["metadata"]["uid"], app_of(pod)
        before, self.pods[uid] = self.pods.get(uid), pod
        if is_gone:
            del self.pods[uid]
        reason = condition(pod, "DisruptionTarget").get("reason")
        has_stopped = before and is_serving(before) and (is_gone or not is_serving(pod))
        if reason == "EvictionByEvictionAPI":
            self.evicted[uid] = pod
        elif reason:
            self.faults.append(f"{name} was disrupted by {reason}")
        if PROTECTED in pod["metadata"].get("labels", {}) and (reason or has_stopped):
            self.faults.append(f"the protected pod {name} was touched")
        if has_stopped and _needs_node(before):
            serving = self.serving(app)
            self.fewest_serving[app] = min(serving, self.fewest_serving.get(app, serving))
            if not reason:
                self.faults.append(f"{name} stopped serving, and was not evicted")
            if serving < self.budgets.get(app, 0):
                self.faults.append(f"{app} fell to {serving}, below its budget of {self.budgets[app]}")
        if node_of(pod) and not (before and node_of(before)) and self._requested(node_of(pod)) > CPUS:
            self.faults.append(f"{node_of(pod)} has no room for {name}, so a kubelet would fail it")
        if _needs_node(pod) and self._is_down(node_of(pod), pod):
            self.faults.append(f"{name} is on {node_of(pod)}, which is down")

    def _requested(self, node):
        """In CPUs. Each pod of these tests has one container."""
        here = (pod for pod in self.pods.values() if node_of(pod) == node and _is_active(pod))
        amounts = (pod["spec"]["containers"][0]["resources"]["requests"]["cpu"] for pod in here)
        return sum(int(each[:-1]) / 1000 if each.endswith("m") else int(each) for each in amounts)

    def _see_budget(self, budget, is_gone):
        app = budget["spec"]["selector"]["matchLabels"]["app"]
        self.budgets[app] = 0 if is_gone else budget["spec"]["minAvailable"]

    def _path(self, kind):
        return kind.path("" if kind == kinds.NODES else f"{self._namespace}/")

    async def follow(self, kind, see):
        """It starts on an empty cluster, and its one request lasts for the whole test."""
        params = {"watch": "true", "resourceVersion": "0", "timeoutSeconds": "3600"}
        forever = aiohttp.ClientTimeout()
        async with self._client.open("GET", self._path(kind), params=params, timeout=forever) as response:
            async for line in response.content:
                event = json.loads(line)
                assert event["type"] != "ERROR", event
                self._seen[kind] = max(self._seen[kind], _version(event["object"]))
                see(event["object"], event["type"] == "DELETED")
        raise ConnectionError(f"the witness's watch of {kind} has ended")

    async def catch_up(self):
        for kind in (kinds.PODS, kinds.NODES):
            items = json.loads(await self._client.request("GET", self._path(kind)))["items"]
            newest = max(map(_version, items), default=0)
            await until(
                "the witness to catch up", lambda kind=kind, newest=newest: self._seen[kind] >= newest
            )


@contextlib.asynccontextmanager
async def witnessed(client, namespace="default"):
    """On leaving, it fails the test if any promise was broken."""
    witness = Witness(client, namespace)
    followed = {
        kinds.NODES: witness._see_node,
        kinds.PODS: witness._see_pod,
        kinds.DISRUPTION_BUDGETS: witness._see_budget,
    }
    watches = [asyncio.create_task(witness.follow(kind, see)) for kind, see in followed.items()]
    try:
        yield witness
        await witness.catch_up()
    finally:
        for watch in watches:
            if not watch.cancel():
                watch.result()
    assert witness.expects_faults or not witness.faults, witness.faults
