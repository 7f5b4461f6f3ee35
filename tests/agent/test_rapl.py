import pytest

from green_agent.sensors.probe import PartialError
from green_agent.sensors.rapl import Rapl
from tests.agent.trees import write_zone

JOULE = 1_000_000


class Meter:
    def __init__(self, roots):
        self.now = 0
        self.losses = []
        self._rapl = Rapl(roots, self.losses.append, lambda: self.now)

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
    ("wraps_at", "expected"),
    [(1000, (30, 30)), (0, (None, 0)), (262_143, (None, 0))],
    ids=["a wrap", "an unknown range", "a reset"],
)
def test_a_counter_that_falls(roots, wraps_at, expected):
    meter = Meter(roots)
    for joules in (990, 20):
        write_zone(roots, "intel-rapl:0", "package-0", joules * JOULE, wraps_at * JOULE)
        power = meter.read()
    assert (power.watts, power.energy_joules) == expected


def test_a_stuck_counter_is_unknown_not_zero(roots):
    meter = Meter(roots)
    for joules in (0, 40):
        write_zone(roots, "intel-rapl:0", "package-0", joules * JOULE)
        meter.read()
    assert [meter.read().watts, meter.read(after=5).watts] == [40, None]


def test_one_broken_package_leaves_the_total_unknown(roots):
    meter = Meter(roots)
    write_zone(roots, "intel-rapl:1", "package-1", "garbage")
    for joules in (0, 40):
        write_zone(roots, "intel-rapl:0", "package-0", joules * JOULE)
        with pytest.raises(PartialError) as partial:
            meter.read()
    assert partial.value.value.watts is None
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
