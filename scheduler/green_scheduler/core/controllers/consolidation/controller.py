"""Hears of changes, and gives each part of consolidation its turn."""

import math
from collections import deque
from collections.abc import Callable

import numpy as np

from green_api.objects.others import PodDisruptionBudget
from green_api.objects.workload import Workload
from green_api.stored.saving_accounts import UnneededNode
from green_scheduler.core.cache.pools import Pool
from green_scheduler.core.controllers.consolidation.demand import SLOT_SECONDS, Demand, MeasuredUse
from green_scheduler.core.controllers.consolidation.drains import Drains
from green_scheduler.core.controllers.consolidation.machines import Machines
from green_scheduler.core.controllers.consolidation.migration import Migration
from green_scheduler.core.controllers.consolidation.movable import Movable
from green_scheduler.core.controllers.consolidation.plan import MAX_MARKED, NodeCosts, Plan
from green_scheduler.core.controllers.consolidation.seating import WaitingPods, Work
from green_scheduler.core.controllers.consolidation.waking import HeadStart, Waker
from green_scheduler.core.framework.plugin import Controller
from green_scheduler.core.framework.savings import Savings
from green_scheduler.core.model.consolidation import Going, Kept, NodeVerdict, PoolReviewed, PoolsConfigured
from green_scheduler.core.model.events import Configured
from green_scheduler.core.model.node import Node
from green_scheduler.core.model.owner import Owner
from green_scheduler.core.model.pod import NOWHERE, Pod
from green_scheduler.core.model.reasons import Common

# A job does about 3 ms of work in a turn, and then leaves the scheduler to bind pods for 10 ms. One node's
# proof is not split, so a turn can take longer than that pause. The pause therefore counts from the turn's
# end, which is the time of the next step. Otherwise turns would run back to back, and a pod would wait for
# one each time that it passes through the event loop on its way to a Binding.
_WORK_PER_TURN, _PAUSE_SECONDS = 200, 0.01
# A job rests this many times as long as it ran, so that in a cluster of any size it takes little of a CPU.
_REST_FACTOR = 4
_DELAY_SECONDS = 1.0
_MAX_PLAN_DELAY_SECONDS = 60.0


class _Job:
    """Work that is done again a little after each change, a few milliseconds at a time."""

    def __init__(self, work: Callable[[float], Work], delay: float = _DELAY_SECONDS) -> None:
        self.delay = delay
        self._work = work
        self._running: Work | None = None
        self._is_stale = False  # Events carry no time, so the next step works out when that makes it due.
        self._due = math.inf
        self._began = self._not_before = -math.inf

    def note_change(self) -> None:
        self._is_stale = True

    def run_by(self, time: float) -> None:
        self._due = min(self._due, time)

    def restart(self) -> None:
        self._running, self._due, self._not_before = None, -math.inf, -math.inf

    def next_wakeup(self, now: float) -> float:
        if self._running:
            return self._not_before
        if self._is_stale and self._due > now + self.delay:
            return -math.inf  # A step must bring the due time forward.
        return max(self._due, self._not_before)

    def step(self, now: float) -> None:
        if self._running is None:
            if self._is_stale:
                self._is_stale, self._due = False, min(self._due, now + self.delay)
            if now < max(self._due, self._not_before):
                return
            self._running, self._began, self._due = self._work(now), now, math.inf
        elif self._not_before == -math.inf:  # A turn has just ended.
            self._not_before = now + _PAUSE_SECONDS
            return
        elif now < self._not_before:
            return
        running, was_stale, done = self._running, self._is_stale, 0
        # These two stand if the work raises, so that it begins again after the delay.
        self._running, self._is_stale = None, True
        for units in running:
            if (done := done + units) >= _WORK_PER_TURN:
                self._running, self._not_before = running, -math.inf
                break
        else:
            self._not_before = now + _REST_FACTOR * (now - self._began)
        self._is_stale = was_stale


class ConsolidationController(Controller):
    """Without a ConsolidationPolicy it follows no pod, and only opens the nodes that it finds closed."""

    name = "consolidation"

    def setup(self) -> None:
        get = self.framework.get
        self.demand, self._machines, self._movable = get(Demand), get(Machines), get(Movable)
        self._waiting, self._waker, self._head_start = get(WaitingPods), get(Waker), get(HeadStart)
        self._drains, self._migration = get(Drains), get(Migration)
        self._costs, self._use, self._savings = get(NodeCosts), get(MeasuredUse), get(Savings)
        self.framework.on(PoolsConfigured, self._pools_configured)
        self.framework.on(Configured, lambda _: self._reconsider())
        self.framework.watch(PodDisruptionBudget, lambda *_: self._planning.note_change())
        self._is_configured = self._has_pools = self._was_main = False
        self._waking, self._planning, self._reporting = _Job(self._wake), _Job(self._plan), _Job(self._report)
        self._jobs = (self._waking, self._planning, self._reporting)
        self._verdicts: dict[str, dict[str, NodeVerdict]] = {}  # by pool and node, from the last plans
        self._joined: set[str] = set()
        self._changes_seen = self._table_size = 0

    # What happens.

    def _pools_configured(self, event: PoolsConfigured) -> None:
        had_pools, self._has_pools, self._is_configured = self._has_pools, bool(event.policies), True
        if self._has_pools != had_pools:
            self._movable.clear()
            self._waiting.pods.clear()
            for pod in self.cache.pods.values() if self._has_pools else ():
                self._follow(pod)
        pools = self.cache.pools.by_name
        self._verdicts = {name: verdicts for name, verdicts in self._verdicts.items() if name in pools}
        shortest = min((pool.after for pool in pools.values()), default=0)
        self._planning.delay = min(max(shortest / 10, _DELAY_SECONDS), _MAX_PLAN_DELAY_SECONDS)
        self._reconsider()

    def _reconsider(self) -> None:
        if self._is_configured:
            observed = {name for name, pool in self.cache.pools.by_name.items() if self._is_observed(pool)}
            accounts = self._savings.accounts
            accounts.nodes = {name: node for name, node in accounts.nodes.items() if node.pool in observed}
        self._machines.tend_all()
        self._drains.due = -math.inf
        for job in self._jobs:
            job.restart()

    def _follow(self, pod: Pod, is_new: bool = False) -> None:
        self._movable.seen(pod, is_new)
        if pod.bound:
            self._waiting.pods.pop(pod, None)
        else:
            self._waiting.pods[pod] = None

    def _note_change(self, row: int = NOWHERE) -> None:
        self._waking.note_change()
        self._planning.note_change()
        if row != NOWHERE and self.cache.pools.closed[row]:
            self._machines.tend_soon(self.cluster.names[row])

    def pod_changed(self, pod: Pod, before: Pod | None) -> None:
        if self._has_pools:
            if before and before.owner != pod.owner:
                self._movable.gone(pod, before.owner)
            self._follow(pod, is_new=before is None)
            self._note_change(pod.row)

    def pod_status_changed(self, pod: Pod) -> None:
        if self._has_pools:
            self._movable.seen(pod)
            self._note_change()

    def pod_held(self, pod: Pod) -> None:
        """Wakes a node for the pod now. The write of its status may come late, or be refused."""
        if self._has_pools:
            self._note_change()

    def pod_planned(self, pod: Pod) -> None:
        if self._has_pools:
            self._note_change()

    def expected_pods_changed(self) -> None:
        if self._has_pools:
            self._note_change()

    def pod_gone(self, pod: Pod) -> None:
        self._use.forget(pod)
        if self._has_pools:
            self._movable.gone(pod, pod.owner)
            self._waiting.pods.pop(pod, None)
            self._note_change(pod.row)

    def node_changing(self, name: str, created: float | None, node: Node | None) -> None:
        if not (self._has_pools and node and self.framework.has_stepped):
            return
        if (row := self.cluster.present_row(name)) is None:
            self._joined.add(name)
        elif self.cache.pools.closed[row] and not (node.record and node.record.is_closed):
            self._head_start.node_opening(row)

    def node_changed(self, row: int, node: Node | None) -> None:
        self._note_change()

    def workload_seen(
        self, kind: str, key: str, workload: Workload | None, before: Owner | None, after: Owner | None
    ) -> None:
        if before != after:
            self._planning.note_change()

    # Turns.

    def next_wakeup(self) -> float:
        return min(self._head_start.next_wakeup(), self._next_turn())

    def _next_turn(self) -> float:
        if not (self._is_configured and self.cache.installations.is_main):
            return math.inf
        if not self._was_main or self._machines.changes != self._changes_seen:
            return -math.inf
        time, now = min(self._machines.next_wakeup(), self._migration.due), self.framework.now
        if not self._has_pools:
            return time
        return min(time, self._drains.due, *(job.next_wakeup(now) for job in self._jobs))

    def step(self, now: float) -> None:
        self._head_start.step(now)
        was_main, self._was_main = self._was_main, self._is_configured and self.cache.installations.is_main
        if not self._was_main:
            return
        if not was_main or self._table_size != self.cluster.table.size:
            self._table_size = self.cluster.table.size
            self._reconsider()
        self._machines.step(now)
        if now >= self._migration.due and self._migration.step(now):
            self._planning.note_change()
        if self._machines.changes != self._changes_seen:
            self._changes_seen = self._machines.changes
            self._drains.due = min(self._drains.due, now + _PAUSE_SECONDS)
            for job in self._jobs:
                job.note_change()
        if not self._has_pools:
            return
        if now >= self._drains.due:
            self._drains.due = math.inf
            if not self.cache.policies.is_rescue:
                self._drains.step(now)
        for job in self._jobs:
            job.step(now)

    def _wake(self, now: float) -> Work:
        self.demand.note(now)
        self._waking.run_by((now // SLOT_SECONDS + 1) * SLOT_SECONDS)
        for row in map(self.cluster.present_row, self._joined):
            if row is not None and (pool := self.cache.pools.pool_of(row)):
                self._movable.note_growth(pool)
        self._joined.clear()
        yield from self._waker.run(now)
        self._waking.run_by(self._waker.stale_at)

    def _plan(self, now: float) -> Work:
        pools, self._migration.stale_at = self.cache.pools, math.inf
        for pool in pools.by_name.values() if not self.cache.policies.is_rescue else ():
            is_acting = pools.hands_off(pool) is None
            plan = Plan(self.framework, pool, now, is_supposing=not is_acting)
            yield from plan.run()
            self._verdicts[pool.name] = plan.verdicts
            self._reporting.run_by(now)
            if is_acting:
                yield from self._mark(pool, plan)
                yield from self._migration.run(pool)
            elif self._is_observed(pool):
                self._suppose(pool, plan)
            self._planning.run_by(min(plan.stale_at, self._migration.stale_at))

    def _is_observed(self, pool: Pool) -> bool:
        return (why := self.cache.pools.hands_off(pool)) is not None and why.code is Common.OBSERVING

    def _suppose(self, pool: Pool, plan: Plan) -> None:
        """Notes the nodes that Enforce would take away, once they have been unneeded for long enough."""
        unneeded = self._savings.accounts.nodes
        going = {name for name, verdict in plan.verdicts.items() if verdict.can_go} | plan.winding_down
        # Which of several like nodes would go changes from plan to plan, where Enforce keeps to its choice.
        # So a node that takes another's place takes over its time too.
        kept = [name for name, node in unneeded.items() if node.pool == pool.name and name not in going]
        times = sorted((unneeded.pop(name).until for name in kept), reverse=True)
        for name in sorted(going):
            if (row := self.cluster.present_row(name)) is not None:
                before = unneeded.get(name)
                until = before.until if before else times.pop() if times else plan.now + pool.after
                watts, _ = self._costs.saving(row, pool, plan.now)
                unneeded[name] = UnneededNode(pool.name, until, watts, pool.has_power)

    def _mark(self, pool: Pool, plan: Plan) -> Work:
        machines = self._machines
        marked = sum(record.state == "Unneeded" for record in machines.records.values())
        self._drains.hold_back(pool, plan.winding_down)
        for name, verdict in plan.verdicts.items():
            record, is_unneeded = machines.record(name), verdict.can_go or name in plan.winding_down
            if record and record.state == "Unneeded" and not is_unneeded:
                machines.bring_back(name, verdict.why)
            elif not record and is_unneeded and marked < MAX_MARKED and self._is_in(name, pool):
                machines.advance(name, "Unneeded", pool, verdict.why)
                marked += 1
                yield 1

    def _is_in(self, name: str, pool: Pool) -> bool:
        row = self.cluster.present_row(name)
        return row is not None and bool(self.cache.pools.members(pool)[row])

    def _report(self, now: float) -> Work:
        for name, pool in self.cache.pools.by_name.items():
            if name in self._verdicts:
                verdicts: list[NodeVerdict] = []
                yield from self._verdicts_now(pool, self._verdicts[name], verdicts)
                self.framework.decide(self._review(pool, verdicts))

    # Queries.

    def preview(self, now: float) -> tuple[PoolReviewed, ...]:
        reviews = []
        self.demand.note(now)  # The daily rise counts from the present demand.
        for pool in self.cache.pools.by_name.values():
            plan = Plan(self.framework, pool, now, is_supposing=self.cache.pools.hands_off(pool) is not None)
            verdicts: list[NodeVerdict] = []
            deque(plan.run(), maxlen=0)
            deque(self._verdicts_now(pool, plan.verdicts, verdicts), maxlen=0)
            reviews.append(self._review(pool, verdicts))
        return tuple(reviews)

    def unfinished(self) -> list[str]:
        return self._machines.wanted()

    def _review(self, pool: Pool, verdicts: list[NodeVerdict]) -> PoolReviewed:
        pools = self.cache.pools
        taken = int(np.count_nonzero(self.cluster.matching(pool.selector) & ~pools.members(pool)))
        return PoolReviewed(pool.policy, pools.hands_off(pool), tuple(verdicts), taken)

    def _verdicts_now(self, pool: Pool, planned: dict[str, NodeVerdict], verdicts: list[NodeVerdict]) -> Work:
        """Adds a verdict for each node, in order of name: the plan's, unless the node has moved on since."""
        machines, names = self._machines, self.cluster.names
        members = (names[row] for row in self.cache.pools.members(pool).nonzero()[0].tolist())
        held = (name for name, record in machines.records.items() if record.policy == pool.name)
        for name in sorted({*members, *held}):
            if (row := self.cluster.present_row(name)) is None:
                continue
            record = machines.records.get(name)
            verdict = planned.get(name) or NodeVerdict(name, None, False, Kept.UNEXAMINED())
            if record and record.is_closed:
                is_going = record.state != "Waking"
                usual = Going.LEFT_TO_AUTOSCALER() if record.state == "Empty" else Going.UNNEEDED()
                watts, grams = self._costs.saving(row, pool, self.framework.now)
                why = machines.why(name) or (usual if is_going else Kept.BOOTING())
                moves = len(machines.pods_of_workloads(row))
                verdict = NodeVerdict(
                    name, record, is_going, why, moves, watts * is_going, grams if is_going else None
                )
            why = machines.trouble(name) or self._drains.waits.get(name) or verdict.why
            verdicts.append(verdict._replace(record=record, why=why))
            yield 1 if record or len(verdicts) % 4 == 0 else 0
