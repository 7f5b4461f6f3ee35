"""Finds a pod's cgroup under either cgroup version and either driver."""

import os
import re
import time
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from green_agent import files

_UID = re.compile(r"[0-9A-Za-z-]+")
_POD = re.compile(r"(^|-)pod[0-9a-f]")
_POD_NAME = re.compile(r"pod([0-9A-Za-z-]+)|.*kubepods(?:-[a-z]+)?-pod([0-9A-Za-z_]+)\.slice")
_QOS_CLASSES = ("burstable", "besteffort")

# kind, Docker and --cgroup-root put `kubepods` a few levels down.
_DEEPEST = 5
# A search of a real host takes milliseconds, so it is repeated only as often as this share of a CPU allows.
_SEARCH_SHARE = 0.002
_SHORTEST_PAUSE, _MAX_PAUSE = 0.15, 10.0


class Cgroup(NamedTuple):
    root: str
    path: str  # below the root on v2, and below each controller's folder on v1
    v1: bool

    def folder(self, controller: str) -> str:
        if not self.v1:
            return f"{self.root}/{self.path}"
        if controller != "cpuset" and not os.path.isdir(f"{self.root}/{controller}"):
            controller = "cpu,cpuacct"
        return f"{self.root}/{controller}/{self.path}"

    def child(self, path: str) -> "Cgroup":
        return self._replace(path=f"{self.path}/{path}")

    @property
    def parent(self) -> "Cgroup":
        return self._replace(path=os.path.dirname(self.path))

    @property
    def effective_file(self) -> str:
        return "cpuset.effective_cpus" if self.v1 else "cpuset.cpus.effective"

    def exists(self) -> bool:
        return os.path.isdir(self.folder("cpuset")) or (self.v1 and os.path.isdir(self.folder("cpuacct")))

    def effective_cpus(self) -> frozenset[int]:
        """What the kernel grants it. A plain folder may have only what was asked for."""
        folder = self.folder("cpuset")
        return files.cpu_list(f"{folder}/{self.effective_file}") or files.cpu_list(f"{folder}/cpuset.cpus")


class Tree:
    def __init__(self, root: Path) -> None:
        self.parents: tuple[Cgroup, ...] = ()  # each `kubepods`; the one last seen to hold a pod comes first
        self._root = str(root)
        self._next_search = 0.0

    def find(self, uid: str) -> Cgroup | None:
        if not _UID.fullmatch(uid):
            return None
        if cgroup := self._look_up(uid):
            return cgroup
        return self._look_up(uid) if self._search() else None

    def homes(self) -> list[Cgroup]:
        """The cgroups whose children are pods."""
        self._search()
        return [home for parent in self.parents for home in (parent, *map(parent.child, _classes(parent)))]

    def allowed_cpus(self) -> frozenset[int]:
        """The CPUs that pods may use at all. Empty if that is unknown."""
        if not self.parents:
            self._search()
        return self.parents[0].effective_cpus() if self.parents else frozenset()

    def _look_up(self, uid: str) -> Cgroup | None:
        for parent in self.parents:
            for path in _pod_paths(os.path.basename(parent.path), uid):
                if (cgroup := parent.child(path)).exists():
                    self.parents = tuple(dict.fromkeys((parent, *self.parents)))
                    return cgroup
        return None

    def _search(self) -> bool:
        """Whether there are new places to look."""
        if time.monotonic() < self._next_search:
            return False
        began = time.thread_time()
        top, v1 = self._hierarchy()
        found = [Cgroup(self._root, os.path.relpath(folder, top), v1) for folder in _kubepods(top, _DEEPEST)]
        pause = (time.thread_time() - began) / _SEARCH_SHARE
        self._next_search = time.monotonic() + min(max(pause, _SHORTEST_PAUSE), _MAX_PAUSE)
        if set(found) == set(self.parents):
            return False
        self.parents = tuple(sorted(found, key=lambda parent: parent.path.count("/")))
        return True

    def _hierarchy(self) -> tuple[str, bool]:
        if not os.path.exists(f"{self._root}/cgroup.controllers"):
            for controller in ("cpuset", "cpuacct", "cpu,cpuacct"):
                if os.path.isdir(folder := f"{self._root}/{controller}"):
                    return folder, True
        return self._root, False


def pod_uid(name: str) -> str | None:
    """The UID in the name of a pod's cgroup."""
    match = _POD_NAME.fullmatch(name)
    return (match[1] or match[2].replace("_", "-")) if match else None


def _classes(parent: Cgroup) -> list[str]:
    stem, systemd, _ = os.path.basename(parent.path).partition(".slice")
    return [f"{stem}-{qos}.slice" if systemd else qos for qos in _QOS_CLASSES]


def _kubepods(folder: str, depth: int) -> Iterator[str]:
    for child in files.subfolders(folder):
        name = os.path.basename(child)
        if name == "kubepods" or name.endswith("kubepods.slice"):
            yield child
        if depth > 1 and not _POD.search(name):
            yield from _kubepods(child, depth - 1)


def _pod_paths(parent: str, uid: str) -> list[str]:
    if not parent.endswith(".slice"):
        return [f"pod{uid}", *(f"{qos}/pod{uid}" for qos in _QOS_CLASSES)]
    # systemd names a slice after all its ancestors, joined by dashes, so the UID's own become underscores.
    stem, leaf = parent.removesuffix(".slice"), f"pod{uid.replace('-', '_')}.slice"
    return [f"{stem}-{leaf}", *(f"{stem}-{qos}.slice/{stem}-{qos}-{leaf}" for qos in _QOS_CLASSES)]
