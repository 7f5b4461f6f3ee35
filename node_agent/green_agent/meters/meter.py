"""Polls a meter of the whole node's power, and checks its answers against RAPL and the GPUs."""

import asyncio
import logging
import math
import time
from collections import deque
from collections.abc import Callable

from green_agent.energy import NodePower
from green_agent.sensors.sensor import Reader, Worker
from green_api.plausible import is_below_parts, is_far_above_parts
from green_api.readings import Health

log = logging.getLogger(__name__)

# This is more than any node draws, and less than firmware's values for "unknown": 65,535 W or 4.29 MW.
_MAX_WATTS = 50_000.0
# An absent or denied meter is polled rarely, because a BMC locks an account after repeated wrong passwords.
_UNAVAILABLE_INTERVAL_SECONDS = 30.0
# An answer stays valid for this many intervals, so that one failed poll leaves no gap.
_VALID_INTERVALS = 3

_LAG_SECONDS = 15.0
# The agent sees only NVIDIA's GPUs, so it allows for this many other accelerators.
_UNSEEN_DEVICES = 4
# A meter is stuck if its value is unchanged for 60 s, while the parts' power has made a lasting change of
# more than 40 W and more than 20% of that value.
_STUCK_SECONDS, _STUCK_WATTS, _STUCK_SHARE = 60.0, 40.0, 0.2
# A wrong meter can look right while the node is idle. So it is trusted again only when its value has changed,
# and it has been plausible for this long.
_PROBATION_SECONDS = 30.0


class Meter:
    """Polls one meter on a thread of its own, because a meter can take seconds to answer."""

    def __init__(self, source: str, read_watts: Callable[[], float], interval: float) -> None:
        self.reader = Reader(source, self._read)
        self._read_watts = read_watts
        self._interval = interval
        self._latest: tuple[NodePower | None, float] = None, 0.0
        self._check = _CrossCheck()

    def checked_power(self, now: float, rapl_watts: float | None, gpu_watts: float) -> NodePower | None:
        """Returns the meter's power, or None if RAPL and the GPUs contradict it. Call it for every sample."""
        if (power := self.power(now)) is None:
            return None
        before = self._check.problem
        self._check.add(now, power.watts, rapl_watts, gpu_watts)
        if (problem := self._check.problem) != before:
            verdict = f"is not believed at {power.watts:.0f} W: {problem}" if problem else "is believed again"
            log.warning("sensor %s %s", power.source, verdict)
        return None if problem else power

    def health(self) -> tuple[Health, str | None]:
        if self.reader.health == "ok" and self._check.problem:
            return "failing", self._check.problem
        return self.reader.health, self.reader.message

    def power(self, now: float) -> NodePower | None:
        """Returns the meter's last answer, unchecked, or None if it has expired."""
        power, good_until = self._latest
        return power if now < good_until else None

    async def run(self) -> None:
        worker = Worker(self.reader.name)
        while True:
            if self.reader.begin_read():
                await asyncio.wait([worker.call(self.reader.update)], timeout=self._interval)
            unavailable = self.reader.health in ("absent", "denied")
            await asyncio.sleep(_UNAVAILABLE_INTERVAL_SECONDS if unavailable else self._interval)

    def _read(self) -> None:
        began, watts = time.monotonic(), self._read_watts()
        if not 0 < watts <= _MAX_WATTS:
            raise ValueError("it reads zero, or more than a node can draw")
        now = time.monotonic()
        # A slow meter's answer stays valid for longer, so that it lasts until the next one.
        good_until = now + _VALID_INTERVALS * max(self._interval, now - began)
        self._latest = NodePower(self.reader.name, watts), good_until


class _CrossCheck:
    """Compares a whole-node meter with the parts of the node that measure themselves: RAPL and the GPUs.

    Firmware gets the node's power wrong in several ways. It may report one rail, the wrong unit, a blade's
    whole enclosure, or one value for ever. A BMC also lags behind the parts by some seconds, which is not a
    fault. So the meter is compared with the lowest and the highest power that the parts drew recently.
    """

    def __init__(self) -> None:
        self.problem: str | None = None  # why the meter is not trusted
        self._parts: deque[tuple[float, float]] = deque()  # times and watts, for the last `_LAG_SECONDS`
        self._watts, self._moved_at = math.nan, -math.inf
        # The lowest and the highest level that the parts have kept up since the meter last moved.
        self._low_level, self._high_level = math.inf, -math.inf
        self._failed_at = -math.inf
        # Until the parts have been watched for a whole lag, the meter may be showing a time that we missed.
        # A problem that is found before then is cleared by the first sample that agrees.
        self._warm_at = math.inf

    def add(self, now: float, watts: float, rapl_watts: float | None, gpu_watts: float) -> None:
        if watts != self._watts:
            self._watts, self._moved_at = watts, now
            self._low_level, self._high_level = math.inf, -math.inf
        self._parts.append((now, (rapl_watts or 0) + gpu_watts))
        if self._parts[-1][1]:
            self._warm_at = min(self._warm_at, now + _LAG_SECONDS)
        while self._parts[0][0] < now - _LAG_SECONDS:
            self._parts.popleft()
        if problem := self._contradiction(now, has_rapl=rapl_watts is not None):
            self.problem, self._failed_at = problem, now if now >= self._warm_at else -math.inf
        elif self._failed_at < self._moved_at and now >= self._failed_at + _PROBATION_SECONDS:
            self.problem = None

    def _contradiction(self, now: float, has_rapl: bool) -> str | None:
        # Zero stands for a sample in which no part was read.
        if not (known := [watts for _, watts in self._parts if watts]):
            return None
        lowest, highest = min(known), max(known)
        if is_below_parts(self._watts, lowest):
            return "it reads less than the node's processors and GPUs alone draw"
        if not has_rapl:
            return None
        if is_far_above_parts(self._watts, highest, _UNSEEN_DEVICES):
            return "it reads far more than the node's processors and GPUs could account for"
        if now < self._warm_at:
            return None
        self._low_level, self._high_level = min(self._low_level, highest), max(self._high_level, lowest)
        parts_moved = self._high_level - self._low_level > max(_STUCK_WATTS, _STUCK_SHARE * self._watts)
        if parts_moved and now >= self._moved_at + _STUCK_SECONDS:
            return "it has not moved, though the power of the node's processors and GPUs has"
        return None
