"""Reads all that is known of one pod: from the pod itself, its PodCarbon and its events.

The reasons are the scheduler's own sentences, shown as it wrote them.
"""

import asyncio
from collections.abc import Awaitable
from typing import Any, TypeVar

from msgspec import Struct

from green_api import names
from green_api.errors import SetupError
from green_api.kube import kinds
from green_api.kube.kinds import Kind
from green_api.objects.meta import Metadata, Part
from green_api.objects.pod import Pod
from green_api.resources.pod_carbon import PodCarbon, PodCarbonStatus
from green_api.times import format_time
from green_scheduler.core.model import annotations
from green_scheduler.core.model.owner import our_annotations
from kubectl_green.cluster import Cluster, UnavailableError
from kubectl_green.formatting import sentence
from kubectl_green.installation import GATED, UNSEEN, PendingPod, find_leader

T = TypeVar("T")

_EVENTS = Kind("v1", "events")  # which the built-in `view` role may read
_MAX_WARNINGS = 5


class _Event(Part):
    metadata: Metadata
    reason: str = ""
    message: str = ""


class Reasons(Struct):
    when: str | None = None
    where: str | None = None
    cores: str | None = None
    why: str | None = None  # whatever answers none of those three
    release: str | None = None  # a command that starts the pod now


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


async def newest_pod_of(cluster: Cluster, namespace: str, job: str) -> str:
    pods, _ = await cluster.list(kinds.PODS, Pod, namespace, labels=f"batch.kubernetes.io/job-name={job}")
    if not pods:
        raise SetupError(f"no Job {job!r} in {namespace} has a pod; if the pod is gone, give its own name")
    return max((pod.metadata.creation_timestamp or "", pod.metadata.name) for pod in pods)[1]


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

    waiter = PendingPod.of(pod) if pod and pod.status.phase == "Pending" and not pod.spec.node_name else None
    if pod and waiter:
        reasons = _while_waiting(pod, waiter, record, cluster.scheduler_name)
    else:
        reasons = _once_placed(pod, record, cluster.scheduler_name)
    if refusals and pod and not waiter and pod.spec.scheduler_name == cluster.scheduler_name:
        reasons.why = sentence(f"the reasons are in its PodCarbon, but {refusals[0]}")
    warnings, leader = await asyncio.gather(_warnings(cluster, namespace, uid), find_leader(cluster, now))
    if waiter and leader.is_missing:
        warnings.append(f"The scheduler is not running: {leader.message}. Run kubectl green doctor.")
        if reasons.release:  # An annotation would only ask the scheduler.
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
        record.model_dump(by_alias=True, exclude_none=True) if record else None,
    )


def _once_placed(pod: Pod | None, record: PodCarbonStatus | None, scheduler_name: str) -> Reasons:
    if record and record.phase == "Deferred":  # as after a release in an outage
        return Reasons(why="It no longer waits, and the scheduler has yet to bring its PodCarbon up to date.")
    if record and record.where:
        return Reasons(record.when, record.where, record.cores)
    if record and record.message:  # The pod never had a node, or an earlier release wrote the record.
        return Reasons(why=record.message)
    if pod and pod.spec.scheduler_name != scheduler_name:
        return Reasons(why=f"{_not_ours(pod, scheduler_name)} Its energy is still in kubectl green report.")
    cpus = pod and pod.metadata.annotations.get(names.CPUS)
    return Reasons(
        cores=f"Pinned to CPUs {cpus}." if cpus else None,
        why="No PodCarbon holds the reasons. A record is written just after the binding, is dropped a day "
        "after the pod ends, and is skipped while there are too many.",
    )


def _while_waiting(
    pod: Pod, waiter: PendingPod, record: PodCarbonStatus | None, scheduler_name: str
) -> Reasons:
    """The pod's own condition is written before its record, so it counts where the two differ."""
    is_ours = pod.spec.scheduler_name == scheduler_name
    if waiter.reason == names.DEFERRED:
        when = record.when if record and record.message == waiter.message else None
        where = None if is_ours else f"Its own scheduler, {pod.spec.scheduler_name}, will choose its node."
        release = f"kubectl annotate pod {waiter.name} -n {waiter.namespace} --overwrite {names.MAX_DELAY}=0"
        return Reasons(when or waiter.message, where, release=release)
    when = None
    if record and record.phase == "Pending":
        # An earlier release wrote only the message. For our own pods, that repeats the condition.
        when = record.when if record.where or is_ours else record.message
    if others := [gate for gate in waiter.gates if gate != names.DEFER_GATE]:
        return Reasons(when, why=f"No scheduler places it until its gates are lifted: {', '.join(others)}.")
    if waiter.gates and waiter.reason == "SchedulerError":
        return Reasons(why=sentence(waiter.message))
    if waiter.gates:
        gate = names.DEFER_GATE
        return Reasons(why=f"It has the gate {gate}, and the scheduler has not given it a time yet.")
    where = None if waiter.reason in (GATED, UNSEEN) else waiter.message
    if is_ours:
        return Reasons(when, where, why=None if where else "The scheduler has not looked at it yet.")
    return Reasons(when, where, why=None if when else _not_ours(pod, scheduler_name))


def _not_ours(pod: Pod, ours: str) -> str:
    """Explains another scheduler's pod that has no record, perhaps because ours was not running."""
    scheduler = f"Its scheduler is {pod.spec.scheduler_name}."
    _, complaints = annotations.read([("the pod", our_annotations(pod.metadata.annotations))])
    if complaints:
        return f"{scheduler} It cannot wait, since an annotation is invalid: {complaints[0]}."
    return (
        f"{scheduler} To have {ours} choose, give its template schedulerName: {ours}. For the time "
        f"alone, it needs a delay or a deadline, and either the scheduling gate {names.DEFER_GATE} or the "
        f"label {names.DEFER_GATE}=enabled on its namespace."
    )


def _state(pod: Pod | None, waiter: PendingPod | None) -> str:
    if waiter and waiter.reason != UNSEEN:
        return waiter.reason
    return pod.status.phase if pod else "Gone"


async def _warnings(cluster: Cluster, namespace: str, uid: str) -> list[str]:
    """Returns the latest warning events, but not FailedScheduling, which repeats the pod's condition."""
    fields = f"involvedObject.uid={uid},type=Warning,reason!=FailedScheduling"
    try:
        events, _ = await cluster.list(_EVENTS, _Event, namespace, fields=fields)
    except UnavailableError:
        return []
    events.sort(key=lambda event: event.metadata.creation_timestamp or "")
    return list(dict.fromkeys(f"{event.reason}: {event.message}" for event in events))[-_MAX_WARNINGS:]
