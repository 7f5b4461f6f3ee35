"""Keeps the learned power curves and run times across restarts.

What has stopped changing is not written again. So each store also checks, once a minute, whether its
ConfigMaps have been deleted or damaged.
"""

import asyncio
import itertools
import zlib
from collections.abc import Callable

from green_api.kube import kinds
from green_api.kube.backoff import persistently
from green_api.kube.client import Client
from green_api.stored.config_maps import CURVES, RUNS
from green_api.stored.learned import Runs
from green_scheduler.core.engine import Engine
from green_scheduler.core.model.events import CurvesRestored, CurvesStored, Event, RunsRestored
from green_scheduler.operator.persistence.store import Store

_POLL_SECONDS = 1.0
_POLLS_PER_CHECK = 60
_SHARDS = 32
_MAX_IN_A_SHARD = 400  # This many always fit in a ConfigMap. Any further node learns afresh after a restart.
# A write is followed by a pause in proportion to its size: five minutes for the curves of 5,000 nodes, and a
# minute for the run times of 3,000 workloads.
_PAUSE_PER_CURVE_SECONDS = 0.06
_PAUSE_PER_WORKLOAD_SECONDS = 0.02


class CurveStore:
    """The curves are spread over shards by the node's name, so that each ConfigMap changes rarely."""

    def __init__(
        self, client: Client, engine: Engine, apply: Callable[[Event], None], name: str, namespace: str
    ) -> None:
        self._engine = engine
        self._apply = apply
        self._store = Store(client, namespace, name, CURVES)
        self._shards: set[str] = set()  # those that should exist

    async def load(self) -> None:
        """Call this once the engine knows the nodes."""
        for shard, curves in (await persistently(kinds.CONFIG_MAPS, self._store.load)).items():
            self._shards.add(shard)
            self._apply(CurvesRestored(curves))
            await asyncio.sleep(0)

    async def run(self) -> None:
        for poll in itertools.count(1):
            await asyncio.sleep(_POLL_SECONDS)
            await self.save(check=poll % _POLLS_PER_CHECK == 0)

    async def save(self, check: bool = False) -> None:
        """Writes the shards that have changed and, with `check`, those that were lost."""
        lost = await self._store.lost(self._shards) if check else set()
        for shard in sorted(lost.union(map(_shard_of, self._engine.unsaved_curves()))):
            unsaved = frozenset(name for name in self._engine.unsaved_curves() if _shard_of(name) == shard)
            self._apply(CurvesStored(unsaved))
            nodes = [name for name in self._engine.node_names() if _shard_of(name) == shard]
            if curves := self._engine.learned_curves(nodes[:_MAX_IN_A_SHARD]):
                self._shards.add(shard)
                await self._store.save(shard, curves)
            else:
                self._shards.discard(shard)
                await self._store.delete(shard)
            await asyncio.sleep(_PAUSE_PER_CURVE_SECONDS * len(curves))


def _shard_of(node: str) -> str:
    return str(zlib.crc32(node.encode()) % _SHARDS)


class RunTimeStore:
    def __init__(
        self, client: Client, engine: Engine, apply: Callable[[Event], None], name: str, namespace: str
    ) -> None:
        self._engine = engine
        self._apply = apply
        self._store = Store(client, namespace, name, RUNS)
        self._saved: Runs = {}

    async def load(self, replace: bool = False) -> None:
        """With `replace`, the engine forgets any run times that it has learned for itself."""
        self._saved = (await persistently(kinds.CONFIG_MAPS, self._store.load)).get("", {})
        self._apply(RunsRestored(self._saved, replace))

    async def run(self) -> None:
        for poll in itertools.count(1):
            await asyncio.sleep(_POLL_SECONDS)
            is_lost = poll % _POLLS_PER_CHECK == 0 and self._saved and await self._store.lost({""})
            if (runs := self._engine.learned_runs()) != self._saved or is_lost:
                self._saved = runs
                await self._store.save("", runs)
                await asyncio.sleep(_PAUSE_PER_WORKLOAD_SECONDS * len(runs))
