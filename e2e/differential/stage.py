"""Puts a scenario's objects into the API server in the states they describe, and takes them out again."""

import asyncio
import contextlib
import json
from http import HTTPStatus

from green_api.kube.client import ApiError
from green_sim.sandbox.cluster import kind_of

_AT_ONCE = 6


class Stage:
    def __init__(self, client):
        self._client = client

    async def add(self, item):
        kind, key = _address(item)
        created = await self._client.create(kind, item["metadata"].get("namespace", ""), item)
        if "status" in item and item["kind"] != "Node":
            await self._client.patch(kind, key, {"status": item["status"]}, "status")
        if "deletionTimestamp" in item["metadata"]:
            await self._client.delete(kind, key)
        return json.loads(created)

    async def remove(self, item):
        kind, key = _address(item)
        deleted = json.loads(await self._client.delete(kind, key, {"gracePeriodSeconds": 0}))
        if deleted["metadata"].get("finalizers"):
            try:
                await self._client.patch(kind, key, {"metadata": {"finalizers": None}})
            except ApiError as error:
                if error.status != HTTPStatus.NOT_FOUND:  # A scheduler can take its own finalizer off first.
                    raise

    @contextlib.asynccontextmanager
    async def showing(self, items):
        await _for_each(self.add, items)
        yield
        await _for_each(self.remove, items)


async def _for_each(act, items):
    """A few at a time, as a busy machine times out on many TLS handshakes at once."""
    left = iter(items)

    async def work():
        for item in left:
            await act(item)

    await asyncio.gather(*(work() for _ in range(_AT_ONCE)))


def key_of(item):
    return f"{item['metadata'].get('namespace', '')}/{item['metadata']['name']}"


def _address(item):
    return kind_of(item), key_of(item)
