"""The chips of /sys/class/hwmon."""

import os
from pathlib import Path
from typing import NamedTuple

from green_agent import files


class Chip(NamedTuple):
    number: int
    name: str
    folder: Path
    device: str  # such as `coretemp.1` or a PCI address; unlike the number, the same after a reboot

    def inputs(self, kind: str) -> dict[str, Path]:
        """Its `temp` or `fan` inputs by label, each without the suffix `_input`."""
        stems = (self.folder / f"{kind}{number}" for number in files.numbered(self.folder, kind, "_input"))
        return {files.text_or_none(f"{stem}_label") or stem.name: stem for stem in stems}


def chips(folder: Path) -> list[Chip]:
    found = []
    for number, entry in files.numbered(folder, "hwmon").items():
        # Older drivers keep their files on the device.
        for home in (entry, entry / "device"):
            if name := files.text_or_none(home / "name"):
                found.append(Chip(number, name, home, _device(entry)))
                break
    return found


def _device(entry: Path) -> str:
    if (entry / "device").is_symlink():
        return os.path.basename(os.path.realpath(entry / "device"))
    return entry.resolve().parent.parent.name if entry.is_symlink() else ""
