"""Follows each GridZone's source."""

import asyncio
from collections.abc import Callable, Iterable
from functools import partial

from green_api.kube.client import Client
from green_api.resources.grid_zone import GridZone, Source
from green_scheduler.core.events import Event, IntensityKnown
from green_scheduler.core.forecast.series import Series
from green_scheduler.core.forecast.signal import Signal
from green_scheduler.grid.source import Fault
from green_scheduler.grid.sources import source_for


class ZoneFeeds:
    """After a fault, a zone's last good series stays in use for as long as it covers the present."""

    def __init__(
        self, client: Client, tasks: asyncio.TaskGroup, apply: Callable[[Event], None], own_namespace: str
    ) -> None:
        self.latest: dict[str, Series | Fault] = {}
        self.changed = asyncio.Event()
        self._client = client
        self._tasks = tasks
        self._apply = apply
        self._namespace = own_namespace
        self._feeds: dict[str, tuple[Source, asyncio.Task[None]]] = {}

    @property
    def all_answered(self) -> bool:
        return self.latest.keys() == self._feeds.keys()

    def follow(self, zones: Iterable[GridZone]) -> None:
        wanted = {zone.metadata.name: zone.spec.source for zone in zones}
        for name, (spec, task) in list(self._feeds.items()):
            if wanted.get(name) != spec:
                task.cancel()
                del self._feeds[name]
                self.latest.pop(name, None)
                self._apply(IntensityKnown(name, None))
        for name in wanted.keys() - self._feeds.keys():
            self._feeds[name] = wanted[name], self._tasks.create_task(self._feed(name, wanted[name]))
        self.changed.set()

    async def _feed(self, zone: str, spec: Source) -> None:
        if source := source_for(spec, self._client, self._namespace):
            await source.follow(partial(self._publish, zone))
        else:
            self._publish(
                zone, Fault("Unsupported", "this version of the scheduler does not know that source")
            )

    def _publish(self, zone: str, news: Series | Fault) -> None:
        self.latest[zone] = news
        if isinstance(news, Series):
            self._apply(IntensityKnown(zone, Signal(news)))
        self.changed.set()
