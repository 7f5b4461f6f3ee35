"""The CPU time of each pod on the node, whichever scheduler placed it."""

from typing import NamedTuple

from green_agent.cgroups.counters import CpuClock
from green_agent.cgroups.tree import Tree
from green_agent.pods import NodePods, Pod
from green_agent.roots import Roots
from green_agent.sensors.probe import AbsentError
from green_agent.sensors.survey import Survey


class Usage(NamedTuple):
    cpu_seconds: dict[str, float]  # by UID
    allowed_cpus: frozenset[int]  # those of the pods' parent cgroup; empty if unknown


class PodUsage:
    def __init__(self, roots: Roots, pods: NodePods) -> None:
        self._root = roots.cgroup
        self._tree = Tree(roots.cgroup)
        self._pods = pods
        self._allowed_cpus = Survey(self._tree.allowed_cpus)
        self._clocks: dict[str, CpuClock] = {}
        self._seconds: dict[str, float] = {}

    def read(self) -> Usage:
        """A pod whose cgroup has gone keeps its last figure."""
        if not self._root.is_dir():
            raise AbsentError(f"there is no {self._root}")
        clocks, seconds = {}, {}
        for uid, pod in self._pods.listed.items():
            if uid in self._seconds:
                seconds[uid] = self._seconds[uid]
            if clock := self._clocks.get(uid) or self._find(pod):
                try:
                    seconds[uid] = clock.seconds()
                except PermissionError:
                    raise
                except (OSError, ValueError):
                    continue
                clocks[uid] = clock
        self._clocks, self._seconds = clocks, seconds
        return Usage(seconds, self._allowed_cpus.current(self._tree.parents))

    def _find(self, pod: Pod) -> CpuClock | None:
        if not self._pods.may_have_cgroup(pod.metadata.uid):
            return None
        cgroup = self._tree.find(pod.cgroup_uid)
        return CpuClock(cgroup) if cgroup else None
