"""All that is known of one pod: from itself, its PodCarbon and its events."""

import asyncio
from collections.abc import Awaitable
from typing import Any, TypeVar

from msgspec import Struct

from green_api.errors import SetupError
from green_api.kube import kinds
from green_api.kube.kinds import Kind
from green_api.objects.meta import Metadata, Part
from green_api.objects.pod import Pod
from green_api.resources.pod_carbon import PodCarbon, PodCarbonStatus
from green_api.times import format_time
from kubectl_green.cluster import Cluster, UnavailableError
from kubectl_green.explain.reasons import Reasons, reasons_for
from kubectl_green.formatting import sentence
from kubectl_green.installation import UNSEEN, PendingPod, find_leader

T = TypeVar("T")

_EVENTS = Kind("v1", "events")  # which the built-in `view` role may read
_MAX_WARNINGS = 5


class _Event(Part):
    metadata: Metadata
    reason: str = ""
    message: str = ""


class Explanation(Struct, rename="camel"):
    time: str
    namespace: str
    name: str
    state: str  # the pod's phase, why it waits, or Gone
    node: str | None
    planned_start: str | None  # while it waits
    reasons: Reasons
    warnings: list[str]
    pod_carbon: dict[str, Any] | None  # its status


async def gather(cluster: Cluster, namespace: str, name: str) -> Explanation:
    refusals: list[UnavailableError] = []

    async def seen(reading: Awaitable[T]) -> T | None:
        try:
            return await reading
        except UnavailableError as error:
            refusals.append(error)
            return None

    now = await cluster.now()
    pod = await cluster.get(kinds.PODS, Pod, name, namespace)
    stored = await seen(cluster.get(kinds.POD_CARBONS, PodCarbon, name, namespace))
    record = stored.status if stored else None
    if pod and record and record.pod_uid != pod.metadata.uid:
        record = None  # an earlier pod's, of the same name
    if not (uid := pod.metadata.uid if pod else record and record.pod_uid):
        rest = f"and {refusals[0]}" if refusals else "nor a record of one, which is kept for a day"
        raise SetupError(f"there is no pod {name!r} in {namespace}, {rest}")

    reasons = reasons_for(pod, record, cluster.scheduler_name)
    waiter = PendingPod.of(pod) if pod and pod.status.phase == "Pending" and not pod.spec.node_name else None
    if refusals and pod and not waiter and pod.spec.scheduler_name == cluster.scheduler_name:
        reasons.why = sentence(f"the reasons are in its PodCarbon, but {refusals[0]}")
    warnings, leader = await asyncio.gather(_warnings(cluster, namespace, uid), find_leader(cluster, now))
    if waiter and leader.is_missing:
        warnings.append(f"The scheduler is not running: {leader.message}. Run kubectl green doctor.")
        if reasons.release:  # which only asks the scheduler
            reasons.release = f"kubectl green release {name} -n {namespace}"
    return Explanation(
        format_time(now),
        namespace,
        name,
        _state(pod, waiter),
        (pod.spec.node_name if pod else record and record.node) or None,
        waiter.planned_start if waiter else None,
        reasons,
        warnings,
        _fields(record),
    )


def _state(pod: Pod | None, waiter: PendingPod | None) -> str:
    if waiter and waiter.reason != UNSEEN:
        return waiter.reason
    return pod.status.phase if pod else "Gone"


async def _warnings(cluster: Cluster, namespace: str, uid: str) -> list[str]:
    """Such as an annotation that was refused. FailedScheduling only repeats the pod's condition."""
    fields = f"involvedObject.uid={uid},type=Warning,reason!=FailedScheduling"
    try:
        events, _ = await cluster.list(_EVENTS, _Event, namespace, fields=fields)
    except UnavailableError:
        return []
    events.sort(key=lambda event: event.metadata.creation_timestamp or "")
    return list(dict.fromkeys(f"{event.reason}: {event.message}" for event in events))[-_MAX_WARNINGS:]


def _fields(record: PodCarbonStatus | None) -> dict[str, Any] | None:
    return record.model_dump(by_alias=True, exclude_none=True) if record else None
