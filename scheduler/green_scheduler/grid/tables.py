"""Reads a CSV however a person or a spreadsheet saved it."""

import codecs
import csv
import io
import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from itertools import chain, islice
from operator import itemgetter
from typing import NamedTuple, TypeVar

T = TypeVar("T")

_DELIMITERS = ",;\t|"
_MOST_TITLE_ROWS = 50
_NUMERAL = re.compile(r"\b[0-9]")  # not the 2 of CO2
_WORD_BREAKS = re.compile(r"[\s_-]+")
_OTHER_UNIT = re.compile(r"\b(ms?|min\w*|milli\w*|h|hrs?|hours?|d|days?|[kmg]i?b|[kmg]i|lbs?\w*)\b", re.I)


class TableError(ValueError):
    """Names the line and the cause."""


class Header(NamedTuple):
    line: int
    delimiter: str
    cells: list[str]

    @property
    def keys(self) -> list[str]:
        return [key(cell) for cell in self.cells]

    def lacks(self, columns: Sequence[str]) -> list[str]:
        keys = self.keys
        return [name for name in columns if key(name) not in keys]


class Table:
    """The named columns of a file. Titles, a row of units, comments and empty rows are passed over."""

    def __init__(
        self, data: bytes, columns: Sequence[str], optional: Sequence[str] = (), *, has_names: bool = False
    ) -> None:
        """With `has_names`, a whole row that begins with # is no comment: a name may begin so."""
        header = next((header for header in possible_headers(data) if not header.lacks(columns)), None)
        if header is None:
            raise TableError(f"found no header row with the columns {' and '.join(columns)}")
        keys, wanted = header.keys, [key(name) for name in (*columns, *optional)]
        if twice := [name for name in (*columns, *optional) if keys.count(key(name)) > 1]:
            raise TableError(f"line {header.line}: the column {twice[0]} appears twice")
        self.header = header
        self.unread = [cell for cell in header.cells if cell and key(cell) not in wanted]
        self.passed_over: dict[int, str] = {}  # what each such line below the header is
        self._data = data
        self._has_names = has_names
        places = [keys.index(name) if name in keys else len(keys) for name in wanted]
        self._pick = itemgetter(*places)
        self._last_needed = max(places[: len(columns)])

    def __iter__(self) -> Iterator[tuple[int, Sequence[str]]]:
        """Each row's line number, and its cells in the order of the columns asked for, the optional last."""
        header_line, delimiter, header = self.header
        width, blanks = len(header), [""] * len(header)
        for line, cells in _rows(self._data, delimiter):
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
                cells += blanks
                wanted = self._pick(cells)
                if line == header_line + 1 and not _NUMERAL.search(" ".join(cells)):
                    self._pass_over_units(line, wanted)
                else:
                    yield line, wanted

    def _is_named_row(self, cells: list[str]) -> bool:
        return self._has_names and len(cells) > self._last_needed and any(cells[1:])

    def _pass_over_units(self, line: int, units: Sequence[str]) -> None:
        if other := next(filter(_OTHER_UNIT.search, units), None):
            raise TableError(f"line {line}: a row of units cannot change a column's unit to {other[:40]!r}")
        self.passed_over[line] = "a row of units"


def read_cell(parse: Callable[[str], T], text: str, column: str, line: int) -> T:
    try:
        return parse(text)
    except ValueError as error:
        raise TableError(f"line {line}: the {column} {text[:40]!r} {error}") from None


def key(name: str) -> str:
    """The same for `max_delay`, `Max Delay` and `maxDelay`."""
    return _WORD_BREAKS.sub("", name.lower())


def possible_headers(data: bytes) -> Iterator[Header]:
    for delimiter in _DELIMITERS:
        with suppress(TableError):  # the wrong delimiter can make nonsense of quotes
            for line, cells in islice(_rows(data, delimiter), _MOST_TITLE_ROWS):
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


def lines(data: bytes) -> Iterator[str]:
    return io.TextIOWrapper(io.BytesIO(data), encoding(data), errors="replace", newline="")


def _rows(data: bytes, delimiter: str) -> Iterator[tuple[int, list[str]]]:
    # The empty line at the end comes back as an empty row, unless an open quote has swallowed it.
    reader = csv.reader(chain(lines(data), [""]), delimiter=delimiter, skipinitialspace=True)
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
