"""A task group for tasks that would run for ever."""

import asyncio
import contextlib
from collections.abc import AsyncIterator


class _EndError(Exception):
    """Makes the group cancel its tasks."""


@contextlib.asynccontextmanager
async def background() -> AsyncIterator[asyncio.TaskGroup]:
    """They end with the block. A fault of theirs ends the block, and is raised as itself."""
    try:
        async with asyncio.TaskGroup() as tasks:
            yield tasks
            raise _EndError
    except ExceptionGroup as group:
        if not isinstance(first := group.exceptions[0], _EndError):
            raise first from None
