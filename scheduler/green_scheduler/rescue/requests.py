"""Runs many requests at once, so that none which fails or hangs can stop the others."""

import asyncio
import contextlib
import time
from collections.abc import AsyncIterator, Awaitable, Callable, Iterable
from functools import partial
from typing import TypeVar

from green_api.kube.client import ApiError
from green_scheduler.operator.writers.rate_limiter import LATENCY, RateLimiter, wait_for_flag
from green_scheduler.operator.writers.write_queue import WriteQueue, stalled

T = TypeVar("T")

_PER_SECOND = 1000
_TRIES = 5
# This is a little over the 10 s for which a webhook may hang by default.
_HANG_SECONDS = 12.0


async def try_each(
    items: Iterable[T],
    request: Callable[[T], Awaitable[object]],
    namespace_of: Callable[[T], str] = lambda item: "",
) -> list[tuple[T, ApiError]]:
    """Makes the request for each item, and returns the failures. An object that is gone is no failure.

    Namespaces take turns, as in any write queue. Once only requests that hang are left, they get a little
    longer and are then given up. So a dead webhook adds seconds to a run, however many objects it covers.
    """
    left = dict(enumerate(items))
    failures: list[tuple[T, ApiError]] = []
    errors: dict[int, list[ApiError]] = {}
    crashes: list[Exception] = []
    progress = asyncio.Event()

    async def attempt(number: int) -> None:
        began = time.monotonic()
        try:
            await request(left[number])
        except ApiError as error:
            errors.setdefault(number, []).append(error)
            if len(errors[number]) < _TRIES and (error.is_conflict() or not error.is_lasting()):
                raise
            if not error.is_moot():
                failures.append((left[number], error))
        except Exception as crash:  # The queue would contain a defect, but the caller must see it.
            crashes.append(crash)
        del left[number]
        if crashes or not left or time.monotonic() < began + _HANG_SECONDS / 2 + LATENCY.seconds:
            progress.set()

    queue = WriteQueue("requests", RateLimiter(_PER_SECOND), vital=True)
    for number, item in left.items():
        queue.put(number, partial(attempt, number), namespace_of(item))
    async with background() as tasks:
        tasks.create_task(queue.run())
        while left and not crashes and await wait_for_flag(progress, _HANG_SECONDS + LATENCY.stall_seconds):
            pass
    if crashes:
        raise crashes[0]
    return failures + [(item, errors.get(number, [stalled()])[-1]) for number, item in left.items()]


class _EndError(Exception):
    """Raised inside a task group, to make it cancel its tasks."""


@contextlib.asynccontextmanager
async def background() -> AsyncIterator[asyncio.TaskGroup]:
    """A task group that is cancelled when the block ends. If a task raises, the block raises the same."""
    try:
        async with asyncio.TaskGroup() as tasks:
            yield tasks
            raise _EndError
    except ExceptionGroup as group:
        if not isinstance(first := group.exceptions[0], _EndError):
            raise first from None
