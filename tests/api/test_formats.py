"""Quantities, times and CPU lists."""

import pytest
from hypothesis import given
from hypothesis import strategies as st
from kubernetes.utils import parse_quantity

from green_api import cpusets, readings
from green_api.objects.meta import Metadata
from green_api.objects.others import ConfigMap
from green_api.pause import Pause
from green_api.quantities import nanos
from green_api.times import parse_duration


@pytest.mark.parametrize(
    "text", ["0", "250m", "1.5", ".5", "1500u", "3n", "1.5Gi", "7Ei", "12k", "129e6", "1E", "1E3"]
)
def test_quantities_agree_with_the_official_client(text):
    assert nanos(text) == parse_quantity(text) * 10**9


@pytest.mark.parametrize(
    ("text", "seconds"), [("0", 0), ("90s", 90), ("1H30M", 5400), ("1.5d", 129_600), ("250ms", 0.25)]
)
def test_durations(text, seconds):
    assert parse_duration(text) == seconds


@pytest.mark.parametrize("text", ["", "5", "-1h", "1w", "h", "1h30", "nan"])
def test_a_bad_duration_is_refused(text):
    with pytest.raises(ValueError, match="duration"):
        parse_duration(text)


def test_cpu_lists_are_spelled_as_the_kernel_does():
    assert cpusets.format_cpus(cpusets.parse("3,2,2,5\n")) == "2-3,5"


@given(st.frozensets(st.integers(0, 300)))
def test_cpu_lists_round_trip(cpus):
    assert cpusets.parse(cpusets.format_cpus(cpus)) == cpus


@pytest.mark.parametrize("text", ["abc", "3-1", "-1", "1,,2", "0-999999999", "0-8000,0-8000"])
def test_a_bad_cpu_list_is_refused(text):
    with pytest.raises(ValueError, match="CPU"):
        cpusets.parse(text)


def test_a_reading_may_say_null_for_anything_unknown_but_nothing_absurd():
    reply = (
        b'{"node": "n", "time": "", "epoch": "", "gpus": null, "sensors": {"new": "dozing"}, "cpus": [%b]}'
    )
    [cpu] = readings.decode(reply % b'{"id": 3, "siblings": null, "temperatureCelsius": 41}').cpus
    assert (cpu.id, cpu.temperature_celsius) == (3, 41)
    with pytest.raises(ValueError, match="temperatureCelsius"):
        readings.decode(reply % b'{"id": 3, "temperatureCelsius": 41000}')


@pytest.mark.parametrize(
    ("until", "holds"),
    [
        ("2001-09-09T01:00:00Z", False),
        ("2001-09-09T01:00:00-05:00", True),
        ("2001-09-09 01:00", True),  # someone's local time, which may be still to come
        ("2001-09-09", True),
        ("tomorrow", True),
    ],
)
def test_a_pause_ends_only_at_a_time_that_is_certain(until, holds):
    pause = Pause.of(ConfigMap(metadata=Metadata(), data={"until": until}))
    assert pause.holds_at(1_000_000_000) == holds  # 01:46:40 UTC
