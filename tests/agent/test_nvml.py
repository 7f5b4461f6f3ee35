"""No GPU takes part: a stand-in answers NVML's calls, with the real binding's error types and codes."""

import itertools
from types import SimpleNamespace

import pynvml
import pytest

from green_agent.sensors.nvml import Nvml
from green_agent.sensors.probe import Probe
from green_api.readings import Gpu


def error(name):
    return pynvml.NVMLError(getattr(pynvml, f"NVML_ERROR_{name}"))


@pytest.fixture
def answers(monkeypatch):
    """What each call answers, or raises."""
    answers = {
        "Init": None,
        "Shutdown": None,
        "DeviceGetCount": 1,
        "DeviceGetHandleByIndex": object(),
        "DeviceGetUUID": "GPU-1",
        "DeviceGetName": "Stand-in",
        "DeviceGetPowerUsage": 250_000,
        "DeviceGetTotalEnergyConsumption": 9_000_000,
        "DeviceGetUtilizationRates": SimpleNamespace(gpu=80),
        "DeviceGetTemperatureV": 61,
        "DeviceGetTemperature": 60,
        "DeviceGetTemperatureThreshold": 89,
    }
    for name in answers:

        def call(*_, name=name):
            if isinstance(answers[name], Exception):
                raise answers[name]
            return answers[name]

        monkeypatch.setattr(pynvml, f"nvml{name}", call)
    return answers


@pytest.fixture
def nvml(answers):
    return Nvml(clock=itertools.count().__next__)


def test_units_and_a_counter_that_restarts(nvml, answers):
    assert nvml.read() == (Gpu(0, "GPU-1", "Stand-in", 250, 0, 0.8, 61, 89),)
    for millijoules, joules in ((9_300_000, 300), (50_000, 350)):
        answers["DeviceGetTotalEnergyConsumption"] = millijoules
        assert nvml.read()[0].energy_joules == joules


def test_an_old_card_on_an_old_driver(nvml, answers):
    answers["DeviceGetTotalEnergyConsumption"] = answers["DeviceGetUtilizationRates"] = error("NOT_SUPPORTED")
    answers["DeviceGetTemperatureV"] = error("FUNCTION_NOT_FOUND")
    nvml.read()
    answers["DeviceGetPowerUsage"] = 150_000
    assert nvml.read() == (Gpu(0, "GPU-1", "Stand-in", 150, 200, None, 60, 89),)


@pytest.mark.parametrize(
    ("call", "code", "health", "gpus"),
    [
        ("Init", "LIBRARY_NOT_FOUND", "absent", 0),
        ("Init", "DRIVER_NOT_LOADED", "absent", 0),
        ("Init", "NO_PERMISSION", "denied", 0),
        ("Init", "LIB_RM_VERSION_MISMATCH", "failing", 0),
        ("DeviceGetCount", "UNINITIALIZED", "failing", 0),
        ("DeviceGetHandleByIndex", "GPU_IS_LOST", "failing", 1),
        ("DeviceGetPowerUsage", "NO_PERMISSION", "denied", 1),
        ("DeviceGetPowerUsage", "NOT_SUPPORTED", "ok", 1),
    ],
)
def test_documented_errors(nvml, answers, call, code, health, gpus):
    answers[call] = error(code)
    probe = Probe("nvml", nvml.read)
    probe.answer()
    assert probe.health == health
    assert [gpu.watts for gpu in probe.value or ()] == [None] * gpus
