"""How long pods run, by what a tenant cannot merely claim: earlier runs, and activeDeadlineSeconds."""

import math

from green_api.times import moment
from green_scheduler.core.cache.cluster import Index
from green_scheduler.core.cache.occupancy import Occupancy
from green_scheduler.core.cache.owners import Owners
from green_scheduler.core.cache.run_times import RunTimes, family_of
from green_scheduler.core.model.arrays import Mask
from green_scheduler.core.model.owner import is_batch
from green_scheduler.core.model.pod import Pod
from green_scheduler.core.model.settings import RUNTIME_SECONDS
from green_scheduler.core.plugins.node_resources import Resources

_ROUNDING_SECONDS = 1e-3


class RunLimits(Index):
    """It keeps the ends of the placed pods only while it is followed."""

    def __init__(self, resources: Resources, owners: Owners, run_times: RunTimes) -> None:
        super().__init__(resources.cluster)
        self.now = -math.inf
        self.departures = 0
        self._resources = resources
        self._owners = owners
        self._run_times = run_times
        self.occupancy = Occupancy(self.cluster, resources)
        self._is_followed = False
        self._unnoted: dict[Pod, None] = {}
        self._placed_at: dict[Pod, float] = {}
        self._left: set[Pod] = set()  # at `_left_at`; a trial or an update puts them straight back
        self._left_at = -math.inf

    def follow(self, is_followed: bool) -> None:
        self._is_followed = is_followed
        self.occupancy = Occupancy(self.cluster, self._resources)
        self._unnoted, self._placed_at, self._left = {}, {}, set()
        for pods in self.cluster.pods if is_followed else ():
            for pod in pods.values():
                self.count(pod, 1)

    def count(self, pod: Pod, change: int) -> None:
        if not self._is_followed:
            return
        if self._left_at != self.now:
            self._left_at = self.now
            while self._left:
                self._placed_at.pop(self._left.pop(), None)
        if change > 0:
            self._left.discard(pod)
            self._placed_at.setdefault(pod, self.now)
            self._unnoted[pod] = None
            return
        self._left.add(pod)
        if pod in self._unnoted:
            del self._unnoted[pod]
        else:
            self.departures += 1
            self.occupancy.forget(pod)

    def latest_end(self, pod: Pod, start: float) -> float:
        """Infinity if nothing says."""
        chain = self._owners.chain(pod, self.now, fetch_missing=False)
        ends = [owner.killed_at for each, owner in chain.owners if is_batch(each, "Job") and owner.killed_at]
        if pod.time_limit:
            ends.append(start + pod.time_limit)
        if pod.shape.runs_to_completion and (
            runs := self._run_times.usual_and_longest(family_of(pod, chain))
        ):
            ends.append(start + runs[1])
        return min(ends, default=math.inf)

    def likely_seconds(self, pod: Pod) -> float:
        start = max(self.now, pod.created)
        end = self.latest_end(pod, start)
        return end - start if end < math.inf else RUNTIME_SECONDS

    def room_at(self, pod: Pod, count: int, nodes: Mask) -> float | None:
        """As `Occupancy.room_for`, by the latest ends."""
        for placed in self._unnoted:
            if self._placed_at[placed] == -math.inf:  # it was there before the first step
                self._placed_at[placed] = self.now
            start = moment(placed.started) or self._placed_at[placed]
            if (end := self.latest_end(placed, start)) < math.inf or placed.shape.runs_to_completion:
                self.occupancy.expect(placed, end, planned=False)
        self._unnoted.clear()
        return self.occupancy.room_for(pod, count, self._padded(nodes), self.now)

    def fits_by(self, pod: Pod, nodes: Mask, time: float) -> Mask:
        """Those of the nodes that will have room for it by a time that `room_at` has just given."""
        return self.occupancy.room_at(pod, self._padded(nodes), self.now) <= time + _ROUNDING_SECONDS

    def _padded(self, nodes: Mask) -> Mask:
        """The table may have grown since the mask was made."""
        padded = self.cluster.table.mask()
        padded[: len(nodes)] = nodes
        return padded
