"""Spaces out background work."""

import asyncio
import contextlib
import time
from collections.abc import Callable

_PER_SECOND_WHILE_YIELDING = 10


class Pace:
    """So many turns a second, and only a trickle while `should_yield` says that other work comes first."""

    def __init__(self, per_second: float, should_yield: Callable[[], bool] = lambda: False) -> None:
        self._per_second = per_second
        self._should_yield = should_yield
        self._next = 0.0

    async def turn(self) -> None:
        now = time.monotonic()
        start = max(now, self._next)
        self._next = start + 1 / (_PER_SECOND_WHILE_YIELDING if self._should_yield() else self._per_second)
        await asyncio.sleep(start - now)


async def wait_for_flag(flag: asyncio.Event, seconds: float | None) -> None:
    """Until the flag is set or the time is up, and then clear it."""
    with contextlib.suppress(TimeoutError):
        async with asyncio.timeout(seconds):
            await flag.wait()
    flag.clear()
