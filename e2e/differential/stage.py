"""Puts a scenario's objects into the API server in the states they describe, and takes them out again."""

import asyncio
import contextlib
import json

from green_api.kube.kinds import Kind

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
        await asyncio.gather(*map(self.add, items))
        yield
        await asyncio.gather(*map(self.remove, items))


def key_of(item):
    return f"{item['metadata'].get('namespace', '')}/{item['metadata']['name']}"


def _address(item):
    plural = _PLURALS.get(item["kind"], f"{item['kind'].lower()}s")
    return Kind(item["apiVersion"], plural), key_of(item)
