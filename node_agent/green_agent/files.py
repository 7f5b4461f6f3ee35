"""Reading the kernel's small files: once, or every second."""

import os
import re
import resource
from pathlib import Path

from green_api import cpusets

# The kernel hands out the lowest free descriptor, so holding only low ones leaves half the limit free.
_HELD_BELOW = resource.getrlimit(resource.RLIMIT_NOFILE)[0] // 2
_EMPTY_READS_FORGIVEN = 3


class HeldFile:
    """A file that is read again and again, through one descriptor, since opening costs more than reading.

    It follows a file that is replaced, deleted or created late, at most one read later.
    With `bridging`, one that is caught empty in mid-write gives its last content for a few reads.
    """

    def __init__(self, path: Path | str, *, bridging: bool = True) -> None:
        self.path = path
        self._forgiven = _EMPTY_READS_FORGIVEN if bridging else 0
        self._descriptor: int | None = None
        self._size = 256
        self._content = b""
        self._empty_reads = 0

    def __del__(self) -> None:
        self._close()

    def read(self) -> bytes:
        content = self._read_held()
        if content is None:
            content = self._read_anew()
        if content:
            self._content, self._empty_reads = content, 0
            return content
        self._empty_reads += 1
        return self._content if self._empty_reads <= self._forgiven else b""

    def number(self) -> int:
        content = self.read()
        try:
            return int(content)
        except ValueError:
            raise ValueError(f"{self.path} holds no number") from None

    def _read_held(self) -> bytes | None:
        if self._descriptor is None:
            return None
        try:
            content = os.pread(self._descriptor, self._size, 0)
            # Asking whether it still has a name costs twice the read, and one that has changed is in use.
            alive = (content and content != self._content) or os.fstat(self._descriptor).st_nlink
        except OSError:
            return None  # The kernel removed the file, and may have made a new one.
        return content if alive and len(content) < self._size else None

    def _read_anew(self) -> bytes:
        self._close()
        self._descriptor = os.open(self.path, os.O_RDONLY)
        try:
            while len(content := os.pread(self._descriptor, self._size, 0)) == self._size:
                self._size *= 4
            return content
        finally:
            if self._descriptor >= _HELD_BELOW:
                self._close()

    def _close(self) -> None:
        if self._descriptor is not None:
            os.close(self._descriptor)
            self._descriptor = None


def read_text(path: Path | str) -> str:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        content = b""
        while chunk := os.read(descriptor, 4096):
            content += chunk
        return content.rstrip(b"\0").decode(errors="replace").strip()  # Some kernels end a CPU list with NUL.
    finally:
        os.close(descriptor)


def text_or_none(path: Path | str) -> str | None:
    try:
        return read_text(path)
    except OSError:
        return None


def number_or_none(path: Path | str) -> int | None:
    try:
        return int(read_text(path))
    except (OSError, ValueError):
        return None


def cpu_list(path: Path | str) -> frozenset[int]:
    """The CPUs that a file lists; none if it is missing or malformed."""
    try:
        return cpusets.parse(read_text(path))
    except (OSError, ValueError):
        return frozenset()


def entries(folder: Path | str) -> list[str]:
    """The names in a folder, which may be missing."""
    try:
        return sorted(os.listdir(folder))
    except (FileNotFoundError, NotADirectoryError):
        return []


def numbered(folder: Path, prefix: str, suffix: str = "") -> dict[int, Path]:
    """The entries such as `hwmon2` or `temp10_input`, in the order of their numbers."""
    pattern = re.compile(f"{prefix}([0-9]+){suffix}")
    found = ((int(match[1]), match[0]) for match in map(pattern.fullmatch, entries(folder)) if match)
    return {number: folder / name for number, name in sorted(found)}


def subfolders(folder: str) -> list[str]:
    """Cgroups come and go while we look, so one that has gone has no children."""
    try:
        with os.scandir(folder) as found:
            return [entry.path for entry in found if entry.is_dir(follow_symlinks=False)]
    except OSError:
        return []


def descendants(folder: str) -> list[str]:
    """Every folder below this one, parents before their children."""
    return [found for child in subfolders(folder) for found in (child, *descendants(child))]
