"""When pods will have ended at the latest, for backfill.

A short run lets a pod pass the head of the queue, so a tenant's word for it is not enough. Only earlier runs
and activeDeadlineSeconds count.
"""

import math

from green_api.times import moment
from green_scheduler.core.cache.occupancy import Occupancy
from green_scheduler.core.cache.run_times import family_of
from green_scheduler.core.framework.framework import Framework
from green_scheduler.core.framework.plugin import Plugin
from green_scheduler.core.model.arrays import Mask
from green_scheduler.core.model.events import Configured
from green_scheduler.core.model.owner import is_batch
from green_scheduler.core.model.pod import Pod
from green_scheduler.core.model.settings import RUNTIME_SECONDS

_ROUNDING_SECONDS = 1e-3


class RunLimits(Plugin):
    """Knows when the placed pods will have ended. Under Arrival nobody asks, so it keeps nothing."""

    def __init__(self, framework: Framework) -> None:
        super().__init__(framework)
        framework.on(Configured, self._configured)
        self.departures = 0  # a change of this count outdates what `room_at` has said
        self.occupancy = Occupancy(self.cluster, self.cache.capacity)
        self._is_followed = False
        self._newly_placed: dict[Pod, None] = {}
        self._placed_at: dict[Pod, float] = {}
        self._left: set[Pod] = set()  # at `_left_at`; a trial or an update puts them straight back
        self._left_at = -math.inf

    def _configured(self, _: Configured) -> None:
        if (is_followed := self.cache.policies.order != "Arrival") == self._is_followed:
            return
        self._is_followed = is_followed
        self.occupancy = Occupancy(self.cluster, self.cache.capacity)
        self._newly_placed, self._placed_at, self._left = {}, {}, set()
        for pods in self.cluster.pods if is_followed else ():
            for pod in pods.values():
                self.count(pod, 1)

    def count(self, pod: Pod, change: int) -> None:
        if not self._is_followed:
            return
        if self._left_at != self.framework.now:
            self._left_at = self.framework.now
            while self._left:
                self._placed_at.pop(self._left.pop(), None)
        if change > 0:
            self._left.discard(pod)
            self._placed_at.setdefault(pod, self.framework.now)
            self._newly_placed[pod] = None
            return
        self._left.add(pod)
        if pod in self._newly_placed:
            del self._newly_placed[pod]
        else:
            self.departures += 1
            self.occupancy.forget(pod)

    def latest_end(self, pod: Pod, start: float) -> float:
        """When a pod that starts at that time will have ended. Infinity if nothing limits it."""
        chain = self.cache.owners.chain(pod, self.framework.now, fetch_missing=False)
        ends = [owner.killed_at for each, owner in chain.owners if is_batch(each, "Job") and owner.killed_at]
        if pod.time_limit:
            ends.append(start + pod.time_limit)
        if pod.shape.runs_to_completion and (
            runs := self.cache.run_times.usual_and_longest(family_of(pod, chain))
        ):
            ends.append(start + runs[1])
        return min(ends, default=math.inf)

    def likely_seconds(self, pod: Pod) -> float:
        start = max(self.framework.now, pod.created)
        end = self.latest_end(pod, start)
        return end - start if end < math.inf else RUNTIME_SECONDS

    def room_at(self, pod: Pod, count: int, nodes: Mask) -> float | None:
        """Like `Occupancy.room_for`, if every placed pod runs for as long as it may."""
        for placed in self._newly_placed:
            if self._placed_at[placed] == -math.inf:  # it was there before the first step
                self._placed_at[placed] = self.framework.now
            start = moment(placed.started) or self._placed_at[placed]
            if (end := self.latest_end(placed, start)) < math.inf or placed.shape.runs_to_completion:
                self.occupancy.expect(placed, end, planned=False)
        self._newly_placed.clear()
        return self.occupancy.room_for(pod, count, self._padded(nodes), self.framework.now)

    def fits_by(self, pod: Pod, nodes: Mask, time: float) -> Mask:
        """The nodes that will have room for the pod by a time that `room_at` has just returned."""
        return (
            self.occupancy.room_at(pod, self._padded(nodes), self.framework.now) <= time + _ROUNDING_SECONDS
        )

    def _padded(self, nodes: Mask) -> Mask:
        """The table may have grown since the mask was made."""
        padded = self.cluster.table.mask()
        padded[: len(nodes)] = nodes
        return padded
