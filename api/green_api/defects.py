"""Keeps a bug that one object or one task runs into from ending the process.

A standby would meet the same object and end too, so the exception is logged and counted, and all other work
goes on. A SetupError is never contained: it is meant to end the process, with advice for a person.
"""

import asyncio
import contextlib
import logging
import time
from collections.abc import Awaitable, Callable, Coroutine, Hashable, Iterator
from typing import Any

from green_api.errors import SetupError
from green_api.kube.backoff import Backoff

log = logging.getLogger(__name__)

_FIRST_RESTART_SECONDS = 1.0
_MAX_RESTART_SECONDS = 30.0
_RECENT_SECONDS = 3600.0
_LOG_WINDOW_SECONDS = 60.0
_MAX_LOG_LINES = 30


class LogLimit:
    """Keeps a repeating fault from flooding the log: one line a minute for each key, and 30 for all keys."""

    def __init__(self) -> None:
        self._logged_at: dict[Hashable, float] = {}  # the oldest first

    def allows(self, key: Hashable) -> bool:
        now = time.monotonic()
        while self._logged_at and next(iter(self._logged_at.values())) + _LOG_WINDOW_SECONDS < now:
            del self._logged_at[next(iter(self._logged_at))]
        if key in self._logged_at or len(self._logged_at) >= _MAX_LOG_LINES:
            return False
        self._logged_at[key] = now
        return True


class Defects:
    """Counts and logs the exceptions that the process survives, and remembers the latest for `doctor`."""

    def __init__(self) -> None:
        self.count: Callable[[str], None] = lambda where: None  # a program sets this to its metric
        self._latest = ""
        self._latest_at = 0.0
        self._log_limit = LogLimit()

    def report(self, where: str, what: object, error: BaseException) -> None:
        """`where` is a fixed word, as it becomes a metric's label. `what` names the object or the task."""
        self.count(where)
        subject = f"{where} {what}".rstrip()
        self._latest, self._latest_at = f"{subject}: {error!r}"[:300], time.monotonic()
        if self._log_limit.allows((where, type(error).__name__)):
            log.error("carrying on after a defect in %s; please report it", subject, exc_info=error)

    def recent(self) -> str | None:
        """The latest defect, if it is less than an hour old."""
        return self._latest if self._latest and time.monotonic() < self._latest_at + _RECENT_SECONDS else None


DEFECTS = Defects()


@contextlib.contextmanager
def contained(where: str, what: object = "") -> Iterator[None]:
    """Reports an exception in the block as a defect, instead of raising it."""
    try:
        yield
    except Exception as error:
        if isinstance(error, SetupError) or (
            isinstance(error, ExceptionGroup) and error.subgroup(SetupError)
        ):
            raise
        DEFECTS.report(where, what, error)


async def keep_running(*jobs: Callable[[], Awaitable[object]]) -> None:
    """Run the jobs side by side until all have returned. One that raises is started again, by itself."""
    async with asyncio.TaskGroup() as tasks:
        for job in jobs:
            tasks.create_task(_restarting(job))


async def _restarting(job: Callable[[], Awaitable[object]]) -> None:
    name = getattr(getattr(job, "func", job), "__qualname__", "")
    backoff = Backoff(_FIRST_RESTART_SECONDS, _MAX_RESTART_SECONDS)
    while True:
        began = time.monotonic()
        with contained("task", name):
            await job()
            return
        if time.monotonic() > began + _MAX_RESTART_SECONDS:
            backoff.reset()
        await backoff.wait()


class ContainedTaskGroup(asyncio.TaskGroup):
    """A task group in which a task that raises ends alone. To restart it too, use `keep_running`."""

    def create_task(self, coro: Coroutine[Any, Any, Any], **options: Any) -> asyncio.Task[Any]:  # type: ignore[override]
        async def run() -> object:
            with contained("task", getattr(coro, "__qualname__", "")):
                return await coro
            return None

        task = super().create_task(run(), **options)
        task.add_done_callback(lambda _: coro.close())  # in case it was cancelled before it began
        return task
