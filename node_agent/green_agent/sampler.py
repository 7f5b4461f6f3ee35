"""Takes a reading at every interval. Requests are answered from the last one, never from the hardware."""

import asyncio
import itertools
import time
from collections.abc import Iterator, Mapping

from green_agent.cluster import Cluster
from green_agent.energy import Epoch
from green_agent.hardware import Hardware
from green_agent.sensors.sensor import SensorThread
from green_api import times
from green_api.readings import PodReading, Reading

# How long a sample waits for a slow sensor. The first sample waits longer, since it must find their files.
_SENSOR_TIMEOUT_SECONDS = 0.25
_FIRST_TIMEOUT_SECONDS = 2.0
_STALLED_SECONDS = 10.0
# Sensors that are absent, or that change rarely, are read only for every fifth sample.
_FULL_SAMPLE_EVERY = 5


class Sampler:
    latest: Reading

    def __init__(self, node: str, interval: float, hardware: Hardware, cluster: Cluster) -> None:
        self.has_sampled = asyncio.Event()
        self._node = node
        self._interval = interval
        self._hardware = hardware
        self._pods = hardware.host.pods
        self._cluster = cluster
        self._thread = SensorThread()
        self._sampled_at = self._read_at = time.monotonic()

    def fault(self) -> str | None:
        age = time.monotonic() - self._sampled_at
        stalled = age > self._interval + _STALLED_SECONDS
        return f"sampling has stalled: the last sample is {age:.0f} s old" if stalled else None

    async def run(self) -> None:
        """Samples at every interval, for ever. The caller takes the first sample."""
        for count in itertools.count(1):
            await asyncio.sleep(max(self._sampled_at + self._interval - time.monotonic(), 0))
            await self.sample(_SENSOR_TIMEOUT_SECONDS, full=count % _FULL_SAMPLE_EVERY == 0)

    async def sample(self, timeout: float = _FIRST_TIMEOUT_SECONDS, *, full: bool = True) -> None:
        began = time.monotonic()
        self._pods.forget_old()
        due = (s for s in self._hardware.sensors if full or not (s.changes_rarely or s.health == "absent"))
        await self._thread.refresh(due, timeout)
        # Joules are divided by the time between two samples, so each is dated when its counters were read.
        self._read_at = max(self._hardware.counters_read_at() or began, self._read_at)
        self.latest = self._reading(self._read_at)
        self._sampled_at = began
        self.has_sampled.set()

    def _reading(self, now: float) -> Reading:
        hardware = self._hardware
        sample = hardware.sample(now)
        healths = {sensor.name: (sensor.health, sensor.message) for sensor in hardware.sensors}
        healths |= {meter.reader.name: meter.health() for meter in hardware.meters}
        healths["pods"] = self._cluster.health()
        epoch = hardware.host.epochs.add(sample)
        reading = Reading(
            node=self._node,
            time=times.format_time(time.time() - (time.monotonic() - now), "milliseconds"),
            epoch=epoch.id,
            uptime_seconds=epoch.uptime_seconds(),
            busy_cpu_seconds=epoch.busy_seconds(),
            power=epoch.power(),
            shares=epoch.shares(),
            gpus=epoch.gpus(),
            pods=tuple(self._pod_readings(sample.cpu_seconds or {}, epoch)),
            sensors={name: health for name, (health, _) in healths.items()},
            sensor_messages={name: message for name, (_, message) in healths.items() if message},
        )
        return hardware.report(reading)

    def _pod_readings(self, cpu_seconds: Mapping[str, float], epoch: Epoch) -> Iterator[PodReading]:
        cgroups = self._pods.cgroups(cpu_seconds)
        ended = self._pods.describe_ended(cgroups)
        for uid in self._pods.listed:
            if cgroup := cgroups.get(uid):
                seconds = round(cpu_seconds[cgroup], 6)
                yield PodReading(uid, seconds, *epoch.pod_joules(cgroup), ended=ended.get(uid))
            else:
                yield PodReading(uid)
