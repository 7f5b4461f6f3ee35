"""The units that wait for room, and whom they keep from passing: FCFS, Backfill, and no order starves."""

import math
from bisect import insort
from collections import Counter
from collections.abc import Collection
from dataclasses import dataclass, field
from functools import reduce
from typing import NamedTuple

import numpy as np

from green_scheduler.core.cache.occupancy import Occupancy
from green_scheduler.core.cache.policies import Policies
from green_scheduler.core.filters.turn import LINE_MOVED
from green_scheduler.core.framework.framework import Filters
from green_scheduler.core.model.arrays import Mask
from green_scheduler.core.model.pod import Pod
from green_scheduler.core.model.settings import Settings
from green_scheduler.core.plugins.backfill.run_limits import RunLimits
from green_scheduler.core.scheduling.queue import QueuedPodGroup, SchedulingQueue

_STRICT_ORDERS = ("FCFS", "Backfill")
_MAX_LANES = 64
# How long others are held for a unit whose room is not on its way: services hold it, or another rule objects.
_STUCK_SECONDS = 120.0
# Room that is promised for later than this counts as room whose time is unknown.
_FURTHEST_SECONDS = 7 * 86_400.0
_REVIEW_SECONDS = 600.0

_Rank = tuple[int, float, int]


class Need(NamedTuple):
    pod: Pod
    seats: int  # how many such pods must fit
    suitable: Mask  # whatever other pods come and go
    welcoming: Mask  # where only room is lacking


class Bar(NamedTuple):
    nodes: Mask | None = None
    until: float = math.inf  # when the first part of it lifts, if the line does not move


@dataclass(eq=False, slots=True)
class _Place:
    unit: QueuedPodGroup
    joined: float
    rank: _Rank = (0, 0, 0)
    lane: bytes = b""  # the mask of the nodes that it may use; empty while it is in no lane
    needs: list[Need] = field(default_factory=list)
    leads_since: float = math.inf
    promised: float = -math.inf  # the last known time of its room
    room_at: float | None = None
    room_on: bytes = b""  # the nodes that will make that room, where it holds no others
    room_as_of: object = None


class Line:
    """Units that may use the same nodes share a lane, whose oldest is its head.

    Under FCFS nothing passes a head, and under Backfill only what ends before its room is whole. The other
    orders treat it as Backfill does once it has led for the aging time, but only on the nodes that will make
    its room, if those are known. Under Arrival nobody joins.
    """

    def __init__(
        self, filters: Filters, limits: RunLimits, policies: Policies, queue: SchedulingQueue
    ) -> None:
        self._filters = filters
        self._limits = limits
        self._policies = policies
        self._queue = queue
        self._places: dict[QueuedPodGroup, _Place] = {}
        self._lanes: dict[bytes, list[_Place]] = {}
        queue.on_empty, filters.saved_room.leads_the_line = self.leave, self._leads

    def bar(self, unit: QueuedPodGroup, now: float) -> Bar:
        """The nodes that it must leave to others."""
        if not self._lanes:
            return Bar()
        nodes, until, rank = self._limits.cluster.table.mask(), math.inf, _rank(unit)
        for lane, places in self._lanes.items():
            head = places[0]
            if head.rank < rank and head.unit is not unit and now < (lifts := self._lifts(head, unit, now)):
                held = head.room_on or lane
                nodes[: len(held)] |= np.frombuffer(held, np.bool_)
                until = min(until, lifts)
        return Bar(nodes if until < math.inf else None, until)

    def join(
        self, unit: QueuedPodGroup, settings: Settings, needed: int, now: float, is_barred: bool
    ) -> float:
        """For a unit that found no room. Returns when to try it again, whatever happens."""
        if self._policies.order == "Arrival":
            return math.inf
        occupancy = self._limits.occupancy
        needs = needs_of(unit.pods, needed, settings, self._filters, occupancy)
        if not all(occupancy.could_hold(need.pod, need.seats, need.suitable) for need in needs):
            self.leave(unit)
            return math.inf
        place = self._places.get(unit) or self._places.setdefault(unit, _Place(unit, now))
        place.needs, place.room_as_of = needs, None
        lane, rank = _packed([need.suitable for need in needs]), _rank(unit)
        if lane in self._lanes and self._lanes[lane][0].rank < rank:
            self._enter(place, lane, rank)
            return math.inf
        room_at, gives_way = self._room_at(place, now), place.joined + _STUCK_SECONDS
        is_stuck = room_at is None or (room_at <= now and not is_barred)
        if is_stuck and now >= gives_way:
            self._step_aside(place)  # it keeps its time of joining, so it holds the others only once
            return math.inf
        self._enter(place, lane, rank)
        return gives_way if is_stuck else now + _REVIEW_SECONDS

    def leave(self, unit: QueuedPodGroup) -> None:
        if place := self._places.pop(unit, None):
            self._step_aside(place)

    def configured(self) -> None:
        if self._policies.order != self._queue.orders.order:
            self._places.clear()
            self._lanes.clear()
            self._queue.reorder(self._policies.order)

    def _leads(self, pod: Pod) -> bool:
        return any(pod in places[0].unit.pods for places in self._lanes.values())

    def _enter(self, place: _Place, lane: bytes, rank: _Rank) -> None:
        if (place.lane, place.rank) != (lane, rank):
            self._step_aside(place)
            if lane in self._lanes or len(self._lanes) < _MAX_LANES:
                place.lane, place.rank = lane, rank
                insort(places := self._lanes.setdefault(lane, []), place, key=lambda each: each.rank)
                places[0].leads_since = min(places[0].leads_since, self._limits.now)

    def _step_aside(self, place: _Place) -> None:
        lane, place.lane = place.lane, b""
        if not (places := self._lanes.get(lane)):
            return
        was_head = places[0] is place
        places.remove(place)
        if not places:
            del self._lanes[lane]
        elif was_head:
            places[0].leads_since = min(places[0].leads_since, self._limits.now)
            self._queue.push(places[0].unit)
        if was_head:
            self._queue.announce([LINE_MOVED])

    def _lifts(self, head: _Place, unit: QueuedPodGroup, now: float) -> float:
        """When the unit may pass. Behind a pod that hangs the line opens ever more rarely, but it opens."""
        order, aging, pod = self._policies.order, self._policies.aging_seconds, unit.first
        since = head.leads_since
        if order not in _STRICT_ORDERS and head.rank[0] == -pod.shape.priority:
            since += aging
            if pod.created < since:
                return -math.inf
        room_at = self._room_at(head, now)
        may_backfill = order != "FCFS" and room_at is not None and now < room_at < math.inf
        if may_backfill and max(self._limits.latest_end(each, now) for each in unit.pods) <= (room_at or 0):
            return -math.inf
        since = max(since, head.promised)
        return since + aging * 2.0 ** math.ceil(math.log2(max((pod.created - since) / aging, 1)))

    def _room_at(self, place: _Place, now: float) -> float | None:
        """Infinity if that is not known, and None if pods that do not end hold it."""
        if place.room_as_of != (as_of := (self._limits.departures, int(now))):
            times = [self._limits.room_at(need.pod, need.seats, need.welcoming) for need in place.needs]
            room_at = None if None in times else max(time for time in times if time is not None)
            place.room_on = b""
            if room_at is not None and room_at < math.inf:
                place.promised = max(place.promised, min(room_at, place.leads_since + _FURTHEST_SECONDS))
                if now < room_at and self._policies.order not in _STRICT_ORDERS:
                    place.room_on = _packed(
                        [self._limits.fits_by(need.pod, need.welcoming, room_at) for need in place.needs]
                    )
            place.room_at, place.room_as_of = room_at, as_of
        return place.room_at


def _packed(masks: list[Mask]) -> bytes:
    """Their union, in a form that stays the same when the table of nodes grows."""
    union: bytes = reduce(np.logical_or, masks).tobytes()
    return union.rstrip(b"\0")


def _rank(unit: QueuedPodGroup) -> _Rank:
    return -unit.first.shape.priority, unit.birth, unit.arrival


def needs_of(
    pods: Collection[Pod], needed: int, settings: Settings, filters: Filters, occupancy: Occupancy
) -> list[Need]:
    one_of_each, counts = {pod.shape: pod for pod in pods}, Counter(pod.shape for pod in pods)
    offered, needs = occupancy.allocatable(), []
    for shape, pod in one_of_each.items():
        suitable = filters.check(pod, settings, filters.lasting_rules).feasible
        for name in shape.requests.keys() & offered.keys():
            suitable = suitable & (offered[name] > 0)  # a pod that waits for a GPU holds no node without one
        welcoming = filters.check(pod, settings, filters.apart_from_room).feasible
        needs.append(Need(pod, max(counts[shape] - (len(pods) - needed), 1), suitable, welcoming))
    return needs
