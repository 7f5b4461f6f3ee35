"""Runs one sensor on its own thread, so that its faults and its hangs stay its own."""

import asyncio
import logging
import time
from collections.abc import Callable
from typing import Generic, TypeVar

from green_agent.worker import Worker
from green_api.readings import Health

log = logging.getLogger(__name__)

T = TypeVar("T")

_HUNG_SECONDS = 5.0


class AbsentError(Exception):
    """This machine has no such sensor."""


class PartialError(Exception):
    """Part of a sensor is broken. `value` is what the rest of it gave."""

    def __init__(self, value: object, cause: Exception) -> None:
        super().__init__(str(cause))
        self.value = value
        self.cause = cause


class Probe(Generic[T]):
    """`value` is what `read` last gave, or None while the sensor gives nothing."""

    def __init__(self, name: str, read: Callable[[], T]) -> None:
        self.name = name
        self.value: T | None = None
        self.health: Health = "failing"
        self.message: str | None = "it has not answered yet"
        self._read = read
        self._worker = Worker(name)
        self._asked_at: float | None = None

    async def refresh(self, patience: float) -> None:
        """Ask for a new value. One that comes after `patience` seconds serves the next sample."""
        if self._asked_at is None:
            self._asked_at = time.monotonic()
            answer = self._worker.call(self._read)
            answer.add_done_callback(self._answered)
            await asyncio.wait([answer], timeout=patience)
        elif time.monotonic() - self._asked_at > _HUNG_SECONDS:
            self.value = None
            self._report("failing", f"it has not answered for more than {_HUNG_SECONDS:.0f} s")

    def _answered(self, answer: asyncio.Future[T]) -> None:
        self._asked_at = None
        error = answer.exception()
        if error is None:
            self.value = answer.result()
            self._report("ok", None)
        elif isinstance(error, PartialError):
            self.value = error.value  # type: ignore[assignment]
            self._report(_health(error.cause), str(error))
        else:
            self.value = None
            self._report(_health(error), str(error) or type(error).__name__)

    def _report(self, health: Health, message: str | None) -> None:
        if (health, message) != (self.health, self.message):
            level = logging.INFO if health in ("ok", "absent") else logging.WARNING
            log.log(level, "sensor %s is %s%s", self.name, health, f": {message}" if message else "")
        self.health, self.message = health, message


def _health(error: BaseException) -> Health:
    if isinstance(error, AbsentError):
        return "absent"
    return "denied" if isinstance(error, PermissionError) else "failing"
