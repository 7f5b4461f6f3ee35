"""Where the totals and the books' checkpoint are kept in the cluster."""

import asyncio
import logging
import zlib
from collections import defaultdict

import msgspec

from green_api.kube.client import Client
from green_api.times import moment
from green_scheduler.core.controllers.accounting.checkpoint import Checkpoint
from green_scheduler.core.controllers.accounting.totals import (
    DAY_SECONDS,
    MAX_ROWS,
    Day,
    Totals,
    Week,
    week_of,
)
from green_scheduler.operator.persistence.store import LARGEST_BYTES, Store

log = logging.getLogger(__name__)

KEPT_WEEKS = 112  # 25 months, and the present one
_PART_BYTES = 240 * 1024
_RECOVERABLE_SECONDS = 600  # for this long, agents keep the pods that have ended


class _Part(msgspec.Struct, array_like=True):
    serial: int
    count: int
    data: bytes


def weeks_store(client: Client, namespace: str, scheduler_name: str) -> Store[Week]:
    """One entry a week, named for its Monday."""
    return Store(client, namespace, scheduler_name, "totals", Week, version=1)


class TotalsStore:
    """A checkpoint may span several ConfigMaps, so two sets take turns and the newer whole one counts."""

    def __init__(self, client: Client, namespace: str, scheduler_name: str) -> None:
        self._weeks = weeks_store(client, namespace, scheduler_name)
        self._parts = Store(client, namespace, scheduler_name, "books", _Part, version=1, is_disposable=True)
        self._serial = 0
        self._part_names: set[str] = set()
        self._tidied_on = 0

    async def load(self) -> Checkpoint | None:
        if checkpoint := await self._latest():
            for monday in {week_of(day.number) for day in checkpoint.days}:
                await self.week(monday)  # so that one in a newer format is known, and left alone
        return checkpoint

    async def _latest(self) -> Checkpoint | None:
        parts = await self._parts.load()
        self._part_names = set(parts)
        for side in sorted("ab", key=lambda side: -parts.get(f"{side}0", _Part(0, 0, b"")).serial):
            if (first := parts.get(f"{side}0")) is None:
                continue
            pieces = [parts.get(f"{side}{position}") for position in range(first.count)]
            data = [piece.data for piece in pieces if piece and piece.serial == first.serial]
            try:
                if len(data) == first.count:
                    self._serial = first.serial
                    checkpoint = msgspec.msgpack.decode(zlib.decompress(b"".join(data)), type=Checkpoint)
                    if not await self._is_outdated(checkpoint):
                        return checkpoint
            except (ValueError, zlib.error) as error:
                log.error("passing over a checkpoint of the books that cannot be read: %s", error)
        self._serial = max((part.serial for part in parts.values()), default=0)
        return None

    def blocked_weeks(self) -> set[int]:
        """The Mondays of the weeks that cannot be stored, since an unreadable ConfigMap has their name."""
        mondays = map(moment, self._weeks.unreadable)
        return {int(monday // DAY_SECONDS) for monday in mondays if monday}

    async def week(self, monday: int) -> list[Day]:
        """Raises ApiError."""
        return [day for week in (await self._weeks.load(Day(monday).date)).values() for day in week.days]

    async def complete(self, totals: Totals) -> None:
        """Add what is already stored of the weeks that are new to these totals. Raises ApiError.

        A week that cannot be read stays partial, so that if someone mends it we add to it, not overwrite it.
        """
        for monday in totals.partial_weeks():
            stored = await self.week(monday)
            if monday not in self.blocked_weeks():
                totals.complete(monday, stored)

    async def save(self, checkpoint: Checkpoint) -> int | None:
        """Returns how many bytes that took, or None if the totals could not all be stored."""
        whole = [day for day in checkpoint.days if week_of(day.number) not in checkpoint.partial_weeks]
        encoded, days = msgspec.msgpack.encode(checkpoint), msgspec.msgpack.encode(whole)
        packed = await asyncio.to_thread(zlib.compress, encoded)
        await self._save_parts([packed[at : at + _PART_BYTES] for at in range(0, len(packed), _PART_BYTES)])
        is_saved = await self._save_weeks(msgspec.msgpack.decode(days, type=list[Day]), checkpoint.watermark)
        return len(packed) if is_saved else None

    async def _is_outdated(self, checkpoint: Checkpoint) -> bool:
        """Where checkpoints could not be stored, the totals have gone on without them."""
        monday = Day(week_of(int(checkpoint.watermark // DAY_SECONDS))).date
        weeks = (await self._weeks.load(monday)).values()
        return any(week.watermark > checkpoint.watermark + _RECOVERABLE_SECONDS for week in weeks)

    async def _save_parts(self, chunks: list[bytes]) -> None:
        serial = self._serial + 1
        side = "ab"[serial % 2]
        parts = {f"{side}{at}": _Part(serial, len(chunks), chunk) for at, chunk in enumerate(chunks)}
        for name, part in parts.items():
            if not await self._parts.save(name, part):
                return
        self._serial = serial
        for name in {name for name in self._part_names if name.startswith(side)} - parts.keys():
            await self._parts.delete(name)
            self._part_names.discard(name)
        self._part_names |= parts.keys()

    async def _save_weeks(self, days: list[Day], watermark: float) -> bool:
        by_week: dict[int, list[Day]] = defaultdict(list)
        for day in sorted(days, key=lambda day: day.number):
            by_week[week_of(day.number)].append(day)
        is_saved = True
        for monday, same in by_week.items():
            week = await asyncio.to_thread(_fitted, Week(watermark, same))
            name = Day(monday).date
            is_saved &= await self._weeks.save(name, week) or name in self._weeks.unreadable
        if by_week and self._tidied_on != max(by_week):
            self._tidied_on = max(by_week)
            # By count and not by age, so that a wrong clock cannot wipe out the history.
            for name in sorted(await self._weeks.names())[:-KEPT_WEEKS]:
                await self._weeks.delete(name)
        return is_saved


def _fitted(week: Week) -> Week:
    most = MAX_ROWS
    while len(zlib.compress(msgspec.msgpack.encode(week))) > LARGEST_BYTES - 1024:
        most = most * 2 // 3
        week = Week(week.watermark, [day.folded(most) for day in week.days])
    return week
