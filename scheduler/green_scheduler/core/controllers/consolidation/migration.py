"""Moves a running Job's pod to a greener node, if the rest of its run clearly repays the restart.

It is HEATS' migration, with a cost for moving. Only our own pods are moved, since only for those do we know
where the replacement will go.
"""

import math

from green_scheduler.core.cache.pools import Pool
from green_scheduler.core.controllers.consolidation.demand import SLOT_SECONDS
from green_scheduler.core.controllers.consolidation.movable import (
    RESTART_MARGIN,
    RESTART_SECONDS,
    Movable,
    Move,
    patience,
    rest_seconds,
)
from green_scheduler.core.controllers.consolidation.seating import FILTER_WORK, Work
from green_scheduler.core.energy.cost import cost
from green_scheduler.core.framework.plugin import Plugin
from green_scheduler.core.model.consolidation import Going
from green_scheduler.core.model.pod import NOWHERE, Pod
from green_scheduler.core.scheduling.placer import Placer

# Below these a saving is within the error of the forecast and the power curves, or not worth any risk.
_MIN_SHARE, _MIN_GRAMS = 0.1, 1.0
_TURN_SECONDS = 1.0


class Migration(Plugin):
    """One pod moves at a time, so that each choice sees the room that the last one took."""

    def setup(self) -> None:
        self.due = math.inf
        self.stale_at = math.inf  # when the grid may have changed enough to look again
        self._movable, self._placer = self.framework.get(Movable), self.framework.get(Placer)
        self._moving: tuple[Move, Pool, float] | None = None  # with the time at which it has failed

    def run(self, pool: Pool) -> Work:
        for row in (self.cache.pools.members(pool) & self.cache.pools.running()).nonzero()[0].tolist():
            pods = list(self.cluster.pods[row].values())
            yield 1 + len(pods) // 30
            for pod in filter(self._has_checkpoints, pods):
                now = self.framework.now
                self.stale_at = min(self.stale_at, now + SLOT_SECONDS)
                if self._moving or not self._movable.may_start_move:
                    return
                if pod.row != NOWHERE and not self._movable.obstacle(pod, now):
                    self._move_if_worth_it(pod, pool, now)
                yield 3 * FILTER_WORK

    def _has_checkpoints(self, pod: Pod) -> bool:
        if not (pod.ours and pod.shape.runs_to_completion and pod.owner):
            return False
        owner = self.cache.owners.from_watch(pod.namespace, pod.owner)
        return bool(owner and owner.job and owner.job.has_checkpoints)

    def _move_if_worth_it(self, pod: Pod, pool: Pool, now: float) -> None:
        settings, here = self.cache.settings_of(pod, now), pod.row
        if not (left := self._movable.seconds_left(pod, now)):
            return
        ranking = self._placer.suppose(pod, settings, pod, now)
        if ranking is None or (there := ranking.row) == here:
            return
        outlook, draw = self.energy.zones.outlook(now, left), self.energy.curves.draw(settings.workload_type)
        # A guess must not move a pod, so two nodes differ only in a figure that is known for both.
        if outlook.known[here] != outlook.known[there]:
            return
        cpus = pod.shape.nominal_cpu / 1000
        idle = draw.idle.item(there) * self.energy.kept_alive().item(there)
        per_cpu = draw.per_cpu.item(there if draw.known[here] and draw.known[there] else here)
        staying = cost(cpus * draw.per_cpu.item(here), outlook.costs.item(here)) / 3600
        moved = cost(cpus * per_cpu + idle, outlook.costs.item(there)) / 3600
        gain, restart = (staying - moved) * left, moved * RESTART_SECONDS
        is_clear = gain > RESTART_MARGIN * restart and gain > _MIN_SHARE * staying * left
        if is_clear and (gain - restart >= _MIN_GRAMS or not outlook.known[here]):
            name = self.cluster.names[there]
            why = (
                Going.GREENER_NODE(gain - restart, name)
                if outlook.known[here]
                else Going.EFFICIENT_NODE(name)
            )
            self._moving = self._movable.start_move(pod, why), pool, now + patience(pool)
            self.due = now + _TURN_SECONDS

    def step(self, now: float) -> bool:
        """Follows the move that is under way, and returns whether it has ended."""
        self.due = math.inf
        if self._moving is None:
            return False
        move, pool, limit = self._moving
        is_done, is_refused = self._movable.is_done(move), move.refusal and not self._movable.has_left(move)
        if not (is_done or is_refused or now >= limit):
            self.due = now + _TURN_SECONDS
            return False
        self._movable.end_move(move, now + max(rest_seconds(pool), 3600), has_failed=not is_done)
        self._moving = None
        return True
