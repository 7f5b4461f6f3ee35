"""Waiting for something to become true."""

import asyncio
import inspect
import time
from collections.abc import Awaitable, Callable
from typing import TypeVar, overload

from green_api.errors import SetupError

T = TypeVar("T")

_POLL_SECONDS = 0.1


class NeverHappenedError(SetupError):
    """What we waited for did not come about in time."""


@overload
async def until(what: str, look: Callable[[], Awaitable[T | None]], seconds: float = ...) -> T: ...
@overload
async def until(what: str, look: Callable[[], T | None], seconds: float = ...) -> T: ...
async def until(what: str, look: Callable[[], object], seconds: float = 60) -> object:
    """The first true value that `look` gives. `what` completes the sentence "waited for ..."."""
    deadline = time.monotonic() + seconds
    while True:
        seen = look()
        if found := await seen if inspect.isawaitable(seen) else seen:
            return found
        if time.monotonic() > deadline:
            raise NeverHappenedError(f"waited {seconds:g} s in vain for {what}")
        await asyncio.sleep(_POLL_SECONDS)
