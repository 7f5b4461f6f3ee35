"""Follows each GridZone's source, and tells the engine when its signal changes."""

import asyncio
import math
import time
from collections.abc import Callable, Iterable
from typing import NamedTuple

from green_api.defects import DEFECTS
from green_api.kube.client import Client
from green_api.resources.grid_source import Source
from green_api.resources.grid_zone import GridZone
from green_scheduler.core.model.events import Event, IntensityKnown
from green_scheduler.core.model.series import is_empty
from green_scheduler.forecast.history import Answer
from green_scheduler.forecast.zone_forecaster import ZoneForecast, ZoneForecaster
from green_scheduler.grid.source import Fault
from green_scheduler.grid.sources import source_for
from green_scheduler.operator.persistence.zones import ZoneArchive

_RESTART_SECONDS = 60.0
_MAX_UNREAD = 8  # If a source answers faster than its answers are taken in, the oldest are dropped.
_DEFECT = Fault("InternalError", "the scheduler failed on this source's data; see its log")


class FeedState(NamedTuple):
    knowledge: ZoneForecast
    news: Answer | Fault


class _Feed(NamedTuple):
    uid: str
    source: Source
    task: asyncio.Task[None]


class ZoneFeeds:
    """The engine hears nothing before a source's first answer, so an edit leaves the old signal until then.

    After a fault, the last good data stays in use for as long as it covers the present.
    """

    def __init__(
        self,
        client: Client,
        tasks: asyncio.TaskGroup,
        apply: Callable[[Event], None],
        own_namespace: str,
        scheduler_name: str,
    ) -> None:
        self.latest: dict[str, FeedState] = {}
        self.changed = asyncio.Event()
        self._client = client
        self._tasks = tasks
        self._apply = apply
        self._namespace = own_namespace
        self._archive = ZoneArchive(client, own_namespace, scheduler_name)
        self._archiving: asyncio.Task[None] | None = None
        self._feeds: dict[str, _Feed] = {}
        self._told: dict[str, ZoneForecast] = {}

    @property
    def all_answered(self) -> bool:
        return self.latest.keys() == self._feeds.keys()

    def follow(self, zones: Iterable[GridZone]) -> None:
        wanted = {zone.metadata.name: (zone.metadata.uid, zone.spec.source) for zone in zones}
        for name, feed in list(self._feeds.items()):
            if wanted.get(name) != (feed.uid, feed.source):
                self._feeds.pop(name).task.cancel()
                self.latest.pop(name, None)
            if name not in wanted or wanted[name][0] != feed.uid:
                self._told.pop(name, None)
        self._archive.set_zones(wanted)
        # Not sooner, since it takes the zones that it has not been told of for deleted.
        self._archiving = self._archiving or self._tasks.create_task(self._archive.run())
        for name in wanted.keys() - self._feeds.keys():
            uid, source = wanted[name]
            self._feeds[name] = _Feed(uid, source, self._tasks.create_task(self._feed(name, source)))
        self.changed.set()

    async def _feed(self, zone: str, source: Source) -> None:
        """A defect that one zone's data brings out must not stop the scheduler."""
        while True:
            memory = await self._archive.recall(zone, source.meaning)
            try:
                async with asyncio.TaskGroup() as tasks:
                    inbox = asyncio.Queue[Answer | Fault](_MAX_UNREAD)
                    tasks.create_task(self._listen(zone, source, inbox))
                    await self._digest(zone, ZoneForecaster(source, memory), inbox)
            except Exception as error:
                DEFECTS.report("zone", zone, error)
                self._tell(zone, FeedState(ZoneForecast(memory), _DEFECT))
                await asyncio.sleep(_RESTART_SECONDS)

    async def _listen(self, zone: str, source: Source, inbox: asyncio.Queue[Answer | Fault]) -> None:
        """A source that raises has a fault like any other, so its last good data stays in use."""

        def publish(news: Answer | Fault) -> None:
            if inbox.full():
                inbox.get_nowait()
            inbox.put_nowait(news)

        while True:
            try:
                return await source_for(source, self._client, self._namespace).follow(publish)
            except Exception as error:
                DEFECTS.report("source", zone, error)
                publish(_DEFECT)
                await asyncio.sleep(_RESTART_SECONDS)

    async def _digest(
        self, zone: str, chronicle: ZoneForecaster, inbox: asyncio.Queue[Answer | Fault]
    ) -> None:
        news = await inbox.get()
        is_fresh = True
        while True:
            answer = news if is_fresh and isinstance(news, Answer) else None
            # Learning from a year of history takes tens of milliseconds, most of them inside numpy.
            knowledge = await asyncio.to_thread(chronicle.review, time.time(), answer)
            self._tell(zone, FeedState(knowledge, news))
            if answer and not is_empty(knowledge.intensity.stated):
                self._archive.keep(zone, knowledge.memory)
            seconds = knowledge.expires - time.time()
            try:
                async with asyncio.timeout(seconds if math.isfinite(seconds) else None):
                    news, is_fresh = await inbox.get(), True
            except TimeoutError:
                is_fresh = False

    def _tell(self, zone: str, heard: FeedState) -> None:
        told = self._told.get(zone)
        self.latest[zone], self._told[zone] = heard, heard.knowledge
        if not (told and told.has_signal_of(heard.knowledge)):
            self._apply(IntensityKnown(zone, heard.knowledge.signal))
        self.changed.set()
