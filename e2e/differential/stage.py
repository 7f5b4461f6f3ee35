"""Puts a scenario's objects into the API server in the states they describe, and takes them out again."""

import asyncio
import contextlib
import json

from green_api.kube.kinds import Kind

_AT_ONCE = 6
_PLURALS = {"StorageClass": "storageclasses", "CSIStorageCapacity": "csistoragecapacities"}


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
        await self._client.delete(kind, key, {"gracePeriodSeconds": 0})
        if "finalizers" in item["metadata"]:
            await self._client.patch(kind, key, {"metadata": {"finalizers": None}})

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
    plural = _PLURALS.get(item["kind"], f"{item['kind'].lower()}s")
    return Kind(item["apiVersion"], plural), key_of(item)
