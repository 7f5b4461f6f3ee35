"""Spaces out background work, and bounds how much of it is under way."""

import asyncio
import contextlib
import time
from collections import deque
from collections.abc import Callable, Iterator

# Turns come in small bursts, since waking for each one alone takes twice the CPU.
_BURST = 10
_TRICKLE = (2, 0.2)  # so many turns in so many seconds
_STALL_SECONDS = 0.5


class RateLimiter:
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


class Latency:
    """How long the API server takes over a request that no tenant can slow down, as the Lease measures it."""

    def __init__(self) -> None:
        self.seconds = 0.0  # of the last request
        self._recent: deque[float] = deque(maxlen=3)

    def note(self, seconds: float) -> None:
        self.seconds = seconds
        self._recent.append(seconds)

    @property
    def stall_seconds(self) -> float:
        """A write that takes longer than this is held up by something other than a slow API server.

        It goes by the quickest recent request, or one hiccup would let hanging writes keep every slot.
        """
        return _STALL_SECONDS + 3 * min(self._recent, default=0.0)


LATENCY = Latency()


class Slots:
    """Bounds the requests in flight. One that stalls loses its slot, so that it keeps no other waiting."""

    def __init__(self, count: int, on_free: Callable[[], None] = lambda: None) -> None:
        self._free = asyncio.Semaphore(count)
        self._on_free = on_free

    async def acquire(self) -> None:
        """Follow it with `held` or `release`."""
        await self._free.acquire()

    def release(self) -> None:
        self._free.release()
        self._on_free()

    @contextlib.contextmanager
    def held(self, on_stall: Callable[[], None] = lambda: None) -> Iterator[None]:
        """Releases the acquired slot when the block ends or stalls, whichever comes first."""
        has_stalled = False

        def stall() -> None:
            nonlocal has_stalled
            has_stalled = True
            on_stall()
            self.release()

        timer = asyncio.get_running_loop().call_later(LATENCY.stall_seconds, stall)
        try:
            yield
        finally:
            timer.cancel()
            if not has_stalled:
                self.release()


async def wait_for_flag(flag: asyncio.Event, seconds: float | None) -> bool:
    """Until the flag is set or the time is up, and then clear it. Returns whether it was set."""
    with contextlib.suppress(TimeoutError):
        async with asyncio.timeout(seconds):
            await flag.wait()
    was_set = flag.is_set()
    flag.clear()
    return was_set
