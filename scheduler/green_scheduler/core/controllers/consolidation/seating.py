"""Finds seats for pods, by the scheduler's own filters, without placing any.

A plan can seat thousands of pods, and takes many turns, between which the cluster must be as it really is. So
the room that has been given out is kept in a ledger beside the cluster. Only the rules about neighbours need
pods on their nodes. For those, the pods that were seated earlier are put there on trial.
"""

import heapq
import math
from collections import defaultdict, deque
from collections.abc import Iterable, Iterator, Sequence
from functools import reduce
from itertools import chain, count
from typing import NamedTuple

import numpy as np

from green_api import names
from green_scheduler.core.cache.cluster import Trial
from green_scheduler.core.cache.pools import WAKE_MARGIN_SECONDS
from green_scheduler.core.controllers.consolidation.demand import RESOURCES, demand_of
from green_scheduler.core.framework.expected_pods import ExpectedPods
from green_scheduler.core.framework.framework import Framework
from green_scheduler.core.framework.plugin import FilterResult, Plugin
from green_scheduler.core.model.consolidation import Kept
from green_scheduler.core.model.node import ARCHITECTURE, OPERATING_SYSTEM, Floats, Ints, Mask
from green_scheduler.core.model.pod import NOWHERE, Pod
from green_scheduler.core.model.reasons import Reason
from green_scheduler.core.model.requests import CPU, MEMORY, PODS, Amounts
from green_scheduler.core.model.selectors import matches
from green_scheduler.core.model.settings import Settings
from green_scheduler.core.model.shape import Shape
from green_scheduler.core.plugins.devices.plugin import DynamicResources
from green_scheduler.core.plugins.pools import ClosedNodes
from green_scheduler.core.scheduling.pending import PendingPods

# Long work is a generator that yields how much it has done. A unit is about 15 microseconds.
Work = Iterator[int]
FILTER_WORK = 12
_TRIAL_WORK = 3  # to put a pod on another node, and back

# These bound one turn. What they leave out shows when a drain proves each move again, or at the next round.
_MAX_NEIGHBOURS = 64
_MAX_SEATED_SINGLY = 32
# Should the room that a deferred pod counts on not come, it may take this many boots to find other room: two
# until a node that does not come back is given up, and one for the next.
_BOOTS_IN_HAND = 3


class WaitingPods(Plugin):
    """The pods of every scheduler that have no node, and those that Kueue's planned work will have."""

    def setup(self) -> None:
        self.pods: dict[Pod, None] = {}
        self._pending = self.framework.get(PendingPods)
        self._expected = self.framework.get(ExpectedPods)

    def lead_seconds(self) -> float:
        """How long before its planned start a deferred pod needs a node to be woken."""
        return (
            max((pool.boot_seconds for pool in self.cache.pools.by_name.values()), default=0)
            + WAKE_MARGIN_SECONDS
        )

    def due(self, until: float) -> list[Pod]:
        """Those that need a node now, or are planned to start by that time."""
        return [*(pod for pod in self.pods if self._needed_from(pod) <= until), *self._expected.due(until)]

    def next_start(self, after: float) -> float:
        starts = chain((pod.due_at or 0 for pod in self.pods), self._expected.starts())
        return min((start for start in starts if start > after), default=math.inf)

    def still_waits(self, pod: Pod) -> bool:
        return pod.row == NOWHERE and (pod in self._expected or self.cache.pod(pod.key, pod.uid) is not None)

    def room_by(self, pod: Pod, lead: float) -> float:
        """The pod may count on the room of the pods that end by this time, and so have no node woken.

        For a deferred pod that is a boot after its start, since a run seldom ends on the second. Any other
        pod, and one whose window is nearly over, counts only on the room that is free now.
        """
        return (
            min(plan.start + lead, plan.latest - _BOOTS_IN_HAND * lead) if (plan := pod.plan) else -math.inf
        )

    def _needed_from(self, pod: Pod) -> float:
        if pod.row != NOWHERE or pod.terminating or pod.belongs_to_node:
            return math.inf
        if any(gate != names.DEFER_GATE for gate in pod.gates) or self.framework.reservations.nominated_node(
            pod
        ):
            return math.inf
        if hold := self._pending.hold_reason(pod):
            return -math.inf if hold in ("Unschedulable", "Queued") else math.inf
        if pod.ours or pod.gates:  # Unless it has a plan, we have yet to look at it.
            return pod.due_at or math.inf
        return -math.inf


def why_needed(pod: Pod, now: float) -> Reason:
    return (Kept.DEFERRED_POD if (pod.due_at or 0) > now else Kept.PENDING_POD)(pod.key)


def hardest_first(pods: Iterable[Pod]) -> list[Pod]:
    """The largest first. But a pod that must be beside another can move only after that one."""

    def ease(pod: Pod) -> tuple[bool, int, int, int, str]:
        requests = pod.shape.requests
        sizes = (-pod.shape.uses_gpu, -requests.get(CPU, 0), -requests.get(MEMORY, 0))
        return bool(pod.shape.affinity), *sizes, pod.key

    return sorted(pods, key=ease)


def _minds_neighbours(pod: Pod) -> bool:
    shape = pod.shape
    return bool(shape.host_ports or shape.affinity or shape.anti_affinity or shape.hard_spreads)


def _reaches_out(pod: Pod) -> bool:
    """Whether a rule of the pod's may count the pods of other namespaces."""
    return pod.shape.names_namespaces or bool(pod.shape.host_ports)


def _minds(pod: Pod, other: Pod) -> bool:
    """Whether a rule of the pod's may count the other pod."""
    shape = pod.shape
    if shape.host_ports and other.shape.host_ports:
        return True
    if pod.namespace != other.namespace and not shape.names_namespaces:
        return False
    selectors = [term.pods.selector for term in (*shape.affinity, *shape.anti_affinity)]
    selectors += (spread.selector for spread in shape.hard_spreads)
    return any(matches(selector, other.labels) for selector in selectors)


def _is_counted(pod: Pod, minding: Sequence[Pod]) -> bool:
    """Whether the pod's place matters to a rule other than room. `minding` have rules about neighbours."""
    has_volumes = pod.claims or pod.shape.attachables or pod.shape.exclusive_disks
    return bool(has_volumes) or _minds_neighbours(pod) or any(_minds(other, pod) for other in minding)


class Seat(NamedTuple):
    pod: Pod
    row: int


class NoSeat(NamedTuple):
    pod: Pod
    why: str  # the rules that keep it from the other nodes


class Seating:
    """Each pod gets the first node in `order` that it fits. It holds until the table grows."""

    def __init__(self, framework: Framework, now: float, order: Ints) -> None:
        self._framework, self._cluster, self._now = framework, framework.cache.cluster, now
        self.order = order
        self.work = 0  # how much has been done for pods that were seated singly
        self._filters = [each for each in framework.filters_apart_from_room if type(each) is not ClosedNodes]
        self._with_devices = [*self._filters, framework.get(DynamicResources)]
        self._free: dict[str, Ints] = {}
        self._changes: list[tuple[Seat, int]] = []  # the waiting pods' starts and the pods' ends, in turn
        # By namespace, or by the empty name for host ports, which clash between namespaces.
        self._neighbours = defaultdict[str, deque[Seat]](lambda: deque(maxlen=_MAX_NEIGHBOURS))

    def seats(self, requests: Amounts) -> Ints:
        """How many more pods with these requests each node could take."""
        by_resource = (self._free_of(name) // amount for name, amount in requests.items())
        return np.maximum(reduce(np.minimum, by_resource), 0)

    def suitable(self, pod: Pod) -> Mask:
        """The nodes that would take the pod if they were open and had room."""
        return self._filter(pod, self._framework.cache.settings_of(pod, self._now)).feasible

    def _filter(self, pod: Pod, settings: Settings) -> FilterResult:
        """The ledger has only a count of claimed GPUs, and knows neither their kinds nor other devices.

        So a pod that needs its seat now must also find its devices among those that are free now. A drain
        moves one pod at a time and proves each move again, which makes that exact for the pod that it evicts.
        """
        is_needed_now = pod.device_claims and (pod.bound or (pod.due_at or 0) <= self._now)
        return self._framework.filter(pod, settings, self._with_devices if is_needed_now else self._filters)

    def seat_waiting(self, pods: Iterable[Pod], nodes: Mask, seated: list[Seat]) -> Work:
        """Adds a seat among these nodes to `seated`, for each of the unbound pods that fits one.

        Deferred pods are seated in the order of their starts, each in the room that is expected by then.
        Afterwards the ledger has only the room that stays free throughout.
        """
        cache, waiting = self._framework.cache, self._framework.get(WaitingPods)
        by_time, lead = defaultdict[float, list[Pod]](list), waiting.lead_seconds()
        for pod in pods:
            by_time[max(waiting.room_by(pod, lead), self._now)].append(pod)
        last, tickets = max(by_time, default=self._now), count()
        ending = cache.occupancy.ending(self._now, last) if last > self._now else []
        ends = [(end, next(tickets), Seat(pod, pod.row)) for end, pod in ending if not pod.terminating]
        heapq.heapify(ends)
        # Other work has turns meanwhile, and a pod that ends in one must not give its room back twice.
        least = {name: self._free_of(name).copy() for *_, seat in ends for name in seat.pod.shape.requests}
        for time, due in sorted(by_time.items()):
            while ends and ends[0][0] <= time > self._now:
                self._changes.append((seat := heapq.heappop(ends)[2], -1))
                self._take(seat, -1)
                yield 1
            seats: list[Seat] = []
            yield from self._seat_groups(due, nodes, seats)
            for seat in seats:
                self._changes.append((seat, 1))
                if seat.pod.plan and seat.pod.shape.runs_to_completion:
                    heapq.heappush(ends, (time + seat.pod.plan.seconds, next(tickets), seat))
            least = {name: np.minimum(free, least.get(name, free)) for name, free in self._free.items()}
            seated += seats
        self._free |= least

    def added_demand(self, nodes: Mask) -> Floats:
        """The most that the seated waiting pods add to the demand on these nodes, at any one time."""
        changes = [change * demand_of(seat.pod) for seat, change in self._changes if nodes[seat.row]]
        return np.asarray(np.cumsum([np.zeros(len(RESOURCES)), *changes], axis=0).max(axis=0))

    def _seat_groups(self, pods: Iterable[Pod], nodes: Mask, seated: list[Seat]) -> Work:
        """A pod goes to the zone that was planned for it if it can, even if a node must be woken there."""
        waiting, groups = self._framework.get(WaitingPods), defaultdict[object, list[Pod]](list)
        for pod in pods:
            groups[pod.shape, pod.claims, pod.owner and pod.owner.uid, self._zone_of(pod)].append(pod)
        by_first = {group[0]: group for group in groups.values()}
        for first in hardest_first(by_first):
            # Other work has had turns meanwhile, in which some may have found a node or been deleted.
            group = list(filter(waiting.still_waits, by_first[first]))
            zone = self._framework.energy.zones.nodes().get(self._zone_of(first))
            if is_single := _minds_neighbours(first):
                group = group[:_MAX_SEATED_SINGLY]
            seats: list[Seat] = []
            before = self.work
            for among in (nodes,) if zone is None else (nodes & zone, nodes):
                if rest := group[len(seats) :]:
                    seats += self._seat_singly(rest, among)[0] if is_single else self._seat_alike(rest, among)
            seated += seats
            yield FILTER_WORK + self.work - before + len(group) // 4

    def _zone_of(self, pod: Pod) -> str:
        """Once its start has come a pod takes any open node, so its zone no longer counts."""
        return (pod.plan.zone or "") if pod.plan and pod.ours and pod.plan.start > self._now else ""

    def _seat_alike(self, pods: Sequence[Pod], nodes: Mask) -> list[Seat]:
        room = (self.seats(pods[0].shape.requests) * (nodes & self.suitable(pods[0])))[self.order]
        positions = room.cumsum().searchsorted(np.arange(len(pods)), "right")
        seats = list(map(Seat, pods, self.order[positions[positions < len(room)]].tolist()))
        for seat in seats:
            self._take(seat, 1)
        return seats

    def move(self, pods: Sequence[Pod], source: int, nodes: Mask) -> list[Seat] | NoSeat:
        """Seats all of a node's pods among these nodes, in turn as a drain would, or else none of them.

        An image may be built for one platform alone. So a pod stays on its operating system, and on its
        architecture unless it says that it runs on others.
        """
        seats, failure = self._seat_singly(pods, nodes, source)
        if failure:
            self.give_back(seats)
        return failure or seats

    def give_back(self, seats: Iterable[Seat]) -> None:
        for seat in seats:
            self._take(seat, -1)

    def _seat_singly(
        self, pods: Sequence[Pod], nodes: Mask, source: int | None = None
    ) -> tuple[list[Seat], NoSeat | None]:
        """Stops at the first pod that fits nowhere."""
        seats: list[Seat] = []
        for name in {name for pod in pods for name in pod.shape.requests}:
            self._free_of(name)  # The ledger must not start from the cluster as it is on trial.
        minding = list({pod.shape: pod for pod in pods if _minds_neighbours(pod)}.values())
        platforms: dict[bool, tuple[dict[str, Mask], Mask]] = {}  # the unlike nodes, and those that are left
        with Trial(self._cluster) as trial:
            self._place_neighbours(trial, pods)
            for pod in pods:
                self.work += FILTER_WORK + _TRIAL_WORK
                if is_on_trial := _is_counted(pod, minding):
                    trial.lift(pod)
                settings = self._framework.cache.settings_of(pod, self._now)
                result = self._filter(pod, settings)
                if (is_portable := bool(settings.architectures)) not in platforms:
                    unlike = {} if source is None else self._unlike(source, is_portable)
                    platforms[is_portable] = (
                        unlike,
                        reduce(np.logical_and, map(np.invert, unlike.values()), nodes),
                    )
                unlike, allowed = platforms[is_portable]
                fitting = result.feasible & allowed
                for name, amount in pod.shape.requests.items():
                    fitting &= self._free[name] >= amount
                if not fitting[first := self.order.item(fitting[self.order].argmax())]:
                    return seats, NoSeat(pod, self._why_not(pod, result, nodes, unlike))
                seats.append(Seat(pod, first))
                self._take(seats[-1], 1)
                if is_on_trial:
                    trial.place(*seats[-1])
        return seats, None

    def _unlike(self, source: int, is_portable: bool) -> dict[str, Mask]:
        """The nodes whose platform differs from the source's in a way that a pod may mind, by that way."""
        labels = {"operating system": OPERATING_SYSTEM}
        if not is_portable:
            labels["architecture"] = ARCHITECTURE
        codes = {word: self._cluster.label(label).codes for word, label in labels.items()}
        return {word: each != each[source] for word, each in codes.items()}

    def _place_neighbours(self, trial: Trial, pods: Sequence[Pod]) -> None:
        """Puts on trial those of the pods seated earlier that matter to these. One replica speaks for all."""
        cache, matters = self._framework.cache, dict[Shape, bool]()
        for key in sorted({_neighbourhood(pod) for pod in pods} | {pod.namespace for pod in pods}):
            # Few rules reach beyond their pod's namespace, so most pairs of pods need not be compared.
            near = [pod for pod in pods if pod.namespace == key or _reaches_out(pod)]
            for other, row in self._neighbours.get(key, ()):
                if other.shape not in matters:
                    among = pods if _reaches_out(other) else near
                    matters[other.shape] = any(_minds(pod, other) or _minds(other, pod) for pod in among)
                if matters[other.shape] and cache.pod(other.key, other.uid) and self._cluster.nodes[row]:
                    trial.lift(other)
                    trial.place(other, row)
                    self.work += _TRIAL_WORK

    def _free_of(self, name: str) -> Ints:
        if name not in self._free:
            self._free[name] = self._framework.cache.capacity.free(name).copy()
        return self._free[name]

    def _take(self, seat: Seat, change: int) -> None:
        pod = seat.pod
        for name, amount in pod.shape.requests.items():
            self._free_of(name)[seat.row] -= change * amount
        if _minds_neighbours(pod):
            neighbours = self._neighbours[_neighbourhood(pod)]
            if change > 0:
                neighbours.append(seat)
            elif seat in neighbours:
                neighbours.remove(seat)

    def _why_not(self, pod: Pod, result: FilterResult, nodes: Mask, unlike: dict[str, Mask]) -> str:
        """Counts the nodes by the first rule that each breaks, as a pending pod's status does."""
        rules = [(veto.reason, veto.nodes) for _, veto in result.vetoes]
        rules += ((f"node(s) had another {word}", breaking) for word, breaking in unlike.items())
        for name, amount in pod.shape.requests.items():
            rules.append(
                ("Too many pods" if name == PODS else f"Insufficient {name}", self._free[name] < amount)
            )
        counts = []
        for reason, breaking in rules:
            if number := np.count_nonzero(nodes & breaking):
                counts.append(f"{number} {reason}")
                nodes = nodes & ~breaking
        return ", ".join(counts) or "no other node stays"


def _neighbourhood(pod: Pod) -> str:
    return "" if pod.shape.host_ports else pod.namespace
