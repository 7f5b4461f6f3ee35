"""Takes a reading at every interval. Requests are answered from the last one, never from the hardware."""

import asyncio
import itertools
import time
from collections.abc import Iterator, Mapping

from green_agent.cluster import Cluster
from green_agent.energy.epoch import Epoch
from green_agent.hardware import Hardware
from green_agent.pinning.pinner import Pinner
from green_agent.pods import EndedPod, NodePods
from green_agent.sensors.prober import Prober
from green_api import times
from green_api.readings import PodReading, Reading

# How long a sample waits for a slow sensor. The first also has to find them all.
_PATIENCE_SECONDS = 0.25
_FIRST_PATIENCE_SECONDS = 2.0
_STALLED_SECONDS = 10.0
# Absent sensors, and those that hardly change, are read for one sample in so many.
_FULL_SAMPLE_EVERY = 5


class Sampler:
    latest: Reading

    def __init__(
        self, node: str, interval: float, hardware: Hardware, pods: NodePods, pinner: Pinner, cluster: Cluster
    ) -> None:
        self.has_sampled = asyncio.Event()
        self._node = node
        self._interval = interval
        self._hardware = hardware
        self._pods = pods
        self._pinner = pinner
        self._cluster = cluster
        self._prober = Prober()
        self._sampled_at = self._read_at = time.monotonic()

    def fault(self) -> str | None:
        age = time.monotonic() - self._sampled_at
        stalled = age > self._interval + _STALLED_SECONDS
        return f"sampling has stalled: the last sample is {age:.0f} s old" if stalled else None

    async def run(self) -> None:
        """Call `sample` once first."""
        for count in itertools.count(1):
            await asyncio.sleep(max(self._sampled_at + self._interval - time.monotonic(), 0))
            await self.sample(_PATIENCE_SECONDS, full=count % _FULL_SAMPLE_EVERY == 0)

    async def sample(self, patience: float = _FIRST_PATIENCE_SECONDS, *, full: bool = True) -> None:
        began = time.monotonic()
        self._pods.forget_old()
        probes = self._hardware.probes if full else self._hardware.frequent_probes()
        await self._prober.refresh(probes, patience)
        # Joules are divided by the time between two samples, so each is dated when its counters were read.
        self._read_at = max(self._hardware.counters_read_at() or began, self._read_at)
        self.latest = self._reading(self._read_at)
        self._sampled_at = began
        self.has_sampled.set()

    def _reading(self, now: float) -> Reading:
        hardware = self._hardware
        sample = hardware.sample(now)
        healths = {probe.name: (probe.health, probe.message) for probe in hardware.probes}
        healths |= {meter.probe.name: meter.health() for meter in hardware.meters}
        healths["pods"] = self._cluster.health()
        epoch = hardware.ledger.enter(sample)
        return Reading(
            node=self._node,
            time=times.format_time(time.time() - (time.monotonic() - now), "milliseconds"),
            epoch=epoch.id,
            uptime_seconds=epoch.uptime_seconds(),
            busy_cpu_seconds=epoch.busy_seconds(),
            cpu_manager_policy=hardware.cpu_manager.value,
            cpus=hardware.cpus(),
            other_temperatures=hardware.other_temperatures(),
            power=epoch.power(),
            shares=epoch.shares(),
            gpus=epoch.gpus(),
            fans=hardware.fans.value or (),
            pods=tuple(self._pod_readings(sample.cpu_seconds or {}, epoch)),
            sensors={name: health for name, (health, _) in healths.items()},
            sensor_messages={name: message for name, (_, message) in healths.items() if message},
        )

    def _pod_readings(self, cpu_seconds: Mapping[str, float], epoch: Epoch) -> Iterator[PodReading]:
        cgroups = self._pods.cgroups(cpu_seconds)
        ended = self._pods.describe_ended(cgroups)
        for uid, pod in self._pods.listed.items():
            pin = None if isinstance(pod, EndedPod) else self._pinner.report(uid)
            if cgroup := cgroups.get(uid):
                yield PodReading(
                    uid, round(cpu_seconds[cgroup], 6), *epoch.pod_joules(cgroup), pin, ended.get(uid)
                )
            else:
                yield PodReading(uid, pin=pin)
