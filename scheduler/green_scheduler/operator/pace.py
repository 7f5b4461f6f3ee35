"""Spaces out background work."""

import asyncio
import contextlib
import time
from collections.abc import Callable

# Turns come in small bursts, since waking for each one alone takes twice the CPU.
_BURST = 10
_TRICKLE = (2, 0.2)  # so many turns in so many seconds


class Pace:
    """So many turns a second, and only a trickle while `should_yield` says that other work comes first."""

    def __init__(self, per_second: int, should_yield: Callable[[], bool] = lambda: False) -> None:
        self._seconds_per_burst = _BURST / per_second
        self._should_yield = should_yield
        self._line = asyncio.Lock()
        self._taken = 0
        self._began = 0.0

    async def turn(self) -> None:
        async with self._line:
            burst, seconds = _TRICKLE if self._should_yield() else (_BURST, self._seconds_per_burst)
            left = self._began + seconds - time.monotonic()
            if self._taken >= burst or left <= 0:
                await asyncio.sleep(left)
                self._taken, self._began = 0, time.monotonic()
            self._taken += 1


async def wait_for_flag(flag: asyncio.Event, seconds: float | None) -> None:
    """Until the flag is set or the time is up, and then clear it."""
    with contextlib.suppress(TimeoutError):
        async with asyncio.timeout(seconds):
            await flag.wait()
    flag.clear()
