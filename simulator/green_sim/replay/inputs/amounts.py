"""The sizes and lengths of a job, from the text of a cell. What no job could have is refused."""

import re
from collections.abc import Callable
from functools import lru_cache

from green_api.quantities import NANO, nanos
from green_api.times import parse_duration

_YEAR = 365.25 * 86400
_MAX_YEARS = 10
_MAX_CPUS = 100_000
_MAX_COUNT = 1_000_000
_MAX_BYTES = 2**50
_WITH_MARK = re.compile(r"(?<![0-9])[0-9]+[.,][0-9.,]*")
_CLOCK = re.compile(r"(?:([0-9]{1,4})-)?([0-9]{1,5}):([0-5][0-9]):([0-5][0-9](?:\.[0-9]+)?)")


class Amounts:
    """Each reader remembers its answers, since a column has few different values."""

    def __init__(self, number: Callable[[str], float], unit_seconds: float) -> None:
        self._number = number
        self._unit_seconds = unit_seconds
        remembered = lru_cache(maxsize=2**14)
        self.seconds = remembered(self._seconds)
        self.cpus = remembered(self._cpus)
        self.memory = remembered(self._memory)
        self.count = remembered(self._count)

    def _seconds(self, text: str) -> float:
        if text[-1:].isalpha():
            plain = self._with_plain_numbers(text)
            try:
                seconds = parse_duration(plain)
            except ValueError:
                raise ValueError("is not seconds or a duration such as 1h30m") from None
        elif clock := _CLOCK.fullmatch(text):
            days, hours, minutes, rest = map(float, clock.groups("0"))
            seconds = ((days * 24 + hours) * 60 + minutes) * 60 + rest
        else:
            seconds = self._number(text) * self._unit_seconds
        return _within(seconds, _MAX_YEARS * _YEAR, f"{_MAX_YEARS} years")

    def _cpus(self, text: str) -> float:
        cpus = self._number(text[:-1].rstrip()) / 1000 if text.endswith("m") else self._number(text)
        return _within(cpus, _MAX_CPUS, f"{_MAX_CPUS:,}")

    def _memory(self, text: str) -> int:
        if text.endswith("m"):
            raise ValueError("is in thousandths of a byte; write Mi or M")
        if not text[-1:].isalpha():
            size = self._number(text)
        else:
            plain = self._with_plain_numbers(text)
            try:
                size = nanos(plain.replace(" ", "").removesuffix("B")) / NANO
            except ValueError:
                raise ValueError("is not bytes or a quantity such as 512Mi") from None
        return round(_within(size, _MAX_BYTES, "1Pi"))

    def _count(self, text: str) -> int:
        if not (count := _within(self._number(text), _MAX_COUNT, f"{_MAX_COUNT:,}")).is_integer():
            raise ValueError("is not a whole number")
        return int(count)

    def _with_plain_numbers(self, text: str) -> str:
        """A number before a unit is spelled as the file's others are: `1.500s` may be 25 minutes."""
        return _WITH_MARK.sub(lambda found: f"{self._number(found[0]):.9f}", text)


def _within(value: float, most: float, spelled: str) -> float:
    if not 0 <= value <= most:
        raise ValueError(f"is not between 0 and {spelled}")
    return value
