"""A source that needs a Secret, started anew whenever that changes."""

import asyncio
from collections.abc import Callable, Sequence
from http import HTTPStatus

import msgspec

from green_api.kube import kinds
from green_api.kube.client import ApiError, Client
from green_scheduler.grid.source import Fault, Publish, Source

# We may get a Secret, but not watch it: that would take the right to list them all.
REREAD_SECONDS = 2.0


class _Secret(msgspec.Struct):
    data: dict[str, bytes] = {}


class WithSecret:
    """`start` is given the value of each of the keys."""

    def __init__(
        self, client: Client, secret: str, keys: Sequence[str], start: Callable[..., Source]
    ) -> None:
        self._client = client
        self._secret = secret
        self._keys = keys
        self._start = start

    async def follow(self, publish: Publish) -> None:
        values = await self._read()
        async with asyncio.TaskGroup() as tasks:
            while True:
                following = tasks.create_task(self._follow(values, publish))
                values = await self._next(values)
                following.cancel()

    async def _follow(self, values: list[str] | Fault, publish: Publish) -> None:
        if isinstance(values, Fault):
            publish(values)
        else:
            await self._start(*values).follow(publish)

    async def _next(self, values: list[str] | Fault) -> list[str] | Fault:
        while True:
            await asyncio.sleep(REREAD_SECONDS)
            if (fresh := await self._read(meanwhile=values)) != values:
                return fresh

    async def _read(self, meanwhile: list[str] | Fault | None = None) -> list[str] | Fault:
        try:
            data = msgspec.json.decode(await self._client.get(kinds.SECRETS, self._secret), type=_Secret).data
        except ApiError as error:
            if error.status == HTTPStatus.NOT_FOUND:
                return Fault("NotFound", f"Secret {self._secret} does not exist")
            return (error.transient and meanwhile) or Fault("Unreachable", error.advice(kinds.SECRETS))
        # A file or `echo` leaves a line break at the end.
        values = [data.get(key, b"").decode("utf-8-sig", errors="replace").strip() for key in self._keys]
        for key, value in zip(self._keys, values, strict=True):
            if not value:
                return Fault("NotFound", f"Secret {self._secret} has no key {key}, or it is empty")
            if not value.isprintable():
                return Fault("Unreadable", f"the key {key} of Secret {self._secret} is not one line of text")
        return values
