"""Numbers and times as spreadsheets spell them. What could mean two things is refused."""

import re
import string
from collections.abc import Iterable
from contextlib import suppress
from datetime import UTC, datetime, tzinfo
from functools import cached_property
from itertools import tee

from dateutil import parser, tz

from green_api.times import parse_time

_NUMBER = re.compile(r"[+-]?([0-9]+([.,][0-9]*)?|[.,][0-9]+)([eE][+-]?[0-9]{1,3})?")
# A comma or a point separates thousands only if another follows. A space or an apostrophe always does.
_GROUPED = re.compile(
    r"\+?[0-9]{1,3}(?P<separator>[\s'\u2019]|[.,](?=.*[.,]))[0-9]{3}((?P=separator)[0-9]{3})*"
    r"((?!(?P=separator))[.,][0-9]+)?"
)
_EITHER_MARK = re.compile(r"\+?(?P<whole>[1-9][0-9]{0,2})(?P<mark>[.,])[0-9]{3}")
_UNIT_CHARACTERS = string.ascii_letters + "% "

_EPOCH_SECONDS = re.compile(r"[12][0-9]{9}(\.[0-9]+)?")
_DATE_AND_HOUR = re.compile(r"(19|20)[0-9]{2}(0[1-9]|1[0-2])(0[1-9]|[12][0-9]|3[01])([01][0-9]|2[0-3])")
_SERIAL_DATE = re.compile(r"[0-9]{5}([.,][0-9]+)?")
_OFFSET = r"[+-][0-9]{1,2}(:?[0-9]{2})?"
# Only this goes to `fromisoformat`, which would read `06.30` as 0.3 seconds past six.
_ISO = re.compile(
    r"[0-9]{4}-?[0-9]{2}-?[0-9]{2}"
    rf"([T _][0-9]{{2}}(:?[0-9]{{2}}(:?[0-9]{{2}}([.,][0-9]+)?)?)?(Z|{_OFFSET})?)?",
    re.IGNORECASE,
)
_TIME_OF_DAY = re.compile(
    r"(?<![0-9])[0-9]{1,2}([:h][0-9]{2}(:[0-9]{2}([.,][0-9]+)?)?|(?=\s*[ap]\.?m\b))(\s*[ap]\.?m\b\.?)?"
    rf"(\s*{_OFFSET})?",
    re.IGNORECASE,
)
_CLOCK_RANGE = re.compile(r"(?<![0-9:])([0-9]{1,2}):([0-9]{2}) ?-([0-9]{1,2}):([0-9]{2})$")
_MONTH_AND_HOUR = re.compile(r"[0-9]{4}[-/.][0-9]{1,2}[ T]")
_NUMERAL = re.compile(r"[0-9]+")
# dateutil reads UTC+2 as POSIX does, as two hours behind.
_ZONE_BEFORE_OFFSET = re.compile(r"(UTC|GMT)(?=[+-])")
_MAX_TIME = 80  # characters; dateutil is slow on a long text
_EARLIEST, _LATEST = parse_time("1970-01-01"), parse_time("3000-01-01")
_NOT_A_TIME = "is not a time such as 2030-01-31T06:00:00Z"


class Numbers:
    """Reads the numbers of one file, in which `1.050` and `1,050` may each be 1.05 or 1050.

    The file's other cells settle it: `980,5` shows a decimal comma, and `1,234,567` a decimal point. If
    none does, a point is decimal where commas or spaces part the cells, and all else is refused. Semicolons
    and tabs are what spreadsheets write in the countries where a point may separate thousands.
    """

    def __init__(self, cells: Iterable[str], delimiter: str, *, below_ten_thousand: bool = False) -> None:
        """In a file of small numbers, `120,995` can only have decimals, and so settles it too."""
        self._cells = cells
        self._usual_marks = {"."} if delimiter in ", " else set()
        self._below_ten_thousand = below_ten_thousand

    def read(self, text: str) -> float:
        if text.isascii() and text.isdecimal():
            return float(text)
        if either := _EITHER_MARK.fullmatch(text):
            return float(text.replace(either["mark"], "." if self._is_decimal(either["mark"]) else ""))
        if grouped := _GROUPED.fullmatch(text):
            text = text.replace(grouped["separator"], "")
        if not _NUMBER.fullmatch(text):
            raise ValueError("is not a number")
        return float(text.replace(",", "."))

    def _is_decimal(self, mark: str) -> bool:
        shown = self._decimal_marks
        if len(shown) == 1 or (not shown and mark in self._usual_marks):
            return mark in (shown or self._usual_marks)
        raise ValueError("may have decimals or a thousands separator; drop the separator, or add a 0")

    @cached_property
    def _decimal_marks(self) -> set[str]:
        """All cells are asked, since a file that was pasted together may have both."""
        certain, by_size = set(), set()
        for text in {cell.rstrip(_UNIT_CHARACTERS) for cell in self._cells if "." in cell or "," in cell}:
            if either := _EITHER_MARK.fullmatch(text):
                if self._below_ten_thousand and len(either["whole"]) > 1:
                    by_size.add(either["mark"])
            elif (grouped := _GROUPED.fullmatch(text)) and grouped["separator"] in ".,":
                certain.add("." if grouped["separator"] == "," else ",")
            elif grouped or _NUMBER.fullmatch(text):
                certain.add("." if "." in text else ",")
        return certain or by_size


class Times:
    """Reads one column of times. No part of a date is ever guessed, or taken from today."""

    def __init__(self, column: Iterable[str], *, is_local: bool = False) -> None:
        """A time with no offset is in UTC, unless the column's heading says that it `is_local`."""
        self._column = column
        self._is_local = is_local

    def read(self, text: str) -> float:
        if not _EARLIEST <= (moment := self._seconds(text)) < _LATEST:
            raise ValueError("is not between the years 1970 and 3000")
        return moment

    def _seconds(self, text: str) -> float:
        if _EPOCH_SECONDS.fullmatch(text):
            if _DATE_AND_HOUR.fullmatch(text) and self._all_look_like_dates:
                raise ValueError("may be seconds since 1970 or a date and an hour; write 2030-01-31T06:00Z")
            return float(text)
        if _SERIAL_DATE.fullmatch(text):
            raise ValueError("looks like a spreadsheet's count of days; format the column as dates")
        if self._all_look_like_ranges:
            raise ValueError("looks like a range, and not a time with an offset; give only its start")
        moment = _iso(text) or self._parse_loosely(text)
        if self._is_local and not moment.tzinfo:
            raise ValueError("has no offset, and its column is not in UTC; add one, such as +01:00")
        return (moment if moment.tzinfo else moment.replace(tzinfo=UTC)).timestamp()

    def _parse_loosely(self, text: str) -> datetime:
        """dateutil fills in what is missing and swaps what does not fit, so its date is checked against the
        numbers that the text has."""
        numerals = _date_numerals(text)
        numbers, has_year = list(map(int, numerals)), any(len(each) == 4 for each in numerals)
        if len(numerals) in (2, 3) and not has_year:
            raise ValueError("has no year of four digits; write dates as 2030-01-31")
        day_first = _has_year_last(numerals) and self._is_day_first(text, numbers)
        try:
            moment = parser.parse(
                _ZONE_BEFORE_OFFSET.sub("", text) if numerals else "",
                default=datetime.fromtimestamp(0, UTC).replace(tzinfo=None),
                dayfirst=day_first,
                tzinfos=_named_zone,
            )
            moment.utcoffset()  # It raises for an offset of more than a day.
        except (ValueError, OverflowError):
            raise ValueError(_NOT_A_TIME) from None
        year, month, day = moment.year, moment.month, moment.day
        if f"{moment:%b}".lower() in text.lower():
            readings = [day, year], [year, day]
        else:
            readings = [year, month, day], [day, month, year] if day_first else [month, day, year]
        if numbers not in readings or _MONTH_AND_HOUR.match(text):
            raise ValueError(f"{_NOT_A_TIME}: it needs a year, a month and a day, in the order of the others")
        return moment

    def _is_day_first(self, text: str, numbers: list[int]) -> bool:
        """Dates with points are never written month first. Else only a day past the twelfth can tell."""
        if re.search(r"[0-9]\. ?[0-9]{1,2}\. ?[0-9]{4}", text) or numbers[0] == numbers[1]:
            return True
        if self._telling_date is None:
            raise ValueError("may have its day or its month first; write dates as 2030-01-31")
        return int(self._telling_date[0]) > 12

    @cached_property
    def _telling_date(self) -> list[str] | None:
        dates = filter(_has_year_last, map(_date_numerals, self._column))
        return next((date for date in dates if max(int(date[0]), int(date[1])) > 12), None)

    @cached_property
    def _all_look_like_ranges(self) -> bool:
        """`06:00-07:00` may be six o'clock in Denver, but no real offset moves in step with the clock."""
        starts, lengths = set(), set()
        self._column, column = tee(self._column)  # It can be read only once.
        for text in filter(None, column):
            if not (found := _CLOCK_RANGE.search(text)):
                return False
            hour, minute, end_hour, end_minute = map(int, found.groups())
            starts.add((hour, minute))
            lengths.add(((end_hour - hour) * 60 + end_minute - minute) % (24 * 60))
            if len(lengths) > 1:
                return False
        return len(starts) > 1

    @cached_property
    def _all_look_like_dates(self) -> bool:
        return all(_DATE_AND_HOUR.fullmatch(text) for text in self._column if text)


def _iso(text: str) -> datetime | None:
    if _ISO.fullmatch(text):
        with suppress(ValueError):
            return datetime.fromisoformat(text.upper())
    return None


def _date_numerals(text: str) -> list[str]:
    """The runs of digits that are left without the time of day. A text that is too long has none."""
    if len(text) > _MAX_TIME:
        return []
    return _NUMERAL.findall(_TIME_OF_DAY.sub(" ", _ZONE_BEFORE_OFFSET.sub("", text), count=1))


def _has_year_last(numerals: list[str]) -> bool:
    return len(numerals) == 3 and len(numerals[2]) == 4


def _named_zone(name: str | None, offset: int | None) -> tzinfo | None:
    if name and offset is None:
        raise ValueError("an abbreviation such as CST names several zones")
    return None if offset is None else tz.tzoffset(name, offset)
