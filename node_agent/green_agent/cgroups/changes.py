"""Hears when a cgroup gains or loses a child. inotify reports that under both cgroup versions."""

import ctypes
import os
from collections.abc import Set

_CREATED, _DELETED = 0x100, 0x200


class Changes:
    def __init__(self) -> None:
        """Raises OSError where there is no inotify, or none left."""
        self._libc = ctypes.CDLL(None)
        self._descriptor = self._libc.inotify_init() if hasattr(self._libc, "inotify_init") else -1
        if self._descriptor < 0:
            raise OSError("inotify is missing, or fs.inotify.max_user_instances is used up")
        self._watches: dict[str, int] = {}

    def watch(self, folders: Set[str]) -> None:
        """These and no others. The kernel may keep the watch of a removed cgroup until we drop it."""
        for folder in self._watches.keys() - folders:
            self._libc.inotify_rm_watch(self._descriptor, self._watches.pop(folder))
        for folder in folders - self._watches.keys():
            watch = self._libc.inotify_add_watch(self._descriptor, os.fsencode(folder), _CREATED | _DELETED)
            if watch >= 0:
                self._watches[folder] = watch

    def wait(self) -> None:
        os.read(self._descriptor, 65536)
