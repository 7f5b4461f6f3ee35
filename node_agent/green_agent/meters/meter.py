"""Asks a meter on a thread of its own, since one can take seconds to answer."""

import asyncio
import logging
import time
from collections.abc import Callable

from green_agent.energy.sample import Draw
from green_agent.meters.cross_check import CrossCheck
from green_agent.sensors.probe import Probe
from green_agent.worker import Worker
from green_api.readings import Health

log = logging.getLogger(__name__)

# More than any one node draws, and less than what firmware gives for "unknown": 65,535 W or 4.29 MW.
_MAX_WATTS = 50_000.0
# For one that is absent, or refuses us: a BMC locks an account that keeps giving a wrong password.
_LONG_PAUSE_SECONDS = 30.0
# A reading stands for so many pauses, which forgives one answer that fails.
_GOOD_FOR_PAUSES = 3


class Meter:
    def __init__(self, source: str, read_watts: Callable[[], float], pause: float) -> None:
        self.probe = Probe(source, self._read)
        self._read_watts = read_watts
        self._pause = pause
        self._latest: tuple[Draw | None, float] = None, 0.0
        self._check = CrossCheck()

    def believed_draw(self, now: float, rapl_watts: float | None, gpu_watts: float) -> Draw | None:
        """None if the node's parts contradict it. Call it for every sample."""
        if (draw := self.draw(now)) is None:
            return None
        before = self._check.doubt
        self._check.judge(now, draw.watts, rapl_watts, gpu_watts)
        if (doubt := self._check.doubt) != before:
            verdict = f"is not believed at {draw.watts:.0f} W: {doubt}" if doubt else "is believed again"
            log.warning("sensor %s %s", draw.source, verdict)
        return None if doubt else draw

    def health(self) -> tuple[Health, str | None]:
        if self.probe.health == "ok" and self._check.doubt:
            return "failing", self._check.doubt
        return self.probe.health, self.probe.message

    def draw(self, now: float) -> Draw | None:
        draw, good_until = self._latest
        return draw if now < good_until else None

    async def run(self) -> None:
        worker = Worker(self.probe.name)
        while True:
            if self.probe.ask():
                await asyncio.wait([worker.call(self.probe.answer)], timeout=self._pause)
            hopeless = self.probe.health in ("absent", "denied")
            await asyncio.sleep(_LONG_PAUSE_SECONDS if hopeless else self._pause)

    def _read(self) -> None:
        began, watts = time.monotonic(), self._read_watts()
        if not 0 < watts <= _MAX_WATTS:
            raise ValueError("it reads zero, or more than a node can draw")
        now = time.monotonic()
        # A meter that is always slow must not lapse between its answers.
        self._latest = Draw(self.probe.name, watts), now + _GOOD_FOR_PAUSES * max(self._pause, now - began)
