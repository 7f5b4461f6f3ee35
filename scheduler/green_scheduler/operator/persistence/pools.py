"""Keeps each pool's demand, and the addresses of the nodes that are off, across restarts."""

import asyncio
import logging
import time
import zlib
from collections import defaultdict
from collections.abc import Callable, Container

from green_api.kube import kinds
from green_api.kube.backoff import persistently
from green_api.kube.client import Client
from green_api.stored.config_maps import DEMAND, POWER_ADDRESSES
from green_api.stored.demand import Demand
from green_api.stored.nodes import ASLEEP, PowerAddress, PowerAddresses
from green_scheduler.core.engine import Engine
from green_scheduler.core.model.consolidation import DECISION_SECONDS, DemandRestored
from green_scheduler.core.model.events import Event
from green_scheduler.operator.persistence.store import Store

log = logging.getLogger(__name__)

_DEMAND_SECONDS = 900
_TIDY_SECONDS = 2 * DECISION_SECONDS


class DemandStore:
    """Each pool has a ConfigMap. It is named for a hash, since a policy's name may be too long for that."""

    def __init__(
        self, client: Client, engine: Engine, apply: Callable[[Event], None], namespace: str
    ) -> None:
        self._engine = engine
        self._apply = apply
        self._store = Store(client, namespace, engine.scheduler_name, DEMAND)
        self._entries: set[str] = set()  # those that exist

    async def load(self) -> None:
        """Call this before the engine hears of the pools, since it replaces what the engine has learned."""
        for entry, demand in (await persistently(kinds.CONFIG_MAPS, self._store.load)).items():
            self._entries.add(entry)
            self._apply(DemandRestored(demand))

    async def run(self, pools: Container[str]) -> None:
        """Saves as each quarter of an hour ends, so that a restart loses only the present one."""
        while True:
            await asyncio.sleep(_DEMAND_SECONDS - time.time() % _DEMAND_SECONDS)
            await self.save(pools)

    async def save(self, pools: Container[str]) -> None:
        """Stores the demand of these pools, and deletes that of any other."""
        entries = defaultdict[str, Demand](dict)
        for pool, history in self._engine.learned_demand().items():
            if pool in pools:
                entries[f"{zlib.crc32(pool.encode()):08x}"][pool] = history
        for entry, demand in entries.items():
            await self._store.save(entry, demand)
        for entry in self._entries - entries.keys():
            await self._store.delete(entry)
        self._entries = set(entries)


class AddressStore:
    """The address by which each node was switched off, in one ConfigMap that exists while any is off."""

    def __init__(self, client: Client, engine: Engine, namespace: str) -> None:
        self._engine = engine
        self._store = Store(client, namespace, engine.scheduler_name, POWER_ADDRESSES)
        self._addresses: PowerAddresses = {}
        self._saved: PowerAddresses = {}
        self._recent: set[str] = set()  # the nodes whose shutdown may not show in the engine yet
        self._saving = asyncio.Lock()

    async def load(self) -> None:
        """Raises ApiError."""
        self._saved = (await self._store.load()).get("", {})
        self._addresses = dict(self._saved)

    def get(self, node: str) -> PowerAddress | None:
        return self._addresses.get(node)

    async def keep(self, node: str, address: PowerAddress) -> bool:
        """Returns whether the address is stored. Those that come during one write share the next."""
        self._addresses[node] = address
        self._recent.add(node)
        async with self._saving:
            if self._saved.get(node) != address:
                await self._save()
            return self._saved.get(node) == address

    async def run(self) -> None:
        while True:
            await asyncio.sleep(_TIDY_SECONDS)
            await self.tidy()

    async def tidy(self) -> None:
        """Forgets the nodes that are open again, and writes the ConfigMap anew if someone has deleted it."""
        asleep = {name for name, record in self._engine.node_records().items() if record.state in ASLEEP}
        needed, self._recent = asleep | self._recent, set()
        for node in sorted(self._addresses.keys() - needed - set(self._engine.node_names())):
            log.warning(
                "the Node %s has been deleted, so nothing will wake its machine; its address was %s",
                node,
                self._addresses[node].location,
            )
        self._addresses = {node: each for node, each in self._addresses.items() if node in needed}
        async with self._saving:
            if self._addresses != self._saved or (self._saved and await self._store.lost({""})):
                await self._save()

    async def _save(self) -> None:
        # If the write is cancelled, it may or may not have happened, so nothing counts as stored meanwhile.
        addresses, self._saved = dict(self._addresses), {}
        if not addresses:
            await self._store.delete("")
        elif await self._store.save("", addresses):
            self._saved = addresses
