"""Gives the accountant its routine: estimates in rounds, checkpoints, and word of a clock that was set."""

import asyncio
import contextlib
import time
from collections.abc import Callable

from green_api.defects import keep_running
from green_api.kube import kinds
from green_api.kube.backoff import persistently
from green_api.kube.client import ApiError, Client
from green_scheduler.core.controllers.accounting.accountant import Accountant
from green_scheduler.core.controllers.accounting.ledger import PodCarbonQueue
from green_scheduler.core.model.events import BooksRestored, ClockSet, EstimatesDue, Event
from green_scheduler.operator.persistence.totals import TotalsStore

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
        ledger: PodCarbonQueue,
        apply: Callable[[Event], None],
        name: str,
        namespace: str,
    ) -> None:
        self._accountant = accountant
        self._ledger = ledger
        self._apply = apply
        self._store = TotalsStore(client, namespace, name)
        self._offset = _clock_offset()

    async def load(self) -> None:
        if checkpoint := await persistently(kinds.CONFIG_MAPS, self._store.load):
            self._apply(BooksRestored(checkpoint))
            self._accountant.await_receipts()
            for final in checkpoint.finals:
                self._ledger.finish(*final)

    async def run(self) -> None:
        await keep_running(self._estimate, self._keep)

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

    async def _keep(self) -> None:
        accountant, saved_news, saved_at = self._accountant, 0, time.monotonic()
        while True:
            await asyncio.sleep(0.5)
            is_routine = accountant.books and time.monotonic() > saved_at + _ROUTINE_SECONDS
            if accountant.news != saved_news or is_routine:
                saved_news, saved_at, size = accountant.news, time.monotonic(), 0
                with contextlib.suppress(ApiError):
                    size = await self._save()
                await asyncio.sleep(min(max(size / _BYTES_PER_SECOND, _SOONEST_SECONDS), _LATEST_SECONDS))

    async def _save(self) -> int:
        accountant, totals = self._accountant, self._accountant.totals
        accountant.cover(self.now())  # which may begin a new week
        await self._store.complete(totals)
        accountant.cover(now := self.now())
        if size := await self._store.save(accountant.checkpoint(self._ledger)):
            totals.retire(now, unstored=self._store.blocked_weeks())
        return size or 0


def _clock_offset() -> float:
    return time.time() - time.monotonic()
