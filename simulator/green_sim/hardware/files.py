"""Plain files that behave like the kernel's."""

import os
from collections.abc import Mapping
from pathlib import Path


class Tree:
    """Rewrites each file in place, so that a reader who keeps it open sees new values and never nothing."""

    def __init__(self, root: Path) -> None:
        self.root = root
        self._written: dict[str, bytes] = {}

    def write(self, files: Mapping[str, object]) -> None:
        for name, value in files.items():
            content, old = f"{value}\n".encode(), self._written.get(name)
            if content == old:
                continue
            path = self.root / name
            if old is None:
                path.parent.mkdir(parents=True, exist_ok=True)
            descriptor = os.open(path, os.O_WRONLY | os.O_CREAT, 0o644)
            try:
                # Padded until the truncation, or the old value's tail would show after a shorter one.
                os.write(descriptor, content.ljust(len(old or b""), b"\n"))
                os.ftruncate(descriptor, len(content))
            finally:
                os.close(descriptor)
            self._written[name] = content


def within(folder: str, files: Mapping[str, object]) -> dict[str, object]:
    return {f"{folder}/{name}": value for name, value in files.items()}
