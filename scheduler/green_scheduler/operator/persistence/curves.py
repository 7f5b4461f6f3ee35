"""Keeps the learned power curves across restarts, in shards that each change rarely."""

import asyncio
import itertools
import zlib
from collections.abc import Callable

from green_api.kube import kinds
from green_api.kube.backoff import persistently
from green_api.kube.client import Client
from green_scheduler.core.energy.learning import SavedCurve
from green_scheduler.core.engine import Engine
from green_scheduler.core.model.events import CurvesRestored, Event
from green_scheduler.operator.persistence.store import Store

Shard = dict[str, SavedCurve]

_SHARDS = 32
_MAX_IN_A_SHARD = 400  # which always fit a ConfigMap; any further node learns afresh after a restart
_LOOK_SECONDS = 1.0
_LOOKS_PER_CHECK = 60
# After a write, the next waits this long for each node in it: five minutes for all of 5,000.
_REST_SECONDS = 0.06


class CurveStore:
    def __init__(
        self, client: Client, engine: Engine, apply: Callable[[Event], None], name: str, namespace: str
    ) -> None:
        self._cluster, self._curves = engine.curves.cluster, engine.curves
        self._apply = apply
        self._store = Store[Shard](client, namespace, name, "curves", Shard, version=1, is_disposable=True)

    async def load(self) -> None:
        """Once the nodes are known."""
        for shard in (await persistently(kinds.CONFIG_MAPS, self._store.load)).values():
            self._apply(CurvesRestored(shard))
            await asyncio.sleep(0)

    async def run(self) -> None:
        for look in itertools.count(1):
            await asyncio.sleep(_LOOK_SECONDS)
            if look % _LOOKS_PER_CHECK == 0:
                await self.notice_losses()
            await self.save()

    async def notice_losses(self) -> None:
        """A settled curve is never written again, so a shard that was deleted or damaged would stay so."""
        stored = self._curves.unsaved.stored_names()
        if stored and (intact := await self._store.intact()) is not None:
            self._curves.unsaved.names.update(name for name in stored if str(_shard_of(name)) not in intact)

    async def save(self) -> None:
        unsaved = self._curves.unsaved.names
        for shard in sorted(set(map(_shard_of, unsaved))):
            unsaved -= {name for name in unsaved if _shard_of(name) == shard}
            names = [name for name in self._cluster.row_of if _shard_of(name) == shard]
            if saved := self._curves.saved(names[:_MAX_IN_A_SHARD]):
                await self._store.save(str(shard), saved)
            else:
                await self._store.delete(str(shard))
            await asyncio.sleep(_REST_SECONDS * len(saved))


def _shard_of(node: str) -> int:
    return zlib.crc32(node.encode()) % _SHARDS
