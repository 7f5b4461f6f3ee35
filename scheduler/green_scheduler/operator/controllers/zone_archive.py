"""Keeps what we remember of each zone across restarts."""

import asyncio
import hashlib
import logging
import time
from collections.abc import Iterable

from green_api.errors import SetupError
from green_api.kube import kinds
from green_api.kube.backoff import persistently
from green_api.kube.client import Client
from green_api.resources.grid_zone import GridZone
from green_scheduler.core.forecast.memory import Memory, Packed
from green_scheduler.operator.pace import wait_for_flag
from green_scheduler.operator.store import Store

log = logging.getLogger(__name__)

# A zone is stored at once, and then ever more rarely.
_FIRST_PAUSE_SECONDS = 5.0
_LONGEST_PAUSE_SECONDS = 900.0
_LONGEST_NAME = 100


class ZoneArchive:
    """One task does all the writing, so that a deletion never overtakes a save."""

    def __init__(self, client: Client, namespace: str, scheduler_name: str) -> None:
        self._store = _store(client, namespace, scheduler_name)
        self._memories: dict[str, Memory] = {}
        self._wanted: set[str] = set()
        self._unsaved: set[str] = set()
        self._pauses: dict[str, tuple[float, float]] = {}  # when each ends, and how long the next will be
        self._loaded = asyncio.Event()
        self._changed = asyncio.Event()

    async def recall(self, zone: str, meaning: str) -> Memory:
        """What is remembered of another grid is forgotten."""
        await self._loaded.wait()
        memory = self._memories.get(_entry(zone))
        if memory and memory.meaning == meaning:
            return memory
        self.forget(zone)
        return Memory(meaning)

    def keep(self, zone: str, memory: Memory) -> None:
        self._memories[_entry(zone)] = memory
        self._unsaved.add(_entry(zone))
        self._changed.set()

    def forget(self, zone: str) -> None:
        self._drop(_entry(zone))

    def keep_only(self, zones: Iterable[str]) -> None:
        self._wanted = set(map(_entry, zones))
        for entry in self._memories.keys() - self._wanted:
            self._drop(entry)

    async def run(self) -> None:
        try:
            stored = await persistently(kinds.CONFIG_MAPS, self._store.load)
        except SetupError as error:
            log.error("the zones' history is neither read nor stored: %s", error)
            return
        else:
            self._memories = {entry: Memory.unpacked(packed) for entry, packed in stored.items()}
            for entry in stored.keys() - self._wanted:
                self._drop(entry)
        finally:
            self._loaded.set()
        while True:
            first = min(self._unsaved, key=self._seconds_to_wait, default=None)
            if first and self._seconds_to_wait(first) <= 0:
                await self._write(first)
            else:
                await wait_for_flag(self._changed, self._seconds_to_wait(first) if first else None)

    def _drop(self, entry: str) -> None:
        if self._memories.pop(entry, None):
            self._pauses.pop(entry, None)
            self._unsaved.add(entry)
            self._changed.set()

    def _seconds_to_wait(self, entry: str) -> float:
        return self._pauses[entry][0] - time.monotonic() if entry in self._pauses else 0

    async def _write(self, entry: str) -> None:
        self._unsaved.remove(entry)
        if memory := self._memories.get(entry):
            _, pause = self._pauses.get(entry, (0, _FIRST_PAUSE_SECONDS))
            self._pauses[entry] = time.monotonic() + pause, min(pause * 4, _LONGEST_PAUSE_SECONDS)
            await self._store.save(entry, memory.packed())
        else:
            await self._store.delete(entry)


async def read_memories(
    client: Client, namespace: str, scheduler_name: str, zones: Iterable[GridZone]
) -> dict[str, Memory]:
    """What is stored of these zones' present sources, for a reader that writes nothing. Raises ApiError."""
    stored = await _store(client, namespace, scheduler_name).load()
    return {
        zone.metadata.name: Memory.unpacked(packed)
        for zone in zones
        if (packed := stored.get(_entry(zone.metadata.name))) and packed.meaning == zone.spec.source.meaning
    }


def _store(client: Client, namespace: str, scheduler_name: str) -> Store[Packed]:
    return Store(client, namespace, scheduler_name, "history", Packed, version=1)


def _entry(zone: str) -> str:
    """A zone's name may be as long as a ConfigMap's, which needs room for a prefix."""
    if len(zone) <= _LONGEST_NAME:
        return zone
    return f"{zone[:_LONGEST_NAME].rstrip('.-')}-{hashlib.sha256(zone.encode()).hexdigest()[:16]}"
