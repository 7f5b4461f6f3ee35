"""The cluster's nodes as a fleet, with the room that they have for batch work."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

from green_api import names
from green_api.errors import SetupError
from green_api.gpus import gpus_in
from green_api.objects import node as api
from green_api.resources.grid_zone import GridZone
from green_api.resources.power_profile import PowerProfile
from green_scheduler.core.model import requests
from green_scheduler.core.model.events import Configured
from green_scheduler.core.model.node import Node
from green_scheduler.core.model.requests import CPU, MEMORY, PODS, Amounts
from green_scheduler.core.model.selectors import Requirement, Selector
from green_scheduler.core.model.shape import Shape
from green_sim.replay.fleet import GPU
from green_sim.replay.machines import engine_with
from kubectl_green.estimate.grids import Grids
from kubectl_green.estimate.rules import Verdict
from kubectl_green.estimate.snapshot import Snapshot

Manifest = dict[str, Any]

# Nodes with the same value of this label are open to the same work.
_GROUP = names.PREFIX + "node-group"


class Rooms(NamedTuple):
    manifests: list[Manifest]  # those of a fleet file
    free: dict[str, Amounts]  # by node
    groups: dict[str, str]  # by node
    curves: Counter[str]  # how many nodes have their watts from where
    left_out: Counter[str]

    def seats(self, run: Verdict) -> int:
        """How many of this run's pods there is room for, on the nodes that it could run on."""
        size = size_of(run.shape)
        return sum(
            min(self.free[node].get(name, 0) // asked for name, asked in size.items() if asked)
            for node in run.nodes.names & self.free.keys()
        )

    def selector(self, run: Verdict) -> Selector:
        """What keeps a replayed job to those nodes, in place of its affinities, tolerations and volumes."""
        groups = sorted({self.groups[node] for node in run.nodes.names & self.groups.keys()})
        return () if run.nodes.names >= self.groups.keys() else (Requirement(_GROUP, "In", tuple(groups)),)


def size_of(shape: Shape) -> Amounts:
    """As a replay counts it."""
    asked = shape.requests
    return {
        CPU: asked.get(CPU) or shape.nominal_cpu,
        MEMORY: asked.get(MEMORY, 0),
        GPU: gpus_in(asked),
        PODS: 1,
    }


def rooms_of(snapshot: Snapshot, grids: Grids, runs: Sequence[Verdict]) -> Rooms:
    """A node's taints are left behind: its group says which of these runs it takes."""
    engine = engine_with([Configured((), tuple(grids.zones), tuple(snapshot.profiles)), *snapshot.nodes])
    held, rooms = _held(snapshot), Rooms([], {}, {}, Counter(), Counter())
    shapes, node_sets = {run.shape for run in runs}, {run.nodes.names for run in runs}
    group_numbers: dict[bytes, int] = {}
    zones = [each for each in grids.zones if each.metadata.name in grids.signals or each.spec.source.fixed]
    supplied = {each.metadata.name for each in zones}
    for seen in snapshot.nodes:
        node, power = Node.of(seen), engine.node_power(seen.metadata.name)
        left = Counter(node.allocatable) - held[node.name]
        free = {CPU: left[CPU], MEMORY: left[MEMORY], GPU: gpus_in(left), PODS: left[PODS]}
        if node.cordoned:
            rooms.left_out["cordoned"] += 1
        elif not _is_tolerated(node, shapes):
            rooms.left_out["tainted"] += 1
        elif not (free[CPU] and free[PODS]):
            rooms.left_out["full"] += 1
        elif zones and power.zone not in supplied:
            rooms.left_out["without grid data"] += 1
        else:
            open_to = bytes(node.name in each for each in node_sets)
            group = str(group_numbers.setdefault(open_to, len(group_numbers)))
            rooms.manifests.append(_node(seen, node.cpus, free, group))
            rooms.free[node.name], rooms.groups[node.name] = free, group
            origin = power.model.origin  # such as `catalogue m5.large`
            rooms.curves[origin.split()[0].rstrip(",")] += 1
    rooms.manifests.extend([*map(_resource, zones), *map(_resource, snapshot.profiles)])
    if not rooms.free:
        raise SetupError(f"no node could take the work: {tally(rooms.left_out)}")
    return rooms


def tally(counts: Counter[str]) -> str:
    return ", ".join(f"{count:,} {what}" for what, count in counts.most_common())


def _held(snapshot: Snapshot) -> dict[str, Counter[str]]:
    """By node, what the pods that never end have taken."""
    held: dict[str, Counter[str]] = defaultdict(Counter)
    for pod in snapshot.lasting_pods:
        held[pod.spec.node_name].update({PODS: 1, **requests.requests(requests.as_running(pod))})
    return held


def _is_tolerated(node: Node, shapes: Iterable[Shape]) -> bool:
    hard = [taint for taint in node.taints if taint.effect != "PreferNoSchedule"]
    return any(all(map(shape.tolerates, hard)) for shape in shapes)


def _node(seen: api.Node, cpus: float, free: Amounts, group: str) -> Manifest:
    allocatable = {name: f"{amount}m" if name == CPU else str(amount) for name, amount in free.items()}
    return {
        "apiVersion": "v1",
        "kind": "Node",
        "metadata": {"name": seen.metadata.name, "labels": seen.metadata.labels | {_GROUP: group}},
        "status": {"capacity": {CPU: f"{cpus:g}"} | seen.status.capacity, "allocatable": allocatable},
    }


def _resource(resource: GridZone | PowerProfile) -> Manifest:
    spec = resource.spec.model_dump(by_alias=True, exclude_defaults=True, mode="json")
    if isinstance(resource, GridZone) and not resource.spec.source.fixed:
        spec.pop("source", None)  # It is of no use to a replay, and its URL may hold a password.
    kind, name = type(resource).__name__, resource.metadata.name
    return {"apiVersion": names.API_VERSION, "kind": kind, "metadata": {"name": name}, "spec": spec}
