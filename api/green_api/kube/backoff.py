"""How long to wait before trying again."""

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
_LONGEST_RETRY_AFTER_SECONDS = 30


class Backoff:
    def __init__(self, longest: float = 5.0) -> None:
        self._longest = longest
        self._next = _FIRST_SECONDS

    def reset(self) -> None:
        self._next = _FIRST_SECONDS

    async def wait(self, error: ApiError) -> None:
        """Obey `Retry-After`, else double the last wait. Jitter keeps many clients out of step."""
        seconds = min(error.retry_after or 0, _LONGEST_RETRY_AFTER_SECONDS) or self._next
        self._next = min(self._next * 2, self._longest)
        await asyncio.sleep(seconds * random.uniform(1, 1.25))


async def persistently(kind: Kind, read: Callable[[], Awaitable[T]]) -> T:
    """Outlast a passing fault. Any other is for a person to mend."""
    backoff = Backoff(longest=2)
    while True:
        try:
            return await read()
        except ApiError as error:
            if not (error.transient or error.status == HTTPStatus.GONE):
                raise SetupError(error.advice(kind)) from None
            await backoff.wait(error)
