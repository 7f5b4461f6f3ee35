"""Counts what the proposals free."""

from msgspec import Struct

from green_scheduler.core.model.requests import CPU, MEMORY, requests
from kubectl_green.cluster import Cluster
from kubectl_green.rightsize.proposal import Proposal


class Cost(Struct, rename="camel"):
    currency: str
    per_year: float
    has_list_prices: bool


class Freed(Struct, rename="camel"):
    """Each figure is signed: it is negative if the proposals ask for more than the pods do now."""

    cpus: float
    memory_bytes: int
    nodes: int | None = None
    nodes_today: int | None = None
    kwh_per_year: float | None = None
    kg_per_year: float | None = None
    costs: list[Cost] = []


async def count_freed(
    cluster: Cluster, proposals: list[Proposal], now: float, notes: list[str], *, with_nodes: bool
) -> Freed:
    totals = {CPU: 0, MEMORY: 0}
    for proposal in proposals:
        for pod in proposal.workload.live_pods if proposal.is_changed else ():
            before, after = requests(pod.spec), requests(proposal.applied_to(pod.spec))
            for resource in totals:
                totals[resource] += before.get(resource, 0) - after.get(resource, 0)
    return Freed(totals[CPU] / 1000, totals[MEMORY])
