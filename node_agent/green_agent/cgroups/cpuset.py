"""Confines a pod to some CPUs, or frees it. This is the only place where the agent writes anything."""

import contextlib
import errno
import os
from collections.abc import Iterator

from green_agent import files
from green_agent.cgroups.tree import Cgroup
from green_api import cpusets

_GONE = (errno.ENOENT, errno.ENODEV)


def confine(pod: Cgroup, cpus: frozenset[int]) -> bool:
    """Writes only what differs, and says whether anything did."""
    folder = pod.folder("cpuset")
    current = {folder: _read(folder)}
    # On v2 the pod's set binds all its containers. On v1 each has its own, within its parent's.
    for container in files.descendants(folder) if pod.v1 else ():
        with _unless_gone():
            current[container] = _read(container)
    wrong = {group: old for group, old in current.items() if old != cpus}
    # v1 refuses a child that exceeds its parent, so sets widen from the top and then narrow from the bottom.
    if pod.v1:
        for group, old in wrong.items():
            if not old >= cpus:
                with _unless_gone():
                    _write(group, old | cpus)
    for group, old in reversed(wrong.items()):
        is_done = pod.v1 and old < cpus  # by the widening
        if not is_done:
            with _unless_gone():
                _write(group, cpus)
    return bool(wrong)


def is_confined(pod: Cgroup, online: frozenset[int]) -> bool:
    """Whether its own set keeps it from any CPU that it would otherwise have."""
    own = files.cpu_list(f"{pod.folder('cpuset')}/cpuset.cpus")
    return bool(own) and not own >= (pod.parent.effective_cpus() or online)


def release(pod: Cgroup, possible: frozenset[int]) -> None:
    """The kernel refuses an empty set for a running pod, so we write the widest that it takes.

    On v2 that includes offline CPUs, which would otherwise stay out when they return.
    """
    parents = pod.parent.effective_cpus()
    widest = (parents or possible) if pod.v1 else (possible or parents)
    try:
        confine(pod, widest)
    except OSError as error:
        if error.errno != errno.ERANGE:  # --sys-root describes a larger machine than this kernel runs on
            raise
        confine(pod, parents)


def _read(folder: str) -> frozenset[int]:
    try:
        return cpusets.parse(files.read_text(f"{folder}/cpuset.cpus"))
    except ValueError:
        return frozenset()


def _write(folder: str, cpus: frozenset[int]) -> None:
    # Without O_CREAT, which would turn a missing controller into a misleading "permission denied".
    descriptor = os.open(f"{folder}/cpuset.cpus", os.O_WRONLY | os.O_TRUNC)
    try:
        os.write(descriptor, f"{cpusets.format_cpus(cpus)}\n".encode())
    finally:
        os.close(descriptor)


@contextlib.contextmanager
def _unless_gone() -> Iterator[None]:
    """A container may end at any moment."""
    try:
        yield
    except OSError as error:
        if error.errno not in _GONE:
            raise
