"""What the nodes hold now, and when the pods that run to completion are expected to leave.

A size is an array with one amount for each of some named resources. No two resources are ever added
together: a node's thousand `rdma/hca` make no room for a second GPU.
"""

from collections.abc import Collection, Mapping
from dataclasses import dataclass

import numpy as np

from green_scheduler.core.cache.capacity import Capacity
from green_scheduler.core.cache.cluster import Cluster
from green_scheduler.core.model.arrays import Floats, Ints, Mask
from green_scheduler.core.model.pod import Pod

# The first columns of the table of pods. One for each resource follows.
_ROW, _END, _PLANNED = 0, 1, 2


def size_of(pod: Pod, resources: Collection[str]) -> Floats:
    return np.array([pod.shape.requests.get(name, 0) for name in resources], float)


@dataclass(frozen=True)
class Leaving:
    """Columns with one entry for each pod that is expected to end."""

    rows: Ints
    ends: Floats
    sizes: Floats
    planned: Floats  # 1 for a pod that started when the planner said


class Occupancy:
    """A table of the pods whose end its owner expects. The planner has one, and backfill a stricter one."""

    def __init__(self, cluster: Cluster, capacity: Capacity) -> None:
        self._cluster = cluster
        self._capacity = capacity
        self._table = np.zeros((64, _PLANNED + 1))  # a line for each pod, packed from the top
        self._column_of: dict[str, int] = {}  # by resource
        self._pods: list[Pod] = []
        self._line_of: dict[Pod, int] = {}

    def expect(self, pod: Pod, end: float, planned: bool) -> None:
        line = self._line_of.setdefault(pod, len(self._pods))
        if line == len(self._pods):
            self._pods.append(pod)
            if line == len(self._table):
                self._table = np.vstack([self._table, self._table])
        requests = pod.shape.requests
        self._table[line] = (pod.row, end, planned, *(requests.get(name, 0) for name in self._column_of))

    def forget(self, pod: Pod) -> None:
        if (line := self._line_of.pop(pod, None)) is not None and (last := self._pods.pop()) is not pod:
            self._pods[line], self._line_of[last] = last, line
            self._table[line] = self._table[len(self._pods)]

    def leaving(self, rows: Ints, resources: Collection[str]) -> Leaving:
        if len(self._column_of) > 2 * len(self.allocatable()):
            # Most are of resources that no node offers any more. The others are made again when asked for.
            self._table, self._column_of = self._table[:, : _PLANNED + 1].copy(), {}
        columns = [self._column(name) for name in resources]
        nodes = self._cluster.table.mask()
        nodes[rows] = True
        table = self._table[: len(self._pods)]
        table = table[nodes[table[:, _ROW].astype(np.intp)]]
        return Leaving(table[:, _ROW].astype(np.intp), table[:, _END], table[:, columns], table[:, _PLANNED])

    def room_at(self, pod: Pod, nodes: Mask, now: float) -> Floats:
        """When the pod would fit on each node, if no other pod came.

        Infinity if never, and outside `nodes`.
        """
        if not self._is_offered(pod):
            return np.full(len(nodes), np.inf)
        resources = pod.shape.requests
        lack = size_of(pod, resources) - self._free_by_row(resources)
        times = np.where(nodes & (lack <= 0).all(axis=1), now, np.inf)
        leaving = self.leaving(nodes.nonzero()[0], resources)
        # A pod that is overdue is expected to stay as long again.
        rows, ends, freed = _freeing(leaving, now + np.abs(leaving.ends - now))
        suffices = (freed >= lack[rows]).all(axis=1)
        np.minimum.at(times, rows[suffices], ends[suffices])
        return times

    def room_for(self, pod: Pod, count: int, nodes: Mask, now: float) -> float | None:
        """When so many such pods would fit at once if no other came, or None if never.

        Infinity if that takes the end of a pod that is overdue, or that has no expected end.
        """
        if not self._is_offered(pod):
            return None
        free = self._free_by_row(pod.shape.requests)
        seats = _seats(pod, free)
        if (lacking := count - seats @ nodes) <= 0:
            return now
        leaving = self.leaving(nodes.nonzero()[0], pod.shape.requests)
        rows, ends, freed = _freeing(leaving, np.where(leaving.ends < now, np.inf, leaving.ends))
        after = _seats(pod, free[rows] + freed)
        is_first = np.diff(rows, prepend=-1) != 0
        gains = after - np.where(is_first, seats[rows], np.roll(after, 1))
        by_time = ends.argsort(kind="stable")
        enough = ends[by_time][gains[by_time].cumsum() >= lacking]
        return float(enough[0]) if len(enough) else None

    def could_hold(self, pod: Pod, count: int, nodes: Mask) -> bool:
        """Whether so many such pods would fit on these nodes if they were empty."""
        if not self._is_offered(pod):
            return False
        allocatable, wants = self.allocatable(), pod.shape.requests
        return bool(np.min([allocatable[name] // wants[name] for name in wants], axis=0) @ nodes >= count)

    def free(self, rows: Ints, resources: Collection[str]) -> Floats:
        """The room that these nodes have now, added up into one size."""
        by_node = np.maximum([self._capacity.free(name)[rows] for name in resources], 0)
        free: Floats = by_node.sum(axis=1, dtype=float)
        return free

    def allocatable(self) -> Mapping[str, Floats]:
        """Each node's allocatable amounts, by resource and then by row."""

        def compute() -> dict[str, Floats]:
            columns = {name: np.zeros(self._cluster.table.size) for name in self._capacity.offered}
            for row, node in enumerate(self._cluster.nodes):
                for name, amount in node.allocatable.items() if node else ():
                    columns[name][row] = amount
            return columns

        return self._cluster.remember("allocatable", compute)

    def offered_by(self, rows: Ints) -> tuple[str, ...]:
        """The resources of which any of these nodes has some."""
        return tuple(name for name, amounts in self.allocatable().items() if amounts[rows].any())

    def capacities(self, rows: Ints, resources: Collection[str]) -> Floats:
        """The allocatable size of each of these nodes."""
        allocatable, nothing = self.allocatable(), np.zeros(self._cluster.table.size)
        return np.column_stack([allocatable.get(name, nothing)[rows] for name in resources])

    def _is_offered(self, pod: Pod) -> bool:
        """Whether some node offers each resource that the pod requests. A made-up one must get no column."""
        return pod.shape.requests.keys() <= self.allocatable().keys()

    def _column(self, resource: str) -> int:
        """The table's column for a resource. It is made when first asked for, and then kept current."""
        if resource not in self._column_of:
            amounts = np.zeros(len(self._table))
            amounts[: len(self._pods)] = [pod.shape.requests.get(resource, 0) for pod in self._pods]
            self._column_of[resource] = self._table.shape[1]
            self._table = np.column_stack([self._table, amounts])
        return self._column_of[resource]

    def _free_by_row(self, resources: Collection[str]) -> Floats:
        return np.column_stack([self._capacity.free(name) for name in resources])


def _freeing(leaving: Leaving, ends: Floats) -> tuple[Ints, Floats, Floats]:
    """Sorts the pods by node and end.

    Returns their rows, their ends, and all that each node has freed by then.
    """
    order = np.lexsort((ends, leaving.rows))
    rows, sizes = leaving.rows[order], leaving.sizes[order]
    freed = sizes.cumsum(axis=0)
    freed -= (freed - sizes)[rows.searchsorted(rows)]
    return rows, ends[order], freed


def _seats(pod: Pod, free: Floats) -> Floats:
    """How many such pods each node could take: one at most, if they may keep each other off it."""
    shape = pod.shape
    seats: Floats = (free // size_of(pod, shape.requests)).min(axis=1)
    return seats.clip(0, 1 if shape.host_ports or shape.anti_affinity else None)
