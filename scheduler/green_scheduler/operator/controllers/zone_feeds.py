"""Follows each GridZone's source, and tells the engine when its signal changes."""

import asyncio
import logging
import time
from collections.abc import Callable, Iterable
from typing import NamedTuple

from green_api.kube.client import Client
from green_api.resources.grid_source import Source
from green_api.resources.grid_zone import GridZone
from green_scheduler.core.events import Event, IntensityKnown
from green_scheduler.core.forecast.chronicle import Chronicle, is_same_signal
from green_scheduler.core.forecast.history import Answer
from green_scheduler.core.forecast.signal import Signal
from green_scheduler.grid.source import Fault
from green_scheduler.grid.sources import source_for
from green_scheduler.operator.controllers.zone_archive import ZoneArchive
from green_scheduler.operator.pace import wait_for_flag

log = logging.getLogger(__name__)

_LONGEST_SLEEP_SECONDS = 3600.0
_RESTART_SECONDS = 60.0


class Heard(NamedTuple):
    chronicle: Chronicle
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
        self.latest: dict[str, Heard] = {}
        self.changed = asyncio.Event()
        self._client = client
        self._tasks = tasks
        self._apply = apply
        self._namespace = own_namespace
        self._archive = ZoneArchive(client, own_namespace, scheduler_name)
        self._archiving: asyncio.Task[None] | None = None
        self._feeds: dict[str, _Feed] = {}
        self._told: dict[str, Signal | None] = {}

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
                self._archive.forget(name)
                self._told.pop(name, None)
                self._apply(IntensityKnown(name, None))
        self._archive.keep_only(wanted)
        # Not sooner, since it deletes the history of zones that it has not been told of.
        self._archiving = self._archiving or self._tasks.create_task(self._archive.run())
        for name in wanted.keys() - self._feeds.keys():
            uid, source = wanted[name]
            self._feeds[name] = _Feed(uid, source, self._tasks.create_task(self._feed(name, source)))
        self.changed.set()

    async def _feed(self, zone: str, source: Source) -> None:
        """A defect that one zone's data brings out must not stop the scheduler."""
        while True:
            chronicle = Chronicle(source, await self._archive.recall(zone, source.meaning))
            try:
                await self._listen(zone, source, chronicle)
            except Exception:
                log.exception("following the GridZone %s failed", zone)
                fault = Fault("InternalError", "the scheduler failed on this source's data; see its log")
                self._tell(zone, Heard(Chronicle(source, chronicle.memory), fault))
                await asyncio.sleep(_RESTART_SECONDS)

    async def _listen(self, zone: str, source: Source, chronicle: Chronicle) -> None:
        heard = asyncio.Event()

        def review(news: Answer | Fault) -> None:
            chronicle.review(time.time())
            self._tell(zone, Heard(chronicle, news))

        def publish(news: Answer | Fault) -> None:
            if listening.cancelling():  # the source learns of it a turn later
                return
            if isinstance(news, Answer):
                chronicle.hear(news, time.time())
            review(news)
            if isinstance(news, Answer) and not source.fixed:
                self._archive.keep(zone, chronicle.memory)
            heard.set()

        listening = self._feeds[zone].task
        async with asyncio.TaskGroup() as tasks:
            tasks.create_task(source_for(source, self._client, self._namespace).follow(publish))
            while True:
                await wait_for_flag(heard, min(chronicle.expires - time.time(), _LONGEST_SLEEP_SECONDS))
                if time.time() >= chronicle.expires:
                    review(self.latest[zone].news)

    def _tell(self, zone: str, heard: Heard) -> None:
        self.latest[zone] = heard
        signal = heard.chronicle.signal
        if zone not in self._told or not is_same_signal(self._told[zone], signal):
            self._told[zone] = signal
            self._apply(IntensityKnown(zone, signal))
        self.changed.set()
