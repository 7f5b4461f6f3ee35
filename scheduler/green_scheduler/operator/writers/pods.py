"""Writes to a pod, other than its Binding."""

import asyncio
import time
from contextlib import suppress
from http import HTTPStatus

from green_api import names
from green_api.kube import kinds
from green_api.kube.client import JSON_PATCH, STRATEGIC_PATCH, ApiError, Client, ignoring
from green_api.times import format_time
from green_scheduler.core.model.decisions import Hold, Repin, SetLimit, Timing
from green_scheduler.core.model.explain import waiting
from green_scheduler.core.model.pod import PodSnapshot
from green_scheduler.core.model.reasons import Common
from green_scheduler.operator.writers.rate_limiter import LATENCY

# The API server's own words.
_GATED = "Scheduling is blocked due to non-empty scheduling gates"


async def say_why_pending(client: Client, hold: Hold, version: str) -> None:
    """It conflicts unless the pod is at that version, so it can never mark a bound pod as unscheduled."""
    status = _pending(hold.pod, hold.reason, hold.message, hold.nominated)
    patch = {"metadata": {"resourceVersion": version}, "status": status}
    await client.patch(kinds.PODS, hold.pod.key, patch, "status", STRATEGIC_PATCH)


async def say_deferred(client: Client, pod: PodSnapshot, timing: Timing) -> None:
    await _say_with_plan(client, pod, names.DEFERRED, waiting(pod, timing), timing.start or 0)


async def _say_with_plan(client: Client, pod: PodSnapshot, reason: str, message: str, start: float) -> None:
    """Sets the status and the planned start in one write, as the status subresource takes annotations."""
    metadata = {"resourceVersion": pod.version, "annotations": {names.PLANNED_START: format_time(start)}}
    patch = {"metadata": metadata, "status": _pending(pod, reason, message)}
    await client.patch(kinds.PODS, pod.key, patch, "status", STRATEGIC_PATCH)


def _pending(pod: PodSnapshot, reason: str, message: str, nominated: str = "") -> dict[str, object]:
    condition = {
        "type": "PodScheduled",
        "status": "False",
        "reason": reason,
        "message": message,
        "lastTransitionTime": format_time(pod.created or time.time()),
    }
    # `kubectl get pods` shows the status's own reason, and nothing of the condition's.
    shown = reason in ("Unsupported", names.DEFERRED)
    return {
        "conditions": [condition],
        "reason": reason if shown else None,
        "message": message if shown else None,
        "nominatedNodeName": nominated or None,
    }


async def undefer(client: Client, pod: PodSnapshot) -> None:
    """Clears CarbonDeferred from the status, which a Binding does not. A kubelet's own reason must stay."""
    now = time.time()
    if pod.gates:
        # No scheduler will look at it yet, so none would replace our condition.
        await _say_with_plan(client, pod, "SchedulingGated", _GATED, min(pod.planned_start or now, now))
        return
    patch = [
        {"op": "test", "path": "/metadata/uid", "value": pod.uid},
        {"op": "test", "path": "/status/reason", "value": names.DEFERRED},
        {"op": "add", "path": "/status/reason", "value": ""},
        {"op": "add", "path": "/status/message", "value": ""},
    ]
    if pod.planned_start and pod.planned_start > now:
        patch.append({"op": "add", "path": _pointer(names.PLANNED_START), "value": format_time(now)})
    await _patch_if_unchanged(client, pod, patch, "status")


async def ungate(client: Client, pod: PodSnapshot) -> None:
    """Lifts our gate. The status is cleared first, so that no write of ours races the pod's scheduler.

    If that fails or hangs, the gate is lifted all the same.
    """
    if not pod.has_our_gate:  # someone else has lifted it between two tries
        return
    if pod.shown_deferred:
        with suppress(ApiError, TimeoutError):
            async with asyncio.timeout(LATENCY.stall_seconds / 2):
                await undefer(client, pod)
    gate = {"name": names.DEFER_GATE, "$patch": "delete"}
    patch = {"metadata": {"uid": pod.uid}, "spec": {"schedulingGates": [gate]}}
    await client.patch(kinds.PODS, pod.key, patch, style=STRATEGIC_PATCH)


async def say_why_gated(client: Client, pod: PodSnapshot, message: str) -> None:
    """Once the gate is gone, the condition is for the pod's own scheduler to write."""
    if pod.has_our_gate:
        await say_why_pending(client, Hold(pod, "SchedulerError", Common.QUOTED(message)), pod.version)


def _pointer(annotation: str) -> str:
    """The annotation's path in a JSON patch."""
    return "/metadata/annotations/" + annotation.replace("/", "~1")


async def _patch_if_unchanged(client: Client, pod: PodSnapshot, steps: object, subresource: str = "") -> None:
    """Sends a JSON patch. If one of its `test` steps fails, it is no longer wanted."""
    failed_test = HTTPStatus.UNPROCESSABLE_ENTITY
    with ignoring(lambda error: error.status == failed_test and not error.is_from_admission()):
        await client.patch(kinds.PODS, pod.key, steps, subresource, JSON_PATCH)


async def evict(client: Client, victim: PodSnapshot, scheduler_name: str) -> None:
    """Deletes the pod, as kube-scheduler does. The condition lets a Job tell that from a crash."""
    condition = {
        "type": "DisruptionTarget",
        "status": "True",
        "reason": "PreemptionByScheduler",
        "message": f"{scheduler_name}: preempting to accommodate a higher priority pod",
        "lastTransitionTime": format_time(time.time()),
    }
    patch = {"metadata": {"uid": victim.uid}, "status": {"conditions": [condition]}}
    await client.patch(kinds.PODS, victim.key, patch, "status", STRATEGIC_PATCH)
    await client.delete(kinds.PODS, victim.key, {"preconditions": {"uid": victim.uid}})


async def repin(client: Client, move: Repin) -> None:
    """Does nothing if the pin has changed since the decision."""
    path = _pointer(names.CPUS)
    patch = [
        {"op": "test", "path": "/metadata/uid", "value": move.pod.uid},
        {"op": "test", "path": path, "value": move.old_cpus},
        {"op": "replace", "path": path, "value": move.cpus},
    ]
    await _patch_if_unchanged(client, move.pod, patch)


async def set_limit(client: Client, limit: SetLimit) -> None:
    patch = {"metadata": {"uid": limit.pod.uid, "annotations": {limit.annotation: limit.value}}}
    await client.patch(kinds.PODS, limit.pod.key, patch)


async def unpin(client: Client, pod: PodSnapshot) -> None:
    emptied = dict.fromkeys((names.CPUS, names.PIN_MODE, names.PIN_ROTATION), "")
    patch = {"metadata": {"uid": pod.uid, "annotations": emptied}}
    await client.patch(kinds.PODS, pod.key, patch)
