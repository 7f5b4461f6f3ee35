"""Reads numbers and times as people and spreadsheets write them.

price-parser parses the numbers and dateutil the dates. Each sees one cell at a time, and so would have to
guess what `1,050` or `01/02/2030` means. This module asks the rest of the file instead, and refuses the cell
if that does not decide it.
"""

import re
import string
from collections.abc import Iterable, Iterator
from contextlib import suppress
from datetime import UTC, datetime, tzinfo
from functools import cached_property
from itertools import islice, tee

from dateutil import parser, tz
from price_parser.parser import parse_number

from green_api.times import parse_time

# How a cell says that its value is not known, in lower case.
NO_VALUE = frozenset(("", "-", "na", "n/a", "#n/a", "nan", "null", "none"))

# price-parser also reads `inf`, `1_000` and the digits of other scripts, none of which is a number here.
_NUMERIC = re.compile(r"[+-]?[0-9.,][0-9.,\s'\u2019]{0,400}([eE][+-]?[0-9]{1,3})?")
# Only exactly three digits can follow a thousands separator, so such a number has just one meaning.
_PLAIN = re.compile(r"[0-9]{1,20}\.([0-9]{1,2}|[0-9]{4,20})")
_SPACING = re.compile(r"[\s'\u2019]")  # separates thousands, and never decimals
_MAX_LAYOUTS = 2000  # No real file has so many. Parsing more in one go would hold up the scheduler.
_DIGITS_AS_ONES = str.maketrans(string.digits, "1" * 10)
_UNIT_CHARACTERS = string.ascii_letters + "% "

_EPOCH_SECONDS = re.compile(r"[12][0-9]{9}(\.[0-9]+)?")
_DATE_AND_HOUR = re.compile(r"(19|20)[0-9]{2}(0[1-9]|1[0-2])(0[1-9]|[12][0-9]|3[01])([01][0-9]|2[0-3])")
_SERIAL_DATE = re.compile(r"[0-9]{5}([.,][0-9]+)?")
_OFFSET = r"[+-][0-9]{1,2}(:?[0-9]{2})?"
# Only text of this form goes to `fromisoformat`, which would read `06.30` as 0.3 seconds past six.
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
# dateutil follows POSIX, where `UTC+2` is two hours behind UTC. Without the name it reads what people mean.
_ZONE_BEFORE_OFFSET = re.compile(r"(UTC|GMT)(?=[+-])")
_MAX_TIME_LENGTH = 80  # characters; dateutil is slow on a long text
_EARLIEST, _LATEST = parse_time("1970-01-01"), parse_time("3000-01-01")
_NOT_A_TIME = "is not a time such as 2030-01-31T06:00:00Z"


class Numbers:
    """Reads the numbers of one file, in which `1.050` and `1,050` may each be 1.05 or 1050.

    The file's other cells decide: `980,5` shows that it has decimal commas, and `1,234,567` that it has
    decimal points. If no cell shows either, a point is taken as decimal in a file that is delimited by commas
    or spaces, and the number is refused in any other. That is because spreadsheets write semicolons and tabs
    in the countries where a point may separate thousands.

    Set `below_ten_thousand` if no value can be that large. Then `120,995` has decimals, and decides too.
    """

    def __init__(self, cells: Iterable[str], delimiter: str, *, below_ten_thousand: bool = False) -> None:
        self._cells = cells
        self._delimiter = delimiter
        self._below_ten_thousand = below_ten_thousand

    def read(self, text: str) -> float:
        """Returns the cell's value. Raises ValueError with words that complete "the cell ..."."""
        if (text.isascii() and text.isdecimal()) or _PLAIN.fullmatch(text):
            return float(text)
        if not (values := _values_by_mark(text)):
            raise ValueError("is not a number")
        if len(set(values.values())) == 1:
            return values.popitem()[1]
        marks = self._marks_in_file or ("." if "." in text and self._delimiter in ", " else "")
        if len(marks) != 1:
            raise ValueError("may have decimals or a thousands separator; drop the separator, or add a 0")
        return values[marks]

    @cached_property
    def _marks_in_file(self) -> str:
        """The decimal marks that the file is seen to use. One that was pasted together may have both."""
        cells = (cell.rstrip(_UNIT_CHARACTERS) for cell in self._cells if "." in cell or "," in cell)
        # One cell stands for all with its layout: `345,6` for `980,5`, but not `1,500` for `0,500`.
        by_layout = {(cell.startswith("0"), cell.translate(_DIGITS_AS_ONES)): cell for cell in cells}
        samples = list(islice(filter(_NUMERIC.fullmatch, by_layout.values()), _MAX_LAYOUTS))
        certain, by_size = set[str](), set[str]()
        for values in map(_values_by_mark, samples):
            if len(values) == 1:
                certain.update(values)
            elif values and self._below_ten_thousand and max(values.values()) >= 10_000:
                by_size.add(min(values, key=values.__getitem__))
        return ".," if len(samples) == _MAX_LAYOUTS else "".join(certain or by_size)


def _values_by_mark(text: str) -> dict[str, float]:
    """Returns the text's value under each decimal mark with which it is well formed: none, one or both.

    price-parser drops a thousands separator wherever it stands, as in `1.2.3`. So a text that has one counts
    only if formatting its value gives the same text again.
    """
    if not _NUMERIC.fullmatch(text):
        return {}
    text, values = _SPACING.sub(" ", text.removeprefix("+")), {}
    for mark, other_mark in (".,", ",."):
        separator = " " if " " in text else other_mark
        # Three digits follow a thousands separator, so a text such as `980,5` need be parsed only once.
        if separator in text[-3:] or (value := parse_number(text, mark)) is None:
            continue
        as_written = str.maketrans(",.", separator + mark)
        if separator not in text or f"{value:0{len(text)},}".translate(as_written) == text:
            values[mark] = float(value)
    if text.startswith("0") and len(set(values.values())) == 2:  # `0,500` is a half, and never five hundred.
        del values[max(values, key=values.__getitem__)]
    return values


class Times:
    """Reads one column of times as seconds since 1970. No part of a date is guessed, or taken from today.

    A time with no offset is in UTC. Set `is_local` if the column's heading names another zone; such a time is
    then refused.
    """

    def __init__(self, column: Iterable[str], *, is_local: bool = False) -> None:
        self._column = column
        self._is_local = is_local

    def read(self, text: str) -> float:
        """Returns the cell's time. Raises ValueError with words that complete "the cell ..."."""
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
        """Parses a time that is not in ISO 8601, with dateutil.

        dateutil fills in a missing day and swaps numbers that do not fit. So the date that it finds counts
        only if its year, month and day are exactly the numbers in the text, in the expected order.
        """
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
            orders = [day, year], [year, day]
        else:
            orders = [year, month, day], [day, month, year] if day_first else [month, day, year]
        if numbers not in orders or _MONTH_AND_HOUR.match(text):
            raise ValueError(f"{_NOT_A_TIME}: it needs a year, a month and a day, in the order of the others")
        return moment

    def _is_day_first(self, text: str, numbers: list[int]) -> bool:
        """Dates with points always have the day first. For others, the column must have a day above 12."""
        if re.search(r"[0-9]\. ?[0-9]{1,2}\. ?[0-9]{4}", text) or numbers[0] == numbers[1]:
            return True
        if self._unambiguous_date is None:
            raise ValueError("may have its day or its month first; write dates as 2030-01-31")
        return int(self._unambiguous_date[0]) > 12

    @cached_property
    def _unambiguous_date(self) -> list[str] | None:
        dates = filter(_has_year_last, map(_date_numerals, self._cells()))
        return next((date for date in dates if max(int(date[0]), int(date[1])) > 12), None)

    @cached_property
    def _all_look_like_ranges(self) -> bool:
        """Whether the column holds ranges such as `06:00-07:00`, which also parse as times with an offset.

        One cell could be six o'clock in Denver. But if the "offset" moves in step with the clock from row to
        row, it is the end of a range.
        """
        starts, lengths = set(), set()
        for text in self._cells():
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
        return all(map(_DATE_AND_HOUR.fullmatch, self._cells()))

    def _cells(self) -> Iterator[str]:
        """Iterates over the column's filled cells, and leaves the column whole for the next question."""
        self._column, column = tee(self._column)
        return filter(None, column)


def _iso(text: str) -> datetime | None:
    if _ISO.fullmatch(text):
        with suppress(ValueError):
            return datetime.fromisoformat(text.upper())
    return None


def _date_numerals(text: str) -> list[str]:
    """Returns the runs of digits outside the time of day, or none if the text is too long for a time."""
    if len(text) > _MAX_TIME_LENGTH:
        return []
    return _NUMERAL.findall(_TIME_OF_DAY.sub(" ", _ZONE_BEFORE_OFFSET.sub("", text), count=1))


def _has_year_last(numerals: list[str]) -> bool:
    return len(numerals) == 3 and len(numerals[2]) == 4


def _named_zone(name: str | None, offset: int | None) -> tzinfo | None:
    if name and offset is None:
        raise ValueError("an abbreviation such as CST names several zones")
    return None if offset is None else tz.tzoffset(name, offset)
