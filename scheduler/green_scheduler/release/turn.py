"""Only the lease's holder binds. A release takes it too, and so races no replica and no other release."""

import asyncio
import contextlib
import time
import uuid
from collections.abc import AsyncIterator, Iterator
from http import HTTPStatus

from green_api.errors import SetupError
from green_api.kube.client import ApiError, Client
from green_scheduler.operator.leader_client import LeaderClient
from green_scheduler.operator.lease import Lease
from green_scheduler.release.background import background

PROGRAM = "green-release"

_POLL_SECONDS = 0.25
# Time enough for a standby to take a free lease, and for a leader to renew its own.
_HANDOVER_SECONDS = 1.0
_RENEWAL_SECONDS = 4.0
# A replica trusts its lease for 10 s, and its last write may be on its way.
_OUSTING_SECONDS = 12.0
# For so long after an uninstall, replicas that are still there stand by.
_FAREWELL_SECONDS = 60


def is_release(holder: str | None) -> bool:
    return (holder or "").startswith(f"{PROGRAM}/")


class Turn(Lease):
    """Its methods raise ApiError."""

    def __init__(self, client: Client, namespace: str, scheduler_name: str) -> None:
        super().__init__(client, namespace, f"{scheduler_name}-scheduler", f"{PROGRAM}/{uuid.uuid4().hex}")
        self._has_ousted = False

    async def is_alive(self) -> bool:
        """Whether a replica is seen to write the lease."""
        await self._read()
        before = self._changed_at
        until = time.monotonic() + (_RENEWAL_SECONDS if self._is_replicas else _HANDOVER_SECONDS)
        while time.monotonic() < until:
            await asyncio.sleep(_POLL_SECONDS)
            await self._read()
            if self._is_replicas and self._changed_at != before:
                return True
        return False

    async def take(self) -> bool:
        """After `is_alive`. False if a replica shows life yet. A dead one's lease takes 15 s to run out."""
        while True:
            before = self._changed_at
            with _unless_overtaken():
                if await self._take():
                    return True
            if self._is_replicas and self._changed_at != before:
                return False
            await asyncio.sleep(_POLL_SECONDS)

    async def seize(self) -> None:
        """Even from a living replica, which then stands by."""
        self._has_ousted = await self.is_alive() or not await self.take()
        while not self.is_held:
            await self._read()
            with _unless_overtaken():
                await self._write(
                    {"holderIdentity": self._identity, "leaseDurationSeconds": _FAREWELL_SECONDS}
                )

    @contextlib.asynccontextmanager
    async def held(self) -> AsyncIterator[Client]:
        """Gives a client that writes only while the lease is ours.

        After a fault the lease is left to run out, since a Binding may be on its way.
        """
        async with LeaderClient(self._client.credentials, PROGRAM, self) as client, background() as tasks:
            tasks.create_task(self._keep_or_fail())
            await asyncio.sleep(_OUSTING_SECONDS if self._has_ousted else 0)
            yield client
        if not self._has_ousted:
            await self.release()

    async def _keep_or_fail(self) -> None:
        await self.keep()
        raise SetupError(f"{self.holder or 'someone'} has taken the lease meanwhile; run it again")

    @property
    def _is_replicas(self) -> bool:
        return bool(self.holder) and not is_release(self.holder)


@contextlib.contextmanager
def _unless_overtaken() -> Iterator[None]:
    try:
        yield
    except ApiError as error:
        if error.status != HTTPStatus.CONFLICT:
            raise
