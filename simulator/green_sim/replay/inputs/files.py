"""Gets the bytes of a text file, gzipped or not, and refuses one that is too large before it is parsed."""

import gzip
import io
import zlib
from collections.abc import Callable
from pathlib import Path
from typing import TypeVar

from green_api.errors import SetupError
from green_scheduler.grid.tables import TableError, encoding

T = TypeVar("T")

MAX_BYTES = 256 * 2**20
MAX_ROWS = 2_000_000
_LINES_ABOVE_THE_ROWS = 100
_CHUNK_BYTES = 2**20
_GZIP = b"\x1f\x8b"
_OFFICE_OR_ZIP = (b"PK\x03\x04", b"\xd0\xcf\x11\xe0")


def read_file(path: Path, parse: Callable[[bytes], T]) -> T:
    """Whatever is wrong becomes one line that names the file."""
    try:
        with path.open("rb") as file:
            data = _within_limits(gzip.GzipFile(fileobj=file) if file.peek().startswith(_GZIP) else file)
        return parse(data)
    except TableError as error:
        raise SetupError(f"{path}{',' if str(error).startswith('line ') else ':'} {error}") from None
    except (gzip.BadGzipFile, EOFError, zlib.error):
        raise SetupError(f"{path}: the gzip file is damaged or cut short") from None
    except IsADirectoryError:
        raise SetupError(f"{path}: this is a folder; name a file in it") from None
    except OSError as error:
        raise SetupError(f"{path}: cannot be read: {error.strerror}") from None


def _within_limits(file: io.BufferedIOBase) -> bytes:
    data, lines = io.BytesIO(), 0
    while chunk := file.read(_CHUNK_BYTES):
        if not data.tell():
            _check_is_text(chunk)
        data.write(chunk)
        line_ends = chunk.count(b"\n") or chunk.count(b"\r")
        if not line_ends and len(chunk) == _CHUNK_BYTES:
            raise TableError(f"line {lines + 1}: longer than the limit of 1 MiB")
        if (lines := lines + line_ends) > MAX_ROWS + _LINES_ABOVE_THE_ROWS:
            raise TableError(f"more than the limit of {MAX_ROWS:,} rows; take a shorter period")
        if data.tell() > MAX_BYTES:
            raise TableError(f"more than the limit of {MAX_BYTES >> 20} MiB unpacked; take a shorter period")
    if not data.tell():
        raise TableError("the file is empty")
    return data.getvalue()


def _check_is_text(head: bytes) -> None:
    if head.startswith(_OFFICE_OR_ZIP):
        raise TableError("this is a spreadsheet or a zip archive; save or unpack it as CSV")
    if b"\0" in head and encoding(head) != "utf-16":
        raise TableError("this is a binary file, not text; save it as CSV in UTF-8")
