"""The nodes that batch work could use, each with the room that the lasting pods leave, and its fleet file."""

import math
from collections import Counter, defaultdict
from collections.abc import Hashable, Iterable, Mapping, Sequence
from itertools import compress
from statistics import fmean
from typing import Any, NamedTuple

import numpy as np

from green_api import names
from green_api.gpu_devices import with_gpus_in_status
from green_api.objects import node as api
from green_api.objects.meta import Metadata
from green_api.resources.grid_zone import GridZone
from green_api.resources.power_profile import PowerProfile
from green_scheduler.core.model.footprint import Site
from green_scheduler.core.model.node import Ints, Node
from green_scheduler.core.model.power import WORLD_GRAMS_PER_KWH, WORLD_ORIGIN
from green_scheduler.core.model.prices import NodePricing
from green_scheduler.core.model.requests import CPU, MEMORY, PODS, amounts
from green_scheduler.core.model.selectors import HOSTNAME, NODE_NAME, Requirement, Selector
from green_sim.replay.fleet import GPU, NodeOptions
from green_sim.replay.scenario import figures_of_node
from kubectl_green.estimate.batch.inventory import Inventory
from kubectl_green.estimate.batch.scheduler import LivePods, Run, Scheduler, Size
from kubectl_green.estimate.batch.workloads import BatchWorkload

Manifest = dict[str, Any]

# Nodes with the same value of this label are open to the same work.
_GROUP = names.PREFIX + "node-group"
# One node with this much room stands for all those of its kind that an autoscaler would add.
_ENDLESS = Size(millicores=10**8, memory=2**50, gpus=10**4, pods=10**4)
# An autoscaler adds a node only for a pod that fits on no other, so a replay's schedulers must avoid it.
_LAST_RESORT = {"key": names.PREFIX + "autoscaled", "effect": "PreferNoSchedule"}


class FreeNode(NamedTuple):
    seen: api.Node
    free: Size
    site: Site
    pricing: NodePricing
    figures: Mapping[str, float]  # its entries in the columns of a replay's `Machines`
    watts_from: str  # such as `catalogue`
    is_added: bool = False  # by an autoscaler

    @property
    def name(self) -> str:
        return self.seen.metadata.name


class Place(NamedTuple):
    """Where a workload's runs could go."""

    rows: Ints  # the nodes that have room for one of its pods
    seats: Ints  # how many of its pods each of those takes
    why_none: str = ""
    overflow: int | None = None  # the row of the node that an autoscaler would add once those are full

    @property
    def all_rows(self) -> Ints:
        return self.rows if self.overflow is None else np.append(self.rows, self.overflow)

    def pods_at_once(self, run: Run) -> int:
        """A replay starts a job's pods together. More than there is room for would take turns."""
        return min(run.pods, int(self.seats.sum())) if self.overflow is None else run.pods


class FreeNodes:
    def __init__(self, inventory: Inventory, live: LivePods, scheduler: Scheduler) -> None:
        self.all: list[FreeNode] = []
        self.has_autoscaler = inventory.has_autoscaler or live.has_autoscaler
        self.has_hourly_data = set(inventory.grids.signals if inventory.grids else ())  # these zones do
        self.is_fixed = {
            zone.metadata.name for zone in inventory.snapshot.zones if zone.spec.source.fixed
        } - self.has_hourly_data
        self._scheduler, self._snapshot = scheduler, inventory.snapshot
        self._cordoned = 0
        for listed in inventory.nodes:
            seen = with_gpus_in_status(listed, scheduler.engine.claimable_gpus(listed.metadata.name))
            node = Node.of(seen)
            if node.cordoned:
                self._cordoned += 1
            elif node.allocatable.get(CPU):
                # An autoscaler would add a node like this one, so all of its room counts.
                left = Counter(node.allocatable) - (
                    Counter() if self.has_autoscaler else live.held[node.name]
                )
                self.all.append(self._describe(seen, Size.of({PODS: 0, **left})))
        self._present = len(self.all)
        self._free = np.array([node.free for node in self.all], np.int64).reshape(-1, len(Size._fields))
        self._is_replayable = np.array([self.is_replayable(node) for node in self.all], bool)
        self._rows: dict[frozenset[str], Ints] = {}
        self._supplies: dict[bytes, list[tuple[FreeNode, float, float]]] = {}
        self._added: dict[str, int] = {}  # the row of each added node, by its labels and size
        self._overflows: dict[Hashable, int | None] = {}
        self._is_eligible = np.zeros(self._present, bool)

    def is_replayable(self, node: FreeNode) -> bool:
        return node.site.zone in self.has_hourly_data or node.site.zone in self.is_fixed

    def place(self, work: BatchWorkload, run: Run, most_pods: int) -> Place:
        """Nodes with grid data are preferred to those with only a yearly figure.

        `most_pods` is how many pods all workloads can have at one time. Work with as many nodes as that
        always finds an empty one, which spares a large cluster the search for the node to add.
        """
        eligible = self._scheduler.eligible_nodes(run.pod_set)
        if eligible.names not in self._rows:
            present = enumerate(self.all[: self._present])
            self._rows[eligible.names] = np.array(
                [at for at, n in present if n.name in eligible.names], np.intp
            )
        rows, size = self._rows[eligible.names], np.array(run.size)
        self._is_eligible[rows] = True
        seats = (self._free[rows][:, size > 0] // size[size > 0]).min(axis=1)
        for wanted in (self._is_replayable[rows] & (seats > 0), seats > 0):
            if wanted.any():
                may_grow = self.has_autoscaler and np.count_nonzero(wanted) < most_pods
                overflow = self._overflow(run, rows[wanted]) if may_grow else None
                return Place(rows[wanted], seats[wanted], overflow=overflow)
        if (self.has_autoscaler or work.has_run) and (row := self._add_for(run, rows)) is not None:
            return Place(np.array([row]), np.array([run.pods]))
        why = "it fits in the free room of no present node, and no autoscaler is seen"
        if eligible.why_none:
            why = f"it can run on no present node: {str(eligible.why_none).rstrip('.')}"
        return Place(rows[:0], seats[:0], why)

    def _describe(self, seen: api.Node, free: Size) -> FreeNode:
        engine, name = self._scheduler.engine, seen.metadata.name
        estimate = engine.node_estimate(name)
        site, model = estimate.site, estimate.model
        if site.grams_per_kwh is None:
            site = site._replace(grams_per_kwh=WORLD_GRAMS_PER_KWH, origin=WORLD_ORIGIN)
        origin = "stand-in" if model.stand_in else model.origin.split()[0].rstrip(",")
        figures = figures_of_node(seen, NodeOptions(), engine, is_endless=False)
        return FreeNode(seen, free, site, engine.node_pricing(name), figures, origin)

    def _overflow(self, run: Run, rows: Ints) -> int | None:
        """The pod fits on these nodes, so only what ties it to a host could keep it off one more like them.

        Workloads with the same ties therefore share the answer, which is slow to get on a large cluster.
        """
        shape = run.pod_set.shape
        key = (
            rows.tobytes(),
            shape.uses_gpu,
            shape.required_nodes,
            shape.affinity,
            run.pod_set.claims,
            run.pod_set.device_claims,
        )
        if key not in self._overflows:
            self._overflows[key] = self._add_for(run, rows)
        return self._overflows[key]

    def _add_for(self, run: Run, eligible: Ints) -> int | None:
        """Adds the node that an autoscaler would, and returns its row. None if no new node could help.

        It is like the present node that suits the pod best, but has the labels that the pod asks for.
        """
        shape, present = run.pod_set.shape, self.all[: self._present]
        for term in shape.required_nodes:
            if any(each.key in (HOSTNAME, NODE_NAME) and each.operator == "In" for each in term):
                continue
            like = max(
                [present[row] for row in eligible] or present,
                key=lambda node: (
                    sum(each.admits(node.seen.metadata.labels.get(each.key)) for each in term),
                    (node.figures["gpus"] > 0) == shape.uses_gpu,
                    node.figures["cpus"],
                ),
                default=None,
            )
            if like is None:
                break
            seen = _new_node(f"autoscaled-{len(self._added)}", like.seen, term, run)
            with self._scheduler.supposing(seen, like.name):
                if seen.metadata.name in self._scheduler.engine.eligible_nodes(run.pod_set).names:
                    kind = str((seen.metadata.labels | {HOSTNAME: ""}, seen.status.capacity))
                    if self._added.setdefault(kind, len(self.all)) == len(self.all):
                        self.all.append(self._describe(seen, _ENDLESS)._replace(is_added=True))
                    return self._added[kind]
        return None

    def every_row(self) -> list[int]:
        """Those of the nodes with some room, which a fleet has if no work may wait."""
        return [row for row, node in enumerate(self.all) if node.free.millicores and node.free.pods]

    def supplies(self, rows: Ints) -> list[tuple[FreeNode, float, float]]:
        """Sorts these nodes by their grid and price. Gives a node of each sort, and the watts that a CPU
        and a GPU draw there with the PUE, times that sort's share of the nodes.
        """
        if (key := rows.tobytes()) not in self._supplies:
            sorts = defaultdict[object, list[FreeNode]](list)
            for node in map(self.all.__getitem__, rows.tolist()):
                price, electricity = node.pricing.price, node.pricing.electricity
                sorts[node.site, electricity, price and price.currency].append(node)

            def watts(nodes: list[FreeNode], figure: str) -> float:
                return sum(each.figures[figure] * each.site.pue for each in nodes) / len(rows)

            self._supplies[key] = [
                (nodes[0], watts(nodes, "watts_per_cpu"), watts(nodes, "watts_per_gpu"))
                for nodes in sorts.values()
            ]
        return self._supplies[key]

    def mean_speed(self, rows: Ints, uses_gpu: bool) -> float:
        """Relative to a typical node."""
        figure = "gpu_speed" if uses_gpu else "speed"
        return fmean([self.all[row].figures[figure] for row in rows.tolist()] or [1])

    def left_out(self, used: set[int]) -> Counter[str]:
        """How many nodes no work that may wait could use, by reason."""
        reasons = Counter[str]()
        for row, node in enumerate(self.all[: self._present]):
            if row in used:
                continue
            if not self._is_eligible[row]:
                reasons["tainted" if node.seen.spec.taints else "unsuitable"] += 1
            elif self.has_hourly_data and not self.is_replayable(node):
                reasons["without grid data"] += 1
            else:
                reasons["full"] += 1
        return reasons + Counter(cordoned=self._cordoned)

    def enough_for(self, places: Sequence[tuple[Place, int]], most: int) -> set[int]:
        """About `most` of the places' nodes, with each kind in proportion, and room for so many pods."""
        rows = sorted({row for place, _ in places for row in place.rows.tolist()})
        overflows = {place.overflow for place, _ in places if place.overflow is not None}
        if len(rows) <= most:
            return {*rows, *overflows}
        kinds = defaultdict[object, list[int]](list)
        for row in rows:
            kinds[self.all[row].site.zone, self.all[row].figures["watts_per_cpu"]].append(row)
        kept = {row for alike in kinds.values() for row in alike[:: math.ceil(len(rows) / most)]}
        for place, pods in places:
            is_kept = np.isin(place.rows, list(kept))
            if place.seats[is_kept].sum() < pods:
                kept.update(place.rows[np.argsort(-place.seats, kind="stable")[:pods]].tolist())
        return kept | overflows

    def fleet(self, rows: Iterable[int], places: Sequence[Place]) -> tuple[list[Manifest], list[Selector]]:
        """A fleet file of these nodes, and the selector that keeps a replayed job to each of the places.

        The nodes lose their own taints. Instead each has a group, which says which of the places it is in.
        """
        kept, numbers = sorted(rows), dict[bytes, int]()
        is_in = np.array([np.isin(kept, place.all_rows) for place in places]).reshape(len(places), len(kept))
        groups = [str(numbers.setdefault(column.tobytes(), len(numbers))) for column in is_in.T]
        selectors: list[Selector] = [
            () if each.all() else (Requirement(_GROUP, "In", tuple(sorted(set(compress(groups, each))))),)
            for each in is_in
        ]
        known = self.has_hourly_data | self.is_fixed
        zones = [_resource(each) for each in self._snapshot.zones if each.metadata.name in known]
        if len(zones) == 1 and not zones[0]["spec"]:
            zones = []  # A fleet has such a zone anyway, under whichever name its grid is given.
        nodes = (_manifest(self.all[row], group) for row, group in zip(kept, groups, strict=True))
        return [*nodes, *zones, *map(_resource, self._snapshot.profiles)], selectors


def _new_node(name: str, like: api.Node, term: Selector, run: Run) -> api.Node:
    labels = like.metadata.labels | {HOSTNAME: name}
    for each in (each for each in term if not each.admits(labels.get(each.key))):
        labels.pop(each.key, None)
        if each.operator in ("In", "Exists"):
            labels[each.key] = each.values[0] if each.values else "true"
    # Its capacity sets its watts, so that stays as it is. But the pod must fit.
    own = amounts(like.status.allocatable)
    asked = {name: max(amount, own.get(name, 0)) for name, amount in run.pod_set.shape.requests.items()}
    allocatable = like.status.allocatable | _quantities(asked)
    capacity = allocatable | (like.status.capacity or like.status.allocatable)
    return api.Node(
        Metadata(name, labels=labels), status=api.NodeStatus(capacity=capacity, allocatable=allocatable)
    )


def _quantities(amounts: Mapping[str, int]) -> dict[str, str]:
    return {name: f"{amount}m" if name == CPU else str(amount) for name, amount in amounts.items()}


def _manifest(node: FreeNode, group: str) -> Manifest:
    seen, free = node.seen, node.free
    gpus = free.gpus if node.figures["gpus"] else 0
    allocatable = _quantities({CPU: free.millicores, MEMORY: free.memory, GPU: gpus, PODS: free.pods})
    return {
        "apiVersion": "v1",
        "kind": "Node",
        "metadata": {"name": node.name, "labels": seen.metadata.labels | {_GROUP: group}},
        "status": {
            "capacity": {CPU: seen.status.allocatable[CPU]} | seen.status.capacity,
            "allocatable": allocatable,
        },
    } | ({"spec": {"taints": [dict(_LAST_RESORT)]}} if node.is_added else {})


def _resource(resource: GridZone | PowerProfile) -> Manifest:
    spec = resource.spec.model_dump(by_alias=True, exclude_defaults=True, mode="json")
    if isinstance(resource, GridZone):
        # These are of no use to a replay, and a URL may hold a password.
        if not resource.spec.source.fixed:
            spec.pop("source", None)
        if resource.spec.price and resource.spec.price.is_fetched:
            del spec["price"]
    kind, name = type(resource).__name__, resource.metadata.name
    return {"apiVersion": names.API_VERSION, "kind": kind, "metadata": {"name": name}, "spec": spec}
