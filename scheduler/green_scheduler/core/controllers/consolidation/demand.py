"""What a pool's pods ask for, now and on earlier days; what they really use; and what its nodes offer."""

import math
from collections.abc import Iterable

import numpy as np

from green_api.gpus import gpus_in
from green_api.stored import demand as stored
from green_scheduler.core.cache.capacity import GPUS, wants
from green_scheduler.core.cache.columns import Column
from green_scheduler.core.cache.pools import Pool
from green_scheduler.core.framework.plugin import Plugin
from green_scheduler.core.model.consolidation import DemandRestored, Kept
from green_scheduler.core.model.events import ContainersMeasured, UsageKnown
from green_scheduler.core.model.node import Floats, Mask, Node
from green_scheduler.core.model.pod import NOWHERE, Pod
from green_scheduler.core.model.power import plausible_cpus
from green_scheduler.core.model.reasons import Reason
from green_scheduler.core.model.requests import CPU, MEMORY, PODS

# Demand and supply are vectors of these. A container with no request counts with a small one, as in scoring.
RESOURCES = (CPU, MEMORY, GPUS, PODS)
_WORDS = ("CPU", "memory", "GPUs", "room for pods")
# Measured use is a vector of the first two alone.
_CPUS, _BYTES = 0, 1

SLOT_SECONDS = 900
_HOUR = 3600 // SLOT_SECONDS
_DAY = 24 * _HOUR
_SLOTS_KEPT = 14 * _DAY + _HOUR + 1
_ROUNDING = 1e-9


def demand_of(pod: Pod) -> Floats:
    wanted = wants(pod.shape)
    return np.array([wanted[name] for name in RESOURCES], np.float64)


class History:
    """A pool's peak demand in each quarter of an hour, the latest last. NaN is unknown."""

    def __init__(self) -> None:
        self.peaks = np.full((_SLOTS_KEPT, len(RESOURCES)), np.nan)
        self.last_slot = 0
        self._latest: Floats | float = np.nan

    def note(self, demand: Floats, now: float) -> None:
        """Every change is noted, so the slots since the last note had that note's demand throughout."""
        slot = int(now // SLOT_SECONDS)
        if passed := min(slot - self.last_slot, _SLOTS_KEPT):
            self.peaks = np.roll(self.peaks, -passed, axis=0)
            if passed > 0:
                self.peaks[-passed:] = self._latest
            else:  # The clock was set back.
                self.peaks[:-passed] = np.nan
        self.peaks[-1] = np.fmax(self.peaks[-1], demand)
        self.last_slot, self._latest = slot, demand

    def rise(self, now: float, seconds: float) -> Floats:
        """How far demand is expected to rise above its present level within that time.

        A rise is usual if it came on both of the last two days, or on this weekday in both of the last two
        weeks. So one odd day wakes nothing, and a Monday is foreseen although the weekend was quiet. Each
        day's rise counts from the low of the hour before. If today's has come early, it is not added twice.
        """
        ahead = min(max(int((now + seconds) // SLOT_SECONDS) - self.last_slot, 0), _DAY - 1)

        def low(end: int) -> Floats:
            return np.asarray(np.fmin.reduce(self.peaks[end - _HOUR : end + 1]))

        def rise_on(days_ago: int) -> Floats:
            then = _SLOTS_KEPT - 1 - days_ago * _DAY
            return np.asarray(np.fmax.reduce(self.peaks[then : then + ahead + 1]) - low(then))

        usual = np.fmax(np.fmin(rise_on(1), rise_on(2)), np.fmin(rise_on(7), rise_on(14)))
        return np.asarray(np.fmax(np.fmin(low(_SLOTS_KEPT - 1), self._latest) + usual - self._latest, 0))


class Demand(Plugin):
    def setup(self) -> None:
        self.framework.on(DemandRestored, lambda event: self._restore(event.demand))
        self._histories: dict[str, History] = {}
        self._total, self._of_node, self._leaving, self._deferred = (self._columns() for _ in range(4))
        self._deferred_pods: set[Pod] = set()
        self._dedicated = self.cluster.table.column(np.bool_)
        self._control_plane = self.cluster.table.column(np.bool_)

    def _columns(self) -> list[Column[np.float64]]:
        return [self.cluster.table.column(np.float64) for _ in RESOURCES]

    def node_changed(self, row: int, node: Node | None) -> None:
        allocatable = {**node.allocatable, GPUS: gpus_in(node.allocatable)} if node else {}
        for name, column in zip(RESOURCES, self._total, strict=True):
            column.values[row] = allocatable.get(name, 0)
        self._control_plane.values[row] = node is not None and node.is_control_plane
        # Kubernetes' own taints tell of a passing condition, and not of whom the node is for.
        self._dedicated.values[row] = node is not None and any(
            taint.effect != "PreferNoSchedule" and not taint.key.startswith("node.kubernetes.io/")
            for taint in node.taints_when_open
        )

    def count(self, pod: Pod, change: int) -> None:
        """Counts only the exceptions, so that an ordinary pod's way to its node costs nothing more."""
        if pod.belongs_to_node:
            columns = self._of_node
        elif pod.terminating:
            columns = self._leaving
        elif pod in self._deferred_pods or (change > 0 and pod.due_at):
            self._deferred_pods ^= {pod}
            columns = self._deferred
        else:
            return
        wanted = wants(pod.shape)
        for name, column in zip(RESOURCES, columns, strict=True):
            column.values[pod.row] += change * wanted[name]

    @property
    def dedicated(self) -> Mask:
        """The nodes that a taint keeps for certain pods."""
        return self._dedicated.values

    def workers(self, pool: Pool) -> Mask:
        """The pool's nodes, less a control plane that takes no workloads."""
        return self.cache.pools.members(pool) & ~(self._control_plane.values & self.dedicated)

    def shared(self, pool: Pool) -> Mask:
        """The nodes over which headroom is counted. Room on a dedicated node is no use to most pods."""
        workers = self.workers(pool)
        return general if (general := workers & ~self.dedicated).any() else workers

    def supply(self, pool: Pool) -> Floats:
        """By resource and row: what workloads may take of each node, and still leave the pool's headroom."""
        usable = _stacked(self._total) * (1 - pool.policy.spec.headroom_percent / 100)
        return np.maximum(usable - _stacked(self._of_node), 0) * self.shared(pool)

    def requested(self, pool: Pool) -> Floats:
        """What the pool's workloads hold. A terminating pod is left out, since its replacement counts."""
        used = np.array([self.cache.allocation.used(name) for name in RESOURCES])
        return (used - _stacked(self._of_node) - _stacked(self._leaving)) @ self.shared(pool)

    def note(self, now: float) -> None:
        """Deferred work is left out of the history. Its plan says when it needs nodes."""
        pools = self.cache.pools.by_name
        self._histories = {name: self._histories.get(name) or History() for name in pools}
        for name, pool in pools.items():
            deferred = _stacked(self._deferred) @ self.shared(pool)
            self._histories[name].note(self.requested(pool) - deferred, now)

    def rise(self, pool: Pool, now: float, seconds: float) -> Floats:
        """A node that is not switched off can be opened at once, and need not be ready ahead of time."""
        history = self._histories.get(pool.name)
        return history.rise(now, seconds) if history and pool.has_power else np.zeros(len(RESOURCES))

    def to_stored(self) -> stored.Demand:
        def row(peaks: list[float]) -> tuple[int, int, int, int] | None:
            return (
                None if math.isnan(peaks[0]) else (int(peaks[0]), int(peaks[1]), int(peaks[2]), int(peaks[3]))
            )

        return {
            name: stored.StoredDemand(history.last_slot, [row(each) for each in history.peaks.tolist()])
            for name, history in self._histories.items()
        }

    def _restore(self, demand: stored.Demand) -> None:
        for name, (last_slot, peaks) in demand.items():
            history = self._histories[name] = History()
            history.last_slot = last_slot
            for position, each in enumerate(reversed(peaks[-_SLOTS_KEPT:]), 1):
                history.peaks[-position] = each or np.nan


class MeasuredUse(Plugin):
    """What the nodes really carry, as vectors of CPUs and bytes of memory. Unknown use counts as none.

    Requests can be far below use, or absent, so a pool keeps its headroom in this too.
    """

    def setup(self) -> None:
        self.framework.on(UsageKnown, self._usage_known)
        self.framework.on(ContainersMeasured, self._containers_measured)
        column = self.cluster.table.column
        self._sizes = [column(np.float64), column(np.float64)]
        self._by_row = [column(np.float64), column(np.float64)]
        self._by_pod: list[dict[Pod, float]] = [{}, {}]

    def node_changed(self, row: int, node: Node | None) -> None:
        self._sizes[_CPUS].values[row] = plausible_cpus(node) if node else 0
        self._sizes[_BYTES].values[row] = node.allocatable.get(MEMORY, 0) if node else 0

    def count(self, pod: Pod, change: int) -> None:
        for by_pod, by_row in zip(self._by_pod, self._by_row, strict=True):
            if amount := by_pod.get(pod):
                by_row.values[pod.row] += change * amount

    def _usage_known(self, event: UsageKnown) -> None:
        self._note(_CPUS, event.cpus.items())

    def _containers_measured(self, event: ContainersMeasured) -> None:
        pods = event.pods.items()
        self._note(_BYTES, ((key, sum(use.memory_bytes or 0 for use in uses)) for key, uses in pods))

    def _note(self, resource: int, amounts: Iterable[tuple[str, float]]) -> None:
        by_pod, by_row = self._by_pod[resource], self._by_row[resource].values
        for key, amount in amounts if self.cache.pools.by_name else ():
            if (pod := self.cache.pods.get(key)) and pod.row != NOWHERE:
                by_row[pod.row] += amount - by_pod.get(pod, 0)
                by_pod[pod] = amount

    def forget(self, pod: Pod) -> None:
        if pod.row != NOWHERE:
            self.count(pod, -1)
        for by_pod in self._by_pod:
            by_pod.pop(pod, None)

    def sizes(self) -> Floats:
        """By resource and row."""
        return _stacked(self._sizes)

    def on(self, nodes: Mask) -> Floats:
        """The use on those of the nodes that are open. An agent's word on CPUs beats the metrics API's."""
        readings, used = self.energy.readings, _stacked(self._by_row)
        rows = list(readings.processors)
        used[_CPUS, rows] = readings.busy_share()[rows] * self._sizes[_CPUS].values[rows]
        return used @ (nodes & ~self.cache.pools.closed)

    def cpus_of(self, pod: Pod) -> float:
        """It is the pod's request if its use is unknown."""
        return self._by_pod[_CPUS].get(pod, pod.shape.nominal_cpu / 1000)


def _stacked(columns: list[Column[np.float64]]) -> Floats:
    return np.array([column.values for column in columns])


def is_short(demand: Floats, supply: Floats) -> Mask:
    """By resource."""
    return demand > supply * (1 + _ROUNDING) + _ROUNDING


def shortage(pool: Pool, demand: Floats, rise: Floats, supply: Floats) -> Reason | None:
    """Why this supply is not enough for the pool, if it is not."""
    if (short := is_short(demand, supply)).any():
        return Kept.HEADROOM(pool.policy.spec.headroom_percent, _WORDS[short.argmax()])
    if (short := is_short(demand + rise, supply)).any():
        return Kept.DAILY_RISE(_WORDS[short.argmax()])
    return None


def overuse(used: Floats, supply: Floats) -> Reason | None:
    """The same for measured use."""
    return Kept.BUSY(_WORDS[short.argmax()]) if (short := is_short(used, supply)).any() else None
