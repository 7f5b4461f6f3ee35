"""Gives the planner the room that Kueue's work must fit: quotas, worker clusters, and the nodes of flavors.

Quota is counted by resource, with all flavors added up. A ClusterQueue in a cohort may borrow, so its work is
booked twice: in the most that the queue may ever use, and in the sum of the cohort's quotas.
"""

import dataclasses
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping

import numpy as np

from green_api.objects.kueue import ClusterQueue, KueueWorkload, ResourceFlavor
from green_scheduler.core.cache.timeline import Holder, Pool
from green_scheduler.core.controllers.deferral.kueue.device_quota import DeviceQuota
from green_scheduler.core.controllers.deferral.route import ClusterSite, Route
from green_scheduler.core.controllers.deferral.sites import EligibleSites
from green_scheduler.core.framework.kueue import DestinationSource
from green_scheduler.core.framework.kueue_index import KueueIndex
from green_scheduler.core.framework.plugin import Plugin
from green_scheduler.core.model import selectors
from green_scheduler.core.model.deferral import DeferralRequest, Destination, Destinations
from green_scheduler.core.model.kueue import demand_of
from green_scheduler.core.model.requests import Amounts, amounts
from green_scheduler.core.model.shape import Shape, Toleration

# The planner prices a run as so many CPUs. For another cluster's, whose nodes we do not see, this is only the
# unit in which the run's watts are given.
_WATTS_PER_CPU = 10.0
_MAX_REMEMBERED = 4096


class _Holders(dict[str, Holder]):
    """By each KueueWorkload's key."""

    def __init__(self) -> None:
        self.used = Counter[str]()


class Routes(Plugin):
    def setup(self) -> None:
        self._index, self._devices = self.framework.get(KueueIndex), self.framework.get(DeviceQuota)
        self._index.on_setup(self._setup_changed)
        self._sources = self.framework.all(DestinationSource)
        # Room goes by a name such as `queue/main`, `cohort/all` or `cluster/north`.
        self._holders: dict[str, _Holders] = defaultdict(_Holders)
        self._held_by: dict[str, tuple[str, ...]] = {}  # the names of each KueueWorkload's room, by its key
        self._limits: dict[str, dict[str, Amounts]] = {}  # by ClusterQueue, and then by the name of the room
        # The planner knows these by their identity, so each stays the same object while it means the same.
        self._pools: dict[tuple[str, tuple[tuple[str, int], ...]], Pool] = {}
        self._sites: dict[object, ClusterSite] = {}
        self._shapes: dict[tuple[Shape, tuple[str, ...]], Shape] = {}

    def _setup_changed(self) -> None:
        self._limits, self._shapes = {}, {}
        if len(self._pools) + len(self._sites) > _MAX_REMEMBERED:
            self._pools, self._sites = {}, {}

    # Who holds what.

    def demand(self, workload: KueueWorkload) -> Amounts:
        """The quota that the KueueWorkload holds, or would, with that for its claimed devices."""
        total = Counter(demand_of(workload))
        total.update({} if workload.status.admission else self._devices.demand(workload))
        return total

    def rooms_of(self, workload: KueueWorkload) -> list[str]:
        """The names of the quotas that it counts against."""
        queue = self._index.cluster_queue(workload)
        return [f"queue/{queue.metadata.name}", f"cohort/{queue.spec.cohort_name}"] if queue else []

    def hold(self, workload: KueueWorkload, holder: Holder) -> None:
        """The KueueWorkload has quota. Until it is dispatched, it counts where it is expected to go."""
        self.give_back(key := workload.metadata.key)
        rooms = self.rooms_of(workload)
        if cluster := workload.status.cluster_name or self._expected_cluster(workload):
            rooms.append(f"cluster/{cluster}")
        self._held_by[key] = tuple(rooms)
        for name in rooms:
            self._holders[name][key] = holder
            self._holders[name].used.update(holder.amounts)

    def _expected_cluster(self, workload: KueueWorkload) -> str | None:
        """The one that was nominated last, until all have been.

        A KueueWorkload that is offered to all may never be admitted, and must not make one of them look full.
        """
        nominated = workload.status.nominated_cluster_names
        is_offered_to_all = set(nominated).issuperset(self._index.worker_clusters(workload))
        return nominated[-1] if nominated and not is_offered_to_all else None

    def give_back(self, key: str) -> bool:
        """Returns whether that KueueWorkload held any."""
        rooms = self._held_by.pop(key, ())
        for name in rooms:
            self._holders[name].used.subtract(self._holders[name].pop(key).amounts)
        return bool(rooms)

    def has_room(self, workload: KueueWorkload, demand: Amounts) -> bool | None:
        """Whether quota is free for the KueueWorkload now. None if we know of no quota that bounds it."""
        if not (limits := self.limits_for(workload, demand)):
            return None
        return all(
            self._holders[room].used[name] + demand[name] <= limit
            for room, each in limits.items()
            for name, limit in each.items()
            if demand.get(name)
        )

    def why_inadmissible(self, workload: KueueWorkload) -> str | None:
        """Why Kueue could not admit the KueueWorkload even into an empty queue, if we can be sure of that."""
        name = workload.spec.queue_name
        if (local := self._index.local_queues.get(f"{workload.metadata.namespace}/{name}")) is None:
            return f"its namespace has no LocalQueue named {name}"
        if (queue := self._index.cluster_queue(workload)) is None:
            return f"its LocalQueue names the ClusterQueue {local.spec.cluster_queue}, which does not exist"
        demand, quota = demand_of(workload), _quota([queue])
        too_much = sorted(each for each in quota if demand.get(each, 0) > quota[each])
        # A cohort may have quota that we do not see, and Kueue may admit only some pods of a set.
        if too_much and not queue.spec.cohort_name and not any(s.min_count for s in workload.spec.pod_sets):
            return f"it needs more {' and '.join(too_much)} than the ClusterQueue {queue.metadata.name} has"
        return None

    # Routes.

    def route(self, workload: KueueWorkload, request: DeferralRequest, demand: Amounts) -> Route:
        quotas = tuple(self._pool(room, each) for room, each in self.limits_for(workload, demand).items())
        for source in self._sources:
            if (destinations := source.destinations(workload, request)) is not None:
                return self._to_clusters(Route(demand, quotas), request, destinations)
        return Route(demand, quotas)

    def limits_for(self, workload: KueueWorkload, demand: Amounts) -> dict[str, Amounts]:
        """A limit that the demand exceeds by itself is left out.

        Either Kueue will never admit the run, or there is quota that we do not see, such as that of a
        Cohort object.
        """
        if (queue := self._index.cluster_queue(workload)) is None:
            return {}
        if (name := queue.metadata.name) not in self._limits:
            self._limits[name] = self._limits_of(queue)
        return {room: each for room, each in self._limits[name].items() if _bounds(each, demand)}

    def _limits_of(self, queue: ClusterQueue) -> dict[str, Amounts]:
        own, cohort = f"queue/{queue.metadata.name}", queue.spec.cohort_name
        if not cohort:
            return {own: _quota([queue])}
        members = [each for each in self._index.cluster_queues.values() if each.spec.cohort_name == cohort]
        return {own: _ceiling(queue), f"cohort/{cohort}": _quota(members)}

    def _pool(self, room: str, limits: Amounts) -> Pool:
        if (key := (room, tuple(limits.items()))) not in self._pools:
            self._pools[key] = Pool.of_quota(limits, self._holders[room])
        return self._pools[key]

    def _to_clusters(self, route: Route, request: DeferralRequest, destinations: Destinations) -> Route:
        pods = sum(each.pods for each in request.pod_sets)
        sites = tuple(self._site(each, route.demand) for each in destinations.clusters)
        sizes = tuple(np.array(route.size_in(site.pool) if site.pool else []) for site in sites)
        shares = [
            (size / site.pool.capacity).max() for site, size in zip(sites, sizes, strict=True) if site.pool
        ]
        clusters = EligibleSites(
            sites=sites,
            resources=frozenset(route.demand),
            sizes=tuple(size / pods for size in sizes),
            node_share=float(min(shares, default=0)),
            cpus=max(destinations.watts, 0.001) / _WATTS_PER_CPU / pods,
        )
        return route._replace(
            clusters=clusters, transfer_kwh=tuple(each.transfer_kwh for each in destinations.clusters)
        )

    def _site(self, to: Destination, demand: Amounts) -> ClusterSite:
        limits = {name: amount for name, amount in (to.capacity or {}).items() if amount}
        pool = self._pool(f"cluster/{to.cluster}", limits) if _bounds(limits, demand) else None
        if (key := (to.cluster, to.zone, to.pue, pool, to.transfer_zones)) not in self._sites:
            self._sites[key] = ClusterSite(
                zones=((to.zone, 1.0),),
                pool=pool,
                watts_per_cpu=_WATTS_PER_CPU * to.pue,
                can_grow=False,
                cluster=to.cluster,
                transfer_zones=to.transfer_zones,
            )
        return self._sites[key]

    # Flavors.

    def flavors(self, workload: KueueWorkload, shape: Shape) -> list[list[ResourceFlavor]]:
        """For each group of resources that such a pod uses, the flavors from which Kueue chooses one."""
        queue, known = self._index.cluster_queue(workload), self._index.flavors
        used = {*shape.requests, *(self._devices.demand(workload) if shape.claimed_gpus else ())}
        return [
            [known[each.name] for each in group.flavors if each.name in known]
            for group in (queue.spec.resource_groups if queue else ())
            if not used.isdisjoint(group.covered_resources)
        ]

    def with_flavors(self, shape: Shape, groups: Iterable[list[ResourceFlavor]]) -> Shape:
        """The pod once Kueue has added the tolerations and node labels of one flavor from each group."""
        for flavors in filter(None, groups):
            key = shape, tuple(each.metadata.name for each in flavors)
            if key not in self._shapes:
                if len(self._shapes) >= _MAX_REMEMBERED:
                    self._shapes = {}
                labels = dict.fromkeys(selectors.equal_to(each.spec.node_labels) for each in flavors)
                added = (each for flavor in flavors for each in flavor.spec.tolerations)
                self._shapes[key] = dataclasses.replace(
                    shape,
                    required_nodes=tuple(term + each for term in shape.required_nodes for each in labels),
                    tolerations=(
                        *shape.tolerations,
                        *(Toleration(t.key, t.operator, t.value, t.effect) for t in added),
                    ),
                )
            shape = self._shapes[key]
        return shape


def _bounds(limits: Mapping[str, int], demand: Amounts) -> bool:
    """Whether the limits are about some of the demand, and have room for all of it."""
    fits = [demand[name] <= limit for name, limit in limits.items() if name in demand]
    return bool(fits) and all(fits)


def _quota(queues: Iterable[ClusterQueue]) -> Amounts:
    total = Counter[str]()
    for queue in queues:
        for group in queue.spec.resource_groups:
            for flavor in group.flavors:
                total.update(amounts({each.name: str(each.nominal_quota) for each in flavor.resources}))
    return total


def _ceiling(queue: ClusterQueue) -> Amounts:
    """The queue's quota with all that it may borrow, for the resources in which that has a limit."""
    total, unlimited = Counter(_quota([queue])), set()
    for each in (
        r for group in queue.spec.resource_groups for flavor in group.flavors for r in flavor.resources
    ):
        if each.borrowing_limit is None:
            unlimited.add(each.name)
        else:
            total.update(amounts({each.name: str(each.borrowing_limit)}))
    return {name: amount for name, amount in total.items() if name not in unlimited}
