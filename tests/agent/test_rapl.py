from types import SimpleNamespace

import pytest

from green_agent.sensors.rapl import Rapl
from green_agent.sensors.sensor import Host, PartialError
from tests.agent.trees import write_zone

JOULE = 1_000_000


class Meter:
    def __init__(self, roots):
        self.now = 0
        self.losses = []
        epochs = SimpleNamespace(note_loss=self.losses.append)
        self._rapl = Rapl(Host(roots, epochs=epochs, clock=lambda: self.now))

    def read(self, after=1):
        self.now += after
        return self._rapl.read()


@pytest.mark.parametrize(
    ("zones", "watts"),
    [
        ({":0": ("package-0", 50), ":0:0": ("core", 30), ":0:1": ("dram", 8), ":1": ("package-1", 40)}, 98),
        ({":0": ("package-0", 50), ":1": ("psys", 70), "-mmio:0": ("package-0", 50)}, 50),
        ({":0": ("psys", 70)}, 70),
        ({"-mmio:0": ("package-0", 50)}, 50),
        ({":0": ("package-0-die-0", 50), ":1": ("package-0-die-1", 40)}, 90),
        ({":0": ("package-0-die-0", 68), ":1": ("package-0-die-1", 68)}, 68),  # one counter, shown twice
    ],
)
def test_each_joule_is_counted_once(roots, zones, watts):
    meter = Meter(roots)
    readings = []
    for seconds in (2, 4):
        for entry, (name, draw) in zones.items():
            write_zone(roots, f"intel-rapl{entry}", name, draw * seconds * JOULE)
        power = meter.read(after=2)
        readings.append((power.watts, power.energy_joules))
    assert readings == [(None, 0), (watts, 2 * watts)]


@pytest.mark.parametrize(
    ("wraps_at", "joules", "after", "counted"),
    [
        pytest.param(1000, 20, 1, 30, id="a wrap"),
        pytest.param(0, 20, 1, None, id="a wrap of unknown range"),
        pytest.param(262_143, 20, 1, None, id="a reset"),
        pytest.param(2**40, 60_000_990, 1, None, id="60 MW"),
        pytest.param(262_143, 12_990, 60, 12_000, id="a gap too short for a lap"),
        pytest.param(262_143, 12_990, 1400, None, id="a gap that may hide a lap"),
    ],
)
def test_energy_is_counted_or_said_to_be_lost(roots, wraps_at, joules, after, counted):
    meter = Meter(roots)
    write_zone(roots, "intel-rapl:0", "package-0", 990 * JOULE, wraps_at * JOULE)
    meter.read()
    meter.losses.clear()
    write_zone(roots, "intel-rapl:0", "package-0", joules * JOULE, wraps_at * JOULE)
    power = meter.read(after)
    expected = (counted / after, counted, 0) if counted else (None, 0, 1)
    assert (power.watts, power.energy_joules, len(meter.losses)) == expected


@pytest.mark.parametrize(("resumes_at", "losses"), [(320, 0), (80, 1)], ids=["catches up", "does not"])
def test_a_stuck_counter_is_unknown_not_zero(roots, resumes_at, losses):
    meter = Meter(roots)
    for joules in (0, 40):
        meter.losses.clear()
        write_zone(roots, "intel-rapl:0", "package-0", joules * JOULE)
        meter.read()
    brief, long = meter.read(), meter.read(after=5)
    assert (brief.watts, long.watts, long.energy_joules) == (40, None, None)
    write_zone(roots, "intel-rapl:0", "package-0", resumes_at * JOULE)
    meter.read()
    assert len(meter.losses) == losses


def test_one_broken_package_leaves_the_total_unknown(roots):
    meter = Meter(roots)
    write_zone(roots, "intel-rapl:1", "package-1", "garbage")
    for joules in (0, 40):
        write_zone(roots, "intel-rapl:0", "package-0", joules * JOULE)
        with pytest.raises(PartialError) as partial:
            meter.read()
    assert (partial.value.value.watts, partial.value.value.energy_joules) == (None, None)
    assert [zone.watts for zone in partial.value.value.zones] == [40, None]


def test_zones_that_a_container_masks_are_denied(roots):
    (roots.sys / "class/powercap").mkdir(parents=True)
    (roots.sys / "class/powercap/intel-rapl:0").symlink_to("../../devices/virtual/powercap/intel-rapl:0")
    with pytest.raises(PermissionError, match="whole /sys"):
        Meter(roots).read()


def test_a_dram_zone_that_never_counts_does_not_hide_the_package(roots):
    meter = Meter(roots)
    write_zone(roots, "intel-rapl:0:0", "dram", 7)
    for joules in (0, 200):
        write_zone(roots, "intel-rapl:0", "package-0", joules * JOULE)
        power = meter.read(after=5)
    assert (power.watts, [zone.watts for zone in power.zones]) == (40, [40, None])
