"""Formats amounts for people.

Where a function takes `like`, that amount picks the unit and the decimals, so a column can share them.
"""

from datetime import UTC, datetime


def mass(grams: float, like: float | None = None) -> str:
    return _scaled(grams, like, ("g", "kg", "t"))


def energy(kwh: float, like: float | None = None) -> str:
    return _scaled(kwh * 1000, like and like * 1000, ("Wh", "kWh", "MWh", "GWh"))


def power(watts: float, like: float | None = None) -> str:
    return _scaled(watts, like, ("W", "kW", "MW"))


def percent(value: float) -> str:
    return f"{value:z.1f}%"


def duration(seconds: float) -> str:
    if seconds < 59.5:
        return f"{seconds:z.0f} s"
    return f"{seconds / 60:.0f} min" if seconds < 3570 else f"{round(seconds / 3600, 1):,g} h"


def count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def day(moment: float, with_year: bool = True) -> str:
    date = datetime.fromtimestamp(moment, UTC)
    return f"{date.day} {date:%b %Y}" if with_year else f"{date.day} {date:%b}"


def _scaled(value: float, like: float | None, units: tuple[str, ...]) -> str:
    """Each unit is a thousand times the one before. The amount that picks it gets three digits."""
    size = abs(like or value)
    step = sum(size >= 1000**power for power in range(1, len(units)))
    decimals = 0
    if 0 < (scaled := size / 1000**step) < 100:
        decimals = 2 if scaled < 10 else 1
    return f"{value / 1000**step:z,.{decimals}f} {units[step]}"
