"""A CronJob's schedule, as its controller reads it."""

import re
from datetime import datetime
from functools import lru_cache
from typing import NamedTuple
from zoneinfo import ZoneInfo

from croniter import croniter

from green_api.times import parse_duration

_ZONE_PREFIX = re.compile(r"(?:CRON_)?TZ=(\S+)\s+(.*)")
_NIGHT_FROM, _NIGHT_UNTIL = 20, 6


class Cron(NamedTuple):
    schedule: str
    time_zone: str | None  # with none, the controller's own, which is taken to be UTC
    overlaps: bool  # else a run that lasts until the next one is deleted, or makes it skip

    @property
    def zone(self) -> ZoneInfo:
        return _parts(self)[1]

    def next_run(self, after: float) -> float | None:
        """None if the schedule cannot be read."""
        return _next_run(self, after)

    def is_night(self, moment: float) -> bool:
        return not _NIGHT_UNTIL <= datetime.fromtimestamp(moment, self.zone).hour < _NIGHT_FROM


def _parts(cron: Cron) -> tuple[str, ZoneInfo]:
    if prefixed := _ZONE_PREFIX.fullmatch(cron.schedule):
        return prefixed[2], ZoneInfo(prefixed[1])
    return cron.schedule.strip(), ZoneInfo(cron.time_zone or "UTC")


@lru_cache(maxsize=16_384)
def _next_run(cron: Cron, after: float) -> float | None:
    try:
        fields, zone = _parts(cron)
        if fields.startswith("@every "):
            return after + parse_duration(fields.removeprefix("@every "))
        return croniter(fields.replace("?", "*"), datetime.fromtimestamp(after, zone)).get_next(float)
    except (ValueError, LookupError, OSError, OverflowError):
        return None
