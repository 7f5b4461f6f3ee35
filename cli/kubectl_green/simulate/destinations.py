"""Files to write. One that cannot be written is refused before the run, and any fault is one line."""

import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import TextIO

from green_api.errors import SetupError


def check_writable(outputs: Sequence[Path], inputs: Sequence[Path]) -> None:
    """Nothing is made yet, so a run that fails leaves nothing behind."""
    places = list(map(os.path.realpath, outputs))
    for path, place in zip(outputs, places, strict=True):
        _check_one(path, inputs)
        if places.count(place) > 1:
            raise SetupError(f"cannot write {path}: two results would go there")


def _check_one(path: Path, inputs: Sequence[Path]) -> None:
    with _as_one_line(path):
        nearest = next(each for each in (path, *path.absolute().parents) if each.exists())
        if path.is_dir():
            cause = "it is a folder"
        elif nearest != path and not nearest.is_dir():
            cause = f"{nearest} is not a folder"
        elif not os.access(nearest, os.W_OK):
            cause = "Permission denied"
        elif nearest == path and any(os.path.exists(each) and each.samefile(path) for each in inputs):
            cause = "it is one of the inputs"
        else:
            return
    raise SetupError(f"cannot write {path}: {cause}")


@contextmanager
def writing(path: Path) -> Iterator[TextIO]:
    """It makes the folders above the file."""
    with _as_one_line(path):
        path.parent.mkdir(parents=True, exist_ok=True)
        with path.open("w", encoding="utf-8", errors="replace", newline="") as file:
            yield file


@contextmanager
def _as_one_line(path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise SetupError(f"cannot write {path}: {error.strerror}") from None
