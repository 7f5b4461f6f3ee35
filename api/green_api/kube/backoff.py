"""Tries something again after it has failed. Every retry in the project goes through this module.

`retry` repeats a call until it succeeds. `Backoff` is the schedule of waits behind it, for callers that have
a loop or a timer of their own, such as a watch and the write queue.
"""

import asyncio
import itertools
import random
from collections.abc import Awaitable, Callable
from http import HTTPStatus
from typing import Any, TypeVar

from green_api.errors import SetupError
from green_api.kube.client import ApiError
from green_api.kube.kinds import Kind

T = TypeVar("T")

_MAX_RETRY_AFTER_SECONDS = 30


class Backoff:
    """Waits that start at `first` seconds and double up to `longest`.

    Each is up to a quarter longer at random, so that clients that failed together do not return together.
    """

    def __init__(self, first: float = 0.1, longest: float = 5.0) -> None:
        self._first = self._next = first
        self._longest = longest

    def reset(self) -> None:
        self._next = self._first

    def next_delay(self, error: Exception | None = None) -> float:
        """The seconds to wait now. If the error carries the API server's `Retry-After`, that wins."""
        asked = error.retry_after if isinstance(error, ApiError) else None
        seconds = min(asked or 0, _MAX_RETRY_AFTER_SECONDS) or self._next
        self._next = min(self._next * 2, self._longest)
        return seconds * random.uniform(1, 1.25)

    async def wait(self, error: Exception | None = None) -> None:
        await asyncio.sleep(self.next_delay(error))


async def retry(
    action: Callable[[], Awaitable[T]],
    *,
    on: type[Exception] | tuple[type[Exception], ...] = ApiError,
    when: Callable[[Any], bool] = lambda error: not isinstance(error, ApiError) or error.transient,
    on_failure: Callable[[Any], object] = lambda error: None,
    attempts: int | None = None,
    first: float = 0.1,
    longest: float = 5.0,
) -> T:
    """Calls `action` until it returns, and returns its result.

    An exception is retried if it is of a type in `on` and `when` accepts it: by default, any transient
    ApiError. `on_failure` hears of each one that is retried. Any other is raised, and so is that of the last
    of `attempts`. The caller waits meanwhile, so it must hold nothing that others need.
    """
    backoff, attempt = Backoff(first, longest), itertools.count(1)
    while True:
        try:
            return await action()
        except on as error:
            if not when(error) or next(attempt) == attempts:
                raise
            on_failure(error)
            await backoff.wait(error)


async def persistently(kind: Kind, read: Callable[[], Awaitable[T]]) -> T:
    """Retries a read that a program needs to start. A lasting refusal becomes a SetupError, with advice."""
    try:
        return await retry(
            read, when=lambda error: error.transient or error.status == HTTPStatus.GONE, longest=2
        )
    except ApiError as error:
        raise SetupError(error.advice(kind)) from None
