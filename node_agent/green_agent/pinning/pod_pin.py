"""One pod's `cpus` annotation, from the moment we see it until it changes."""

import errno
import logging
import math
from collections import Counter
from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

from green_agent.cgroups import cpuset
from green_agent.cgroups.seal import Seal
from green_agent.cgroups.tree import Cgroup, Tree
from green_agent.pinning.starvation import Starvation
from green_agent.pods import Pod
from green_api import cpusets
from green_api.readings import MAX_PIN_QUOTE, Pin, PinState

log = logging.getLogger(__name__)

_CGROUP_PATIENCE_SECONDS = 30.0
# A write can lose a race with a container that is starting or ending.
_WRITE_PATIENCE_SECONDS = 3.0
_DRIFT_CHECK_SECONDS = 6.0
_DENIED = (errno.EACCES, errno.EPERM, errno.EROFS)


class Host(NamedTuple):
    """What every pin needs to know of the machine in one round."""

    now: float
    tree: Tree
    proc: Path
    online: frozenset[int]
    possible: frozenset[int]
    veto: str | None  # why no pod may be pinned


class PodPin:
    def __init__(self, pod: Pod, now: float, events: Counter[str], earlier: "PodPin | None") -> None:
        self.pod = pod
        self.report = Pin(pod.cpus[:MAX_PIN_QUOTE], "pending") if pod.cpus.strip() else None
        self.hurry_until = now + _CGROUP_PATIENCE_SECONDS
        self._events = events
        self._cgroup: Cgroup | None = None
        self._written: bool = bool(earlier and earlier._written)
        self._released = False
        self._troubled_since: dict[str, float] = {}  # by what is in trouble
        self._starvation: Starvation | None = None  # only while pinned, as is the seal
        self._seal: Seal | None = None
        self._cpus: frozenset[int] = frozenset()
        self._checked_at = now

    @property
    def pending(self) -> bool:
        return self.report is not None and self.report.state == "pending"

    def enforce(self, host: Host) -> None:
        try:
            if host.veto:
                self._report("failed", host.veto)
                if self._written:  # We undo our own pin, which nothing would watch any more, and no other.
                    self._release(host)
            elif self.report is None or self.report.state == "lifted":
                self._release(host)
            elif not self._holds(host):
                self._pin(host)
        except FileNotFoundError:
            self._cgroup = None
            self._missing(host, "its cgroup has no cpuset controller")
        except OSError as error:
            denied = error.errno in _DENIED
            advice = "; the agent needs UID 0 and a writable --cgroup-root" if denied else ""
            message = f"its cpuset cannot be written ({error.strerror}){advice}"
            self._trouble(host, "write", message, 0 if denied else _WRITE_PATIENCE_SECONDS)

    def lift_if_starved(self, host: Host, busy_shares: Mapping[int, float], seconds: float) -> None:
        if not self._starvation or self.pod.pinned_always:
            return
        if lost := self._starvation.lost_share(busy_shares, seconds, self.pod.metadata.resource_version):
            self._report(
                "lifted",
                f"the pod lost {lost:.0%} of its CPU time waiting for CPUs {cpusets.format_cpus(self._cpus)}",
            )
            self.enforce(host)

    def _holds(self, host: Host) -> bool:
        if not self._seal or (host.online and not self._cpus <= host.online):
            return False
        if host.now - self._checked_at < _DRIFT_CHECK_SECONDS:
            return True
        self._checked_at = host.now
        return self._seal.intact()

    def _pin(self, host: Host) -> None:
        try:
            cpus = self._cpus = cpusets.parse(self.pod.cpus)
        except ValueError as error:
            return self._refuse(host, f"the CPU list is invalid: {error}")
        if host.online and not cpus <= host.online:
            return self._refuse(host, f"CPUs {cpusets.format_cpus(cpus - host.online)} are offline or absent")
        if not (cgroup := self._find(host)):
            return self._missing(host, "its cgroup cannot be found below --cgroup-root")
        if not self._starvation and (allowed := cgroup.parent.effective_cpus()) and not cpus <= allowed:
            return self._refuse(host, f"CPUs {cpusets.format_cpus(cpus - allowed)} are not open to pods")

        self._written, self._released = True, False
        seal = Seal(cgroup)
        changed = cpuset.confine(cgroup, cpus)
        self._seal = None if changed else seal
        if changed and self._starvation:
            log.warning("pod %s had drifted from CPUs %s; restored", self.pod.metadata.key, self.pod.cpus)
            self._events["restored"] += 1
        if (granted := cgroup.effective_cpus()) != cpus:
            given, wanted = cpusets.format_cpus(granted), cpusets.format_cpus(cpus)
            message = f"the kernel grants CPUs {given} in place of {wanted}"
            return self._trouble(host, "write", message, _WRITE_PATIENCE_SECONDS)
        self._troubled_since.clear()
        self._starvation = self._starvation or Starvation(cgroup, cpus, host.proc)
        return self._report("pinned", None)

    def _release(self, host: Host) -> None:
        """Once only: what others do with an unpinned pod's cpuset is their business."""
        if self._released or not (cgroup := self._find(host)):
            return
        if self._written or cpuset.is_confined(cgroup, host.online):
            cpuset.release(cgroup, host.possible)
            log.info("pod %s is unpinned", self.pod.metadata.key)
        self._written, self._released = False, True

    def _find(self, host: Host) -> Cgroup | None:
        self._cgroup = self._cgroup or host.tree.find(self.pod.metadata.uid)
        return self._cgroup

    def _refuse(self, host: Host, message: str) -> None:
        self._report("failed", message)
        self._release(host)

    def _missing(self, host: Host, message: str) -> None:
        """A pod that has not started may be waiting for anything, so its pin is not lost yet."""
        started = self.pod.status.phase == "Running"
        self._trouble(host, "cgroup", message, _CGROUP_PATIENCE_SECONDS if started else math.inf)

    def _trouble(self, host: Host, what: str, message: str, patience: float) -> None:
        since = self._troubled_since.setdefault(what, host.now)
        if self.report is None or self.report.state == "lifted":
            if since == host.now:
                log.warning("pod %s cannot be unpinned: %s", self.pod.metadata.key, message)
        elif host.now - since >= patience:
            self._report("failed", message)
        elif self.report.state != "failed":
            self._report("pending", message)

    def _report(self, state: PinState, message: str | None) -> None:
        if self.report is None:
            return
        if state != "pinned":
            self._starvation = self._seal = None
        if state != self.report.state and state != "pending":
            self._events[state] += 1
            level, why = (logging.WARNING, f": {message}") if message else (logging.INFO, "")
            log.log(level, "pod %s, CPUs %.80r: %s%s", self.pod.metadata.key, self.pod.cpus, state, why)
        self.report = Pin(self.pod.cpus[:MAX_PIN_QUOTE], state, message)
