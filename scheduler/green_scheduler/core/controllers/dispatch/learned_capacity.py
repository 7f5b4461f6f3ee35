"""Learns how much a worker cluster holds, if its GridZone states no capacity.

With no bound, every plan chooses the cleanest cluster's best hour. Most then find it full, and go to dirtier
clusters at an hour that was never chosen for those.

A cluster that runs 10 GPUs of ours, and lets its turn pass on a Workload of 4, holds fewer than 14. So 13
becomes its bound. That errs on the high side on purpose: plans still try the room that may be there, and each
further refusal lowers the bound. It rises again if the cluster is seen to run more.

The manager cannot see why a cluster refuses. The tenant may have used up its own quota there, or have no
LocalQueue at all. So a bound holds only for the namespace whose Workload was refused.

The cause may also have been the worker's own work, which passes, so a bound lapses after a day. Nothing is
stored: a new leader learns the same from the next refusal.
"""

import math
from collections import Counter, defaultdict
from collections.abc import Callable
from typing import NamedTuple

from green_api.gpus import is_gpu
from green_scheduler.core.model.requests import CPU, Amounts
from green_scheduler.core.model.series import DAY


class _Bound(NamedTuple):
    amounts: Amounts
    lapses: float


class LearnedCapacity:
    def __init__(self, on_change: Callable[[], None]) -> None:
        self._on_change = on_change
        self._running: dict[str, Counter[str]] = defaultdict(Counter)  # by cluster, for all namespaces
        self._bounds: dict[tuple[str, str], _Bound] = {}  # by cluster and namespace; the next to lapse first

    def of(self, cluster: str, namespace: str) -> Amounts | None:
        return bound.amounts if (bound := self._bounds.get((cluster, namespace))) else None

    def started(self, cluster: str, demand: Amounts) -> None:
        (running := self._running[cluster]).update(demand)
        raised = {
            key: _Bound({name: max(most, running[name]) for name, most in amounts.items()}, lapses)
            for key, (amounts, lapses) in self._bounds.items()
            if key[0] == cluster and any(running[name] > most for name, most in amounts.items())
        }
        if raised:
            self._bounds |= raised
            self._on_change()

    def ended(self, cluster: str, demand: Amounts) -> None:
        if left := self._running.pop(cluster, Counter()) - Counter(demand):
            self._running[cluster] = left

    def refused(self, cluster: str, namespace: str, demand: Amounts, now: float) -> None:
        """The scarce resource is taken to be the Workload's GPUs, or else its CPUs.

        If none of ours use that resource there, the cluster is slow, or busy with other work, and that says
        nothing of its size.
        """
        scarce, known = next(filter(is_gpu, demand), CPU), self.of(cluster, namespace) or {}
        running = self._running.get(cluster, Counter())[scarce]
        if (
            running
            and demand.get(scarce)
            and (most := running + demand[scarce] - 1) < known.get(scarce, math.inf)
        ):
            self._bounds.pop((cluster, namespace), None)
            self._bounds[cluster, namespace] = _Bound({**known, scarce: most}, now + DAY)
            self._on_change()

    def next_lapse(self) -> float:
        return next((bound.lapses for bound in self._bounds.values()), math.inf)

    def forget_lapsed(self, now: float) -> None:
        if self.next_lapse() <= now:
            self._bounds = {key: bound for key, bound in self._bounds.items() if now < bound.lapses}
            self._on_change()
