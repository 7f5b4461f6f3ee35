"""A whole-node meter is judged by RAPL and the GPUs."""

import time

import pytest

from green_agent.cluster import Cluster
from green_agent.hardware import Hardware, Sampler
from green_agent.meters.meter import Meter
from green_agent.sensors.hwmon import Acpi
from green_agent.sensors.sensor import Host
from tests.agent.trees import write, write_zone


async def test_the_reading_falls_back_to_rapl_and_says_why(roots, sampling):
    write(roots.sys / "class/hwmon/hwmon3", {"name": "power_meter", "power1_average": 20_000_000})
    meter, pods, began = Meter("acpi", Acpi(roots).watts, interval=60), sampling.pods, time.monotonic()
    meter.reader.update()
    sampler = Sampler("n1", 1, Hardware(Host(roots, pods), [meter]), Cluster(None, "n1", pods))
    write_zone(roots, "intel-rapl:0", "package-0", 0)
    await sampler.sample(timeout=60)
    # At least 200 W, however long the first sample took.
    write_zone(roots, "intel-rapl:0", "package-0", round(200e6 * (time.monotonic() - began + 5)))

    await sampler.sample(timeout=60)

    reading = sampler.latest
    assert (reading.power.source, reading.sensors["acpi"]) == ("rapl", "failing")
    assert "less than the node's processors" in reading.sensor_messages["acpi"]


def believed(meter_watts, rapl_watts, gpu_watts=0, seconds=300):
    """Whether the meter is believed in each second. Both functions take the second."""
    meter, verdicts = Meter("ipmi", lambda: meter_watts(len(verdicts)), interval=1e9), []
    for second in range(seconds):
        meter.reader.update()
        verdicts.append(meter.checked_power(second, rapl_watts(second), gpu_watts) is not None)
    return verdicts


def bursts(second):
    return 400 if second % 120 >= 60 else 50


@pytest.mark.parametrize(
    ("meter_watts", "rapl_watts"),
    [
        pytest.param(lambda s: 80 + 1.2 * bursts(max(s - 10, 0)), bursts, id="ten seconds behind"),
        pytest.param(lambda s: 130, lambda s: 50 + s % 7, id="steady on a steady node"),
        pytest.param(lambda s: 130, lambda s: 120 if s % 100 == 50 else 50, id="blind to a spike"),
        pytest.param(lambda s: 6000 + s % 3, lambda s: 400, id="with GPUs that NVML does not see"),
        pytest.param(lambda s: 20, lambda s: None, id="with nothing to compare"),
    ],
)
def test_an_honest_meter_is_always_believed(meter_watts, rapl_watts):
    assert all(believed(meter_watts, rapl_watts))


@pytest.mark.parametrize(
    ("meter_watts", "rapl_watts", "gpu_watts", "by"),
    [
        pytest.param(lambda s: 20 + s % 2, lambda s: 200, 0, 0, id="a tenth"),
        pytest.param(lambda s: 300, lambda s: None, 1200, 0, id="without the GPUs"),
        pytest.param(lambda s: 40_000 + s % 2, lambda s: 200, 0, 0, id="absurdly high"),
        pytest.param(lambda s: 100, bursts, 0, 76, id="stuck low, which looks right while idle"),
        pytest.param(lambda s: 500, bursts, 0, 76, id="stuck high"),
    ],
)
def test_a_wrong_meter_is_dropped_and_stays_so(meter_watts, rapl_watts, gpu_watts, by):
    assert not any(believed(meter_watts, rapl_watts, gpu_watts)[by:])


@pytest.mark.parametrize("meter_watts", [480, 800])
def test_one_high_sample_at_the_start_does_not_condemn_a_meter(meter_watts):
    assert all(believed(lambda s: meter_watts, lambda s: 730 if s == 0 else 340)[1:])


def test_a_meter_that_recovers_is_believed_again():
    verdicts = believed(lambda s: 20 if 50 <= s < 100 else 300, lambda s: 200)
    assert verdicts == [True] * 50 + [False] * 79 + [True] * 171
