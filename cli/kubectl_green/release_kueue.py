"""The part of `kubectl green release` that frees Kueue's Workloads.

Each Workload's owner gets `max-delay: 0` and loses our admission gate, for which a tenant's rights suffice.
A running scheduler does the rest. Without one, this also passes our checks and nominates every cluster.
"""

from collections.abc import Container, Iterable
from typing import Literal

from msgspec import Struct

from green_api import names
from green_api.kube.client import ApiError, ignoring
from green_api.objects import kueue
from green_api.objects.kueue import KueueWorkload
from green_scheduler.operator.writers.kueue_api import KueueApi
from green_scheduler.rescue.kueue import KueueRelease
from green_scheduler.rescue.requests import try_each
from kubectl_green import installation
from kubectl_green.cluster import Cluster, UnavailableError
from kubectl_green.kueue import owner_name, read_kueue
from kubectl_green.terminal import say

_QUEUES = "Kueue admits it once it has quota"


class WorkloadRow(Struct):
    namespace: str
    name: str
    owner: str
    result: Literal["Released", "Gated", "Pending"]
    message: str


async def release_workloads(
    cluster: Cluster, namespace: str | None, uids: Container[str] | None, *, dry_run: bool
) -> list[WorkloadRow]:
    """Frees the Workloads with these UIDs or owners, or with None all that wait for us."""
    try:
        state = await read_kueue(cluster, namespace) if await installation.is_main(cluster) else None
    except UnavailableError as error:
        say(f"Kueue's Workloads are not released: {error}.")
        return []
    if state is None:
        return []
    is_down = (await installation.find_leader(cluster, await cluster.now())).is_missing
    # A running dispatcher holds nothing back. It only offers a Workload to the cleanest cluster first.
    held = (each.workload for each in state.holds if each.release and (is_down or each.by != "Dispatch"))
    chosen = {
        each.metadata.uid: each
        for each in held
        if uids is None
        or each.metadata.uid in uids
        or any(one.uid in uids for one in each.metadata.owner_references)
    }
    failures: dict[str, ApiError] = {}
    if chosen and not dry_run:
        failures = await _end_delays(cluster, chosen.values())
        if is_down:
            release = KueueRelease(cluster.client, cluster.scheduler_namespace, state.policies, "release")
            await release.run(lambda hold: hold.workload.metadata.uid in chosen, has_lifted=True)
            failures = release.failures | failures
    in_order = sorted(chosen.values(), key=lambda each: each.metadata.key)
    return [_row(each, failures.get(each.metadata.key)) for each in in_order]


async def _end_delays(cluster: Cluster, workloads: Iterable[KueueWorkload]) -> dict[str, ApiError]:
    """Returns the failures, by the Workload's key."""
    api = KueueApi(cluster.client)

    async def end_delay(workload: KueueWorkload) -> None:
        await api.lift_from_owners(workload, {names.MAX_DELAY: "0"})
        # A tenant may not change a Workload, and need not: Kueue copies the owner's gates to it.
        with ignoring(lambda error: error.cause() == "Forbidden" and workload.owner is not None):
            await api.lift_from_workload(workload)

    failures = await try_each(workloads, end_delay, lambda each: each.metadata.namespace)
    return {workload.metadata.key: error for workload, error in failures}


def _row(workload: KueueWorkload, error: ApiError | None) -> WorkloadRow:
    metadata = workload.metadata
    known = metadata.namespace, metadata.name, owner_name(workload)
    if error:
        return WorkloadRow(*known, "Pending", f"it could not be released: {error}")
    if others := kueue.without_our_gate(metadata.annotations):
        return WorkloadRow(*known, "Gated", f"it still waits for {others}, which is not ours to lift")
    return WorkloadRow(*known, "Released", _QUEUES)
