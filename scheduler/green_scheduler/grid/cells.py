"""Numbers and times as spreadsheets spell them. What could mean two things is refused."""

import re
from collections.abc import Iterable
from contextlib import suppress
from datetime import UTC, tzinfo
from functools import cached_property

from dateutil import parser, tz

from green_api.times import parse_time

_PLAIN = re.compile(r"[0-9]+(\.[0-9]*)?")
_NUMBER = re.compile(r"[+-]?([0-9]+([.,][0-9]*)?|[.,][0-9]+)([eE][+-]?[0-9]{1,3})?")
# A comma or a point separates thousands only if another follows. A space or an apostrophe always does.
_GROUPED = re.compile(
    r"[0-9]{1,3}(?P<separator>[\s'\u2019]|[.,](?=.*[.,]))[0-9]{3}((?P=separator)[0-9]{3})*"
    r"((?!(?P=separator))[.,][0-9]+)?"
)
_EITHER_MARK = re.compile(r"[1-9][0-9]{0,2}([.,])[0-9]{3}")
_THOUSANDS_OR_DECIMALS = re.compile(r"[1-9],[0-9]{3}")
_YEAR = re.compile(r"\b[12][0-9]{3}")
_YEAR_LAST = re.compile(r"([0-9]{1,2})([-/.])([0-9]{1,2})\2[12][0-9]{3}\b")
_EPOCH_SECONDS = re.compile(r"[12][0-9]{9}(\.[0-9]+)?")
_ISO_DATE = re.compile(r"[0-9]{4}-[0-9]{2}-[0-9]{2}")
# dateutil reads UTC+2 as POSIX does, as two hours behind.
_ZONE_BEFORE_OFFSET = re.compile(r"(UTC|GMT)(?=[+-])")
_EARLIEST, _LATEST = parse_time("1970-01-01"), parse_time("3000-01-01")


def number(text: str) -> float:
    if _PLAIN.fullmatch(text):
        return float(text)
    if grouped := _GROUPED.fullmatch(text):
        text = text.replace(grouped["separator"], "").replace(",", ".")
    if not _NUMBER.fullmatch(text):
        raise ValueError("is not a number")
    if _THOUSANDS_OR_DECIMALS.fullmatch(text):
        raise ValueError("may have a decimal comma or a thousands separator; write it with neither")
    return float(text.replace(",", "."))


class Numbers:
    """Reads numbers of any size, where `86,400` may be a day or a minute and a half. Other cells tell."""

    def __init__(self, cells: Iterable[str], delimiter: str) -> None:
        self._cells = cells
        self._delimiter = delimiter

    def read(self, text: str) -> float:
        if text.isascii() and text.isdecimal():
            return float(text)
        if not (either := _EITHER_MARK.fullmatch(text)):
            return number(text)
        # Semicolons come from the countries where a point may separate thousands.
        if not self._decimal_mark and (either[1] == "," or self._delimiter == ";"):
            raise ValueError("may have decimals or a thousands separator; drop the separator, or add a 0")
        return float(text.replace(either[1], "." if self._decimal_mark in ("", either[1]) else ""))

    @cached_property
    def _decimal_mark(self) -> str:
        for text in self._cells:
            if (grouped := _GROUPED.fullmatch(text)) and grouped["separator"] in ".,":
                return "." if grouped["separator"] == "," else ","
            is_telling = (grouped or _NUMBER.fullmatch(text)) and not _EITHER_MARK.fullmatch(text)
            if is_telling and ("." in text or "," in text):
                return "." if "." in text else ","
        return ""


class Times:
    """Reads one column of times. One with no offset is in UTC."""

    def __init__(self, column: Iterable[str]) -> None:
        self._column = column
        self._day_first: bool | None = None

    def read(self, text: str) -> float:
        if not _EARLIEST <= (moment := self._parse(text)) < _LATEST:
            raise ValueError("is not between the years 1970 and 3000")
        return moment

    def _parse(self, text: str) -> float:
        if _ISO_DATE.match(text):
            try:
                return parse_time(text)
            except (ValueError, OverflowError):
                return self._parse_loosely(text)
        return float(text) if _EPOCH_SECONDS.fullmatch(text) else self._parse_loosely(text)

    def _parse_loosely(self, text: str) -> float:
        year_last = _YEAR_LAST.match(text)
        day_first = year_last is not None and (
            year_last[2] == "." or int(year_last[1]) == int(year_last[3]) or self._is_day_first()
        )
        with suppress(ValueError, OverflowError):
            moment = parser.parse(_ZONE_BEFORE_OFFSET.sub("", text), dayfirst=day_first, tzinfos=_named_zone)
            swapped = year_last and moment.day != int(year_last[1 if day_first else 3])
            if _YEAR.search(text) and not text.isdecimal() and not swapped:
                return (moment if moment.tzinfo else moment.replace(tzinfo=UTC)).timestamp()
        raise ValueError("is not a time such as 2030-01-31T06:00:00Z")

    def _is_day_first(self) -> bool:
        """Only a day past the twelfth, somewhere in the column, can tell."""
        if self._day_first is None:
            dates = filter(None, map(_YEAR_LAST.match, self._column))
            telling = next((date for date in dates if max(int(date[1]), int(date[3])) > 12), None)
            if telling is None:
                raise ValueError("may have its day or its month first; write dates as 2030-01-31")
            self._day_first = int(telling[1]) > 12
        return self._day_first


def _named_zone(name: str | None, offset: int | None) -> tzinfo | None:
    if name and offset is None:
        raise ValueError("an abbreviation such as CST names several zones")
    return None if offset is None else tz.tzoffset(name, offset)
