"""Power and heat in one processor package.

Each core warms quickly above the heat sink, which all cores share and which warms slowly above the air.
Power is not linear in load: a second thread adds little, clocks sag as the package fills, and hot silicon
leaks. The fan follows the hottest core, and a core near its limit slows down.
"""

import math
import random
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from green_sim.hardware.makes import Make

_CORE_SECONDS = 2.0  # time constants
_SINK_SECONDS = 20.0
_FAN_SECONDS = 4.0
_THROTTLE_SECONDS = 3.0

_SECOND_THREAD = 0.25  # of the first thread's power
_SAG_WHEN_FULL = 0.3  # of each core's power
_LEAK_PER_KELVIN = 0.004
_POWER_NOISE = 0.01
_THROTTLE_MARGIN = 3.0
_SLOWEST = 0.4
_FAN_CELSIUS = (45.0, 90.0)  # from rest to full speed
_FAN_RPM = (900, 4200)


@dataclass
class Core:
    celsius: float
    hot_spot: float  # kelvin that it runs above its like, as under badly spread paste
    watts: float = 0.0
    speed: float = 1.0  # below 1 while throttled
    throttles: int = 0


class Package:
    def __init__(self, make: Make, air_celsius: float, hot_spots: Mapping[int, float], seed: int) -> None:
        self.cores = [Core(air_celsius, hot_spots.get(core, 0.0)) for core in range(make.cores)]
        self.watts = 0.0
        self.joules = 0.0
        self.core_joules = 0.0  # the cores' part of `joules`
        self._make = make
        self._air_celsius = air_celsius
        self._sink_celsius = air_celsius
        self._fan = 0.0
        self._random = random.Random(seed)

    @property
    def celsius(self) -> float:
        return max(core.celsius for core in self.cores)

    @property
    def fan_rpm(self) -> float:
        rest, full = _FAN_RPM
        return rest + self._fan * (full - rest)

    def advance(self, seconds: float, busy: Sequence[float]) -> None:
        """`busy` is the share of these seconds for which each logical CPU ran."""
        make = self._make
        activities = [_activity([busy[cpu] for cpu in make.threads_of(core)]) for core in range(make.cores)]
        sag = 1 - _SAG_WHEN_FULL * sum(busy) / len(busy)
        for core, activity in zip(self.cores, activities, strict=True):
            self._advance_core(core, seconds, make.core_watts * activity * sag)
        core_watts = sum(core.watts for core in self.cores)
        self.watts = make.uncore_watts * self._random.gauss(1, _POWER_NOISE) + core_watts
        self.joules += self.watts * seconds
        self.core_joules += core_watts * seconds
        self._advance_cooling(seconds)

    def _advance_core(self, core: Core, seconds: float, nominal_watts: float) -> None:
        leak = 1 + _LEAK_PER_KELVIN * (core.celsius - 60)
        core.watts = nominal_watts * core.speed**3 * leak * self._random.gauss(1, _POWER_NOISE)
        settled = self._sink_celsius + core.hot_spot + core.watts * self._make.core_kelvin_per_watt
        core.celsius = _approach(core.celsius, settled, seconds / _CORE_SECONDS)
        too_hot = core.celsius > self._make.critical_celsius - _THROTTLE_MARGIN
        core.throttles += too_hot
        core.speed = _approach(core.speed, _SLOWEST if too_hot else 1, seconds / _THROTTLE_SECONDS)

    def _advance_cooling(self, seconds: float) -> None:
        rest, full = _FAN_CELSIUS
        wanted = min(max((self.celsius - rest) / (full - rest), 0), 1)
        self._fan = _approach(self._fan, wanted, seconds / _FAN_SECONDS)
        kelvin_per_watt = self._make.sink_kelvin_per_watt / (0.7 + 0.6 * self._fan)
        settled = self._air_celsius + self.watts * kelvin_per_watt
        self._sink_celsius = _approach(self._sink_celsius, settled, seconds / _SINK_SECONDS)


def _activity(threads: Sequence[float]) -> float:
    return max(threads) + _SECOND_THREAD * (sum(threads) - max(threads))


def _approach(value: float, target: float, time_constants: float) -> float:
    return target + (value - target) * math.exp(-time_constants)
