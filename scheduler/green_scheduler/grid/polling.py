"""What the HTTP sources share: when to ask, and how to do without what a plan leaves out."""

import asyncio
import random
import time
from abc import ABC, abstractmethod
from collections.abc import Awaitable, Callable
from http import HTTPStatus

import numpy as np

from green_scheduler.core.model.series import EMPTY, HOUR, Series, is_empty
from green_scheduler.forecast.history import Answer
from green_scheduler.forecast.projection import MAX_GRACE_SECONDS
from green_scheduler.grid.http import Http
from green_scheduler.grid.source import Publish, SourceError

_SHORTEST_WAIT_SECONDS = 1.0
_MAX_WAIT_SECONDS = 600.0
_MAX_BACKOFF_SECONDS = 300.0
_OUTSIDE_PLAN_SECONDS = 6 * HOUR
_OUTSIDE_PLAN = (
    HTTPStatus.BAD_REQUEST,
    HTTPStatus.UNAUTHORIZED,
    HTTPStatus.FORBIDDEN,
    HTTPStatus.NOT_FOUND,
    HTTPStatus.NOT_IMPLEMENTED,
)


class Polled(ABC):
    def __init__(self, http: Http) -> None:
        self._http = http
        self._due: dict[str, float] = {}
        self._in_plan: dict[str, bool] = {}
        self._caveats: list[str] = []
        self._reaches_three_days = True

    @abstractmethod
    async def _ask(self, now: float) -> Answer:
        """All that the provider has to say now. Raises SourceError."""

    async def follow(self, publish: Publish) -> None:
        backoff = _SHORTEST_WAIT_SECONDS
        while True:
            try:
                answer = await self.poll()
            except SourceError as error:
                publish(error.fault)
            else:
                publish(answer)
                known = answer.intensity.known
                if known.edges[-1] + MAX_GRACE_SECONDS > time.time():
                    backoff = _SHORTEST_WAIT_SECONDS
                    await asyncio.sleep(_pace(known))
                    continue
            await asyncio.sleep(backoff * random.uniform(1, 1.25))
            backoff = min(backoff * 2, _MAX_BACKOFF_SECONDS)
            # Zones may share a rate limit, and one that keeps failing must not use it up for the others.
            await self._http.budget.wait_for_spare()

    async def poll(self) -> Answer:
        """Ask once. Raises SourceError."""
        self._caveats.clear()
        answer = await self._ask(time.time())
        if is_empty(answer.intensity.known):
            raise SourceError("NoData", "; ".join(("the answer has no intensity", *self._caveats)))
        return answer._replace(caveat="; ".join(self._caveats))

    async def _extra(self, what: str, ask: Callable[[], Awaitable[Series]], every: float = 0) -> Series:
        """What we can do without. It is empty when it fails, is not due, or would have to wait its turn."""
        if time.monotonic() < self._due.get(what, 0) or self._http.budget.seconds_to_wait:
            return EMPTY
        try:
            series = await ask()
        except SourceError as error:
            # A refusal of what has worked is more likely a passing fault than a new plan.
            if error.status in _OUTSIDE_PLAN and not self._in_plan.get(what):
                self._in_plan[what], self._due[what] = False, time.monotonic() + _OUTSIDE_PLAN_SECONDS
            else:
                self._caveats.append(f"no new {what}, as {error}")
            return EMPTY
        self._in_plan[what], self._due[what] = True, time.monotonic() + every
        return series

    def _is_outside_plan(self, what: str) -> bool:
        return self._in_plan.get(what) is False

    async def _longest_forecast(self, ask: Callable[[int], Awaitable[Series]]) -> Series:
        """`ask` takes the hours ahead. Only some plans give three days."""
        if self._reaches_three_days:
            try:
                return await ask(72)
            except SourceError as error:
                if error.status not in _OUTSIDE_PLAN:
                    raise
        forecast = await ask(24)
        self._reaches_three_days = False
        return forecast

    def _check(self, what: str, given: object, expected: object) -> None:
        """What an answer leaves unsaid passes."""
        if given is not None and str(given).lower() != str(expected).lower():
            said = self._http.redactor.quote(str(given))
            raise SourceError("Mismatched", f"the answer's {what} is {said}, not {expected}")


def _pace(known: Series) -> float:
    """Twice in each of the data's own steps."""
    step = float(np.median(np.diff(known.edges)))
    return min(max(step / 2, _SHORTEST_WAIT_SECONDS), _MAX_WAIT_SECONDS)
