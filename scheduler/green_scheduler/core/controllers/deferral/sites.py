"""Where a request could run, and what the grid is forecast to do there. `planner` explains the terms."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from functools import cached_property
from statistics import fmean
from typing import NamedTuple
from weakref import WeakValueDictionary

import numpy as np

from green_api.gpus import gpus_in
from green_scheduler.core.cache.pools import WAKE_MARGIN_SECONDS
from green_scheduler.core.cache.timeline import Occupancy, Pool
from green_scheduler.core.framework.framework import Framework
from green_scheduler.core.model.deferral import EligibleNodes, PodSet
from green_scheduler.core.model.node import Floats, Ints, Mask
from green_scheduler.core.model.requests import Amounts
from green_scheduler.core.model.selectors import node_terms
from green_scheduler.core.model.series import Series, sample
from green_scheduler.core.plugins.architecture import on_default_architectures
from green_scheduler.core.plugins.pools import ClosedNodes

# Costs within this factor of each other are equal, and the earlier start wins.
TIE = 1 + 1e-6

# Each distinct set of nodes costs the timeline a pool. Beyond this many sets, a further one is widened to all
# the nodes of its zones.
_MAX_NODE_SETS = 16
_MAX_REMEMBERED = 20_000
_FOREVER_SECONDS = 1e10
# A longer forecast is searched at wider steps beyond this many, and in full as its time comes closer.
_MAX_EXACT_STEPS = 512


class Closable(NamedTuple):
    """What it takes to run one of a site's nodes that consolidation would otherwise keep closed."""

    idle_watts: float  # with the data centre's overhead
    lead_seconds: float  # from the decision to wake it until it takes pods
    empty_seconds: float  # for which it runs without work: its boot, and the wait before it is closed again
    headroom: float  # the share of the running nodes' room that must stay free


@dataclass(frozen=True, eq=False)
class Site:
    """Some nodes that a request could be sent to, and that the planner does not tell apart."""

    zones: tuple[tuple[str, float], ...]  # each with its share of the nodes' power
    pool: Pool | None  # None if an autoscaler has yet to add the node
    watts_per_cpu: float  # with the data centre's overhead
    can_grow: bool  # whether an autoscaler is seen to manage its nodes
    closable: Closable | None = None  # None if none of its nodes is consolidated
    # For a Job that only copies data: every zone on the way, with its share of the power. `watts_per_cpu`
    # then has the power of the whole way.
    path: tuple[tuple[str, float], ...] = ()

    @cached_property
    def name(self) -> str:
        return f"zone {self.zones[0][0]}" if len(self.zones) == 1 else f"the mean of {len(self.zones)} zones"

    @property
    def grids(self) -> str:
        """Whose intensity a run here is judged by, in words."""
        return f"the mix of zones {' and '.join(name for name, _ in self.path)}" if self.path else self.name


class EligibleSites(NamedTuple):
    """The sites that suit one kind of pod, and what one such pod takes there."""

    sites: tuple[Site, ...]
    resources: frozenset[str]  # the names of those that it requests
    sizes: tuple[Floats, ...]  # at each site, with its part of the room that such pods leave unused
    node_share: float  # how much it takes of the largest node
    cpus: float  # how many busy CPUs draw as much power as the pod does, with its GPUs


class SiteFinder:
    """Our own pods have a site in each zone. Another scheduler may pick any node, so its pods have one."""

    def __init__(self, framework: Framework, occupancy: Occupancy) -> None:
        self._framework = framework
        self._cluster, self._energy = framework.cache.cluster, framework.energy
        self._occupancy = occupancy
        self._nodes_version = -1
        self._eligible: dict[Hashable, EligibleSites] = {}  # by kind of pod
        self._sites: dict[Hashable, tuple[Site, ...]] = {}  # by set of nodes
        self._pools = WeakValueDictionary[Hashable, Pool]()

    def forget(self) -> None:
        """The zones or the power curves have changed."""
        self._eligible, self._sites = {}, {}

    def of(self, pod_set: PodSet) -> EligibleSites:
        if self._nodes_version != self._cluster.nodes_version or len(self._eligible) > _MAX_REMEMBERED:
            self._nodes_version = self._cluster.nodes_version
            self.forget()
        shape, settings = pod_set.shape, pod_set.settings
        architectures = settings.architectures, settings.default_architectures
        devices = self._shared_device_claims(pod_set)
        key = shape, pod_set.claims, devices, pod_set.is_ours, architectures, settings.workload_type
        if (eligible := self._eligible.get(key)) is None:
            nodes = self.suitable_nodes(pod_set)
            sites = self._sites_of(nodes, pod_set) if nodes.any() else self._sites_to_come(pod_set)
            eligible = self._eligible[key] = EligibleSites(
                sites=sites,
                resources=frozenset(shape.requests),
                sizes=tuple(_size_with_waste(shape.requests, site.pool) for site in sites),
                node_share=min((_node_share(shape.requests, site.pool) for site in sites), default=0),
                cpus=shape.nominal_cpu / 1000 + self._gpus_as_cpus(pod_set, nodes),
            )
        return eligible

    def _shared_device_claims(self, pod_set: PodSet) -> Hashable:
        """The shape has only their names, but a claim can be allocated, or made anew for other devices."""
        claims = self._framework.cache.devices.claims
        named = (claims.get(use.key) for use in pod_set.device_claims if not use.template)
        return tuple(
            each and (each.spec, each.allocation and node_terms(each.allocation.node_selector))
            for each in named
        )

    def suitable_nodes(self, pod_set: PodSet) -> Mask:
        """The nodes that could take one of these pods if they were empty, and open or woken."""
        framework, shape, settings = self._framework, pod_set.shape, pod_set.settings
        nodes = framework.filter(pod_set.specimen(), settings, framework.lasting_filters).feasible
        nodes &= ~framework.cache.pools.lost()
        allocatable = self._occupancy.allocatable()
        for name, amount in shape.requests.items():
            nodes &= allocatable[name] >= amount if name in allocatable else False
        return on_default_architectures(self._cluster, shape, settings, nodes) if pod_set.is_ours else nodes

    def eligible_nodes(self, pod_set: PodSet) -> EligibleNodes:
        """The nodes that could take one of these pods beside the pods that they have, once they are open."""
        if pod_set.shape.unsupported:
            return EligibleNodes(frozenset(), pod_set.shape.unsupported)
        framework, cluster, pod = self._framework, self._cluster, pod_set.specimen()
        when_open = [each for each in framework.filters if type(each) is not ClosedNodes]
        fits = framework.filter(pod, pod_set.settings, when_open).feasible & ~framework.cache.pools.lost()
        # Thousands of workloads may have the same thousands of nodes, so equal sets are one object.
        names = cluster.remember(
            ("node names", fits.tobytes()),
            lambda: frozenset(cluster.names[row] for row in fits.nonzero()[0].tolist()),
        )
        with_room = framework.filter(
            pod, pod_set.settings, [each for each in when_open if not each.is_about_room]
        )
        return EligibleNodes(names, None if with_room.feasible.any() else with_room.rejection().reason)

    def _gpus_as_cpus(self, pod_set: PodSet, nodes: Mask) -> float:
        """Compares the two by their power on the first node that suits the pod, or else the first of all."""
        if not (pod_set.shape.uses_gpu and self._cluster.nodes):
            return 0.0
        curves, row, requests = self._energy.curves, int(nodes.argmax()), pod_set.shape.requests
        if nodes[row] and (node := self._cluster.nodes[row]):
            cards = node.gpus.held_by(requests)
        else:
            cards = gpus_in(requests)
        model, watts_per_cpu = (
            curves.model(row),
            curves.draw(pod_set.settings.workload_type).per_cpu.item(row),
        )
        return cards * (model.gpu_peak_watts - model.gpu_idle_watts) / watts_per_cpu

    def _sites_of(self, nodes: Mask, pod_set: PodSet) -> tuple[Site, ...]:
        zones, kind = self._energy.zones.nodes(), (pod_set.is_ours, pod_set.settings.workload_type)
        if len(self._sites) >= _MAX_NODE_SETS and (nodes.tobytes(), kind) not in self._sites:
            nodes = np.any([nodes, *(every for every in zones.values() if (nodes & every).any())], axis=0)
            nodes &= ~self._framework.cache.pools.lost()
        if (key := (nodes.tobytes(), kind)) not in self._sites:
            by_zone = {name: part for name, every in zones.items() if (part := nodes & every).any()}
            groups = [{name: part} for name, part in by_zone.items()] if pod_set.is_ours else [by_zone]
            self._sites[key] = tuple(self._site(group, pod_set) for group in groups if group)
        return self._sites[key]

    def _sites_to_come(self, pod_set: PodSet) -> tuple[Site, ...]:
        """A pod that fits no present node waits all the same, or an autoscaler would buy one for it now."""
        pues = self._energy.zones.open_to(pod_set.shape.required_nodes)
        if pues and tuple(pues) not in self._sites:
            watts = float(np.median(self._energy.curves.draw("cpu").per_cpu)) * fmean(pues.values())
            self._sites[tuple(pues)] = (Site(tuple((name, 1.0) for name in pues), None, watts, True),)
        return self._sites.get(tuple(pues), ())

    def _site(self, nodes_by_zone: dict[str, Mask], pod_set: PodSet) -> Site:
        zones, per_cpu = self._energy.zones, self._energy.curves.draw(pod_set.settings.workload_type).per_cpu
        watts = {name: float(per_cpu[part].sum()) * zones.pue(name) for name, part in nodes_by_zone.items()}
        nodes, total = np.any(list(nodes_by_zone.values()), axis=0), sum(watts.values())
        pools, removable = self._framework.cache.pools, self._energy.readings.removable & nodes
        # A node that we switch off is never replaced, whatever marks it has.
        is_switched = pools.by_row(lambda pool: pool.has_power and not pools.hands_off(pool)) > 0
        return Site(
            zones=tuple((name, each / total) for name, each in watts.items()),
            pool=self._pool(nodes.nonzero()[0]),
            watts_per_cpu=total / np.count_nonzero(nodes),
            can_grow=bool((removable & ~is_switched).any()),
            closable=self._closable(nodes_by_zone, nodes & pools.consolidated(), pod_set),
        )

    def _closable(self, nodes_by_zone: dict[str, Mask], nodes: Mask, pod_set: PodSet) -> Closable | None:
        if not (count := np.count_nonzero(nodes)):
            return None
        pools = self._framework.cache.pools
        idle = self._energy.curves.draw(pod_set.settings.workload_type).idle
        watts = sum(
            idle[part & nodes].sum() * self._energy.zones.pue(name) for name, part in nodes_by_zone.items()
        )
        return Closable(
            idle_watts=float(watts / count),
            lead_seconds=float(pools.boot_seconds()[nodes].max()) + WAKE_MARGIN_SECONDS,
            empty_seconds=float(pools.by_row(lambda pool: pool.boot_seconds + pool.after)[nodes].mean()),
            headroom=float(pools.by_row(lambda pool: pool.policy.spec.headroom_percent / 100)[nodes].mean()),
        )

    def _pool(self, rows: Ints) -> Pool:
        """Returns the same pool for as long as its nodes stay the same, so that the bookings in it hold."""
        resources = self._occupancy.offered_by(rows)
        capacities = self._occupancy.capacities(rows, resources)
        key = rows.tobytes(), resources, hash(capacities.tobytes())
        if (pool := self._pools.get(key)) is None:
            pool = self._pools[key] = Pool(
                rows, resources, *np.unique(capacities, axis=0, return_counts=True)
            )
        return pool


def _size(requests: Amounts, pool: Pool) -> Floats:
    return np.array([requests.get(name, 0) for name in pool.resources], float)


def _node_share(requests: Amounts, pool: Pool | None) -> float:
    if pool is None:
        return 0.0
    shares = _size(requests, pool) / np.maximum(pool.capacities, 1)
    return min(float(shares.max(axis=1).min()), 1)


def _size_with_waste(requests: Amounts, pool: Pool | None) -> Floats:
    """Pods of three CPUs fill nodes of four as if they had four, so that is the size that they book."""
    if pool is None:
        return np.zeros(0)
    size = _size(requests, pool)
    used = size > 0
    fits = pool.capacities[:, used] / size[used]
    waste = float((pool.counts @ fits).min() / max(pool.counts @ np.floor(fits.min(axis=1)), 1))
    return size * max(waste, 1)


class Forecast:
    """A site's intensity from one moment on: the mean of its zones' forecasts, by their weights.

    It ends at the first gap in any of them. Time after its end must not look clean, or work would wait for
    it. So a run that reaches past the end pays the dirtiest step's intensity there.
    """

    def __init__(self, zones: Sequence[tuple[Series, float]], origin: float) -> None:
        edges, values = _weighted_mean(zones, origin)
        known = int(np.isnan(values).argmax())
        self._edges = edges[: known + 1]
        self._values: Floats = values[:known]
        self.until: float = edges.item(known)
        # The integral of the intensity up to each knot, so that any run's mean takes two interpolations.
        self._knots = np.concatenate((self._edges, (self.until + _FOREVER_SECONDS,)))
        rates = np.concatenate((self._values, (self._values.max(initial=0),)))
        self._areas = np.zeros(known + 2)
        (rates * (self._knots[1:] - self._knots[:-1])).cumsum(out=self._areas[1:])

    def mean(self, starts: Floats, seconds: Floats) -> Floats:
        return self._area(starts, seconds) / seconds

    def mean_by_shares(self, starts: Floats, seconds: Floats, times: Floats, shares: Floats) -> Floats:
        """Like `mean`, but each row's intensity counts only with that row's share in each step of `times`."""
        rows, at_steps = np.arange(len(shares))[:, None], np.interp(times, self._knots, self._areas)
        before = np.zeros(shares.shape)
        (shares[:, :-1] * np.diff(at_steps)).cumsum(axis=1, out=before[:, 1:])

        def area_until(moments: Floats) -> Floats:
            steps = times.searchsorted(moments, "right") - 1
            within = np.interp(moments, self._knots, self._areas) - at_steps[steps]
            area: Floats = before[rows, steps] + shares[rows, steps] * within
            return area

        return (area_until(starts + seconds) - area_until(starts)) / seconds

    def at(self, moments: Floats) -> Floats:
        """The intensity at each moment, which is infinite after the forecast's end."""
        return np.concatenate((self._values, (np.inf,)))[self._edges.searchsorted(moments, "right") - 1]

    def cheapest(self, first: float, lasts: Floats, seconds: Floats) -> Floats:
        """For each run, the earliest start between `first` and its last that has the lowest mean.

        The mean is linear between the starts at which the run begins or ends on an edge of the forecast. So
        the minimum is at one of those, or at an end of the range.
        """
        last, length = lasts[:, None], seconds[:, None]
        begins, ends = self._steps(lasts.max()), self._steps((lasts + seconds).max())
        starts = np.concatenate([last, begins + 0 * last, ends - length], axis=1)
        starts = np.maximum(np.minimum(starts, last, out=starts), first, out=starts)
        areas = self._area(starts, length)
        is_best = areas <= areas.min(axis=1, keepdims=True) * TIE + (TIE - 1)
        best: Floats = np.where(is_best, starts, np.inf).min(axis=1)
        return best

    def lowest(self, first: float, lasts: Floats) -> Floats:
        """The lowest intensity between `first` and each of `lasts`."""
        edges = np.concatenate(((first,), self._edges[self._edges > first]))
        return np.minimum.accumulate(self.at(edges))[
            edges.searchsorted(np.maximum(lasts, first), "right") - 1
        ]

    def first_below(self, first: float, level: float) -> float:
        """When the intensity is next at or below the level, or infinity if it is not forecast to be."""
        low = (self._values <= level) & (self._edges[1:] > first)
        return max(float(self._edges[low.argmax()]), first) if low.any() else np.inf

    def _steps(self, horizon: float) -> Floats:
        """The edges up to the horizon. If they are many, the later ones are thinned evenly."""
        edges = self._edges[: self._edges.searchsorted(horizon, "right")]
        if len(edges) <= _MAX_EXACT_STEPS:
            return edges
        later = edges[_MAX_EXACT_STEPS :: len(edges) // _MAX_EXACT_STEPS + 1]
        return np.concatenate((edges[:_MAX_EXACT_STEPS], later))

    def _area(self, starts: Floats, seconds: Floats) -> Floats:
        knots, areas = self._knots, self._areas
        return np.interp(starts + seconds, knots, areas) - np.interp(starts, knots, areas)


def _weighted_mean(zones: Sequence[tuple[Series, float]], origin: float) -> tuple[Floats, Floats]:
    """The edges from `origin` on, and the value after each. The last is NaN. Every zone covers `origin`."""
    firsts = [series.edges.searchsorted(origin, "right") for series, _ in zones]
    ahead = [np.array([origin]), *(series.edges[at:] for (series, _), at in zip(zones, firsts, strict=True))]
    if len(zones) == 1:  # This is the usual case, and a forecast can have thousands of steps.
        return np.concatenate(ahead), np.concatenate((zones[0][0].values[firsts[0] - 1 :], (np.nan,)))
    edges = merged(ahead)
    return edges, np.sum([weight * sample(series, edges) for series, weight in zones], axis=0)


def merged(times: Sequence[Floats]) -> Floats:
    """The distinct times in order. On arrays this short, `np.unique` takes several times as long."""
    joined = np.concatenate(times)
    joined.sort()
    is_new = np.ones(len(joined), bool)
    np.not_equal(joined[1:], joined[:-1], out=is_new[1:])
    return joined[is_new]
