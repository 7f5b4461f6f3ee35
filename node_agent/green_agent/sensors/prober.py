"""Reads the sensors in turn on one thread, since waking a thread costs as much as reading a sensor."""

import asyncio
import contextlib
from collections import deque
from collections.abc import Iterable
from functools import partial
from typing import Any

from green_agent.sensors.probe import Probe
from green_agent.worker import Worker


class Prober:
    def __init__(self) -> None:
        self._worker = Worker("sensors")

    async def refresh(self, probes: Iterable[Probe[Any]], patience: float) -> None:
        """A sensor that is still being read after `patience` seconds keeps the thread until it answers.

        The rest go on with a new thread, and the late value serves the next sample.
        """
        waiting = deque(probe for probe in probes if probe.ask())
        while waiting:
            try:
                async with asyncio.timeout(patience):
                    await self._worker.call(partial(_answer, waiting))
            except TimeoutError:
                self._worker.retire()
                self._worker = Worker("sensors")


def _answer(waiting: deque[Probe[Any]]) -> None:
    with contextlib.suppress(IndexError):  # Another thread may take the last one.
        while True:
            waiting.popleft().answer()
