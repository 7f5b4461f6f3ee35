"""Closes each node that has been unneeded for long enough, and moves its pods one at a time.

A drain keeps no list of pods. At each turn it looks at what is still on the node, so a new process can take
it up, and a pod that slipped in before the node closed is treated like the others.
"""

import math
from collections import Counter
from dataclasses import dataclass

from green_api.stored.nodes import NodeRecord
from green_scheduler.core.cache.pools import Pool
from green_scheduler.core.controllers.consolidation.machines import Machines
from green_scheduler.core.controllers.consolidation.movable import (
    Movable,
    Move,
    Obstacle,
    patience,
    rest_seconds,
)
from green_scheduler.core.controllers.consolidation.plan import Plan
from green_scheduler.core.controllers.consolidation.seating import hardest_first
from green_scheduler.core.framework.plugin import Plugin
from green_scheduler.core.model.consolidation import Going, Kept, Trouble
from green_scheduler.core.model.pod import Pod
from green_scheduler.core.model.reasons import Reason

_TURN_SECONDS = 0.5
# Another scheduler may have chosen the node just before it closed. Its Binding has this long to show.
_SETTLE_SECONDS = 3.0
_MAX_REFUSALS, _SECONDS_AFTER_REFUSAL = 3, 5.0
# A proof costs about as much as scheduling each of its pods. One turn starts no more after this many.
_PODS_PER_TURN = 20


@dataclass(slots=True)
class _Drain:
    pool: Pool
    progress_at: float
    move: Move | None = None
    refusals: int = 0
    not_before: float = -math.inf


class Drains(Plugin):
    def setup(self) -> None:
        self.due = math.inf
        self.waits: dict[str, Reason] = {}  # by node: the brief obstacle that its drain waits for
        self._machines, self._movable = self.framework.get(Machines), self.framework.get(Movable)
        self._drains: dict[str, _Drain] = {}
        self._blocked_since: dict[str, float] = {}  # for the nodes that are due, and not closed yet
        self._held_back: dict[str, set[str]] = {}  # by pool
        self._proved = 0

    def hold_back(self, pool: Pool, nodes: set[str]) -> None:
        """These nodes stay marked, and are not drained until a plan finds that their Jobs have ended."""
        if self._held_back.pop(pool.name, set()) - nodes:
            self.due = -math.inf
        if nodes:
            self._held_back[pool.name] = nodes

    def step(self, now: float) -> None:
        self.due, self._proved, waits, self.waits = math.inf, 0, self.waits, {}
        closed, due = self._nodes(now)
        for name in self._drains.keys() - closed.keys():
            if (drain := self._drains.pop(name)).move:
                self._movable.end_move(drain.move, now + rest_seconds(drain.pool))
        for name, (record, pool) in closed.items():
            self._go_on(name, record, pool, self._drains.setdefault(name, _Drain(pool, now)), now)
        self._blocked_since = {name: since for name, since in self._blocked_since.items() if name in due}
        self._start(due, now)
        if closed or due:
            self.due = min(self.due, now + _TURN_SECONDS)
        self._machines.changes += self.waits != waits

    def _nodes(self, now: float) -> tuple[dict[str, tuple[NodeRecord, Pool]], dict[str, Pool]]:
        """The nodes that are being drained, and those that are due for it."""
        pools, closed, due = self.cache.pools, {}, {}
        for name, record in self._machines.records.items():
            if record.state not in ("Unneeded", "Draining", "Empty") or not self._machines.is_settled(name):
                continue
            pool = pools.pool_of(self.cluster.row_of[name])
            if pool is None or pools.hands_off(pool) or name in self._held_back.get(pool.name, ()):
                continue
            if record.state == "Draining" or (record.state == "Empty" and pool.has_power):
                closed[name] = record, pool
            elif record.state == "Unneeded" and now >= record.since + pool.after:
                due[name] = pool
            elif record.state == "Unneeded":
                self.due = min(self.due, record.since + pool.after)
        return closed, due

    def _start(self, due: dict[str, Pool], now: float) -> None:
        """An empty node needs no drain, and so does not count towards maxConcurrent."""
        machines, row_of = self._machines, self.cluster.row_of
        draining = Counter[str]()
        for name in machines.records:
            if (record := machines.record(name)) and record.state == "Draining":
                is_moving = name in self._drains and self._drains[name].move is not None
                draining[record.policy] += is_moving or bool(machines.pods_of_workloads(row_of[name]))
        plans: dict[Pool, Plan] = {}
        for name in sorted(due, key=lambda name: machines.records[name].since):
            pool, pods = due[name], machines.pods_of_workloads(row := row_of[name])
            if self._proved >= _PODS_PER_TURN or (
                pods and draining[pool.name] >= pool.policy.spec.max_concurrent
            ):
                self._blocked_since.pop(name, None)
            elif self._may_start(name, pool, pods, now):
                self._proved += len(pods) + 1
                plan = plans.get(pool) or plans.setdefault(pool, Plan(self.framework, pool, now))
                if why := plan.why_stay(row, is_closed=False):
                    machines.bring_back(name, why)
                else:
                    machines.advance(
                        name, "Draining", pool, Going.FITS_ELSEWHERE() if pods else Going.EMPTY()
                    )
                    draining[pool.name] += bool(pods)

    def _may_start(self, name: str, pool: Pool, pods: list[Pod], now: float) -> bool:
        if found := self._obstacle(pods, now):
            why, is_brief = found
            if not is_brief:
                self._machines.bring_back(name, why)
            elif now >= self._blocked_since.setdefault(name, now) + patience(pool):
                self._machines.set_back(name, why)
            self.waits[name] = why
            return False
        self._blocked_since.pop(name, None)
        return not pool.has_power or self._machines.answers(name, pool)

    def _obstacle(self, pods: list[Pod], now: float) -> tuple[Reason, bool] | None:
        """Why these pods cannot all be moved now, and whether that is likely to pass."""
        self._proved += len(pods) // 10
        found: list[tuple[Pod, Obstacle]] = [
            (pod, each) for pod in pods if (each := self._movable.obstacle(pod, now))
        ]
        if not found:
            return None
        pod, obstacle = min(found, key=lambda each: each[1].is_brief)
        return Kept.POD(pod.key, obstacle.why), obstacle.is_brief

    def _go_on(self, name: str, record: NodeRecord, pool: Pool, drain: _Drain, now: float) -> None:
        if drain.move and not self._has_moved(name, pool, drain, drain.move, now):
            return
        pods = self._machines.pods_of_workloads(row := self.cluster.row_of[name])
        if not pods:
            self._finish(name, record, pool, now)
            return
        if now < drain.not_before or self._proved >= _PODS_PER_TURN:
            return
        # Pods that are on their way out hold up nothing, until they are the last.
        staying = [pod for pod in pods if not pod.terminating]
        if found := self._obstacle(staying or pods, now):
            why, is_brief = found
            self.waits[name] = why
            if not is_brief or now >= drain.progress_at + patience(pool):
                self._machines.set_back(name, Trouble.DRAIN_STALLED(why))
        elif not self._movable.may_start_move:
            drain.progress_at = now  # The move that is in the way has a limit of its own.
        elif why_stay := Plan(self.framework, pool, now).why_stay(row, is_closed=True):
            self._machines.set_back(name, why_stay)
        else:
            self._proved += len(staying)
            drain.move = self._movable.start_move(hardest_first(staying)[0], Going.UNNEEDED())
            drain.progress_at = now
            self._movable.note_drain(pool)

    def _has_moved(self, name: str, pool: Pool, drain: _Drain, move: Move, now: float) -> bool:
        movable, key = self._movable, move.pod.key
        if movable.is_done(move):
            movable.end_move(move, now + rest_seconds(pool))
            drain.move, drain.progress_at, drain.refusals = None, now, 0
            return True
        is_refused = bool(move.refusal) and not movable.has_left(move)
        drain.refusals += is_refused
        if drain.refusals >= _MAX_REFUSALS or now >= drain.progress_at + patience(pool):
            why = Trouble.NO_REPLACEMENT(key)
            if not movable.has_left(move):
                why = Trouble.EVICTION(key, move.refusal or "there was no answer")
            movable.end_move(move, self._machines.set_back(name, why), has_failed=True)
            drain.move = None
        elif is_refused:
            movable.end_move(move)
            drain.move, drain.not_before = None, now + _SECONDS_AFTER_REFUSAL
        return False

    def _finish(self, name: str, record: NodeRecord, pool: Pool, now: float) -> None:
        if now < record.since + _SETTLE_SECONDS:
            return
        if daemon := self._movable.keeping_daemon(self.cluster.row_of[name], now):
            self._machines.bring_back(name, Kept.POD(daemon[0].key, daemon[1].why))
        elif not pool.has_power:
            self._machines.advance(name, "Empty", pool, Going.LEFT_TO_AUTOSCALER())
        elif self._machines.answers(name, pool):
            self._machines.advance(name, "PoweringOff", pool, Going.UNNEEDED())
