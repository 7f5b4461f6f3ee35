"""Free capacity over time: when placed pods are expected to end, and the runs that the planner has booked.

Time is cut into steps. For each pool of nodes, a step has the room that is free now, plus that of the pods
that are expected to have ended by then, less that of the bookings.

A pool can also be a quota, which has no nodes of ours: that of a queue, or the capacity of another cluster.
Its room is then its capacity less what its *holders* take.

A *size* is an array with one amount for each of some named resources. No two resources are ever added
together: a node's thousand `rdma/hca` make no room for a second GPU.
"""

from bisect import bisect_left, bisect_right
from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np

from green_scheduler.core.cache.capacity import Capacity
from green_scheduler.core.cache.cluster import Cluster
from green_scheduler.core.model.node import Floats, Ints, Mask
from green_scheduler.core.model.pod import Pod
from green_scheduler.core.model.requests import Amounts

# The first columns of the table of pods. One for each resource follows.
_ROW, _END, _PLANNED = 0, 1, 2


def size_of(pod: Pod, resources: Collection[str]) -> Floats:
    return np.array([pod.shape.requests.get(name, 0) for name in resources], float)


def expected_ends(ends: Floats, now: float) -> Floats:
    """A pod that is overdue is expected to stay as long again."""
    return now + np.abs(ends - now)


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

    def first_end(self) -> float:
        """When the first pod is expected to end. That is in the past if one is overdue."""
        return float(self._table[: len(self._pods), _END].min(initial=np.inf))

    def ending(self, now: float, until: float) -> list[tuple[float, Pod]]:
        """The pods that are expected to end by that time, each with its end."""
        ends = expected_ends(self._table[: len(self._pods), _END], now)
        return [(ends.item(line), self._pods[line]) for line in (ends <= until).nonzero()[0].tolist()]

    def leaving(self, rows: Ints, resources: Collection[str]) -> Leaving:
        if len(self._column_of) > 2 * len(self.allocatable()):
            # Most are of resources that no node offers any more. The others are made again when asked for.
            self._table, self._column_of = self._table[:, : _PLANNED + 1].copy(), {}
        columns = [self._column(name) for name in resources]
        nodes = self._cluster.table.mask()
        nodes[rows] = True
        rows = self._table[: len(self._pods), _ROW].astype(np.intp)
        table = self._table.take(lines := nodes[rows].nonzero()[0], axis=0)
        return Leaving(rows[lines], table[:, _END], table.take(columns, axis=1), table[:, _PLANNED])

    def room_at(self, pod: Pod, nodes: Mask, now: float) -> Floats:
        """When the pod would fit on each of the nodes if no other came. Infinity if never, and elsewhere."""
        if not self._is_offered(pod):
            return np.full(len(nodes), np.inf)
        resources = pod.shape.requests
        lack = size_of(pod, resources) - self.free_by_row(resources)
        times = np.where(nodes & (lack <= 0).all(axis=1), now, np.inf)
        leaving = self.leaving(nodes.nonzero()[0], resources)
        rows, ends, freed = _freeing(leaving, expected_ends(leaving.ends, now))
        suffices = (freed >= lack[rows]).all(axis=1)
        np.minimum.at(times, rows[suffices], ends[suffices])
        return times

    def room_for(self, pod: Pod, count: int, nodes: Mask, now: float) -> float | None:
        """When so many such pods would fit at once if no other came, or None if never.

        Infinity if that takes the end of a pod that is overdue, or that has no expected end.
        """
        if not self._is_offered(pod):
            return None
        free = self.free_by_row(pod.shape.requests)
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

    def free_by_row(self, resources: Collection[str]) -> Floats:
        return np.column_stack([self._capacity.free(name) for name in resources])


def _freeing(leaving: Leaving, ends: Floats) -> tuple[Ints, Floats, Floats]:
    """Each pod's row and end, sorted by those, and all that its node has freed by that end."""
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


class Holder(NamedTuple):
    """A run that takes part of a quota."""

    amounts: Amounts
    end: float  # when it is expected to end; infinity for a server
    is_planned: bool  # whether it started when the planner said


@dataclass(frozen=True, eq=False)
class Pool:
    """Some nodes, whose capacity counts as one. Every size in it has an amount for each of its resources."""

    rows: Ints
    resources: tuple[str, ...]  # all that its nodes offer
    capacities: Floats  # each distinct size of node
    counts: Ints  # and how many have it
    holders: Mapping[str, Holder] | None = None  # only a quota has these. Their owner keeps them current

    @classmethod
    def of_quota(cls, limits: Amounts, holders: Mapping[str, Holder]) -> Self:
        """Every limit must be above zero."""
        capacities = np.array([list(limits.values())], float)
        return cls(np.zeros(0, np.intp), tuple(limits), capacities, np.ones(1, np.intp), holders)

    @cached_property
    def capacity(self) -> Floats:
        return self.counts @ self.capacities

    def positions(self, resources: Collection[str]) -> list[int]:
        """Where those resources are in a size."""
        return [position for position, name in enumerate(self.resources) if name in resources]


class Booking(NamedTuple):
    """Room for one planned run. A booking whose start has passed counts as starting now."""

    pool: Pool
    start: float
    seconds: float
    size: list[float]
    also: tuple["Booking", ...] = ()  # the same run in other pools, which are its queue's quotas

    @property
    def parts(self) -> tuple["Booking", ...]:
        return self, *self.also


@dataclass(slots=True)
class _Track:
    """One pool's room over time. The arrays are indexed by resource, and then by step."""

    expected: Floats  # free, before any booking
    free: Floats
    booked: Floats  # in this very pool
    lasting: Floats  # what is free once all that runs to completion has
    unplanned_load: Floats  # the share that is held by pods whose time nobody chose
    # Of the bookings that the timeline began with, whatever their starts:
    sizes: Floats  # a row for each
    longest_seconds: float = 0.0
    # The overlapping pools, each with the matrix that turns a size booked here into the size taken there.
    shares: list[tuple["_Track", Floats]] = field(default_factory=list)


class Timeline:
    """A run takes its room for the whole of every step that it touches.

    Pools may overlap. A booking is then taken to spread over its own pool's nodes by their capacity.
    """

    def __init__(self, occupancy: Occupancy, times: Floats, bookings: Iterable[Booking]) -> None:
        self.times = times  # when each step begins; the last one never ends
        self._occupancy = occupancy
        self._times: list[float] = times.tolist()
        self._durations = times[1:] - times[:-1]
        self._tracks: dict[Pool, _Track] = {}
        by_pool: dict[Pool, list[Booking]] = defaultdict(list)
        for booking in bookings:
            by_pool[booking.pool].append(booking)
            for part in booking.also:
                by_pool[part.pool].append(part)
        for pool, same in by_pool.items():
            first, after, sizes = self._spans(same)
            change = self._by_step(first, sizes) - self._by_step(after, sizes)
            self._take(track := self._track(pool), slice(None), change.cumsum(axis=1))
            track.sizes, track.longest_seconds = sizes, max(each.seconds for each in same)

    def lasting(self, pool: Pool) -> Floats:
        return self._track(pool).lasting

    def expected(self, pool: Pool) -> Floats:
        """By resource and step: the room that is free before any booking."""
        return self._track(pool).expected

    def load(self, pool: Pool, resources: Collection[str], untils: Floats, spans: Floats) -> Floats:
        """For each window, the share of the busiest resource that unplanned pods and bookings take."""
        track, used = self._track(pool), pool.positions(resources)
        booked = ((track.expected - track.free) / pool.capacity[:, None]).take(used, axis=0).max(axis=0)
        work = np.zeros(len(booked))
        (booked[:-1] * self._durations).cumsum(out=work[1:])
        return max(map(track.unplanned_load.item, used)) + np.interp(untils, self.times, work) / spans

    def shortages(self, pool: Pool, sizes: Floats, own: Sequence[Booking | None]) -> Floats | None:
        """For each size and step, when room next runs short. None if it never does.

        The sizes all ask for the same resources, and each may use the room of its own booking.
        """
        free, largest = self._track(pool).free, sizes.max(axis=0)
        scarce = ((free.min(axis=1) < largest) & (largest > 0)).nonzero()[0]
        if not len(scarce):
            return None
        is_held, held = self._held(pool, own)
        is_short = np.any([free[p] + is_held * held[:, p, None] < sizes[:, p, None] for p in scarce], axis=0)
        return np.minimum.accumulate(np.where(is_short, self.times, np.inf)[:, ::-1], axis=1)[:, ::-1]

    def fitting(self, pool: Pool, sizes: Floats, own: Sequence[Booking | None], withheld: Floats) -> Floats:
        """For each size and step, the share of the size that fits without some room, which is given by step.

        The sizes are as for `shortages`.
        """
        free, (is_held, held) = self._track(pool).free - withheld, self._held(pool, own)
        used = sizes.max(axis=0).nonzero()[0]
        shares = [(free[p] + is_held * held[:, p, None]) / np.maximum(sizes[:, p, None], 1) for p in used]
        fitting: Floats = np.min(shares, axis=0).clip(0, 1)
        return fitting

    def room_from(self, pool: Pool, times: Floats) -> Floats:
        """By resource and step: the room of the pool's nodes that are empty by then. `times` is by row."""
        leaving, rows = self._occupancy.leaving(pool.rows, pool.resources), pool.rows
        steps = np.where(times < np.inf, self.times.searchsorted(times), len(self.times))
        free = np.maximum(self._occupancy.free_by_row(pool.resources)[rows], 0)
        freed = self._by_step(steps[rows], free) + self._by_step(steps[leaving.rows], leaving.sizes)
        return freed.cumsum(axis=1)

    def booked_seconds(self, pool: Pool) -> Floats:
        """For each resource, the sum over the pool's bookings of amount times seconds."""
        return self._track(pool).booked[:, :-1] @ self._durations

    def packing_delays(self, pool: Pool, sizes: Floats) -> Floats:
        """For each size of pod, how long it may find no node although the pool's sum has room for it.

        The sum misleads in two ways. Pods of different sizes leave the free room in pieces, each too small.
        And pods booked in an overlapping pool may all land on these nodes, such as CPU pods on the one node
        with a GPU. Either lasts until a run ends. Neither can happen if, with everything booked running at
        once, each other node could still have a pod's worth free.

        The starts of the bookings play no part, or moving a plan earlier would remove the reason for it.
        """
        track = self._track(pool)
        foreign = np.zeros(len(pool.resources))
        for other, share in track.shares:
            foreign += (share.T > 0) @ other.sizes.sum(axis=0)
        left = track.expected[:, 0] - track.sizes.sum(axis=0) - foreign
        is_tight = (sizes > 0) & (left < sizes * (len(pool.rows) - 1))
        longest = max([track.longest_seconds, *(other.longest_seconds for other, _ in track.shares)])
        is_uneven = (track.sizes != track.sizes[:1]).any(axis=0) & (len(pool.rows) > 1)
        may_not_fit = (is_tight & (is_uneven | (foreign > 0))).any(axis=1)
        return np.where(may_not_fit, longest, 0.0)

    def book(self, booking: Booking, sign: int = 1) -> None:
        for part in booking.parts:
            self._take(self._track(part.pool), self._steps(part), np.array(part.size)[:, None] * sign)

    def is_overbooked(self, booking: Booking) -> bool:
        """Whether one of its pools lacks room at some time during a run that is already booked."""
        return any(map(self.lacks_room, booking.parts))

    def lacks_room(self, booking: Booking) -> bool:
        """The same for the booking's own pool alone."""
        least = self._track(booking.pool).free[:, self._steps(booking)].min(axis=1).tolist()
        return any(free < 0 < size for free, size in zip(least, booking.size, strict=True))

    def _held(self, pool: Pool, own: Sequence[Booking | None]) -> tuple[Mask, Floats]:
        """For each booking, the steps in which it holds room in this pool, and its size."""
        nothing = Booking(pool, 0, 0, [0] * len(pool.resources))
        if pool.holders is not None:
            own = [each and next((part for part in each.parts if part.pool is pool), None) for each in own]
        first, after, sizes = self._spans([each if each and each.pool is pool else nothing for each in own])
        steps = np.arange(len(self.times))
        return (steps >= first[:, None]) & (steps < after[:, None]), sizes

    def _steps(self, booking: Booking) -> slice:
        start = max(booking.start, self._times[0])
        return slice(bisect_right(self._times, start) - 1, bisect_left(self._times, start + booking.seconds))

    def _spans(self, bookings: Sequence[Booking]) -> tuple[Ints, Ints, Floats]:
        """For each booking: its first step, the step after its last, and its size."""
        table = np.array([(each.start, each.seconds, *each.size) for each in bookings], float)
        starts = np.maximum(table[:, 0], self.times[0])
        first = self.times.searchsorted(starts, "right") - 1
        after = self.times.searchsorted(starts + table[:, 1])
        return first, after, table[:, 2:]

    def _by_step(self, steps: Ints, sizes: Floats) -> Floats:
        """Adds up the sizes by resource and step. Those after the last step are left out."""
        width, resources = len(self.times) + 1, sizes.shape[1]
        cells = steps[:, None] + np.arange(0, resources * width, width)
        sums = np.bincount(cells.ravel(), sizes.ravel(), resources * width).astype(float, copy=False)
        return sums.reshape(resources, width)[:, :-1]

    def _take(self, track: _Track, steps: slice, amounts: Floats) -> None:
        track.free[:, steps] -= amounts
        track.booked[:, steps] += amounts
        for other, share in track.shares:
            other.free[:, steps] -= share @ amounts

    def _track(self, pool: Pool) -> _Track:
        if (track := self._tracks.get(pool)) is None:
            track = self._new_track(pool)
            for other_pool, other in self._tracks.items():
                if len(common := np.intersect1d(pool.rows, other_pool.rows, assume_unique=True)):
                    track.shares.append((other, self._share(pool, other_pool, common)))
                    other.shares.append((track, share := self._share(other_pool, pool, common)))
                    track.free -= share @ other.booked
            self._tracks[pool] = track
        return track

    def _share(self, booked_in: Pool, other: Pool, common: Ints) -> Floats:
        """For each resource, the part of the first pool's capacity that lies on the nodes that both have."""
        shared = self._occupancy.capacities(common, booked_in.resources).sum(axis=0)
        is_same = np.array(other.resources)[:, None] == np.array(booked_in.resources)
        share: Floats = is_same * np.minimum(shared / booked_in.capacity, 1)
        return share

    def _new_track(self, pool: Pool) -> _Track:
        now, capacity = self.times[0], pool.capacity
        if pool.holders is None:
            free = self._occupancy.free(pool.rows, pool.resources)
            leaving = self._occupancy.leaving(pool.rows, pool.resources)
        else:
            free, leaving = _quota_use(pool, pool.holders.values())
        freed = self._by_step(self.times.searchsorted(expected_ends(leaving.ends, now)), leaving.sizes)
        # Amounts are whole numbers, and the hundredth absorbs the rounding of their sums.
        expected = (free[:, None] + freed.cumsum(axis=1)) * (1 + 1e-9) + 0.01
        load = (capacity - free - leaving.planned @ leaving.sizes) / capacity
        lasting = free + leaving.sizes.sum(axis=0)
        no_bookings = np.zeros((0, len(free)))
        return _Track(expected, expected.copy(), np.zeros(expected.shape), lasting, load, no_bookings)


def _quota_use(pool: Pool, holders: Collection[Holder]) -> tuple[Floats, Leaving]:
    """What is free of a quota now, and the holders that are expected to end."""
    lines = [(h.end, h.is_planned, *(h.amounts.get(name, 0) for name in pool.resources)) for h in holders]
    table = np.array(lines, float).reshape(len(lines), 2 + len(pool.resources))
    ending = table[table[:, 0] < np.inf]
    rows = np.zeros(len(ending), np.intp)
    return pool.capacity - table[:, 2:].sum(axis=0), Leaving(rows, ending[:, 0], ending[:, 2:], ending[:, 1])
