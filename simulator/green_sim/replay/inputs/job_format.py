"""What the readers of all workload formats share: their interface, and how they read a job's amounts."""

import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import lru_cache
from typing import NamedTuple

from green_api.quantities import NANO, nanos
from green_api.times import parse_duration
from green_sim.replay.scenario import Job

_YEAR = 365.25 * 86400
_MAX_YEARS = 10
_MAX_CPUS = 100_000
_MAX_COUNT = 1_000_000
_MAX_BYTES = 2**50
_WITH_MARK = re.compile(r"(?<![0-9])[0-9]+[.,][0-9.,]*")
_CLOCK = re.compile(r"(?:([0-9]{1,4})-)?([0-9]{1,5}):([0-5][0-9]):([0-5][0-9](?:\.[0-9]+)?)")

Rows = Iterable[tuple[int, Sequence[str]]]


class Amounts:
    """Reads a job's durations and sizes from cells, and refuses values that no job could have.

    `seconds`, `cpus`, `memory` and `count` cache their results, since a column has few different values.
    """

    def __init__(self, number: Callable[[str], float], unit_seconds: float) -> None:
        self._number = number
        self._unit_seconds = unit_seconds
        cached = lru_cache(maxsize=2**14)
        self.seconds = cached(self._seconds)
        self.cpus = cached(self._cpus)
        self.memory = cached(self._memory)
        self.count = cached(self._count)

    def _seconds(self, text: str) -> float:
        """Reads `1h30m`, Slurm's `2-01:30:00`, or a plain number in the file's unit of time."""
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
        """Rewrites the numbers before units with decimal points: in a German file, `1.500s` is 25 minutes."""
        return _WITH_MARK.sub(lambda found: f"{self._number(found[0]):.9f}", text)


def _within(value: float, maximum: float, maximum_text: str) -> float:
    if not 0 <= value <= maximum:
        raise ValueError(f"is not between 0 and {maximum_text}")
    return value


class JobRows(NamedTuple):
    """What a format's reader is given: the rows, and where to record what it leaves out or assumes."""

    rows: Rows  # each with its line number; they can be iterated over more than once
    amounts: Amounts
    start: float  # the time from which relative times count
    skipped: Counter[str]  # how many rows were left out, by reason
    notes: list[str]
    is_local_time: bool = False  # the heading of the submit times names a zone other than UTC


class JobFormat(NamedTuple):
    """One format of workload file. A file is in this format if its header has all the `columns`."""

    name: str
    read: Callable[[JobRows], Iterator[Job]]
    columns: tuple[str, ...]
    optional: tuple[str, ...] = ()
    is_in_seconds: bool = True  # if not, its files differ in their unit of time, and the user must give it
    is_dated: bool = False  # if not, its times count from the start of the trace
