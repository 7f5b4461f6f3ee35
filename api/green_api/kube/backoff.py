"""Trying a request again, and how long to wait in between."""

import asyncio
import random
from collections.abc import Awaitable, Callable
from http import HTTPStatus
from typing import TypeVar

from green_api.errors import SetupError
from green_api.kube.client import ApiError
from green_api.kube.kinds import Kind

T = TypeVar("T")

_FIRST_SECONDS = 0.1
_MAX_RETRY_AFTER_SECONDS = 30


class Backoff:
    def __init__(self, longest: float = 5.0) -> None:
        self._longest = longest
        self._next = _FIRST_SECONDS

    def reset(self) -> None:
        self._next = _FIRST_SECONDS

    def seconds_after(self, error: ApiError) -> float:
        """Obey `Retry-After`, else double the last wait. Jitter keeps many clients out of step."""
        seconds = min(error.retry_after or 0, _MAX_RETRY_AFTER_SECONDS) or self._next
        self._next = min(self._next * 2, self._longest)
        return seconds * random.uniform(1, 1.25)

    async def wait(self, error: ApiError) -> None:
        await asyncio.sleep(self.seconds_after(error))


async def retry(
    request: Callable[[], Awaitable[T]],
    *,
    when: Callable[[ApiError], bool] = lambda error: error.transient,
    on_failure: Callable[[ApiError], None] = lambda error: None,
    longest: float = 5.0,
) -> T:
    """Repeat the request for as long as `when` accepts its error, and raise the first error that it does not.

    The caller waits meanwhile, so it must hold nothing that others need.
    """
    backoff = Backoff(longest)
    while True:
        try:
            return await request()
        except ApiError as error:
            if not when(error):
                raise
            on_failure(error)
            await backoff.wait(error)


async def persistently(kind: Kind, read: Callable[[], Awaitable[T]]) -> T:
    """Outlast a passing fault. Any other is for a person to mend."""
    try:
        return await retry(
            read, when=lambda error: error.transient or error.status == HTTPStatus.GONE, longest=2
        )
    except ApiError as error:
        raise SetupError(error.advice(kind)) from None
