"""A CSV in a ConfigMap, followed as it changes."""

import asyncio
import contextlib

from green_api.kube import kinds
from green_api.kube.client import Client
from green_api.kube.watch import Watch
from green_api.objects.others import ConfigMap
from green_api.resources.grid_zone import ConfigMapSource
from green_scheduler.core.forecast.series import Series
from green_scheduler.grid import intensity_csv
from green_scheduler.grid.source import Fault, Publish
from green_scheduler.grid.tables import TableError

_ROWS_PER_TURN = 250


class FromConfigMap:
    def __init__(self, spec: ConfigMapSource, client: Client, own_namespace: str) -> None:
        self._spec = spec
        self._client = client
        self._namespace = spec.namespace or own_namespace
        self._described = f"ConfigMap {self._namespace}/{spec.name}"
        self._latest: ConfigMap | None = None
        self._changed = asyncio.Event()

    async def follow(self, publish: Publish) -> None:
        watch = Watch(
            self._client,
            kinds.CONFIG_MAPS,
            ConfigMap,
            changed=self._set,
            deleted=lambda _: self._set(None),
            namespace=self._namespace,
            fields=f"metadata.name={self._spec.name}",
        )
        async with asyncio.TaskGroup() as tasks:
            tasks.create_task(watch.run())
            while not watch.synced.is_set():
                with contextlib.suppress(TimeoutError):
                    await asyncio.wait_for(watch.synced.wait(), timeout=1)
                if watch.fault:
                    publish(Fault("Unreachable", watch.fault.advice(kinds.CONFIG_MAPS)))
            while True:
                self._changed.clear()
                publish(await self._read(self._latest))
                await self._changed.wait()

    def _set(self, config_map: ConfigMap | None) -> None:
        self._latest = config_map
        self._changed.set()

    async def _read(self, config_map: ConfigMap | None) -> Series | Fault:
        if config_map is None:
            return Fault("NotFound", f"{self._described} does not exist")
        files = {key: text.encode() for key, text in config_map.data.items()} | config_map.binary_data
        key = self._spec.key or (next(iter(files)) if len(files) == 1 else None)
        if key not in files:
            problem = f"has no key {key}" if key else "needs source.configMap.key to say which key to read"
            return Fault(
                "NotFound", f"{self._described} {problem}; it has: {', '.join(sorted(files)[:10]) or 'none'}"
            )
        rows = []
        try:
            for row in intensity_csv.rows(files[key]):
                rows.append(row)
                if len(rows) % _ROWS_PER_TURN == 0:
                    await asyncio.sleep(0)
            return intensity_csv.series(rows)
        except TableError as error:
            return Fault("Unreadable", f"{self._described}, key {key}: {error}")
