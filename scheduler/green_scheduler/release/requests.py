"""Many requests, a few at a time, of which none can stop the others."""

import asyncio
from collections.abc import Awaitable, Callable, Iterable
from http import HTTPStatus
from typing import TypeVar

from green_api.kube.backoff import Backoff
from green_api.kube.client import ApiError
from green_scheduler.operator.writers.lane import is_moot

T = TypeVar("T")

_MOST_AT_ONCE = 16
_TRIES = 5


async def try_each(items: Iterable[T], request: Callable[[T], Awaitable[object]]) -> list[tuple[T, ApiError]]:
    """Returns those that failed. One whose object is gone has not."""
    left, failures = iter(items), []

    async def work() -> None:
        for item in left:
            if error := await _persistently(request, item):
                failures.append((item, error))

    await asyncio.gather(*(work() for _ in range(_MOST_AT_ONCE)))
    return failures


async def _persistently(request: Callable[[T], Awaitable[object]], item: T) -> ApiError | None:
    backoff = Backoff()
    for tries_left in reversed(range(_TRIES)):
        try:
            await request(item)
            break
        except ApiError as error:
            if is_moot(error):
                break
            if not (tries_left and (error.transient or error.status == HTTPStatus.CONFLICT)):
                return error
            await backoff.wait(error)
    return None
