"""Releases the pods: through the scheduler if it runs, and else in its place."""

import sys
from collections.abc import Callable, Container, Sequence
from http import HTTPStatus

from green_api.errors import SetupError
from green_api.kube import kinds
from green_api.kube.client import ApiError
from green_api.objects.pod import Pod
from green_scheduler.rescue.outcome import Outcome
from kubectl_green import holdings
from kubectl_green.cluster import Cluster, UnavailableError, explained
from kubectl_green.release import asking, binding
from kubectl_green.release.answer import Answer, Scheduler, rows
from kubectl_green.release.query import Query


async def run(cluster: Cluster, query: Query, say: Callable[[str], None]) -> Answer:
    namespace = None if query.all_namespaces else cluster.namespace(query.namespace)
    pods = await _select(cluster, namespace, query)
    waiting = {pod.metadata.key: pod for pod in await holdings.waiting_for_us(cluster, pods)}
    outcomes = {
        pod.metadata.key: _skipped(pod) for pod in pods if query.names and pod.metadata.key not in waiting
    }
    scheduler: Scheduler = "unknown"
    if waiting:
        is_gone = await binding.is_nowhere(cluster)
        if not query.dry_run:
            outcomes |= await asking.end_delays(cluster.client, list(waiting.values()))
        going = [pod for key, pod in waiting.items() if key not in outcomes]
        with explained("take", kinds.LEASES, cluster.scheduler_namespace):
            scheduler, released = await _release(cluster, going, say, query.dry_run, is_gone)
        outcomes |= {each.key: each for each in released}
    return Answer(
        namespace, scheduler, query.dry_run, rows(outcomes.values()), await _elsewhere(cluster, outcomes)
    )


async def _elsewhere(cluster: Cluster, released: Container[str]) -> list[holdings.Held] | None:
    """So that nobody takes the release of one namespace for the release of the cluster."""
    try:
        waiting = await holdings.find_waiting(cluster)
        scaled = await holdings.find_scaled(cluster)
    except UnavailableError:
        return None
    return sorted([*(pod for pod in waiting if f"{pod.namespace}/{pod.name}" not in released), *scaled])


async def _select(cluster: Cluster, namespace: str | None, query: Query) -> list[Pod]:
    if not query.names:
        unbound = await cluster.list(
            kinds.PODS, Pod, namespace, labels=query.selector or "", fields="spec.nodeName=", most=sys.maxsize
        )
        return unbound.items
    found = {name: await cluster.get(kinds.PODS, Pod, name, namespace) for name in query.names}
    if missing := [name for name, pod in found.items() if pod is None]:
        raise SetupError(f"the namespace {namespace} has no pod {', '.join(missing)}; nothing was released")
    return list(filter(None, found.values()))


async def _release(
    cluster: Cluster, pods: Sequence[Pod], say: Callable[[str], None], dry_run: bool, is_gone: bool
) -> tuple[Scheduler, list[Outcome]]:
    scheduler: Scheduler = "running"
    try:
        outcomes = await binding.unless_running(cluster, pods, say, dry_run=dry_run, is_gone=is_gone)
        if outcomes is not None:
            return "down", outcomes
    except ApiError as error:
        if error.status not in (HTTPStatus.FORBIDDEN, HTTPStatus.NOT_FOUND):
            raise
        scheduler = "unknown"  # as to a tenant
    if dry_run:
        return scheduler, [Outcome(pod.metadata.key, "Asked") for pod in pods]
    return scheduler, await asking.until_settled(cluster, pods)


def _skipped(pod: Pod) -> Outcome:
    why = "it has a node already" if pod.spec.node_name else "it does not wait for us"
    return Outcome(pod.metadata.key, "Skipped", pod.spec.node_name, why)
