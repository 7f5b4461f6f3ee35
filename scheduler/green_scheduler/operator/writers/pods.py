"""Writes to a pod, other than its Binding."""

import time

from green_api import names
from green_api.kube import kinds
from green_api.kube.client import STRATEGIC_PATCH, Client
from green_api.times import spell_time
from green_scheduler.core.cluster.pod import Pod
from green_scheduler.core.decisions import Hold


async def say_why_pending(client: Client, hold: Hold, version: str | None = None) -> None:
    """Conflicts unless the pod is as last seen unbound, so it can never mark a bound pod as unscheduled."""
    condition = {
        "type": "PodScheduled",
        "status": "False",
        "reason": hold.reason,
        "message": hold.message,
        "lastTransitionTime": spell_time(hold.pod.created or time.time()),
    }
    # `kubectl get pods` shows the status's own reason, and nothing of the condition's.
    shown = hold.reason == "Unsupported"
    status = {
        "conditions": [condition],
        "reason": hold.reason if shown else None,
        "message": hold.message if shown else None,
        "nominatedNodeName": hold.nominated or None,
    }
    patch = {"metadata": {"resourceVersion": version or hold.pod.version}, "status": status}
    await client.patch(kinds.PODS, hold.pod.key, patch, "status", STRATEGIC_PATCH)


async def evict(client: Client, victim: Pod, scheduler_name: str) -> None:
    """A plain deletion, as kube-scheduler's. The condition lets a Job tell it from a crash."""
    condition = {
        "type": "DisruptionTarget",
        "status": "True",
        "reason": "PreemptionByScheduler",
        "message": f"{scheduler_name}: preempting to accommodate a higher priority pod",
        "lastTransitionTime": spell_time(time.time()),
    }
    patch = {"metadata": {"uid": victim.uid}, "status": {"conditions": [condition]}}
    await client.patch(kinds.PODS, victim.key, patch, "status", STRATEGIC_PATCH)
    await client.delete(kinds.PODS, victim.key, {"preconditions": {"uid": victim.uid}})


async def unpin(client: Client, pod: Pod) -> None:
    patch = {"metadata": {"uid": pod.uid, "annotations": {names.CPUS: "", names.PIN_MODE: ""}}}
    await client.patch(kinds.PODS, pod.key, patch)
