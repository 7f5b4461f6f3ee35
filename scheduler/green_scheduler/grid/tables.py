"""Reads a CSV however a person or a spreadsheet saved it."""

import codecs
import csv
import io
import re
from collections.abc import Iterator, Sequence
from itertools import islice

_DELIMITERS = ",;\t|"
_MOST_TITLE_ROWS = 50
_NUMERAL = re.compile(r"\b[0-9]")  # not the 2 of CO2


class TableError(ValueError):
    """Names the line and the cause."""


class Table:
    """The named columns of a file. Titles, a row of units, comments and empty rows are passed over."""

    def __init__(self, data: bytes, columns: Sequence[str], optional: Sequence[str] = ()) -> None:
        self._text = _decode(data)
        self._columns = columns
        self._optional = optional
        self._delimiter = self._find_delimiter()

    def __iter__(self) -> Iterator[tuple[int, list[str]]]:
        """Each row's line number, and its cells in the order of the columns asked for, the optional last."""
        rows = self._rows(self._delimiter)
        header_line, header = next((line, _names(cells)) for line, cells in rows if self._is_header(cells))
        if twice := [name for name in (*self._columns, *self._optional) if header.count(name) > 1]:
            raise TableError(f"line {header_line}: the column {twice[0]} appears twice")
        last_needed = max(map(header.index, self._columns))
        for line, cells in rows:
            if any(cells[len(header) :]):
                raise TableError(
                    f"line {line}: more cells than the header has; quote a number with a comma in it"
                )
            if len(cells) <= last_needed:
                raise TableError(f"line {line}: fewer cells than the header has")
            is_units = line == header_line + 1 and not _NUMERAL.search(" ".join(cells))
            if not (is_units or self._is_header(cells)):
                named = dict(zip(header, cells, strict=False))
                yield line, [named.get(name, "") for name in (*self._columns, *self._optional)]

    def _find_delimiter(self) -> str:
        for delimiter in _DELIMITERS:
            if any(self._is_header(cells) for _, cells in islice(self._rows(delimiter), _MOST_TITLE_ROWS)):
                return delimiter
        raise TableError(f"found no header row with the columns {' and '.join(self._columns)}")

    def _is_header(self, cells: list[str]) -> bool:
        return set(self._columns) <= set(_names(cells))

    def _rows(self, delimiter: str) -> Iterator[tuple[int, list[str]]]:
        reader = csv.reader(io.StringIO(self._text, newline=""), delimiter=delimiter, skipinitialspace=True)
        try:
            for raw in reader:
                cells = [cell.strip() for cell in raw]
                if any(cells) and not cells[0].startswith("#"):
                    yield reader.line_num, cells
        except csv.Error as error:
            raise TableError(f"line {reader.line_num}: {error}") from None


def _names(cells: list[str]) -> list[str]:
    return [cell.lower() for cell in cells]


def _decode(data: bytes) -> str:
    if data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        return data.decode("utf-16", errors="replace")
    # All that we read is ASCII, so another code page can only garble what is passed over.
    return data.decode("utf-8-sig", errors="replace")
