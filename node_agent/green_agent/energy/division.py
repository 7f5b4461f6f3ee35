"""Shares measured energy among pods. Every joule goes to one pod, to the system, or to nobody's GPU."""

from collections.abc import Mapping

from green_agent.energy.sample import Sample


class CpuDivision:
    """RAPL's energy, by CPU time. What was busy outside the pods, or not busy at all, is the system's."""

    def __init__(self) -> None:
        self.pods: dict[str, float] = {}
        self.system_joules = 0.0
        self._joules = 0.0
        self._last: Sample | None = None

    def advance(self, joules: float, sample: Sample) -> None:
        """`joules` is the epoch's total. CPU time waits for the energy that goes with it."""
        if self._last and joules <= self._joules:
            return
        last, spent = self._last or sample, joules - self._joules
        self._last, self._joules = sample, joules
        worked = _growth(last.cpu_seconds, sample.cpu_seconds)
        by_pods = sum(worked.values())
        # /proc/stat counts in ticks, and so can trail the cgroups.
        busy = max(_busy_between(last, sample), by_pods)
        for uid, seconds in worked.items():
            self.pods[uid] = self.pods.get(uid, 0.0) + spent * seconds / busy
        self.system_joules += spent * (1 - by_pods / busy) if busy else spent


class GpuDivision:
    """Each GPU's energy, by the claims on it."""

    def __init__(self) -> None:
        self.pods: dict[str, float] = {}
        self.unclaimed_joules = 0.0
        self._joules: dict[int, float] = {}

    def advance(self, gpu: int, joules: float, claims: Mapping[str, float]) -> None:
        spent = joules - self._joules.get(gpu, 0.0)
        self._joules[gpu] = joules
        for uid, fraction in claims.items():
            self.pods[uid] = self.pods.get(uid, 0.0) + spent * fraction
        self.unclaimed_joules += spent * max(1 - sum(claims.values()), 0)


def _growth(before: Mapping[str, float] | None, after: Mapping[str, float] | None) -> dict[str, float]:
    """A cgroup that was not there before did all its work since."""
    if before is None or after is None:
        return {}
    return {uid: grown for uid, seconds in after.items() if (grown := seconds - before.get(uid, 0.0)) > 0}


def _busy_between(before: Sample, after: Sample) -> float:
    if before.busy_seconds is None or after.busy_seconds is None:
        return 0.0
    return after.busy_seconds - before.busy_seconds
