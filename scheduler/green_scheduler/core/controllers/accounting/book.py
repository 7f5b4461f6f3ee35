"""One node's books: each moment of its time is settled exactly once, as measured or else as estimated."""

import zlib
from functools import partial
from statistics import median
from typing import NamedTuple

from msgspec import Struct

from green_api.readings import RAPL, Reading
from green_scheduler.core.controllers.accounting.account import Account, Usage
from green_scheduler.core.controllers.accounting.counters import Counters, Measured, cpus_in, measure
from green_scheduler.core.controllers.accounting.interval import Interval
from green_scheduler.core.controllers.accounting.plant import NodePowerInfo
from green_scheduler.core.controllers.accounting.totals import Totals

# One odd reading must not set the scale of every later estimate.
_RECENT_READINGS, _NEAREST_READINGS = 5, 3
_MAX_ERROR = 10
# A kubelet dates a pod's end by its own clock. Closed accounts are remembered for long enough to cover a
# clock that is ahead, so that a successor does not take their pods for ones that it has missed.
_CLOSED_SECONDS, _MAX_CLOSED = 300.0, 64


class Sample(NamedTuple):
    """For learning the node's curve."""

    utilization: float
    watts: float
    seconds: float
    meter: str
    rapl_watts: float | None  # beside a whole-node meter


class NodeEnergyAccount(Struct, array_like=True):
    """This is stored."""

    until: float  # all before this is settled
    accounts: dict[str, Account] = {}  # by UID
    counters: Counters | None = None  # the agent's at `until`
    meter: str | None = None  # that was last seen to work
    recent: tuple[tuple[int, int], ...] = ()  # load and watts in thousandths, the latest first
    system_cpus: float = 0.0
    closed: tuple[tuple[int, int], ...] = ()  # each UID's checksum and when it ended, the latest first
    lists_gpus: bool = False  # whether its agent does, so that `recent` and the learned curve leave them out

    def close(self, account: Account) -> None:
        del self.accounts[account.uid]
        self.closed = ((_checksum(account.uid), int(account.ended)), *self.closed)[:_MAX_CLOSED]

    def has_closed(self, uid: str) -> bool:
        checksum = _checksum(uid)
        return any(each == checksum for each, _ in self.closed)

    def is_news(self, counters: Counters) -> bool:
        old = self.counters
        return old is None or old.epoch != counters.epoch or old.clock < counters.clock

    def read(
        self, reading: Reading, counters: Counters, now: float, plant: NodePowerInfo, totals: Totals
    ) -> Sample | None:
        old, cpus = self.counters, cpus_in(reading, plant)
        same_epoch = bool(old and old.epoch == counters.epoch)
        counters.is_stuck = bool(old and counters.joules is not None and old.joules == counters.joules)
        measured, self.counters = measure(old, counters, reading, now - self.until, plant), counters
        reports = {report.uid: report for report in reading.pods}
        scale = measured.seconds / (now - self.until)
        usages = [
            account.read(reports.get(uid), self.until, now, scale, cpus, same_epoch)
            for uid, account in self.accounts.items()
        ]
        if measured.joules and measured.meter != self.meter:
            self.meter, self.recent = measured.meter, ()  # the old meter's readings are on another scale
        # An agent lets go of the GPUs for their maintenance, and lists none meanwhile.
        self.lists_gpus = bool(reading.gpus or (self.lists_gpus and plant.gpus))
        sample = None
        if (busy := measured.busy_seconds) is not None:
            self.system_cpus = max(busy - sum(each.cpu_seconds for each in usages), 0) / measured.seconds
            # While the GPUs' own figures are missing, a whole-node meter says nothing of the rest alone.
            if measured.joules and not (self.lists_gpus and self._includes_gpus(measured)):
                load, watts = busy / cpus / measured.seconds, measured.joules / measured.seconds
                rapl_watts = measured.rapl_joules and measured.rapl_joules / measured.seconds
                sample = Sample(load, watts, measured.seconds, measured.meter, rapl_watts)
                self.recent = ((round(load * 1000), round(watts * 1000)), *self.recent)[:_RECENT_READINGS]
        self._settle(measured, usages, now, plant, totals)
        return sample if same_epoch else None

    def estimate(self, now: float, plant: NodePowerInfo, totals: Totals) -> None:
        """From what its pods were last known to use. The counters go, lest this time count twice."""
        usages = [account.guess(self.until, now) for account in self.accounts.values()]
        self.counters = None
        self._settle(Measured(now - self.until), usages, now, plant, totals)

    def skip(self, now: float) -> None:
        """Leave the time until now unaccounted for."""
        for account in self.accounts.values():
            account.miss(self.until, now)
        self.until, self.counters = now, None

    def _includes_gpus(self, measured: Measured) -> bool:
        """Whether the node's joules, measured or estimated, have the GPUs' in them."""
        is_whole = self.meter not in (None, RAPL) and measured.gpu_joules is None
        return is_whole and (measured.joules is not None or not self.lists_gpus)

    def _estimated_watts(self, plant: NodePowerInfo, load: float) -> float:
        """The model, scaled to the readings nearest this load. It may have learned from those just now."""
        nearest = sorted(self.recent, key=lambda each: abs(each[0] - load * 1000))[:_NEAREST_READINGS]
        errors = [watts / max(plant.model.watts(at / 1000) * 1000, 1) for at, watts in nearest]
        return plant.model.watts(load) * min(max(median(errors or [1]), 1 / _MAX_ERROR), _MAX_ERROR)

    def _settle(
        self, measured: Measured, usages: list[Usage], now: float, plant: NodePowerInfo, totals: Totals
    ) -> None:
        watts, includes_gpus = partial(self._estimated_watts, plant), self._includes_gpus(measured)
        Interval(
            self.until, now, measured, usages, plant, self.meter, watts, self.system_cpus, includes_gpus
        ).settle(totals)
        self.until = now
        if self.closed:
            self.closed = tuple(each for each in self.closed if each[1] > now - _CLOSED_SECONDS)


def _checksum(uid: str) -> int:
    return zlib.crc32(uid.encode())
