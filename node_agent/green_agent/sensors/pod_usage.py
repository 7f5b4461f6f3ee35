"""The CPU time of each pod on the node, whichever scheduler placed it.

Pods are found by their cgroups, since a short one can be over before the API server has told us of it.
"""

import contextlib
import logging
import threading
import time
from collections.abc import Callable
from typing import NamedTuple

from green_agent.cgroups.changes import Changes
from green_agent.cgroups.counters import CpuClock
from green_agent.cgroups.tree import Cgroup, Tree, pod_uid
from green_agent.files import entries
from green_agent.pods import KEPT_SECONDS, MAX_ENDED, NodePods
from green_agent.roots import Roots
from green_agent.sensors.probe import AbsentError
from green_agent.sensors.survey import Survey

log = logging.getLogger(__name__)

# Changes come in bursts, and need not each be answered.
_REST_SECONDS = 0.02
_ROUNDING_SECONDS = 1e-6


class Usage(NamedTuple):
    cpu_seconds: dict[str, float]  # by the UID in the cgroup's name, with those that went lately
    running: frozenset[str]  # those that still have their cgroup
    allowed_cpus: frozenset[int]  # those of the pods' parent cgroup; empty if unknown


class _Found(NamedTuple):
    folder: str
    clock: CpuClock


class PodUsage:
    def __init__(self, roots: Roots, pods: NodePods, clock: Callable[[], float] = time.monotonic) -> None:
        self._root = roots.cgroup
        self._tree = Tree(roots.cgroup)
        self._pods = pods
        self._clock = clock
        self._allowed_cpus = Survey(self._tree.allowed_cpus)
        self._homes = Survey(self._search)
        self._lock = threading.Lock()
        self._changes: Changes | None = None
        self._found: dict[str, _Found] = {}
        self._carried: dict[str, float] = {}
        self._seconds: dict[str, float] = {}
        self._gone_at: dict[str, float] = {}

    def read(self) -> Usage:
        """A pod whose cgroup has gone keeps its last figure."""
        if not self._root.is_dir():
            raise AbsentError(f"there is no {self._root}")
        with self._lock:
            before, self._found = self._found, self._discover()
            for uid, pod in (before | self._found).items():
                self._count(uid, pod.clock)
            running = frozenset(self._found)
            self._forget_old(running)
            return Usage(dict(self._seconds), running, self._allowed_cpus.current(self._tree.parents))

    def follow(self) -> None:
        """Also reads whenever a pod or a container comes or goes. Blocks for ever.

        A pod's cgroup outlasts its containers', and keeps their time, so the last such read is final.
        """
        try:
            self._changes = Changes()
        except OSError as error:
            log.warning("a pod's last second may go uncounted: %s", error)
            return
        while True:
            with contextlib.suppress(AbsentError, OSError):  # The next sample reports it.
                self.read()
            time.sleep(_REST_SECONDS)
            self._changes.wait()

    def _search(self) -> dict[Cgroup, str]:
        return {home: home.folder("cpuacct") for home in self._tree.homes()}

    def _discover(self) -> dict[str, _Found]:
        homes = self._homes.current(self._tree.parents) if self._found else self._search()
        found = {}
        for home, folder in homes.items():
            for name in entries(folder):
                if (uid := pod_uid(name)) in self._found:
                    found[uid] = self._found[uid]
                elif uid:
                    found[uid] = _Found(f"{folder}/{name}", CpuClock(home.child(name)))
        if self._changes:
            self._changes.watch({*homes.values(), *(pod.folder for pod in found.values())})
        return found

    def _count(self, uid: str, clock: CpuClock) -> None:
        try:
            counted = clock.seconds()
        except PermissionError:
            raise
        except (OSError, ValueError):
            return
        if counted < self._seconds.get(uid, 0.0) - self._carried.get(uid, 0.0) - _ROUNDING_SECONDS:
            self._carried[uid] = self._seconds[uid]  # Its cgroup was made anew, and counts from zero.
        self._seconds[uid] = counted + self._carried.get(uid, 0.0)

    def _forget_old(self, running: frozenset[str]) -> None:
        """Those that the API server lists stay for as long as they are listed."""
        now = self._clock()
        unknown = self._seconds.keys() - running - self._pods.listed.keys()
        self._gone_at = {uid: at for uid, at in self._gone_at.items() if uid in unknown}
        self._gone_at.update(dict.fromkeys(unknown - self._gone_at.keys(), now))
        for uid, gone_at in list(self._gone_at.items()):
            if now - gone_at < KEPT_SECONDS and len(self._gone_at) <= MAX_ENDED:
                return
            del self._gone_at[uid], self._seconds[uid]
            self._carried.pop(uid, None)
