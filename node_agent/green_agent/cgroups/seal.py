"""Tells cheaply that a pod's cpusets are as we left them. Every pin is asked this all the time."""

import os
from pathlib import Path

from green_agent import files
from green_agent.cgroups.tree import Cgroup


class Seal:
    """Make it before checking the cpusets, and keep it only if they were right."""

    def __init__(self, pod: Cgroup) -> None:
        self._folder = folder = pod.folder("cpuset")
        self._v1 = pod.v1
        groups = [folder, *files.descendants(folder)] if pod.v1 else [folder]
        paths = (*(Path(group, "cpuset.cpus") for group in groups), Path(folder, pod.effective_file))
        self._files = [files.HeldFile(path, bridging=False) for path in paths if path.exists()]
        self._sealed = self._look()

    def intact(self) -> bool:
        return self._sealed is not None and self._look() == self._sealed

    def _look(self) -> object:
        try:
            # On v1 a container that starts brings a cpuset of its own, and adds a link to the folder.
            links = os.stat(self._folder).st_nlink if self._v1 else None
            return [file.read() for file in self._files], links
        except OSError:
            return None
