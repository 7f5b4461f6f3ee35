"""Releases the pods: through the scheduler if it runs, and else in its place."""

from collections.abc import Callable, Sequence
from http import HTTPStatus

from green_api.errors import SetupError
from green_api.kube import kinds
from green_api.kube.client import ApiError, Client
from green_api.objects.pod import Pod
from green_scheduler.release.outcome import Outcome, waits_for_us
from green_scheduler.release.placing import Placing, chosen
from green_scheduler.release.turn import Turn
from green_scheduler.release.view import viewing
from kubectl_green.cluster import Cluster
from kubectl_green.release import asking, selection
from kubectl_green.release.answer import Answer, Scheduler
from kubectl_green.release.query import Query

Say = Callable[[str], None]


async def run(cluster: Cluster, query: Query, say: Say) -> Answer:
    client = cluster.client
    namespace = "" if query.all_namespaces else query.namespace or client.credentials.namespace
    try:
        pods = await selection.select(client, namespace, query)
        waiting = [pod for pod in pods if waits_for_us(pod, cluster.scheduler_name)]
        known = {
            pod.metadata.key: _skipped(pod)
            for pod in pods
            if query.names and not waits_for_us(pod, cluster.scheduler_name)
        }
        if waiting and not query.dry_run:
            known |= await asking.end_delays(client, waiting)
        waiting = [pod for pod in waiting if pod.metadata.key not in known]
        scheduler, outcomes = await _release(cluster, waiting, query.dry_run, say)
    except ApiError as error:
        is_plain = error.status in (HTTPStatus.BAD_REQUEST, HTTPStatus.FORBIDDEN)
        raise SetupError(str(error) if is_plain else error.advice(kinds.PODS)) from None
    known |= {each.key: each for each in outcomes}
    return Answer(list(known.values()), scheduler, query.dry_run, namespace)


async def _release(
    cluster: Cluster, pods: Sequence[Pod], dry_run: bool, say: Say
) -> tuple[Scheduler, list[Outcome]]:
    if not pods:
        return "unknown", []
    turn = Turn(cluster.client, cluster.scheduler_namespace, cluster.scheduler_name)
    scheduler: Scheduler = "running"
    try:
        if not await turn.is_alive():
            if dry_run:
                return "down", await _place(cluster, cluster.client, pods, dry_run=True)
            say("The scheduler is not running. Taking its lease, which after a crash takes 15 s.")
            if await turn.take():
                async with turn.held() as client:
                    return "down", await _place(cluster, client, pods, dry_run=False)
    except ApiError as error:
        if error.status not in (HTTPStatus.FORBIDDEN, HTTPStatus.NOT_FOUND):
            raise
        say(f"Leaving the binding to the scheduler or its rescue, since {error}")
        scheduler = "unknown"
    if dry_run:
        return scheduler, [
            Outcome(pod.metadata.key, "Asked", why="the scheduler would start it") for pod in pods
        ]
    return scheduler, await asking.until_settled(cluster, pods)


async def _place(cluster: Cluster, client: Client, pods: Sequence[Pod], *, dry_run: bool) -> list[Outcome]:
    uids = {pod.metadata.uid for pod in pods}
    async with viewing(client, cluster.scheduler_name, cluster.scheduler_namespace) as view:
        going = await chosen(view, lambda pod, _: pod.metadata.uid in uids)
        # One that has lost its gate may be in no run any more, but is still to be reported.
        by_uid = {pod.metadata.uid: pod for pod in (*pods, *going)}
        return await Placing(view, dry_run=dry_run).place(list(by_uid.values()))


def _skipped(pod: Pod) -> Outcome:
    why = "it has a node already" if pod.spec.node_name else "it does not wait for us"
    return Outcome(pod.metadata.key, "Skipped", pod.spec.node_name, why)
