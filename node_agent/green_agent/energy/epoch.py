"""A stretch of time in which no energy was lost. All its totals begin at the same sample."""

import uuid
from collections.abc import Hashable

from msgspec.structs import replace

from green_agent.energy.division import CpuDivision, GpuDivision
from green_agent.energy.sample import Sample
from green_api.readings import Gpu, Power, Shares

# How long the whole node's watts may be taken to have changed in a straight line.
_MAX_STEP_SECONDS = 60.0


class Epoch:
    def __init__(self, first: Sample) -> None:
        self.id = uuid.uuid4().hex
        self._first = self._last = first
        self._origins = _totals(first)
        self._grown: dict[Hashable, float] = {}
        self._drawn_joules = 0.0
        self._cpu = CpuDivision()
        self._gpu = GpuDivision()
        self.advance(first)

    def objection(self, sample: Sample) -> str | None:
        """Why this sample cannot belong to it. A counter may miss samples, since it goes on counting."""
        rapl_is_only_unread = sample.source is None and not self._first.draw
        if sample.source != self._first.source and not rapl_is_only_unread:
            return f"the source of power is now {sample.source or 'unknown'}"
        if sample.draw and sample.now - self._last.now > _MAX_STEP_SECONDS:
            return "the node's power went unread for too long"
        if not _totals(sample).keys() <= self._origins.keys():
            return "a counter has appeared"
        return None

    def advance(self, sample: Sample) -> None:
        last, self._last = self._last, sample
        self._grown = {key: total - self._origins[key] for key, total in _totals(sample).items()}
        if last.draw and sample.draw:
            self._drawn_joules += (last.draw.watts + sample.draw.watts) / 2 * (sample.now - last.now)
        if "rapl" in self._grown:
            self._cpu.advance(self._grown["rapl"], sample)
        for gpu in sample.gpus:
            if (joules := self._grown.get(_key(gpu))) is not None:
                self._gpu.advance(gpu.index, joules, sample.gpu_claims.get(gpu.index, {}))
        if sample.cpu_seconds is not None:
            for pods in (self._cpu.pods, self._gpu.pods):
                for forgotten in pods.keys() - sample.cpu_seconds.keys():
                    del pods[forgotten]

    def uptime_seconds(self) -> float:
        return round(self._last.now - self._first.now, 3)

    def busy_seconds(self) -> float | None:
        return self._since("busy")

    def power(self) -> Power:
        rapl, draw = self._last.rapl or Power(), self._last.draw
        zones = tuple(replace(zone, energy_joules=self._since(at)) for at, zone in enumerate(rapl.zones))
        if draw:
            return Power(draw.watts, draw.source, round(self._drawn_joules, 3), zones)
        return Power(rapl.watts, rapl.source, self._since("rapl"), zones)

    def gpus(self) -> tuple[Gpu, ...]:
        return tuple(replace(gpu, energy_joules=self._since(_key(gpu))) for gpu in self._last.gpus)

    def shares(self) -> Shares:
        has_rapl, has_gpus = "rapl" in self._grown, any(_key(gpu) in self._grown for gpu in self._last.gpus)
        return Shares(
            rapl_joules=self._since("rapl"),
            system_joules=round(self._cpu.system_joules, 3) if has_rapl else None,
            unclaimed_gpu_joules=round(self._gpu.unclaimed_joules, 3) if has_gpus else None,
        )

    def pod_joules(self, uid: str) -> tuple[float | None, float | None]:
        """All that was measured of a pod, and the part of it that GPUs drew."""
        cpu, gpu = self._cpu.pods.get(uid, 0.0), self._gpu.pods.get(uid)
        if gpu is not None:
            return round(cpu + gpu, 3), round(gpu, 3)
        if "rapl" in self._origins:
            return round(cpu, 3), None
        return None, None

    def _since(self, key: Hashable) -> float | None:
        return round(self._grown[key], 3) if key in self._grown else None


def _key(gpu: Gpu) -> Hashable:
    return gpu.index, gpu.uuid


def _totals(sample: Sample) -> dict[Hashable, float]:
    """Those that are known. RAPL's zones go by their place in its list."""
    rapl = sample.rapl or Power()
    totals: dict[Hashable, float | None] = {"busy": sample.busy_seconds, "rapl": rapl.energy_joules}
    totals.update((at, zone.energy_joules) for at, zone in enumerate(rapl.zones))
    totals.update((_key(gpu), gpu.energy_joules) for gpu in sample.gpus)
    return {key: total for key, total in totals.items() if total is not None}
