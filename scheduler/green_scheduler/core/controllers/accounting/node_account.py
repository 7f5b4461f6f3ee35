"""One node's account. Each moment of its time is settled exactly once: as measured, or else as estimated."""

import zlib
from collections.abc import Iterable
from functools import partial
from statistics import median
from typing import NamedTuple, Self

from msgspec import Struct
from msgspec.structs import asdict, replace

from green_api.readings import RAPL, Reading
from green_api.stored.checkpoint import Counters, StoredNode
from green_scheduler.core.controllers.accounting.interval import Interval
from green_scheduler.core.controllers.accounting.meters import Measured, cpus_in, measure
from green_scheduler.core.controllers.accounting.node_power import NodePowerInfo
from green_scheduler.core.controllers.accounting.pod_account import PodAccount, Usage
from green_scheduler.core.controllers.accounting.totals import Totals

# An estimate is scaled by the median of several readings, so that one odd reading cannot set its scale.
_RECENT_READINGS, _NEAREST_READINGS = 5, 3
_MAX_SCALE = 10
# A kubelet dates a pod's end by its own clock. Closed accounts are remembered for long enough to cover a
# clock that is ahead, so that a successor does not take their pods for ones that it has missed.
_CLOSED_SECONDS, _MAX_CLOSED = 300.0, 64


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

    def is_behind(self, counters: Counters) -> bool:
        """Whether these counters are from a later sample than the last one."""
        old = self.counters
        return old is None or old.epoch != counters.epoch or old.clock < counters.clock

    def read(
        self, reading: Reading, counters: Counters, now: float, node: NodePowerInfo, totals: Totals
    ) -> Sample | None:
        """Settles the time until now by an agent's reading. Returns what can be learned from it."""
        old, cpus = self.counters, cpus_in(reading, node)
        same_epoch = bool(old and old.epoch == counters.epoch)
        if old and counters.joules is not None and old.joules == counters.joules:
            counters = replace(counters, is_stuck=True)
        measured, self.counters = measure(old, counters, reading, now - self.until, node), counters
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
        """Settles the time until now by what the pods were last known to use."""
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

    def _settle(
        self, measured: Measured, usages: list[Usage], now: float, node: NodePowerInfo, totals: Totals
    ) -> None:
        watts, includes_gpus = partial(self._estimated_watts, node), self._includes_gpus(measured)
        Interval(
            self.until, now, measured, usages, node, self.meter, watts, self.system_cpus, includes_gpus
        ).settle(totals)
        self.until = now
        if self.closed:
            self.closed = tuple(each for each in self.closed if each[1] > now - _CLOSED_SECONDS)


def _checksum(uid: str) -> int:
    return zlib.crc32(uid.encode())
