"""Divides measured energy among pods.

Every joule goes to exactly one place: a pod, the system (CPU time outside pods), or unclaimed GPU energy.
"""

from collections.abc import Mapping
from typing import NamedTuple

from green_api.readings import Gpu, Power


class NodePower(NamedTuple):
    """The whole node's power, and the meter that measured it."""

    source: str
    watts: float


class Sample(NamedTuple):
    """What the sensors report at one moment. Each total counts from when its sensor was first read."""

    now: float  # by the monotonic clock
    busy_seconds: float | None = None
    cpu_seconds: Mapping[str, float] | None = None  # by the UID in each pod's cgroup
    rapl: Power | None = None
    node_power: NodePower | None = None
    gpus: tuple[Gpu, ...] = ()
    gpu_shares: Mapping[int, Mapping[str, float]] = {}  # by GPU, each pod's fraction; together at most 1

    @property
    def source(self) -> str | None:
        """Names the source of the node's power: a whole-node meter if one works, otherwise RAPL."""
        meter = self.node_power or self.rapl
        return meter.source if meter else None


class CpuAttribution:
    """Divides RAPL's energy by CPU time. A pod that used 2 of the node's 4 busy seconds gets half.

    The system gets the share of the busy time outside pods, and all the energy of an idle interval.
    """

    def __init__(self) -> None:
        self.pods: dict[str, float] = {}
        self.system_joules = 0.0
        self._joules = 0.0
        self._last: Sample | None = None

    def advance(self, joules: float, sample: Sample) -> None:
        """`joules` is the epoch's total. If it has not grown, the CPU time carries over to the next call."""
        if self._last and joules <= self._joules:
            return
        last, spent = self._last or sample, joules - self._joules
        self._last, self._joules = sample, joules
        used = {}
        if last.cpu_seconds is not None and sample.cpu_seconds is not None:
            grown = ((uid, now - last.cpu_seconds.get(uid, 0.0)) for uid, now in sample.cpu_seconds.items())
            used = {uid: seconds for uid, seconds in grown if seconds > 0}
        busy = by_pods = sum(used.values())
        if last.busy_seconds is not None and sample.busy_seconds is not None:
            # /proc/stat counts in ticks, and so can trail the cgroups.
            busy = max(sample.busy_seconds - last.busy_seconds, by_pods)
        for uid, seconds in used.items():
            self.pods[uid] = self.pods.get(uid, 0.0) + spent * seconds / busy
        self.system_joules += spent * (1 - by_pods / busy) if busy else spent


class GpuAttribution:
    """Divides each GPU's energy by the pods' shares of that GPU."""

    def __init__(self) -> None:
        self.pods: dict[str, float] = {}
        self.unclaimed_joules = 0.0
        self._joules: dict[int, float] = {}

    def advance(self, gpu: int, joules: float, shares: Mapping[str, float]) -> None:
        spent = joules - self._joules.get(gpu, 0.0)
        self._joules[gpu] = joules
        for uid, fraction in shares.items():
            self.pods[uid] = self.pods.get(uid, 0.0) + spent * fraction
        self.unclaimed_joules += spent * max(1 - sum(shares.values()), 0)
