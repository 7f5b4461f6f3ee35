"""Polls the node agents in the background. No Binding ever waits for one."""

import asyncio
import contextlib
import logging
from collections import Counter
from collections.abc import Callable
from functools import partial
from http import HTTPStatus
from typing import Literal, get_args

import aiohttp

from green_api import names, readings
from green_api.readings import Reading
from green_scheduler.core.events import Event, ReadingTaken
from green_scheduler.operator import metrics
from green_scheduler.operator.pace import Pace

log = logging.getLogger(__name__)

State = Literal["unread", "ok", "failing"]

_INTERVAL_SECONDS = 2.0
_TIMEOUT_SECONDS = 2.0
_POLLS_PER_SECOND = 200
_HURRIED_POLLS_PER_SECOND = 100
_LARGEST_REPLY = 1024 * 1024
_FAULTS = (aiohttp.ClientError, OSError, ValueError, RecursionError)


def agent_session() -> aiohttp.ClientSession:
    return aiohttp.ClientSession(
        # Where polls are further apart than this, the cluster is too large to keep a socket for each node.
        connector=aiohttp.TCPConnector(limit=0, keepalive_timeout=_INTERVAL_SECONDS + 0.5),
        timeout=aiohttp.ClientTimeout(total=_TIMEOUT_SECONDS),
        cookie_jar=aiohttp.DummyCookieJar(),
        skip_auto_headers=("Accept-Encoding",),
        auto_decompress=False,
    )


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
        self._pace = Pace(_POLLS_PER_SECOND)
        self._hurried_pace = Pace(_HURRIED_POLLS_PER_SECOND)
        self._hurried: set[str] = set()
        self._polls: dict[str, tuple[str, asyncio.Task[None]]] = {}
        self._states: dict[str, State] = {}
        for state in get_args(State):
            metrics.AGENTS.labels(state).set_function(partial(self._count, state))

    def follow(self, node: str, url: str | None) -> None:
        """Poll this URL for the node from now on, or with None stop."""
        if node in self._polls:
            if self._polls[node][0] == url:
                return
            self._polls.pop(node)[1].cancel()
            del self._states[node]
            self._apply(ReadingTaken(node, None, self._now()))
        if url:
            self._states[node] = "unread"
            self._polls[node] = url, self._tasks.create_task(self._poll(node, url))

    def hurry(self, node: str) -> None:
        """Poll once out of turn."""
        if node in self._polls and node not in self._hurried:
            self._hurried.add(node)
            self._tasks.create_task(self._poll_once(node, self._polls[node][0]))

    async def _poll_once(self, node: str, url: str) -> None:
        await self._hurried_pace.turn()
        self._hurried.discard(node)
        reading = None
        with contextlib.suppress(*_FAULTS):
            reading = await self._read(node, url)
        if reading and self._states.get(node) == "ok":
            self._apply(ReadingTaken(node, reading, self._now()))

    async def _poll(self, node: str, url: str) -> None:
        missed_last = False
        while True:
            await self._pace.turn()
            try:
                reading = await self._read(node, url)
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
            await asyncio.sleep(_INTERVAL_SECONDS)

    async def _read(self, node: str, url: str) -> Reading:
        address = url.strip().rstrip("/").removesuffix(names.READINGS_PATH) + names.READINGS_PATH
        address = address if "://" in address else f"http://{address}"
        async with self._session.get(address, allow_redirects=False) as response:
            if response.status != HTTPStatus.OK:
                raise ValueError(f"it answers HTTP {response.status}")
            body = bytearray()
            async for chunk in response.content.iter_any():
                body += chunk
                if len(body) > _LARGEST_REPLY:
                    raise ValueError(f"its reply is over {_LARGEST_REPLY // 1024} KiB")
        reading = readings.decode(body)
        if reading.node != node:
            raise ValueError(f"it speaks for the node {reading.node[:64]!r}")
        return reading

    def _count(self, state: State) -> int:
        return Counter(self._states.values())[state]
