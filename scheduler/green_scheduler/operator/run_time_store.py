"""Keeps the learned run times across restarts."""

import asyncio
from collections.abc import Callable

from green_api.kube import kinds
from green_api.kube.backoff import persistently
from green_api.kube.client import Client
from green_scheduler.core.deferral.run_times import Runs
from green_scheduler.core.engine import Engine
from green_scheduler.core.events import Event, RunsRestored
from green_scheduler.operator.store import Store

_LOOK_SECONDS = 1.0
# After a write, the next waits this long for each thousand entries.
_REST_SECONDS = 20.0


class RunTimeStore:
    def __init__(
        self, client: Client, engine: Engine, apply: Callable[[Event], None], name: str, namespace: str
    ) -> None:
        self._engine = engine
        self._apply = apply
        self._store = Store[Runs](client, namespace, name, "runs", Runs, version=1)

    async def load(self) -> None:
        stored = await persistently(kinds.CONFIG_MAPS, self._store.load)
        self._apply(RunsRestored(stored.get("", {})))

    async def run(self) -> None:
        run_times, saved = self._engine.run_times, 0
        while True:
            await asyncio.sleep(_LOOK_SECONDS)
            if run_times.changes != saved:
                saved = run_times.changes
                await self._store.save("", run_times.runs)
                await asyncio.sleep(_REST_SECONDS * len(run_times.runs) / 1000)
