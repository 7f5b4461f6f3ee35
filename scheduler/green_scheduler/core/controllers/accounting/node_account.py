"""One node's account. Each moment of its time is settled exactly once: as measured, or else as estimated."""

import math
import zlib
from collections.abc import Iterable
from functools import partial
from statistics import median
from typing import NamedTuple, Self

from msgspec import Struct
from msgspec.structs import asdict, replace

from green_api import plausible
from green_api.readings import RAPL, Power, Reading, Shares, complete_sum
from green_api.stored.checkpoint import Counters, StoredNode
from green_api.times import moment
from green_scheduler.core.controllers.accounting.interval import Interval, Measured
from green_scheduler.core.controllers.accounting.node_power import NodePowerInfo
from green_scheduler.core.controllers.accounting.pod_account import PodAccount, Usage
from green_scheduler.core.controllers.accounting.totals import Totals

# An estimate is scaled by the median of several readings, so that one odd reading cannot set its scale.
_RECENT_READINGS, _NEAREST_READINGS = 5, 3
_MAX_SCALE = 10
# A kubelet dates a pod's end by its own clock. Closed accounts are remembered for long enough to cover a
# clock that is ahead, so that a successor does not take their pods for ones that it has missed.
_CLOSED_SECONDS, _MAX_CLOSED = 300.0, 64
# These limits are far above what any server draws, and far below what a counter's glitch shows.
_MAX_WATTS = 3000.0
_MAX_WATTS_PER_CPU = 20.0
# A first reading's watts stand for at most this long before it.
_FRESH_SECONDS = 5.0


class Sample(NamedTuple):
    """A measured interval, from which the node's power curve is learned."""

    load: float
    watts: float
    seconds: float
    meter: str
    rapl_watts: float | None  # what RAPL saw beside a whole-node meter


class NodeAccount(Struct):
    until: float  # All time before this is settled.
    pods: dict[str, PodAccount] = {}  # by UID
    counters: Counters | None = None  # the agent's, at `until`
    meter: str | None = None  # the last that was seen to work
    recent: tuple[tuple[int, int], ...] = ()  # load and watts in thousandths, the latest reading first
    system_cpus: float = 0.0  # busy outside any pod, at the last reading
    closed: tuple[tuple[int, int], ...] = ()  # each UID's checksum and when it ended, the latest first
    lists_gpus: bool = False  # If its agent lists GPUs, `recent` and the learned curve leave them out.
    # The last stretch of time for which we had it switched off. Its shutdown and its boot lie outside.
    off_from: float = math.inf
    off_until: float = math.inf

    @classmethod
    def from_stored(cls, stored: StoredNode) -> Self:
        node = cls(**asdict(stored))
        node.pods = {uid: PodAccount(**asdict(pod)) for uid, pod in stored.pods.items()}
        return node

    def to_stored(self, uids: Iterable[str]) -> StoredNode:
        """Returns a copy that has only these of its pods."""
        return replace(StoredNode(**asdict(self)), pods={uid: self.pods[uid].to_stored() for uid in uids})

    def close(self, account: PodAccount) -> None:
        del self.pods[account.uid]
        self.closed = ((_checksum(account.uid), int(account.ended)), *self.closed)[:_MAX_CLOSED]

    def has_closed(self, uid: str) -> bool:
        checksum = _checksum(uid)
        return any(each == checksum for each, _ in self.closed)

    @property
    def is_off(self) -> bool:
        return self.off_from < self.off_until == math.inf

    def is_behind(self, counters: Counters) -> bool:
        """Whether these counters are from a later sample than the last one."""
        old = self.counters
        return old is None or old.epoch != counters.epoch or old.clock < counters.clock

    def read(
        self, reading: Reading, counters: Counters, now: float, node: NodePowerInfo, totals: Totals
    ) -> Sample | None:
        """Settles the time until now by an agent's reading. Returns what can be learned from it."""
        if self.until < self.off_until < now:  # It has booted since it was last settled.
            self.estimate(self.off_until, node, totals)
        old, cpus = self.counters, min(len(reading.cpus), plausible.MAX_NODE_CPUS) or node.cpus
        same_epoch = bool(old and old.epoch == counters.epoch)
        if old and counters.joules is not None and old.joules == counters.joules:
            counters = replace(counters, is_stuck=True)
        measured = _measure(old, counters, reading, now - self.until, cpus, node.devices)
        self.counters = counters
        reports = {report.uid: report for report in reading.pods}
        scale = measured.seconds / (now - self.until)
        usages = [
            account.read(reports.get(uid), self.until, now, scale, cpus, same_epoch)
            for uid, account in self.pods.items()
        ]
        if measured.joules and measured.meter != self.meter:
            self.meter, self.recent = measured.meter, ()  # The old meter's readings are on another scale.
        # An agent lets go of the GPUs for their maintenance, and lists none meanwhile.
        self.lists_gpus = bool(reading.gpus or (self.lists_gpus and node.gpus))
        sample = None
        if (busy := measured.busy_seconds) is not None:
            self.system_cpus = max(busy - sum(each.cpu_seconds for each in usages), 0) / measured.seconds
            # While the GPUs' own figures are missing, a whole-node meter says nothing of the rest alone.
            if measured.joules and not (self.lists_gpus and self._includes_gpus(measured)):
                load, watts = busy / cpus / measured.seconds, measured.joules / measured.seconds
                rapl_watts = measured.rapl_joules and measured.rapl_joules / measured.seconds
                sample = Sample(load, watts, measured.seconds, measured.meter, rapl_watts)
                self.recent = ((round(load * 1000), round(watts * 1000)), *self.recent)[:_RECENT_READINGS]
        self._settle(measured, usages, now, node, totals)
        return sample if same_epoch else None

    def estimate(self, now: float, node: NodePowerInfo, totals: Totals) -> None:
        """Settles the time until now by what the pods were last known to use, or as switched off."""
        start, end = max(self.off_from, self.until), min(self.off_until, now)
        if start < end:
            self._estimate_as_on(start, node, totals)
            self._estimate_as_off(end, node, totals)
        self._estimate_as_on(now, node, totals)

    def _estimate_as_off(self, now: float, node: NodePowerInfo, totals: Totals) -> None:
        """The pods of DaemonSets stay bound to a node that is off. They use nothing, and get nothing."""
        for account in self.pods.values():
            account.cpu_counter = account.gpu_counter = None
        self._interval(Measured(now - self.until), [], now, node, system_cpus=0).settle_as_off(totals)
        self.until, self.counters = now, None

    def _estimate_as_on(self, now: float, node: NodePowerInfo, totals: Totals) -> None:
        if now <= self.until:
            return
        usages = [account.estimate(self.until, now) for account in self.pods.values()]
        self.counters = None  # Otherwise the next reading would count this time again.
        self._settle(Measured(now - self.until), usages, now, node, totals)

    def skip(self, now: float) -> None:
        """Leaves the time until now unaccounted for."""
        for account in self.pods.values():
            account.skip(self.until, now)
        self.until, self.counters = now, None

    def _includes_gpus(self, measured: Measured) -> bool:
        """Whether the node's joules, measured or estimated, have the GPUs' in them."""
        is_whole = self.meter not in (None, RAPL) and measured.gpu_joules is None
        return is_whole and (measured.joules is not None or not self.lists_gpus)

    def _estimated_watts(self, node: NodePowerInfo, load: float) -> float:
        """The model's watts, scaled by how far it is from the recent readings nearest to this load.

        The scale is worked out afresh each time, since the model may have just learned from those readings.
        """
        nearest = sorted(self.recent, key=lambda each: abs(each[0] - load * 1000))[:_NEAREST_READINGS]
        scales = [watts / max(node.model.watts(at / 1000) * 1000, 1) for at, watts in nearest]
        return node.model.watts(load) * min(max(median(scales or [1]), 1 / _MAX_SCALE), _MAX_SCALE)

    def _interval(
        self, measured: Measured, usages: list[Usage], now: float, node: NodePowerInfo, system_cpus: float
    ) -> Interval:
        watts, includes_gpus = partial(self._estimated_watts, node), self._includes_gpus(measured)
        return Interval(
            self.until, now, measured, usages, node, self.meter, watts, system_cpus, includes_gpus
        )

    def _settle(
        self, measured: Measured, usages: list[Usage], now: float, node: NodePowerInfo, totals: Totals
    ) -> None:
        self._interval(measured, usages, now, node, self.system_cpus).settle(totals)
        self.until = now
        if self.closed:
            self.closed = tuple(each for each in self.closed if each[1] > now - _CLOSED_SECONDS)


def _checksum(uid: str) -> int:
    return zlib.crc32(uid.encode())


def counters_in(reading: Reading) -> Counters:
    power, uptime, shares = reading.power or Power(), reading.uptime_seconds, reading.shares or Shares()
    return Counters(
        epoch=reading.epoch[:64],
        clock=(moment(reading.time) or 0.0) if uptime is None else uptime,
        meter=power.source and power.source[:16],
        joules=power.energy_joules,
        watts=power.watts,
        busy_seconds=reading.busy_cpu_seconds,
        gpu_joules=complete_sum(gpu.energy_joules for gpu in reading.gpus),
        rapl_joules=shares.rapl_joules if power.rapl_joules is None else power.rapl_joules,
        rapl_watts=power.rapl_watts,
    )


def _measure(
    old: Counters | None, new: Counters, reading: Reading, elapsed: float, cpus: float, devices: int
) -> Measured:
    """Returns what two readings say of the time between them, which is `elapsed` by our own clock.

    Nothing is measured across a restart of the agent, which begins a new epoch. A whole-node meter is
    believed only if it agrees with the node's parts, RAPL and the GPUs, and otherwise RAPL is used. The agent
    tests its meters too, but this test covers older agents, and can allow for the node's accelerators.
    """
    gpus = min(len(reading.gpus), plausible.MAX_NODE_GPUS)
    seconds, joules, rapl, gpu, busy = elapsed, None, None, None, None
    if old and old.epoch == new.epoch:
        # The agent's clock dates the samples better than their arrival does, unless it has been set.
        if new.clock > old.clock and abs(new.clock - old.clock - elapsed) < _FRESH_SECONDS + elapsed / 10:
            seconds = new.clock - old.clock
        busy, gpu = _rise(old.busy_seconds, new.busy_seconds), _rise(old.gpu_joules, new.gpu_joules)
        if old.meter == new.meter and not (old.is_stuck and new.joules is not None):
            joules = _energy((old.joules, new.joules), (old.watts, new.watts), seconds)
        rapl = _energy((old.rapl_joules, new.rapl_joules), (old.rapl_watts, new.rapl_watts), seconds)
    elif old is None and elapsed <= _FRESH_SECONDS:
        joules, rapl = new.watts and new.watts * elapsed, new.rapl_watts and new.rapl_watts * elapsed
    if busy is None and (loads := [cpu.utilization for cpu in reading.cpus if cpu.utilization is not None]):
        busy = sum(loads) * seconds
    busy = None if busy is None else min(busy, cpus * seconds)
    if gpu and gpu > plausible.MAX_DEVICE_WATTS * gpus * seconds:
        gpu = None

    most_joules, meter = (_MAX_WATTS + _MAX_WATTS_PER_CPU * cpus) * seconds, new.meter or RAPL
    if meter == RAPL:
        return Measured(seconds, _within(joules, most_joules), gpu, busy)
    rapl = _within(rapl, most_joules)
    unmeasured_devices = max(devices, gpus) - (0 if gpu is None else gpus)
    parts = (rapl or 0) + (gpu or 0)
    is_believed = (
        joules
        and not plausible.is_below_parts(joules, parts)
        and not (rapl and plausible.is_far_above_parts(joules / seconds, parts / seconds, unmeasured_devices))
    )
    most_joules += plausible.MAX_DEVICE_WATTS * unmeasured_devices * seconds
    if joules and is_believed and (without_gpus := _within(joules - (gpu or 0), most_joules)):
        return Measured(seconds, without_gpus, gpu, busy, meter, rapl)
    return Measured(seconds, rapl, gpu, busy)


_OldAndNew = tuple[float | None, float | None]


def _energy(joules: _OldAndNew, watts: _OldAndNew, seconds: float) -> float | None:
    """Returns the counter's rise. With no counter it averages two watts that are under two minutes apart."""
    if joules[1] is not None:
        return _rise(*joules)
    before, after = watts
    return None if before is None or after is None or seconds >= 120 else (before + after) / 2 * seconds


def _within(joules: float | None, most: float) -> float | None:
    return joules if joules and 0 < joules <= most else None


def _rise(old: float | None, new: float | None) -> float | None:
    return new - old if old is not None and new is not None and new >= old else None
