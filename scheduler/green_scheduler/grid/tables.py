"""Reads a CSV however a person or a spreadsheet saved it."""

import codecs
import csv
import io
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from itertools import chain, islice
from typing import TypeVar

T = TypeVar("T")

_DELIMITERS = ",;\t|"
_MAX_TITLE_ROWS = 50
_NUMERAL = re.compile(r"\b[0-9]")  # not the 2 of CO2
_CAMEL_HUMP = re.compile(r"(?<=[a-z0-9])(?=[A-Z])")
_WORD_BREAKS = re.compile(r"[\s_-]+")
# The header is looked for only in the start of a file, which keeps the search quick whatever the file holds.
_MAX_HEAD_CHARACTERS = 64 * 1024

# Words in a heading, or in a row of units, which say that a column is not in the unit that we read it in.
_TIME_UNITS = {"s": "s|secs?|seconds?", "m": "mins?|minutes?", "h": "h|hrs?|hours?"}
_UNREAD_TIME_UNITS = r"[mun]s(ecs?)?|milli\w*|(micro|nano)s\w*|d|days?"
OTHER_TIME_UNIT = {
    unit: "|".join((_UNREAD_TIME_UNITS, *(words for other, words in _TIME_UNITS.items() if other != unit)))
    for unit in _TIME_UNITS
}
OTHER_SIZE_UNIT = r"[kmgt]i?b|[kmgt]i"
OTHER_CPU_UNIT = r"m|milli\w*"
OTHER_INTENSITY_UNIT = r"lbs?\w*|kg.*kwh|(g|t|tons?|tonnes?) ?(co|/|per).*mwh"
_OTHER_ZONE = r"local|(ce|ee|we|me)(st|t|z|sz)|[ecmp][sd]?t|[bijk]st|ae[sd]t|(utc|gmt) ?[+-]0?[1-9].*"
_ANY_OTHER_UNIT = "|".join(
    (OTHER_TIME_UNIT["s"], OTHER_SIZE_UNIT, OTHER_CPU_UNIT, OTHER_INTENSITY_UNIT, _OTHER_ZONE, "mw")
)


class TableError(ValueError):
    """Names the line and the cause."""


class UnknownColumnsError(TableError):
    """The table could be read if the user named its columns. The caller adds how."""


@dataclass(frozen=True)
class Header:
    line: int
    delimiter: str
    cells: list[str]

    @cached_property
    def headings(self) -> dict[str, str]:
        """Each cell, by its key."""
        return {key(cell): cell for cell in dict.fromkeys(self.cells) if cell}

    def lacks(self, columns: Sequence[str]) -> list[str]:
        return [name for name in columns if key(name) not in self.headings]

    def check_unit(self, heading: str, other_unit: str, unit: str) -> None:
        if _mentions(heading, other_unit):
            raise TableError(f"line {self.line}: the column {heading[:60]!r} does not seem to be in {unit}")


def is_local_time(heading: str) -> bool:
    return _mentions(heading, _OTHER_ZONE)


def _mentions(text: str, words: str) -> bool:
    """`durationMs` is two words, but `kWh` is one, so the text is tried both ways."""
    text = text[:200].replace("_", " ")
    return any(
        re.search(rf"\b({words})\b", each, re.IGNORECASE) for each in (text, _CAMEL_HUMP.sub(" ", text))
    )


class Table:
    """The named columns of a file. Titles, a row of units, comments and empty rows are passed over."""

    def __init__(
        self, data: bytes, columns: Sequence[str], optional: Sequence[str] = (), *, has_names: bool = False
    ) -> None:
        """With `has_names`, a whole row that begins with # is no comment: a name may begin so."""
        header = next((header for header in possible_headers(data) if not header.lacks(columns)), None)
        if header is None:
            raise TableError(f"found no header row with the columns {' and '.join(columns)}")
        keys, wanted = list(map(key, header.cells)), [key(name) for name in (*columns, *optional)]
        if twice := [name for name in (*columns, *optional) if keys.count(key(name)) > 1]:
            raise TableError(f"line {header.line}: the column {twice[0]} appears twice")
        self.header = header
        self.unread = [cell for cell in header.cells if cell and key(cell) not in wanted]
        self.passed_over: dict[int, str] = {}  # what each such line below the header is
        self._data = data
        self._has_names = has_names
        self._places = [keys.index(name) if name in keys else len(keys) for name in wanted]
        self._last_needed = max(self._places[: len(columns)])

    def __iter__(self) -> Iterator[tuple[int, Sequence[str]]]:
        """Each row's line number, and its cells in the order of the columns asked for, the optional last."""
        header_line, header, width = self.header.line, self.header.cells, len(self.header.cells)
        for line, cells in _rows(lines(self._data), self.header.delimiter):
            if line <= header_line:
                continue
            if cells[0].startswith("#") and not self._is_named_row(cells):
                self.passed_over[line] = "a comment"
            elif cells == header:
                self.passed_over[line] = "the header again"
            elif len(cells) > width and any(cells[width:]):
                raise TableError(
                    f"line {line}: more cells than the header has; quote a number with a comma in it"
                )
            elif len(cells) <= self._last_needed:
                raise TableError(f"line {line}: fewer cells than the header has")
            else:
                wanted = [cells[place] if place < len(cells) else "" for place in self._places]
                if line == header_line + 1 and not _NUMERAL.search(" ".join(cells)):
                    self._pass_over_units(line, wanted)
                else:
                    yield line, wanted

    def _is_named_row(self, cells: list[str]) -> bool:
        return self._has_names and len(cells) > self._last_needed and any(cells[1:])

    def _pass_over_units(self, line: int, units: Sequence[str]) -> None:
        if other := next((unit for unit in units if _mentions(unit, _ANY_OTHER_UNIT)), None):
            raise TableError(f"line {line}: a row of units cannot change a column's unit to {other[:40]!r}")
        self.passed_over[line] = "a row of units"


def read_cell(parse: Callable[[str], T], text: str, column: str, line: int) -> T:
    try:
        return parse(text)
    except TableError:  # To settle this cell the reader looked at later rows, and one of those is at fault.
        raise
    except ValueError as error:
        raise TableError(f"line {line}: the {column} {text[:40]!r} {error}") from None


def key(name: str) -> str:
    """The same for `max_delay`, `Max Delay` and `maxDelay`."""
    return _WORD_BREAKS.sub("", name.lower())


def possible_headers(data: bytes) -> Iterator[Header]:
    head = list(io.StringIO(lines(data).read(_MAX_HEAD_CHARACTERS), newline=""))
    for delimiter in _DELIMITERS:
        with suppress(TableError):  # the wrong delimiter can make nonsense of quotes
            for line, cells in islice(_rows(head, delimiter), _MAX_TITLE_ROWS):
                yield Header(line, delimiter, cells)


def encoding(data: bytes) -> str:
    if data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        return "utf-16"
    try:
        if not data.isascii():
            data.decode()
    except UnicodeDecodeError:
        return "cp1252"
    return "utf-8-sig"


def lines(data: bytes) -> io.TextIOWrapper:
    return io.TextIOWrapper(io.BytesIO(data), encoding(data), errors="replace", newline="")


def _rows(text: Iterable[str], delimiter: str) -> Iterator[tuple[int, list[str]]]:
    # The empty line at the end comes back as an empty row, unless an open quote has swallowed it.
    reader = csv.reader(chain(text, [""]), delimiter=delimiter, skipinitialspace=True)
    line, next_line, cells = 1, 1, [""]
    try:
        for raw in reader:
            line, next_line, cells = next_line, reader.line_num + 1, list(map(str.strip, raw))
            if any(cells):
                yield line, cells
    except csv.Error as error:
        raise TableError(f"line {next_line}: {error}") from None
    if cells:
        raise TableError(f"line {line}: a quote is never closed")
