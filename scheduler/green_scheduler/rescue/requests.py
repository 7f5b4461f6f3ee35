"""Many requests, of which none can stop the others."""

import asyncio
import time
from collections.abc import Awaitable, Callable, Iterable
from functools import partial
from typing import TypeVar

from green_api.kube.client import ApiError
from green_api.kube.refusals import is_conflict, is_lasting, is_moot
from green_scheduler.operator.writers.rate_limiter import LATENCY, RateLimiter, wait_for_flag
from green_scheduler.operator.writers.write_queue import WriteQueue, stalled
from green_scheduler.rescue.background import background

T = TypeVar("T")

_PER_SECOND = 1000
_TRIES = 5
# A little over the 10 s for which a webhook may hang by default.
_PATIENCE_SECONDS = 12.0


async def try_each(
    items: Iterable[T],
    request: Callable[[T], Awaitable[object]],
    namespace_of: Callable[[T], str] = lambda item: "",
) -> list[tuple[T, ApiError]]:
    """Returns those that failed. One whose object is gone has not.

    Namespaces take turns, as in any lane. Once only requests that hang are left, they get a little longer
    and are then given up, so that a dead webhook adds seconds to a run however many objects it covers.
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
            if len(errors[number]) < _TRIES and (is_conflict(error) or not is_lasting(error)):
                raise
            if not is_moot(error):
                failures.append((left[number], error))
        except Exception as crash:  # the lane would contain it, but here it is the caller's to see
            crashes.append(crash)
        del left[number]
        if crashes or not left or time.monotonic() < began + _PATIENCE_SECONDS / 2 + LATENCY.seconds:
            progress.set()

    lane = WriteQueue("requests", RateLimiter(_PER_SECOND), vital=True)
    for number, item in left.items():
        lane.put(number, partial(attempt, number), namespace_of(item))
    async with background() as tasks:
        tasks.create_task(lane.run())
        while (
            left and not crashes and await wait_for_flag(progress, _PATIENCE_SECONDS + LATENCY.stall_seconds)
        ):
            pass
    if crashes:
        raise crashes[0]
    return failures + [(item, errors.get(number, [stalled()])[-1]) for number, item in left.items()]
