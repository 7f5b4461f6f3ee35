"""NVIDIA GPUs, through the driver's management library."""

import contextlib
import time
from collections.abc import Callable
from typing import Any

import pynvml

from green_agent.sensors.probe import AbsentError, PartialError
from green_agent.sensors.survey import Survey
from green_api.readings import Gpu

_NO_DRIVER = (pynvml.NVML_ERROR_LIBRARY_NOT_FOUND, pynvml.NVML_ERROR_DRIVER_NOT_LOADED)
# What an older card, an older driver or MIG answers. It is no fault.
_NOT_OFFERED = (pynvml.NVML_ERROR_NOT_SUPPORTED, pynvml.NVML_ERROR_FUNCTION_NOT_FOUND)


class _Meter:
    """One GPU's joules since we first saw it: from its counter or, before Volta, from its power."""

    def __init__(self) -> None:
        self._joules = 0.0
        self._millijoules: int | None = None
        self._power: tuple[float, float] | None = None

    def advance(self, millijoules: int | None, watts: float | None, now: float) -> float | None:
        power, self._power = self._power, None if watts is None else (watts, now)
        if millijoules is not None:
            before = millijoules if self._millijoules is None else self._millijoules
            # The counter starts again when the driver is reloaded.
            self._joules += (millijoules - before if millijoules >= before else millijoules) / 1000
            self._millijoules = millijoules
        elif watts is None or self._millijoules is not None:
            return None
        elif power:
            self._joules += (power[0] + watts) / 2 * (now - power[1])
        return round(self._joules, 3)


class Nvml:
    def __init__(self, clock: Callable[[], float] = time.monotonic) -> None:
        self._clock = clock
        self._started = False
        self._start_fault = Survey(self._start)
        self._fault: Exception | None = None
        self._meters: dict[str | int, _Meter] = {}

    def read(self) -> tuple[Gpu, ...]:
        if not self._started and (code := self._start_fault.current(sign=None)):
            raise _translated(code)
        try:
            count = pynvml.nvmlDeviceGetCount()
        except pynvml.NVMLError as error:
            self._stop()
            raise _translated(error.value) from None
        if not count:
            raise AbsentError("the NVIDIA driver shows no GPU")
        self._fault = None
        gpus = tuple(self._gpu(index) for index in range(count))
        if self._fault:
            raise PartialError(gpus, self._fault)
        return gpus

    def _start(self) -> int | None:
        try:
            pynvml.nvmlInit()
        except pynvml.NVMLError as error:
            return int(error.value)
        self._started = True
        return None

    def _stop(self) -> None:
        """Only a new start finds a driver that was reloaded."""
        with contextlib.suppress(pynvml.NVMLError):
            pynvml.nvmlShutdown()
        self._started = False
        self._start_fault = Survey(self._start)

    def _gpu(self, index: int) -> Gpu:
        card = self._ask(pynvml.nvmlDeviceGetHandleByIndex, index)
        if card is None:
            return Gpu(index)
        uuid = self._ask(pynvml.nvmlDeviceGetUUID, card)
        milliwatts = self._ask(pynvml.nvmlDeviceGetPowerUsage, card)
        watts = None if milliwatts is None else milliwatts / 1000
        millijoules = self._ask(pynvml.nvmlDeviceGetTotalEnergyConsumption, card)
        rates = self._ask(pynvml.nvmlDeviceGetUtilizationRates, card)
        slowdown = pynvml.NVML_TEMPERATURE_THRESHOLD_SLOWDOWN
        meter = self._meters.setdefault(uuid or index, _Meter())
        return Gpu(
            index=index,
            uuid=uuid,
            name=self._ask(pynvml.nvmlDeviceGetName, card),
            watts=watts,
            energy_joules=meter.advance(millijoules, watts, self._clock()),
            utilization=rates.gpu / 100 if rates and rates.gpu <= 100 else None,
            temperature_celsius=_plausible(self._temperature(card)),
            critical_celsius=_plausible(self._ask(pynvml.nvmlDeviceGetTemperatureThreshold, card, slowdown)),
        )

    def _temperature(self, card: object) -> Any:
        """The newer call replaces the older from driver 580 on."""
        for name in ("nvmlDeviceGetTemperatureV", "nvmlDeviceGetTemperature"):
            call = getattr(pynvml, name, None)
            if call and (celsius := self._ask(call, card, pynvml.NVML_TEMPERATURE_GPU)) is not None:
                return celsius
        return None

    def _ask(self, call: Callable[..., Any], *arguments: object) -> Any:
        try:
            return call(*arguments)
        except pynvml.NVMLError as error:
            if error.value not in _NOT_OFFERED:
                self._fault = _translated(error.value)
            return None


def _plausible(celsius: int | None) -> float | None:
    return float(celsius) if celsius is not None and 0 < celsius <= 150 else None


def _translated(code: int) -> Exception:
    message = f"NVML says: {pynvml.NVMLError(code)}"
    if code in _NO_DRIVER:
        return AbsentError(message)
    return PermissionError(message) if code == pynvml.NVML_ERROR_NO_PERMISSION else OSError(message)
