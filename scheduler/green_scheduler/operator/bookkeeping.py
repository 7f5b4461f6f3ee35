"""Gives the accountant its routine: estimates in rounds, checkpoints, and word of a clock that was set."""

import asyncio
import time
from collections.abc import Callable

from green_api.kube import kinds
from green_api.kube.client import Client
from green_scheduler.core.accounting.accountant import Accountant
from green_scheduler.core.accounting.totals import DAY_SECONDS
from green_scheduler.core.events import BooksRestored, ClockSet, EstimatesDue, Event
from green_scheduler.operator.preflight import persistently
from green_scheduler.operator.totals_store import TotalsStore

_ESTIMATES_PER_SECOND = 100
_SOONEST_SECONDS = 5.0
_ROUTINE_SECONDS = 60.0
_LATEST_SECONDS = 300.0
# The larger the checkpoint, the more rarely it is written.
_BYTES_PER_SECOND = 4000
_CLOCK_STEP_SECONDS = 2.0


class Bookkeeping:
    def __init__(
        self,
        client: Client,
        accountant: Accountant,
        apply: Callable[[Event], None],
        name: str,
        namespace: str,
    ) -> None:
        self._accountant = accountant
        self._apply = apply
        self._store = TotalsStore(client, namespace, name)
        self._offset = _clock_offset()

    async def load(self) -> None:
        today = int(time.time() // DAY_SECONDS)
        if checkpoint := await persistently(kinds.CONFIG_MAPS, lambda: self._store.load(today)):
            self._apply(BooksRestored(checkpoint))

    async def run(self) -> None:
        await asyncio.gather(self._estimate(), self._save())

    def now(self) -> float:
        """The time, of which the engine has then been told if it has jumped."""
        if abs(step := _clock_offset() - self._offset) > _CLOCK_STEP_SECONDS:
            self._apply(ClockSet(step))
        self._offset += step
        return time.time()

    async def _estimate(self) -> None:
        while True:
            seconds = len(self._accountant.books) / _ESTIMATES_PER_SECOND
            await asyncio.sleep(min(max(seconds, _SOONEST_SECONDS), _ROUTINE_SECONDS))
            self._apply(EstimatesDue())

    async def _save(self) -> None:
        accountant, saved_news, saved_at = self._accountant, 0, time.monotonic()
        while True:
            await asyncio.sleep(0.5)
            if accountant.news != saved_news or (
                accountant.books and time.monotonic() > saved_at + _ROUTINE_SECONDS
            ):
                saved_news, saved_at, now = accountant.news, time.monotonic(), self.now()
                if size := await self._store.save(accountant.checkpoint(now)):
                    accountant.totals.retire(now)
                await asyncio.sleep(
                    min(max((size or 0) / _BYTES_PER_SECOND, _SOONEST_SECONDS), _LATEST_SECONDS)
                )


def _clock_offset() -> float:
    return time.time() - time.monotonic()
