"""The last reading as Prometheus metrics. No series is per CPU or per pod, and what is unknown has none."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping
from statistics import fmean
from typing import get_args

from prometheus_client import Metric
from prometheus_client.registry import Collector

from green_agent.pinning.pinner import Pinner
from green_agent.pods import NodePods
from green_agent.sampler import Sampler
from green_api.readings import Cpu, PinState, Reading


class Metrics(Collector):
    def __init__(self, sampler: Sampler, pinner: Pinner, pods: NodePods) -> None:
        self._sampler = sampler
        self._pinner = pinner
        self._pods = pods

    def collect(self) -> Iterator[Metric]:
        reading = self._sampler.latest
        health = Metric("green_agent_sensor", "1 for the state that each sensor is in.", "gauge")
        for sensor, state in reading.sensors.items():
            health.add_sample(health.name, {"sensor": sensor, "state": state}, 1)
        yield health
        yield from _processors(reading)
        yield from _power(reading)
        yield from _gpus(reading)
        yield _family("fan_rpm", "A fan's speed.", "fan", {fan.name: fan.rpm for fan in reading.fans})
        states = Counter(
            pod.pin.state for pod in reading.pods if pod.pin and not self._pods.has_ended(pod.uid)
        )
        yield _family(
            "pins", "Live pods' pins.", "state", {state: states[state] for state in get_args(PinState)}
        )
        yield _family(
            "pin_events_total", "Pins made, restored, lifted and lost.", "event", self._pinner.events
        )


def _processors(reading: Reading) -> Iterator[Metric]:
    packages = defaultdict(list)
    for cpu in reading.cpus:
        packages["" if cpu.package is None else str(cpu.package)].append(cpu)

    def by_package(
        name: str, meaning: str, combine: Callable[[list[float]], float], pick: Callable[[Cpu], float | None]
    ) -> Metric:
        known = {package: _known(map(pick, cpus)) for package, cpus in packages.items()}
        return _family(name, meaning, "package", {key: combine(each) for key, each in known.items() if each})

    yield by_package(
        "cpu_utilization_ratio", "The mean of a package's CPUs.", fmean, lambda cpu: cpu.utilization
    )
    yield by_package(
        "cpu_temperature_celsius", "A package's hottest CPU.", max, lambda cpu: cpu.temperature_celsius
    )
    yield by_package(
        "package_throttles_total", "Times slowed for heat.", max, lambda cpu: cpu.package_throttles
    )
    yield by_package(
        "core_throttles_total",
        "Times that a package's cores were slowed for heat.",
        sum,
        lambda cpu: cpu.core_throttles if cpu.id == cpu.siblings[0] else None,  # siblings repeat the count
    )


def _power(reading: Reading) -> Iterator[Metric]:
    if (power := reading.power) and power.source:
        yield _family("power_watts", "Measured power.", "source", {power.source: power.watts})
        yield _family(
            "energy_joules_total", "Measured energy.", "source", {power.source: power.energy_joules}
        )


def _gpus(reading: Reading) -> Iterator[Metric]:
    for name, meaning, field in (
        ("gpu_power_watts", "A GPU's power.", "watts"),
        ("gpu_energy_joules_total", "A GPU's energy.", "energy_joules"),
        ("gpu_utilization_ratio", "The share of time that a GPU was working.", "utilization"),
        ("gpu_temperature_celsius", "A GPU's temperature.", "temperature_celsius"),
    ):
        yield _family(name, meaning, "gpu", {str(gpu.index): getattr(gpu, field) for gpu in reading.gpus})


def _known(values: Iterable[float | None]) -> list[float]:
    return [value for value in values if value is not None]


def _family(name: str, meaning: str, label: str, values: Mapping[str, float | None]) -> Metric:
    name = f"green_agent_{name}"
    family = Metric(name.removesuffix("_total"), meaning, "counter" if name.endswith("_total") else "gauge")
    for key, value in values.items():
        if value is not None:
            family.add_sample(name, {label: key}, value)
    return family
