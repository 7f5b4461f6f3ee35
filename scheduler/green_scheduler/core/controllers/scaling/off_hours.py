"""The hours in which a scaler sets no ceiling."""

from datetime import datetime, time, timedelta
from functools import lru_cache
from typing import get_args
from zoneinfo import ZoneInfo

from green_api.resources.scaler_modes import Day, OffHours

_DAY_SECONDS = 86_400
_DAYS = get_args(Day)


def unknown_zone(rules: tuple[OffHours, ...]) -> str | None:
    for rule in rules:
        try:
            ZoneInfo(rule.time_zone)
        except (ValueError, LookupError, OSError):
            return rule.time_zone
    return None


def spans(rules: tuple[OffHours, ...], now: float) -> list[tuple[float, float]]:
    """Each start and end, from before now until a week ahead."""
    return _spans(rules, int(now // _DAY_SECONDS))


@lru_cache(maxsize=1024)
def _spans(rules: tuple[OffHours, ...], day: int) -> list[tuple[float, float]]:
    found = []
    for rule in rules:
        zone, start, end = ZoneInfo(rule.time_zone), _since_midnight(rule.start), _since_midnight(rule.end)
        end += timedelta(days=end <= start)
        today = datetime.fromtimestamp(day * _DAY_SECONDS, zone).date()
        # These sums are by the wall clock, so they hold on the days on which it is put forward or back.
        for midnight in (datetime.combine(today, time(), zone) + timedelta(days=n) for n in range(-1, 9)):
            if not rule.days or _DAYS[midnight.weekday()] in rule.days:
                found.append(((midnight + start).timestamp(), (midnight + end).timestamp()))
    return found


def _since_midnight(text: str) -> timedelta:
    hours, minutes, seconds, *_ = map(int, f"{text}:0".split(":"))
    return timedelta(hours=hours, minutes=minutes, seconds=seconds)
