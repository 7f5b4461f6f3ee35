"""Leaves the binding to the scheduler, and sees what it does."""

import asyncio
import time
from collections.abc import Sequence
from http import HTTPStatus

from green_api import names
from green_api.errors import SetupError
from green_api.kube import kinds
from green_api.kube.client import Client
from green_api.objects.pod import Pod
from green_scheduler.rescue.outcome import Outcome
from green_scheduler.rescue.placing import lift_gate
from green_scheduler.rescue.requests import try_each
from kubectl_green.cluster import Cluster

_PATIENCE_SECONDS = 10.0  # since the last pod was settled
_POLL_SECONDS = 0.5
_NO_ANSWER = "it is released, but not placed yet; if the scheduler is down, the next rescue binds it"
# Those that the scheduler has yet to replace, now that the pod may go.
_OUTDATED = (names.DEFERRED, "SchedulingGated")


async def end_delays(client: Client, pods: Sequence[Pod]) -> dict[str, Outcome]:
    """This lasts, so whoever schedules next starts them. Returns those that it failed for, by key."""
    failures = await try_each(
        pods, lambda pod: lift_gate(client, pod, {names.MAX_DELAY: "0"}), lambda pod: pod.metadata.namespace
    )
    if len(failures) == len(pods) and failures[0][1].status == HTTPStatus.FORBIDDEN:
        raise SetupError(str(failures[0][1]))
    return {
        pod.metadata.key: Outcome(pod.metadata.key, "Pending", why=f"it could not be released: {error}")
        for pod, error in failures
    }


async def until_settled(cluster: Cluster, pods: Sequence[Pod]) -> list[Outcome]:
    outcomes = {pod.metadata.uid: Outcome(pod.metadata.key, "Pending", why=_NO_ANSWER) for pod in pods}
    until = time.monotonic() + _PATIENCE_SECONDS

    async def look(pod: Pod) -> None:
        nonlocal until
        outcome = await _outcome(cluster, pod)
        if outcome != outcomes[pod.metadata.uid]:
            outcomes[pod.metadata.uid], until = outcome, time.monotonic() + _PATIENCE_SECONDS

    while time.monotonic() < until and any(each.why == _NO_ANSWER for each in outcomes.values()):
        await asyncio.sleep(_POLL_SECONDS)
        await try_each([pod for pod in pods if outcomes[pod.metadata.uid].result == "Pending"], look)
    return list(outcomes.values())


async def _outcome(cluster: Cluster, before: Pod) -> Outcome:
    pod = await cluster.get(kinds.PODS, Pod, before.metadata.name, before.metadata.namespace)
    if pod is None or pod.metadata.uid != before.metadata.uid:
        return Outcome.gone(before)
    scheduled = pod.status.condition("PodScheduled")
    why = scheduled.message if scheduled and scheduled.reason not in _OUTDATED else _NO_ANSWER
    return Outcome.of(pod, cluster.scheduler_name, why)
