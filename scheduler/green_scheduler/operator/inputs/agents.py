"""Polls the node agents in the background. No Binding ever waits for one."""

import asyncio
import contextlib
import logging
import time
from collections import Counter
from collections.abc import Callable
from functools import partial
from typing import Literal, get_args

import aiohttp

from green_api import readings
from green_api.defects import keep_running
from green_api.readings import Reading
from green_scheduler.core.model.events import Event, ReadingTaken
from green_scheduler.operator.inputs import agent_http
from green_scheduler.operator.metrics import metrics
from green_scheduler.operator.writers.rate_limiter import RateLimiter

log = logging.getLogger(__name__)

State = Literal["unread", "ok", "failing"]

_INTERVAL_SECONDS = 2.0
# At this rate 5,000 agents are each read every 27 s. The higher ceiling makes up for time lost to other work.
_POLLS_PER_SECOND = 185
_MAX_POLLS_PER_SECOND = 250
_HURRIED_POLLS_PER_SECOND = 100
_FAULTS = (*agent_http.FAULTS, RecursionError)


class Agents:
    def __init__(
        self,
        session: aiohttp.ClientSession,
        tasks: asyncio.TaskGroup,
        apply: Callable[[Event], None],
        now: Callable[[], float],
    ) -> None:
        self._session = session
        self._tasks = tasks
        self._apply = apply
        self._now = now
        self._limiter = RateLimiter(_MAX_POLLS_PER_SECOND)
        self._hurried_limiter = RateLimiter(_HURRIED_POLLS_PER_SECOND)
        self._hurried: set[str] = set()
        self._polls: dict[str, tuple[str, asyncio.Task[None]]] = {}
        self._states: dict[str, State] = {}
        for state in get_args(State):
            metrics.AGENTS.labels(state).set_function(partial(self._count, state))

    def follow(self, node: str, url: str | None) -> None:
        """Polls this URL for the node from now on. None stops the polling."""
        if node in self._polls:
            if self._polls[node][0] == url:
                return
            self._polls.pop(node)[1].cancel()
            del self._states[node]
            self._apply(ReadingTaken(node, None, self._now()))
        if url:
            self._states[node] = "unread"
            self._polls[node] = url, self._tasks.create_task(keep_running(partial(self._poll, node, url)))

    def hurry(self, node: str) -> None:
        """Polls the node once, ahead of its turn."""
        if node in self._polls and node not in self._hurried:
            self._hurried.add(node)
            self._tasks.create_task(self._poll_once(node, self._polls[node][0]))

    async def _poll_once(self, node: str, url: str) -> None:
        await self._hurried_limiter.wait()
        self._hurried.discard(node)
        reading = None
        with contextlib.suppress(*_FAULTS):
            reading = await read_agent(node, agent_http.fetcher(self._session, url))
        if reading and self._states.get(node) == "ok":
            self._apply(ReadingTaken(node, reading, self._now()))

    async def _poll(self, node: str, url: str) -> None:
        fetch, missed_last = agent_http.fetcher(self._session, url), False
        while True:
            await self._limiter.wait()
            due = time.monotonic() + len(self._polls) / _POLLS_PER_SECOND
            try:
                reading = await read_agent(node, fetch)
            except _FAULTS as error:
                # One miss keeps the last reading, which is only seconds old.
                if self._states[node] == "unread" or (missed_last and self._states[node] == "ok"):
                    log.warning(
                        "placing pods on %s without its agent at %s: %s", node, url, str(error) or "timed out"
                    )
                    self._states[node] = "failing"
                    self._apply(ReadingTaken(node, None, self._now()))
                missed_last = True
            else:
                self._states[node], missed_last = "ok", False
                self._apply(ReadingTaken(node, reading, self._now()))
                del reading  # it is large, and there may be thousands of these tasks
            await asyncio.sleep(max(due - time.monotonic(), _INTERVAL_SECONDS))

    def _count(self, state: State) -> int:
        return Counter(self._states.values())[state]


async def read_agent(node: str, fetch: agent_http.Fetch) -> Reading:
    reading = readings.decode(await fetch())
    if reading.node != node:
        raise ValueError(f"it speaks for the node {reading.node[:64]!r}")
    return reading
