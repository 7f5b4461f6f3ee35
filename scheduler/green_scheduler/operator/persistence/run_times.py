"""Keeps the learned run times across restarts."""

import asyncio
import itertools
from collections.abc import Callable

from green_api.kube import kinds
from green_api.kube.backoff import persistently
from green_api.kube.client import Client
from green_scheduler.core.cache.run_times import Runs
from green_scheduler.core.engine import Engine
from green_scheduler.core.model.events import Event, RunsRestored
from green_scheduler.operator.persistence.store import Store

_LOOK_SECONDS = 1.0
_LOOKS_PER_CHECK = 60  # of whether the ConfigMap has been deleted or damaged
# After a write, the next waits this long for each thousand entries.
_REST_SECONDS = 20.0


class RunTimeStore:
    def __init__(
        self, client: Client, engine: Engine, apply: Callable[[Event], None], name: str, namespace: str
    ) -> None:
        self._engine = engine
        self._apply = apply
        self._store = Store[Runs](client, namespace, name, "runs", Runs, version=1, is_disposable=True)

    async def load(self) -> None:
        stored = await persistently(kinds.CONFIG_MAPS, self._store.load)
        self._apply(RunsRestored(stored.get("", {})))

    async def run(self) -> None:
        run_times, saved = self._engine.run_times, 0
        for look in itertools.count(1):
            await asyncio.sleep(_LOOK_SECONDS)
            is_lost = look % _LOOKS_PER_CHECK == 0 and run_times.runs and await self._store.intact() == set()
            if run_times.changes != saved or is_lost:
                saved = run_times.changes
                await self._store.save("", run_times.runs)
                await asyncio.sleep(_REST_SECONDS * len(run_times.runs) / 1000)
