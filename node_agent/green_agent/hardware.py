"""The registries of sensors and actuators, and how their values make up a reading."""

from collections.abc import Sequence
from typing import Any

from green_agent.actuators.actuator import Actuator
from green_agent.actuators.cpuset import CpusetActuator
from green_agent.energy import Sample
from green_agent.meters.meter import Meter
from green_agent.sensors.cpus import CpuManager, Topology, Utilization
from green_agent.sensors.gpu_pods import GpuPods
from green_agent.sensors.hwmon import Fans
from green_agent.sensors.nvml import Nvml
from green_agent.sensors.pod_usage import PodUsage
from green_agent.sensors.rapl import Rapl
from green_agent.sensors.sensor import Family, Host, Sensor
from green_agent.sensors.temperature import ChipTemperatures, ZoneTemperatures
from green_agent.sensors.throttling import Throttling
from green_api.readings import Reading

# Sensors are read in this order, so each may use the values of those above it. Utilization, Rapl and PodUsage
# stay together, because energy is divided by CPU time and their counters should cover the same moment.
SENSORS: tuple[type[Sensor[Any]], ...] = (
    Topology,
    Utilization,
    Rapl,
    PodUsage,
    ChipTemperatures,
    ZoneTemperatures,
    Throttling,
    Fans,
    CpuManager,
    Nvml,
    GpuPods,
)

ACTUATORS: tuple[type[Actuator], ...] = (CpusetActuator,)


class Hardware:
    def __init__(self, host: Host, meters: Sequence[Meter] = ()) -> None:
        """The node's power comes from the first of `meters` that works and passes its cross-check."""
        host.sensors.update((kind, kind(host)) for kind in SENSORS)
        self.host = host
        self.meters = meters
        self.sensors = list(host.sensors.values())
        self.actuators = [kind(host) for kind in ACTUATORS]

    def counters_read_at(self) -> float | None:
        """Returns when the counters were read. On a busy node that can be well after the sample was due."""
        return next((each.read_at for each in (self.host[Rapl], self.host[Utilization]) if each.value), None)

    def sample(self, now: float) -> Sample:
        """Collects the values that the energy of the node and its pods is computed from."""
        host = self.host
        utilization, usage, rapl = host[Utilization].value, host[PodUsage].value, host[Rapl].value
        gpus = tuple(card.gpu for card in host[Nvml].value or ())
        rapl_watts, gpu_watts = rapl.watts if rapl else None, sum(gpu.watts or 0 for gpu in gpus)
        powers = [meter.checked_power(now, rapl_watts, gpu_watts) for meter in self.meters]
        return Sample(
            now,
            busy_seconds=utilization.busy_seconds if utilization else None,
            cpu_seconds=usage.cpu_seconds if usage else None,
            rapl=rapl,
            node_power=next(filter(None, powers), None),
            gpus=gpus,
            gpu_shares=host[GpuPods].value or {},
        )

    def report(self, reading: Reading) -> Reading:
        """Lets each sensor and actuator fill in its part of the reading, and returns the reading."""
        for sensor in self.sensors:
            if (value := sensor.value) is not None:
                sensor.report(value, reading)
        for actuator in self.actuators:
            actuator.report(reading)
        return reading

    def metrics(self) -> list[Family]:
        parts: list[Sensor[Any] | Actuator] = [*self.sensors, *self.actuators]
        return [metric for part in parts for metric in part.metrics()]
