"""The leader's way to the API server."""

import asyncio
import time
from http import HTTPStatus
from typing import Any

import msgspec

from green_api.kube.client import JSON, Client
from green_api.kube.credentials import Credentials
from green_scheduler.operator.lease import Lease
from green_scheduler.operator.write_pool import WritePool

_FINISH_SECONDS = 3.0
_POLL_SECONDS = 0.01


class LeaderClient(Client):
    """Sends no write while the lease is in doubt."""

    def __init__(self, credentials: Credentials, user_agent: str, lease: Lease) -> None:
        super().__init__(credentials, user_agent)
        self._lease = lease
        self._pool = WritePool(credentials, user_agent)
        self._writes_under_way = 0
        self._is_finishing = False

    async def __aexit__(self, *details: object) -> None:
        self._pool.close()
        await super().__aexit__(*details)

    async def request(self, method: str, path: str, body: object = None, **options: Any) -> bytes:
        if method == "GET":
            return await super().request(method, path, body, **options)
        await self._lease.until_held()
        if self._is_finishing:
            await asyncio.Future()  # until the term's tasks are cancelled
        self._writes_under_way += 1
        try:
            if self.credentials.proxy:
                return await super().request(method, path, body, **options)
            return await self._write(method, path, body, **options)
        finally:
            self._writes_under_way -= 1

    async def _write(self, method: str, path: str, body: object, content_type: str = JSON) -> bytes:
        encoded = b"" if body is None else msgspec.json.encode(body)
        try:
            answer = await self._pool.send(method, path, encoded, content_type, await self._authorization())
        except OSError as error:
            raise self._silence(error) from None
        if answer.status >= HTTPStatus.MULTIPLE_CHOICES:
            raise self._refusal(*answer)
        return answer.body

    async def finish(self) -> bool:
        """Begin no more writes. Returns whether those under way have ended."""
        self._is_finishing = True
        deadline = time.monotonic() + _FINISH_SECONDS
        while self._writes_under_way and time.monotonic() < deadline:
            await asyncio.sleep(_POLL_SECONDS)
        return not self._writes_under_way
