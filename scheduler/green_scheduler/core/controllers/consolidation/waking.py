"""Which closed nodes are needed again: for pods that wait, for headroom, and ahead of the daily rise."""

import math
from dataclasses import dataclass, field

import numpy as np

from green_scheduler.core.cache.pools import Pool
from green_scheduler.core.controllers.consolidation.demand import (
    SLOT_SECONDS,
    Demand,
    MeasuredUse,
    is_short,
    overuse,
    shortage,
)
from green_scheduler.core.controllers.consolidation.machines import Machines
from green_scheduler.core.controllers.consolidation.movable import Movable
from green_scheduler.core.controllers.consolidation.plan import NodeCosts
from green_scheduler.core.controllers.consolidation.seating import (
    FILTER_WORK,
    Seat,
    Seating,
    WaitingPods,
    Work,
    why_needed,
)
from green_scheduler.core.framework.cycle_state import NODE_CHANGED, ClusterEvent
from green_scheduler.core.framework.plugin import Plugin
from green_scheduler.core.model.consolidation import Kept
from green_scheduler.core.model.node import Ints, Mask
from green_scheduler.core.model.pod import Pod
from green_scheduler.core.model.reasons import Reason

# While pods wait and nodes are closed, a round is made at least this often.
_ROUND_SECONDS = 30.0
# A node that has just booted may lack its devices, or have a taint of its network plugin, for this long.
_WARM_UP_SECONDS = 60.0
# A pod whose own scheduler has found no node for this long, although we find one, has a rule that we lack.
_STUCK_SECONDS = 120.0
_MAX_STUCK = 8
_HEAD_START_SECONDS = 1.0


@dataclass(slots=True)
class _Stuck:
    try_at: float
    tried: set[str] = field(default_factory=set)


class Waker(Plugin):
    def setup(self) -> None:
        self.stale_at = math.inf  # when time alone may make a node needed
        get = self.framework.get
        self._machines, self._demand, self._waiting = get(Machines), get(Demand), get(WaitingPods)
        self._awaited: dict[Pod, tuple[str, float]] = {}  # the node that boots for it, and when that was so
        self._stuck: dict[Pod, _Stuck] = {}

    def run(self, now: float) -> Work:
        pools, self.stale_at = self.cache.pools, math.inf
        if not (wakeable := pools.wakeable()).any() and not self._awaited:
            return
        lead, coming = self._waiting.lead_seconds(), self.cluster.table.mask()
        coming[[self.cluster.row_of[name] for name in self._machines.wanted()]] = True
        running = pools.running()
        seating = Seating(self.framework, now, self._order(now, coming))
        due = self._waiting.due(now + lead)
        self.stale_at = min(
            self._waiting.next_start(now + lead) - lead, now + _ROUND_SECONDS if due else math.inf
        )
        warming = {pod: self._awaited[pod] for pod in due if self._is_warming_up(pod, now)}
        seated: list[Seat] = []
        yield from seating.seat_waiting(
            (pod for pod in due if pod not in warming), running | wakeable, seated
        )
        self._awaited = warming
        for pod, row in seated:
            if wakeable[row] and not coming[row]:
                self._wake(row, why_needed(pod, now), coming)
            if pools.asleep[row]:
                self._awaited[pod] = self.cluster.names[row], now
        yield from self._try_for_stuck(
            seating, [seat.pod for seat in seated if running[seat.row]], coming, now
        )
        for pool in pools.by_name.values() if not self.cache.policies.is_rescue else ():
            self._top_up(pool, seating, coming, now)
            self._relieve(pool, seating, coming)
            yield FILTER_WORK

    def _order(self, now: float, coming: Mask) -> Ints:
        """The nodes that are ready soonest come first, and among those the ones with the fewest grams."""
        pools, machines = self.cache.pools, self._machines
        delay = pools.closed * 1 + pools.asleep * np.where(coming, 1, 2)
        for name, record in machines.records.items():
            if record.state == "PoweringOff" or (record.state == "Off" and machines.trouble(name)):
                delay[self.cluster.row_of[name]] += not coming[self.cluster.row_of[name]]
        grams = self.framework.get(NodeCosts).grams_per_cpu(now)
        return np.lexsort((self.cluster.name_order(), grams, delay))

    def _is_warming_up(self, pod: Pod, now: float) -> bool:
        """Whether the pod's node has booted and taken no pod yet. Another would be woken for nothing."""
        name, booting_at = self._awaited.get(pod, ("", -math.inf))
        if (row := self.cluster.present_row(name)) is None or self.cache.pools.closed[row]:
            return False
        is_fresh = now < booting_at + _ROUND_SECONDS + _WARM_UP_SECONDS
        return is_fresh and not self._machines.pods_of_workloads(row)

    def _wake(self, row: int, why: Reason, coming: Mask) -> None:
        coming[row] = True
        self._machines.bring_back(self.cluster.names[row], why)
        if pool := self.cache.pools.pool_of(row):
            self.framework.get(Movable).note_growth(pool)

    def _try_for_stuck(self, seating: Seating, fitting: list[Pod], coming: Mask, now: float) -> Work:
        """Wakes nodes for another scheduler's pod on trust, as it may have a rule that we lack.

        Each round wakes as many as all earlier ones, and no node is tried twice for one pod. So the right
        node is found in a few boots, and a pod that fits none costs each node one boot.
        """
        firsts = {pod.shape: pod for pod in reversed(fitting) if pod.is_unschedulable and not pod.ours}
        oldest = sorted(firsts.values(), key=lambda pod: pod.created)[:_MAX_STUCK]
        self._stuck = {pod: self._stuck.get(pod) or _Stuck(now + _STUCK_SECONDS) for pod in oldest}
        for pod, stuck in list(self._stuck.items()):
            if now >= stuck.try_at:
                has_room = seating.seats(pod.shape.requests) > 0
                nodes = seating.suitable(pod) & has_room & self.cache.pools.wakeable()
                rows = seating.order[nodes[seating.order]].tolist()
                untried = [row for row in rows if self.cluster.names[row] not in stuck.tried]
                for row in untried[: len(stuck.tried) or 1]:
                    stuck.tried.add(self.cluster.names[row])
                    self._wake(row, Kept.PENDING_POD(pod.key), coming)
                stuck.try_at = now + self._waiting.lead_seconds() + _STUCK_SECONDS
                yield FILTER_WORK

    def _top_up(self, pool: Pool, seating: Seating, coming: Mask, now: float) -> None:
        """Wakes nodes until those that run, or soon will, have the pool's minNodes and its headroom."""
        pools, demand = self.cache.pools, self._demand
        workers, shared, supply = demand.workers(pool), demand.shared(pool), demand.supply(pool)
        wakeable = pools.wakeable()
        counted = pools.running() | (wakeable & coming)
        needed = demand.requested(pool) + seating.added_demand(shared)
        rise = demand.rise(pool, now, self._waiting.lead_seconds() + SLOT_SECONDS)
        supplied, min_nodes = supply @ counted, pool.policy.spec.min_nodes
        missing = min_nodes - int(np.count_nonzero(counted & workers))
        for row in seating.order[(wakeable & workers & ~coming)[seating.order]].tolist():
            why = shortage(pool, needed, rise, supplied)
            if why is None and missing <= 0:
                return
            if missing > 0 or supply[:, row] @ is_short(needed + rise, supplied):
                self._wake(row, why or Kept.MIN_NODES(min_nodes), coming)
                supplied, missing = supplied + supply[:, row], missing - 1

    def _relieve(self, pool: Pool, seating: Seating, coming: Mask) -> None:
        """Wakes nodes for new pods to go to, once measured use has taken half of the headroom.

        A node goes only if the whole headroom stays. The gap keeps noise from switching it off and on.
        """
        pools, use, shared = self.cache.pools, self.framework.get(MeasuredUse), self._demand.shared(pool)
        if not self._demand.requested(pool).any():  # What the nodes' own pods use keeps none of them.
            return
        supply, wakeable = (
            use.sizes() * shared * (1 - pool.policy.spec.headroom_percent / 200),
            pools.wakeable(),
        )
        used, supplied = use.on(shared), supply @ (pools.running() | (wakeable & coming))
        for row in seating.order[(wakeable & shared & ~coming)[seating.order]].tolist():
            if (why := overuse(used, supplied)) is None:
                return
            self._wake(row, why, coming)
            supplied = supplied + supply[:, row]


class HeadStart(Plugin):
    """Lets other schedulers have the first go at a node that opens while their pods wait.

    Every scheduler hears of the opening in the same instant, and none sees the others' Bindings in flight. So
    all would fill the same room, and the kubelet would fail the later pods. We cannot hold the others back,
    so our pods wait until their Bindings have had time to show.
    """

    def setup(self) -> None:
        self._waiting = self.framework.get(WaitingPods)
        self._until: dict[int, float | None] = {}  # by row. Events carry no time, so the next step sets it.

    def node_opening(self, row: int) -> None:
        if any(pod.is_unschedulable and not pod.ours for pod in self._waiting.pods):
            self._until[row] = None
            self.cache.pools.set_yielded(row, True)

    def next_wakeup(self) -> float:
        return min((-math.inf if each is None else each for each in self._until.values()), default=math.inf)

    def step(self, now: float) -> None:
        for row, until in list(self._until.items()):
            if until is None:
                self._until[row] = now + _HEAD_START_SECONDS
            elif now >= until:
                del self._until[row]
                self.cache.pools.set_yielded(row, False)
                self.framework.announce([ClusterEvent(NODE_CHANGED.topic, row)])
