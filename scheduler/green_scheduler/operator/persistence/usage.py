"""Keeps the history of containers' use across restarts, and where `kubectl green rightsize` can read it."""

import asyncio
import time
import zlib
from collections import defaultdict
from collections.abc import Callable

from green_api.kube import kinds
from green_api.kube.backoff import persistently
from green_api.kube.client import Client
from green_api.stored.config_maps import USAGE
from green_api.stored.usage import ContainerKey
from green_scheduler.core.engine import Engine
from green_scheduler.core.model.events import Event, UsageRestored
from green_scheduler.core.model.usage import SAMPLE_SECONDS
from green_scheduler.operator.persistence.store import Store

_SHARDS = 48
_MAX_IN_A_SHARD = 300  # This many fit in a ConfigMap, even with the longest names.
# A write is followed by a pause in proportion to its size: a quarter of an hour for 10,000 containers.
_PAUSE_PER_CONTAINER_SECONDS = 0.09


class UsageStore:
    """The containers are spread over shards by their names. Each is written again after every new sample."""

    def __init__(
        self, client: Client, engine: Engine, apply: Callable[[Event], None], name: str, namespace: str
    ) -> None:
        self._engine = engine
        self._apply = apply
        self._store = Store(client, namespace, name, USAGE)
        self._shards: set[str] = set()  # those that exist
        self._is_loaded = False

    async def run(self) -> None:
        """No pod needs the history, so it is read while the scheduler is already at work."""
        if not self._is_loaded:
            await self.load()
        while True:
            await asyncio.sleep(SAMPLE_SECONDS - time.time() % SAMPLE_SECONDS)
            await self.save(time.time())

    async def load(self) -> None:
        for shard, usage in (await persistently(kinds.CONFIG_MAPS, self._store.load)).items():
            self._shards.add(shard)
            self._apply(UsageRestored(usage))
            await asyncio.sleep(0)
        self._is_loaded = True

    async def save(self, now: float) -> None:
        containers = defaultdict[str, list[ContainerKey]](list)
        for key in reversed(self._engine.measured_containers()):  # A full shard keeps those seen last.
            containers[str(zlib.crc32("/".join(key).encode()) % _SHARDS)].append(key)
        for shard in sorted(self._shards.union(containers)):
            if usage := self._engine.usage_history(containers[shard][:_MAX_IN_A_SHARD], now):
                self._shards.add(shard)
                await self._store.save(shard, usage)
            elif shard in self._shards:
                self._shards.remove(shard)
                await self._store.delete(shard)
            await asyncio.sleep(_PAUSE_PER_CONTAINER_SECONDS * len(usage))
