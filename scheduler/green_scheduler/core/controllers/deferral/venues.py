"""Where a waiting pod could run: which nodes, on which grids, and what it would take of them."""

from collections.abc import Hashable
from dataclasses import dataclass
from functools import cached_property
from statistics import fmean
from typing import NamedTuple
from weakref import WeakValueDictionary

import numpy as np

from green_api.gpus import NodeGpus, gpus_in
from green_scheduler.core.cache.occupancy import Occupancy, size_of
from green_scheduler.core.cache.timeline import Pool
from green_scheduler.core.framework.framework import Framework
from green_scheduler.core.model.arrays import Floats, Ints, Mask
from green_scheduler.core.model.pod import Pod
from green_scheduler.core.model.settings import Settings
from green_scheduler.core.plugins.architecture import on_default_architectures

# Beyond this many sets of nodes, a further one counts as all the nodes of its zones.
_MAX_SETS = 16
_MAX_REMEMBERED = 20_000


@dataclass(frozen=True, eq=False)
class Site:
    zones: tuple[tuple[str, float], ...]  # each with its weight
    pool: Pool | None  # None if the node has yet to be added
    watts_per_cpu: float  # at the wall of the building
    can_grow: bool  # whether an autoscaler is seen to manage its nodes

    @cached_property
    def name(self) -> str:
        return f"zone {self.zones[0][0]}" if len(self.zones) == 1 else f"the mean of {len(self.zones)} zones"


class EligibleSites(NamedTuple):
    sites: tuple[Site, ...]
    resources: frozenset[str]  # that the pod requests
    sizes: tuple[Floats, ...]  # of one pod at each site, with the room that such pods leave unused on a node
    bulk: float  # the share that it takes of the largest node
    cpus: float  # how many busy CPUs draw as much as the pod does, with its GPUs


class SiteFinder:
    """Our own pods have a site in each zone. Another scheduler's have one, as it may pick any node."""

    def __init__(self, framework: Framework, occupancy: Occupancy) -> None:
        self._framework = framework
        self._cluster, self._energy = framework.cache.cluster, framework.energy
        self._occupancy = occupancy
        self._nodes_version = -1
        self._venues: dict[Hashable, EligibleSites] = {}
        self._sites: dict[Hashable, tuple[Site, ...]] = {}
        self._pools = WeakValueDictionary[Hashable, Pool]()

    def forget(self) -> None:
        """The zones or the power curves have changed."""
        self._venues, self._sites = {}, {}

    def of(self, pod: Pod, settings: Settings) -> EligibleSites:
        if self._nodes_version != self._cluster.nodes_version or len(self._venues) > _MAX_REMEMBERED:
            self._nodes_version = self._cluster.nodes_version
            self.forget()
        wishes = settings.architectures, settings.default_architectures, settings.workload_type
        key = pod.shape, pod.claims, pod.ours, wishes
        if (venue := self._venues.get(key)) is None:
            nodes = self.suitable(pod, settings)
            sites = self._sites_for(nodes, pod, settings)
            venue = self._venues[key] = EligibleSites(
                sites=sites,
                resources=frozenset(pod.shape.requests),
                sizes=tuple(_size_with_waste(pod, site.pool) for site in sites),
                bulk=min((_bulk(pod, site.pool) for site in sites), default=0),
                cpus=pod.shape.nominal_cpu / 1000 + self._gpus_as_cpus(pod, settings, nodes),
            )
        return venue

    def suitable(self, pod: Pod, settings: Settings) -> Mask:
        """The nodes that could take the pod if they were empty."""
        nodes = self._framework.filter(pod, settings, self._framework.lasting_filters).feasible
        allocatable = self._occupancy.allocatable()
        for name, amount in pod.shape.requests.items():
            nodes &= allocatable[name] >= amount if name in allocatable else False
        return on_default_architectures(self._cluster, pod.shape, settings, nodes) if pod.ours else nodes

    def _gpus_as_cpus(self, pod: Pod, settings: Settings, nodes: Mask) -> float:
        """By the power that each adds on the first node that suits the pod, or else on the first of all."""
        if not (pod.shape.uses_gpu and self._cluster.nodes):
            return 0.0
        curves, row = self._energy.curves, int(nodes.argmax())
        if nodes[row] and (node := self._cluster.nodes[row]):
            cards = NodeGpus.of(node.allocatable, node.labels).held_by(pod.shape.requests)
        else:
            cards = gpus_in(pod.shape.requests)
        model, watts_per_cpu = curves.model(row), curves.draw(settings.workload_type).per_cpu.item(row)
        return cards * (model.gpu_peak_watts - model.gpu_idle_watts) / watts_per_cpu

    def _sites_for(self, nodes: Mask, pod: Pod, settings: Settings) -> tuple[Site, ...]:
        zones = self._energy.zones.nodes()
        if not nodes.any():
            return self._sites_to_come(pod)
        if (
            len(self._sites) >= _MAX_SETS
            and (nodes.tobytes(), pod.ours, settings.workload_type) not in self._sites
        ):
            nodes = np.any([nodes, *(every for every in zones.values() if (nodes & every).any())], axis=0)
        key = nodes.tobytes(), pod.ours, settings.workload_type
        if key not in self._sites:
            parts = {name: part for name, every in zones.items() if (part := nodes & every).any()}
            groups = [{name: part} for name, part in parts.items()] if pod.ours else [parts]
            self._sites[key] = tuple(self._site(group, settings) for group in groups if group)
        return self._sites[key]

    def _sites_to_come(self, pod: Pod) -> tuple[Site, ...]:
        """A pod that fits no node waits all the same, or an autoscaler would buy one now."""
        pues = self._energy.zones.open_to(pod.shape.required_nodes)
        if pues and tuple(pues) not in self._sites:
            watts = float(np.median(self._energy.curves.draw("cpu").per_cpu)) * fmean(pues.values())
            self._sites[tuple(pues)] = (Site(tuple((name, 1.0) for name in pues), None, watts, True),)
        return self._sites.get(tuple(pues), ())

    def _site(self, parts: dict[str, Mask], settings: Settings) -> Site:
        zones, per_cpu = self._energy.zones, self._energy.curves.draw(settings.workload_type).per_cpu
        watts = {name: float(per_cpu[part].sum()) * zones.pue(name) for name, part in parts.items()}
        nodes, total = np.any(list(parts.values()), axis=0), sum(watts.values())
        return Site(
            zones=tuple((name, each / total) for name, each in watts.items()),
            pool=self._pool(nodes.nonzero()[0]),
            watts_per_cpu=total / np.count_nonzero(nodes),
            can_grow=bool((self._energy.readings.removable & nodes).any()),
        )

    def _pool(self, rows: Ints) -> Pool:
        """The same one for as long as its nodes stay the same, so that bookings in it hold."""
        resources = self._occupancy.offered_by(rows)
        capacities = self._occupancy.capacities(rows, resources)
        key = rows.tobytes(), resources, hash(capacities.tobytes())
        if (pool := self._pools.get(key)) is None:
            pool = self._pools[key] = Pool(
                rows, resources, *np.unique(capacities, axis=0, return_counts=True)
            )
        return pool


def _bulk(pod: Pod, pool: Pool | None) -> float:
    if pool is None:
        return 0.0
    shares = size_of(pod, pool.resources) / np.maximum(pool.capacities, 1)
    return min(float(shares.max(axis=1).min()), 1)


def _size_with_waste(pod: Pod, pool: Pool | None) -> Floats:
    """Pods of three CPUs fill nodes of four as if they had four."""
    if pool is None:
        return np.zeros(0)
    size = size_of(pod, pool.resources)
    used = size > 0
    fits = pool.capacities[:, used] / size[used]
    waste = float((pool.counts @ fits).min() / max(pool.counts @ np.floor(fits.min(axis=1)), 1))
    return size * max(waste, 1)
