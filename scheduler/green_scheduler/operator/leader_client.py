"""The leader's way to the API server."""

import asyncio
import time
from typing import Any

from green_api.kube.client import Client
from green_api.kube.credentials import Credentials
from green_scheduler.operator.lease import Lease

_FINISH_SECONDS = 3.0
_POLL_SECONDS = 0.01


class LeaderClient(Client):
    """Sends no write while the lease is in doubt."""

    def __init__(self, credentials: Credentials, user_agent: str, lease: Lease) -> None:
        super().__init__(credentials, user_agent)
        self._lease = lease
        self._writes_under_way = 0
        self._is_finishing = False

    async def request(self, method: str, path: str, body: object = None, **options: Any) -> bytes:
        if method == "GET":
            return await super().request(method, path, body, **options)
        await self._lease.until_held()
        if self._is_finishing:
            await asyncio.Future()
        self._writes_under_way += 1
        try:
            return await super().request(method, path, body, **options)
        finally:
            self._writes_under_way -= 1

    async def finish(self) -> bool:
        """Begin no more writes. Returns whether those under way have ended."""
        self._is_finishing = True
        deadline = time.monotonic() + _FINISH_SECONDS
        while self._writes_under_way and time.monotonic() < deadline:
            await asyncio.sleep(_POLL_SECONDS)
        return not self._writes_under_way
