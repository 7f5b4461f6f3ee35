"""Binds in the scheduler's place, if it is certainly down."""

from collections.abc import Callable, Sequence
from http import HTTPStatus

from green_api.errors import SetupError
from green_api.kube import kinds
from green_api.kube.client import ApiError, Client
from green_api.objects.pod import Pod
from green_api.objects.scalable import Custom
from green_scheduler.rescue.outcome import Outcome
from green_scheduler.rescue.placing import Placing, with_companions
from green_scheduler.rescue.turn import Turn
from green_scheduler.rescue.view import viewing
from kubectl_green.cluster import Cluster, ForbiddenError


async def is_nowhere(cluster: Cluster) -> bool:
    """Whether no namespace has its lease. One that we did not look in would pass for a dead scheduler."""
    try:
        leases = await cluster.list(
            kinds.LEASES, Custom, fields=f"metadata.name={cluster.scheduler_name}-scheduler"
        )
    except ForbiddenError:
        return False
    homes = [lease.metadata.namespace for lease in leases.items]
    if homes and cluster.scheduler_namespace not in homes:
        raise SetupError(
            f"the scheduler is not in {cluster.scheduler_namespace}; add --scheduler-namespace {homes[0]}"
        )
    return not homes


async def unless_running(
    cluster: Cluster, pods: Sequence[Pod], say: Callable[[str], None], *, dry_run: bool, is_gone: bool
) -> list[Outcome] | None:
    """None if a replica is alive. Raises ApiError if the lease cannot be had."""
    turn = Turn(cluster.client, cluster.scheduler_namespace, cluster.scheduler_name)
    if await turn.is_alive():
        return None
    if dry_run:
        return await _place(cluster, cluster.client, pods, dry_run=True)
    say("The scheduler is not running, so this binds in its place. After a crash that takes 15 s.")
    try:
        if not await turn.take():
            return None
    except ApiError as error:
        if is_gone and error.status == HTTPStatus.NOT_FOUND:  # its namespace too
            return await _place(cluster, cluster.client, pods, dry_run=False)
        raise
    async with turn.held() as client:
        return await _place(cluster, client, pods, dry_run=False)


async def _place(cluster: Cluster, client: Client, pods: Sequence[Pod], *, dry_run: bool) -> list[Outcome]:
    async with viewing(client, cluster.scheduler_name, cluster.scheduler_namespace, pods) as view:
        return await Placing(view, "release", dry_run=dry_run).place(await with_companions(view, pods))
