"""Where the host's file systems are mounted. Each may also be a plain folder."""

from pathlib import Path
from typing import NamedTuple


class Roots(NamedTuple):
    sys: Path
    proc: Path
    cgroup: Path
    kubelet: Path

    @property
    def cpus(self) -> Path:
        return self.sys / "devices/system/cpu"
