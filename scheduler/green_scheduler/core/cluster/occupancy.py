"""What the nodes hold now, and when the pods that run to completion are expected to leave."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from green_scheduler.core.cluster.cluster import Cluster
from green_scheduler.core.cluster.columns import Floats, Ints, Mask
from green_scheduler.core.cluster.pod import Pod
from green_scheduler.core.cluster.requests import CPU, MEMORY, PODS
from green_scheduler.core.filters.resources import Resources

# A size has these, and last the sum of all devices, such as GPUs.
_BASICS = (CPU, MEMORY, PODS)
_ROW, _END, _PLANNED, _SIZE = 0, 1, 2, slice(3, None)


def size_of(amounts: Mapping[str, Any]) -> list[Any]:
    """From amounts, or from columns of them."""
    devices = sum(amount for name, amount in amounts.items() if "/" in name)
    return [*(amounts.get(name, 0) for name in _BASICS), devices]


@dataclass(frozen=True)
class Leaving:
    ends: Floats
    sizes: Floats
    planned: Floats  # 1 for a pod that started when the planner said


class Occupancy:
    def __init__(self, cluster: Cluster, resources: Resources) -> None:
        self._cluster = cluster
        self._resources = resources
        self._table = np.zeros((64, 3 + len(size_of({}))))  # a line for each pod, packed from the top
        self._pods: list[Pod] = []
        self._line_of: dict[Pod, int] = {}

    def expect(self, pod: Pod, end: float, planned: bool) -> None:
        line = self._line_of.setdefault(pod, len(self._pods))
        if line == len(self._pods):
            self._pods.append(pod)
            if line == len(self._table):
                self._table = np.vstack([self._table, self._table])
        self._table[line] = (pod.row, end, planned, *size_of(pod.shape.requests))

    def forget(self, pod: Pod) -> None:
        if (line := self._line_of.pop(pod, None)) is not None and (last := self._pods.pop()) is not pod:
            self._pods[line], self._line_of[last] = last, line
            self._table[line] = self._table[len(self._pods)]

    def leaving(self, rows: Ints) -> Leaving:
        table = self._table[: len(self._pods)]
        table = table[np.isin(table[:, _ROW].astype(np.intp), rows)]
        return Leaving(table[:, _END], table[:, _SIZE], table[:, _PLANNED])

    def room_at(self, pod: Pod, nodes: Mask, now: float) -> Floats:
        """By row: when the pod would fit if no other came. Infinity if never, and outside `nodes`."""
        lack = np.array(size_of(pod.shape.requests)) - self._free_by_row()
        times = np.where(nodes & (lack <= 0).all(axis=1), now, np.inf)
        table = self._lines_on(nodes)
        ends = now + np.abs(table[:, _END] - now)  # a pod that is overdue is expected to stay as long again
        rows, ends, freed = _freeing(table, ends)
        suffices = (freed >= lack[rows]).all(axis=1)
        np.minimum.at(times, rows[suffices], ends[suffices])
        return times

    def room_for(self, pod: Pod, count: int, nodes: Mask, now: float) -> float | None:
        """When so many such pods would fit at once if no other came, or None if never.

        Infinity if that takes the end of a pod that is overdue, or that has no expected end.
        """
        free = self._free_by_row()
        seats = _seats(pod, free)
        if (lacking := count - seats @ nodes) <= 0:
            return now
        table = self._lines_on(nodes)
        rows, ends, freed = _freeing(table, np.where(table[:, _END] < now, np.inf, table[:, _END]))
        after = _seats(pod, free[rows] + freed)
        is_first = np.diff(rows, prepend=-1) != 0
        gains = after - np.where(is_first, seats[rows], np.roll(after, 1))
        by_time = ends.argsort(kind="stable")
        enough = ends[by_time][gains[by_time].cumsum() >= lacking]
        return float(enough[0]) if len(enough) else None

    def could_hold(self, pod: Pod, count: int, nodes: Mask) -> bool:
        """Whether so many such pods would fit on these nodes if they were empty."""
        allocatable, wants = self.allocatable(), pod.shape.requests
        if not wants.keys() <= allocatable.keys():
            return False
        return bool(np.min([allocatable[name] // wants[name] for name in wants], axis=0) @ nodes >= count)

    def _lines_on(self, nodes: Mask) -> Floats:
        table = self._table[: len(self._pods)]
        lines: Floats = table[nodes[table[:, _ROW].astype(np.intp)]]
        return lines

    def _free_by_row(self) -> Floats:
        free = {name: self._resources.free(name) for name in self._resources.offered}
        return np.column_stack(np.broadcast_arrays(*size_of(free)))

    def free(self, rows: Ints) -> Floats:
        names = self._resources.offered
        return np.array(
            size_of({name: int(self._resources.free(name)[rows].clip(0).sum()) for name in names}), float
        )

    def allocatable(self) -> Mapping[str, Floats]:
        """By resource, and then by row."""

        def compute() -> dict[str, Floats]:
            columns = {name: np.zeros(self._cluster.table.size) for name in self._resources.offered}
            for row, node in enumerate(self._cluster.nodes):
                for name, amount in node.allocatable.items() if node else ():
                    columns[name][row] = amount
            return columns

        return self._cluster.remember("allocatable", compute)

    def capacities(self, rows: Ints) -> Floats:
        """A size for each of these nodes."""
        allocatable, nothing = self.allocatable(), np.zeros(self._cluster.table.size)
        devices = sum((column for name, column in allocatable.items() if "/" in name), nothing)
        return np.column_stack([*(allocatable.get(name, nothing) for name in _BASICS), devices])[rows]


def _freeing(table: Floats, ends: Floats) -> tuple[Ints, Floats, Floats]:
    """By row and then by time: each pod's row and end, and all that its node has got back by then."""
    order = np.lexsort((ends, table[:, _ROW]))
    rows, freed = table[order, _ROW].astype(np.intp), table[order, _SIZE].cumsum(axis=0)
    freed -= (freed - table[order, _SIZE])[rows.searchsorted(rows)]
    return rows, ends[order], freed


def _seats(pod: Pod, free: Floats) -> Floats:
    """How many such pods each node could take: one at most, if they may keep each other off it."""
    size, shape = np.array(size_of(pod.shape.requests)), pod.shape
    seats: Floats = (free[:, size > 0] // size[size > 0]).min(axis=1)
    return seats.clip(0, 1 if shape.host_ports or shape.anti_affinity else None)
