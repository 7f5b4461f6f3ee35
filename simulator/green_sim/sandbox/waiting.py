"""Waits for something to become true, and lets a caller show that it is waiting."""

import asyncio
import inspect
import time
from collections.abc import Awaitable, Callable
from contextlib import AbstractContextManager
from typing import TypeVar, overload

from green_api.errors import SetupError

T = TypeVar("T")

# Wraps a slow step, given its label. The demo passes one that draws a bar, and the default draws nothing.
Progress = Callable[[str], AbstractContextManager[object]]

_POLL_SECONDS = 0.1


class NeverHappenedError(SetupError):
    """What we waited for did not come about in time."""


@overload
async def until(what: str, probe: Callable[[], Awaitable[T | None]], seconds: float = ...) -> T: ...
@overload
async def until(what: str, probe: Callable[[], T | None], seconds: float = ...) -> T: ...
async def until(what: str, probe: Callable[[], object], seconds: float = 60) -> object:
    """Calls `probe` until it gives a true value, and returns that. `what` completes "waited for ..."."""
    deadline = time.monotonic() + seconds
    while True:
        result = probe()
        if found := await result if inspect.isawaitable(result) else result:
            return found
        if time.monotonic() > deadline:
            raise NeverHappenedError(f"waited {seconds:g} s in vain for {what}")
        await asyncio.sleep(_POLL_SECONDS)
