"""The leader's API client. It is the fence: it holds back every write while the lease is not certain."""

import asyncio
import math
import time
from collections.abc import AsyncIterator
from http import HTTPStatus
from typing import Any

import aiohttp
import msgspec

from green_api.kube.client import JSON, Client, Page
from green_api.kube.credentials import Credentials
from green_api.kube.transport import RESPONSE_SECONDS, ConnectionPool
from green_scheduler.operator.leader.lease import Lease
from green_scheduler.operator.writers.rate_limiter import LATENCY

# Append this to a write's path: the request passes authorization and admission, and changes nothing.
DRY_RUN = "?dryRun=All"

_FINISH_SECONDS = 3.0
_POLL_SECONDS = 0.01
_PROXIED_TIMEOUT = aiohttp.ClientTimeout(total=RESPONSE_SECONDS, connect=5)


class LeaderClient(Client):
    """Reads go through aiohttp. Writes go through the raw client, unless there is a proxy."""

    def __init__(self, credentials: Credentials, user_agent: str, lease: Lease) -> None:
        super().__init__(credentials, user_agent)
        self.last_bound_at = self.last_page_at = -math.inf
        self.has_abandoned_a_binding = False  # whether one was cancelled on its way
        self._lease = lease
        self._pool = ConnectionPool(credentials.server, credentials.server_name, user_agent)
        self._writes_under_way = 0
        self._bindings_under_way = 0
        self._is_finishing = False

    async def __aexit__(self, *details: object) -> None:
        self._pool.close()
        await super().__aexit__(*details)

    async def request(self, method: str, path: str, body: object = None, **options: Any) -> bytes:
        if method == "GET":
            return await super().request(method, path, body, **options)
        # The credentials come before the fence, since renewing them can take longer than the lease lasts.
        await self._identity()
        while not self._lease.is_held:
            await self._lease.until(lambda: self._lease.is_held)
            await self._identity()
        if self._is_finishing:
            await asyncio.Future()  # until the term's tasks are cancelled
        is_binding = method == "POST" and path.endswith("/binding")
        self._writes_under_way += 1
        self._bindings_under_way += is_binding
        try:
            if self.credentials.proxy:
                answer = await super().request(method, path, body, timeout=_PROXIED_TIMEOUT, **options)
            else:
                answer = await self._write(method, path, body, **options)
        except asyncio.CancelledError:
            self.has_abandoned_a_binding |= is_binding
            raise
        finally:
            self._writes_under_way -= 1
            self._bindings_under_way -= is_binding
        if is_binding:
            self.last_bound_at = time.monotonic()
        return answer

    async def pages(self, *args: Any, **options: Any) -> AsyncIterator[Page]:
        async for page in super().pages(*args, **options):
            self.note_progress()
            yield page

    def note_progress(self) -> None:
        """Notes that another page of objects has been read, which shows that a slow start is not stuck."""
        self.last_page_at = time.monotonic()

    async def _write(self, method: str, path: str, body: object, content_type: str = JSON) -> bytes:
        encoded = b"" if body is None else msgspec.json.encode(body)
        try:
            answer = await self._pool.send(method, path, encoded, content_type, self.credentials.identity)
        except OSError as error:
            raise self._no_answer(error) from None
        if answer.status == HTTPStatus.UNAUTHORIZED:
            self.credentials.expire()
        if answer.status >= HTTPStatus.MULTIPLE_CHOICES:
            raise self._refusal(*answer)
        return answer.body

    async def finish(self) -> bool:
        """Stops new writes, and waits briefly for those under way. Returns whether every Binding has ended.

        Any other write is harmless if it lands late, so one that hangs delays a successor only by a moment.
        """
        self._is_finishing = True
        began = time.monotonic()
        while self._writes_under_way:
            patience = LATENCY.stall_seconds + (_FINISH_SECONDS if self._bindings_under_way else 0)
            if time.monotonic() > began + patience:
                break
            await asyncio.sleep(_POLL_SECONDS)
        return not self._bindings_under_way
