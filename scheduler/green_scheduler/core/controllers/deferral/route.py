"""What a queue that stands between a request and the nodes adds to its plan.

Such a request needs room twice: at its site, and in the quota of its queue. And if the queue sends its work
to other clusters, those are its sites, in place of this cluster's nodes.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

from green_scheduler.core.cache.timeline import Pool
from green_scheduler.core.controllers.deferral.sites import EligibleSites, Site
from green_scheduler.core.model.requests import Amounts


@dataclass(frozen=True, eq=False)
class ClusterSite(Site):
    """Another cluster. Its pool is the capacity that its GridZone states, if it states any."""

    cluster: str = ""
    transfer_zones: tuple[str, ...] = ()  # those that supply the network which brings a run its data

    @cached_property
    def name(self) -> str:
        return f"cluster {self.cluster}"


class Route(NamedTuple):
    demand: Amounts  # of all the pods that run at once
    quotas: tuple[Pool, ...] = ()  # each must have room for the whole demand
    clusters: EligibleSites | None = None  # None if it runs on this cluster's nodes
    transfer_kwh: tuple[float, ...] = ()  # for moving its data to each of those clusters

    def is_same(self, other: "Route") -> bool:
        mine, theirs = (each.clusters and (each.clusters.sites, each.clusters.cpus) for each in (self, other))
        return mine == theirs and self._replace(clusters=None) == other._replace(clusters=None)

    def size_in(self, pool: Pool) -> list[float]:
        return [self.demand.get(name, 0) for name in pool.resources]


DIRECT = Route({})
