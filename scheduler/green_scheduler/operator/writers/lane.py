"""A bounded, coalescing queue of API writes."""

import asyncio
import logging
from collections.abc import Awaitable, Callable, Hashable
from http import HTTPStatus

from green_api.kube.backoff import Backoff
from green_api.kube.client import ApiError
from green_scheduler.operator import metrics
from green_scheduler.operator.pace import Pace

log = logging.getLogger(__name__)

Write = Callable[[], Awaitable[object]]

_MOST_WAITING = 20_000
_WORKERS = 4


class Lane:
    """A later write replaces a waiting one with the same key. One that may yet succeed is tried again.

    A `vital` lane drops nothing and outlasts any refusal, so its writes must be cancelled once they are moot.
    """

    def __init__(self, name: str, pace: Pace, *, vital: bool = False) -> None:
        self._vital = vital
        self._name = name
        self._pace = pace
        self._writes: dict[Hashable, Write | None] = {}
        self._turns: asyncio.Queue[Hashable] = asyncio.Queue()
        metrics.BACKLOG.labels(name).set_function(self._writes.__len__)

    def put(self, key: Hashable, write: Write) -> None:
        if key not in self._writes:
            if len(self._writes) >= _MOST_WAITING and not self._vital:
                metrics.WRITES_DROPPED.labels(self._name).inc()
                return
            self._turns.put_nowait(key)
        self._writes[key] = write

    def cancel(self, key: Hashable) -> None:
        if key in self._writes:
            self._writes[key] = None

    async def run(self) -> None:
        await asyncio.gather(*(self._work() for _ in range(_WORKERS)))

    async def _work(self) -> None:
        backoff = Backoff()
        while True:
            key = await self._turns.get()
            if self._writes[key]:
                await self._pace.turn()
            write = self._writes[key]
            done = write is None or await self._try(write, backoff)
            if done and self._writes[key] is write:
                del self._writes[key]
            else:
                self._turns.put_nowait(key)

    async def _try(self, write: Write, backoff: Backoff) -> bool:
        try:
            await write()
        except ApiError as error:
            if error.transient:
                await backoff.wait(error)
                return False
            if error.status == HTTPStatus.CONFLICT:
                await Backoff().wait(error)
                return False
            if not is_moot(error):
                log.warning("one of the %s was refused: %s", self._name, error)
                if self._vital:
                    await backoff.wait(error)
                    return False
                metrics.WRITES_DROPPED.labels(self._name).inc()
        backoff.reset()
        return True


def is_moot(error: ApiError) -> bool:
    """Whether the object, or its namespace, is gone or going."""
    return error.status == HTTPStatus.NOT_FOUND or "is being terminated" in str(error)
