"""Where a waiting pod could run: which nodes, on which grids, and what it would take of them."""

from collections.abc import Hashable
from dataclasses import dataclass
from functools import cached_property
from statistics import fmean
from typing import NamedTuple

import numpy as np

from green_scheduler.core.cluster.cluster import Cluster
from green_scheduler.core.cluster.columns import Floats, Mask
from green_scheduler.core.cluster.occupancy import Occupancy, size_of
from green_scheduler.core.cluster.pod import Pod
from green_scheduler.core.cluster.timeline import Pool
from green_scheduler.core.filters.filters import Filters
from green_scheduler.core.policy.settings import Settings
from green_scheduler.core.scores.architecture_guard import guarded
from green_scheduler.core.scores.ranking import Ranker

# Beyond this many sets of nodes, a further one counts as all the nodes of its zones.
_MOST_POOLS = 64
_MOST_REMEMBERED = 20_000


@dataclass(frozen=True, eq=False)
class Site:
    zones: tuple[tuple[str, float], ...]  # each with its weight
    pool: Pool | None  # None if the node has yet to be added
    watts_per_cpu: float  # at the wall of the building
    can_grow: bool  # whether an autoscaler is seen to manage its nodes

    @cached_property
    def name(self) -> str:
        return f"zone {self.zones[0][0]}" if len(self.zones) == 1 else f"the mean of {len(self.zones)} zones"


class Venue(NamedTuple):
    site: Site
    size: Floats  # of one pod, as a column, with the room that such pods leave unused on each node
    share: float  # of the pool


class Venues:
    """Our own pods have a venue in each zone. Another scheduler's have one, as it may pick any node."""

    def __init__(self, cluster: Cluster, filters: Filters, ranker: Ranker, occupancy: Occupancy) -> None:
        self._cluster = cluster
        self._filters = filters
        self._ranker = ranker
        self._occupancy = occupancy
        self._nodes_version = -1
        self._venues: dict[Hashable, list[Venue]] = {}
        self._sites: dict[Hashable, list[Site]] = {}
        self._pools: dict[bytes, Pool] = {}

    def forget(self) -> None:
        """The zones or the power curves have changed."""
        self._venues, self._sites, self._pools = {}, {}, {}

    def of(self, pod: Pod, settings: Settings) -> list[Venue]:
        if self._nodes_version != self._cluster.nodes_version or len(self._venues) > _MOST_REMEMBERED:
            self._nodes_version = self._cluster.nodes_version
            self.forget()
        wishes = settings.architectures, settings.default_architectures, settings.workload_type
        key = pod.shape, pod.claims, pod.ours, wishes
        if (venues := self._venues.get(key)) is None:
            size = np.array(size_of(pod.shape.requests), float)
            sites = self._sites_for(self._suitable(pod, settings), pod, settings)
            venues = self._venues[key] = [_venue(site, size) for site in sites]
        return venues

    def _suitable(self, pod: Pod, settings: Settings) -> Mask:
        """The nodes that could take the pod if they were empty."""
        nodes = self._filters.check(pod, settings, only=self._filters.lasting_rules).feasible
        allocatable = self._occupancy.allocatable()
        for name, amount in pod.shape.requests.items():
            nodes &= allocatable[name] >= amount if name in allocatable else False
        return guarded(self._cluster, pod.shape, settings, nodes) if pod.ours else nodes

    def _sites_for(self, nodes: Mask, pod: Pod, settings: Settings) -> list[Site]:
        zones = self._ranker.zones
        if not nodes.any():
            likely = zones.open_to(pod.shape.required_nodes)
            if likely and tuple(likely) not in self._sites:
                watts = float(np.median(self._ranker.curves.draw("cpu").per_cpu)) * fmean(likely.values())
                self._sites[tuple(likely)] = [
                    Site(tuple(dict.fromkeys(likely, 1.0).items()), None, watts, True)
                ]
            return self._sites.get(tuple(likely), [])
        key = nodes.tobytes(), pod.ours, settings.workload_type
        if key not in self._sites:
            parts = {name: part for name, every in zones.nodes().items() if (part := nodes & every).any()}
            groups = [{name: part} for name, part in parts.items()] if pod.ours else [parts]
            self._sites[key] = [self._site(group, settings) for group in groups if group]
        return self._sites[key]

    def _site(self, parts: dict[str, Mask], settings: Settings) -> Site:
        zones, per_cpu = self._ranker.zones, self._ranker.curves.draw(settings.workload_type).per_cpu
        watts = {name: float(per_cpu[part].sum()) * zones.pue(name) for name, part in parts.items()}
        nodes, total = np.any(list(parts.values()), axis=0), sum(watts.values())
        known = nodes.tobytes() in self._pools or len(self._pools) < _MOST_POOLS
        return Site(
            zones=tuple((name, each / total) for name, each in watts.items()),
            pool=self._pool(nodes if known else np.any([zones.nodes()[name] for name in parts], axis=0)),
            watts_per_cpu=total / np.count_nonzero(nodes),
            can_grow=bool((self._ranker.load.removable & nodes).any()),
        )

    def _pool(self, nodes: Mask) -> Pool:
        if (key := nodes.tobytes()) not in self._pools:
            rows = nodes.nonzero()[0]
            kinds = np.unique(self._occupancy.capacities(rows), axis=0, return_counts=True)
            self._pools[key] = Pool(key, rows, *kinds)
        return self._pools[key]


def _venue(site: Site, size: Floats) -> Venue:
    """Pods of three CPUs fill nodes of four as if they had four."""
    if (pool := site.pool) is None:
        return Venue(site, size[:, None], 0.0)
    used = size > 0
    fits = pool.capacities[:, used] / size[used]
    seats = max(float(pool.counts @ np.floor(fits.min(axis=1))), 1)
    return Venue(site, size[:, None] * ((pool.counts @ fits).min() / seats), 1 / seats)
