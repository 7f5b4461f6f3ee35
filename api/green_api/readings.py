"""The reply of an agent's `GET /v1/readings/latest`. What is unknown is None, never zero.

The bounds are checked when a reply is decoded, so a babbling agent is refused at the door.
"""

from typing import Annotated, Any, Literal

import msgspec
from msgspec import Meta, Struct

from green_api.cpusets import MAX_CPUS

CpuId = Annotated[int, Meta(ge=0, lt=MAX_CPUS)]
KernelId = Annotated[int, Meta(ge=-1, lt=2**31)]
Share = Annotated[float, Meta(ge=0, le=1)]
Celsius = Annotated[float, Meta(ge=-60, le=250)]
Amount = Annotated[float, Meta(ge=0, le=1e18)]

Health = Literal["ok", "absent", "denied", "failing"]
TemperatureScope = Literal["core", "chiplet", "package"]
CoreKind = Literal["performance", "efficiency"]
# A tenant can make the annotation far longer, and must not be able to swell the reply.
LONGEST_PIN_QUOTE = 256

PinState = Literal["pending", "pinned", "lifted", "failed"]


class _Part(Struct, rename="camel", gc=False):
    pass


class Cpu(_Part):
    """One online logical CPU. Utilisation and temperature are smoothed."""

    id: CpuId
    package: KernelId | None = None
    core: KernelId | None = None
    chiplet: KernelId | None = None  # numbered across the whole machine
    numa_node: KernelId | None = None
    siblings: tuple[CpuId, ...] = ()  # the threads of its core, itself included
    kind: CoreKind | None = None  # only on a hybrid processor
    pinnable: bool = True  # false if the kernel isolates it, or keeps it from pods
    utilization: Share | None = None
    temperature_celsius: Celsius | None = None
    critical_celsius: Celsius | None = None
    temperature_scope: TemperatureScope | None = None
    core_throttles: int | None = None
    package_throttles: int | None = None


class Temperature(_Part):
    name: str
    celsius: Celsius


class PowerZone(_Part):
    """One RAPL zone. `counted` is false where another zone already includes its energy."""

    name: str
    counted: bool
    package: KernelId | None = None
    watts: Amount | None = None
    energy_joules: Amount | None = None


class Power(_Part):
    watts: Amount | None = None
    source: str | None = None
    energy_joules: Amount | None = None  # since the epoch began
    zones: tuple[PowerZone, ...] = ()


class Gpu(_Part):
    index: int = 0
    uuid: str | None = None
    name: str | None = None
    watts: Amount | None = None
    energy_joules: Amount | None = None  # since the epoch began
    utilization: Share | None = None
    temperature_celsius: Celsius | None = None
    critical_celsius: Celsius | None = None


class Shares(_Part):
    """What no pod was given since the epoch began. The pods, listed or forgotten, have all the rest."""

    rapl_joules: Amount | None = None  # the total to be shared, also where `power` has another source
    system_joules: Amount | None = None  # the part of that for CPU time outside pods
    unclaimed_gpu_joules: Amount | None = None  # of GPUs and slices that no pod held or used


class Fan(_Part):
    name: str
    rpm: Amount | None = None


class Pin(_Part):
    """What became of the pod's `cpus` annotation, whose start `cpus` repeats as written."""

    cpus: str
    state: PinState
    message: str | None = None


class PodReading(_Part):
    uid: str
    cpu_seconds: Amount | None = None  # since the pod began, whatever the epoch
    energy_joules: Amount | None = None  # its share of all that was measured since the epoch began
    gpu_energy_joules: Amount | None = None  # the part of that which GPUs drew
    pin: Pin | None = None


class Reading(_Part):
    node: str
    time: str
    epoch: str
    uptime_seconds: Amount | None = None  # from the epoch's beginning to this sample, by a steady clock
    busy_cpu_seconds: Amount | None = None  # of the whole node in that time
    cpu_manager_policy: str | None = None
    cpus: Annotated[tuple[Cpu, ...], Meta(max_length=MAX_CPUS)] = ()
    other_temperatures: tuple[Temperature, ...] = ()  # the processors' thermometers that no CPU shows
    power: Power | None = None
    gpus: tuple[Gpu, ...] = ()
    fans: tuple[Fan, ...] = ()
    pods: tuple[PodReading, ...] = ()
    sensors: dict[str, Health] = {}
    sensor_messages: dict[str, str] = {}  # why a sensor is not ok
    shares: Shares | None = None


_decoder = msgspec.json.Decoder(Reading)


def decode(reply: bytes | bytearray) -> Reading:
    """Raises ValueError. Another agent may give null for an empty list, or a newer one a new sensor state."""
    try:
        return _decoder.decode(reply)
    except msgspec.ValidationError:
        fields = _without_nulls(msgspec.json.decode(reply, type=dict[str, object]))
        return msgspec.convert(fields | {"sensors": {}}, Reading)


def _without_nulls(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _without_nulls(item) for key, item in value.items() if item is not None}
    return list(map(_without_nulls, value)) if isinstance(value, list) else value
