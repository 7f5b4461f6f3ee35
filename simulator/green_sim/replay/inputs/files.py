"""Opens the files of a replay, gzipped or not, and reads those of grids. `workloads` reads those of jobs."""

import gzip
import io
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np

from green_api.errors import SetupError
from green_api.resources.grid_source import GridColumns
from green_scheduler.core.model.series import Signal
from green_scheduler.grid import intensity_csv
from green_scheduler.grid.tables import Decoded, TableError, decode

MAX_BYTES = 256 * 2**20
MAX_ROWS = 2_000_000
_LINES_ABOVE_THE_ROWS = 100
_CHUNK_BYTES = 2**20
_GZIP = b"\x1f\x8b"
_OFFICE_OR_ZIP = (b"PK\x03\x04", b"\xd0\xcf\x11\xe0")


def read_grid(path: Path, columns: GridColumns | None = None) -> Signal:
    """Reads a grid's intensities from a CSV in any format that `intensity_csv` knows."""
    with open_text(path) as (text, _):
        advice = "name them with --grid-columns time=HEADING,intensity=HEADING"
        form = intensity_csv.detect_format(text, columns, advice)
        intensity, renewable = intensity_csv.to_series(intensity_csv.read_rows(text, form), form)
    return Signal(intensity, None if np.isnan(renewable.values).all() else renewable, form.is_marginal)


@contextmanager
def open_text(path: Path) -> Iterator[Decoded]:
    """Gives a file's text. An error in reading it, or in parsing it in the block, comes to name the file."""
    try:
        with path.open("rb") as file:
            is_gzip = file.peek().startswith(_GZIP)
            decoded = decode(_read_within_limits(gzip.GzipFile(fileobj=file) if is_gzip else file))
        if "\0" in decoded.text[:_CHUNK_BYTES]:
            raise TableError("this is a binary file, not text; save it as CSV in UTF-8")
        yield decoded
    except TableError as error:
        raise SetupError(f"{path}{',' if str(error).startswith('line ') else ':'} {error}") from None
    except (gzip.BadGzipFile, EOFError, zlib.error):
        raise SetupError(f"{path}: the gzip file is damaged or cut short") from None
    except IsADirectoryError:
        raise SetupError(f"{path}: this is a folder; name a file in it") from None
    except OSError as error:
        raise SetupError(f"{path}: cannot be read: {error.strerror}") from None


def _read_within_limits(file: io.BufferedIOBase) -> bytes:
    """Reads in chunks, so that a small gzip file cannot unpack to more than fits in memory."""
    data, lines = io.BytesIO(), 0
    while chunk := file.read(_CHUNK_BYTES):
        if not data.tell() and chunk.startswith(_OFFICE_OR_ZIP):
            raise TableError("this is a spreadsheet or a zip archive; save or unpack it as CSV")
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
