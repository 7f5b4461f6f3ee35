"""The agent on public captures of /sys. Every expected value was read from the capture's own files."""

import tarfile

import pytest

from green_agent.sensors.hwmon import Fans
from green_agent.sensors.nvml import Nvml
from green_agent.sensors.rapl import Rapl
from green_api import cpusets
from tests.agent.trees import read_hardware, reported, write, write_chip
from tests.shared_data import shared_data


def alone(cpu):
    return (cpu,)


def adjacent(cpu):
    return (cpu - cpu % 2, cpu - cpu % 2 + 1)


def apart(distance):
    return lambda cpu: (cpu % distance, cpu % distance + distance)


# Online CPUs, a CPU's siblings, packages, NUMA nodes and efficiency cores.
TOPOLOGIES = {
    "amd-epyc-7451": ("0-95", apart(48), {0, 1}, set(range(8)), ""),
    "amd-k10temp-nvme": ("", alone, set(), set(), ""),
    "arm-2socket-128": ("0-127", alone, {36, 8442}, {0, 1, 2, 3}, ""),
    "arm-big-little": ("0-7", alone, {0, 1, 2}, {None}, "0-2"),
    "intel-2socket-smt": ("0-31", apart(16), {0, 1}, {0, 1}, ""),
    "intel-2socket-throttle": ("0-15", alone, {0, 1}, {0, 1}, ""),
    "intel-hybrid-6p8e": ("0-19", lambda cpu: adjacent(cpu) if cpu < 12 else (cpu,), {0}, {0}, "12-19"),
    "intel-laptop-throttle": ("0-7", apart(4), {0}, {0}, ""),
    "intel-offline-cpu0": ("4-20", alone, {0, 1}, {1, None}, ""),
    "kepler-rapl-mmio": ("", alone, set(), set(), ""),
    "node-exporter": ("0-3", alone, {0, 1}, {0, 1}, ""),
    "procfs": ("0-1", alone, {0}, {None}, ""),  # its sibling lists name CPUs that it does not have
    "vmware-guest": ("0-15", adjacent, {0, 1}, {0, 1, 2, 3}, ""),
}
TEMPERATURES = {
    "node-exporter": {0: (54, "core"), 1: (52, "core"), 2: (54, "core"), 3: (52, "core")},
    "procfs": {0: (49.9, "package"), 1: (49.9, "package")},  # not the ACPI zone, at -44 degrees
}
ZONES = {
    "kepler-rapl-mmio": [("package-0", False), ("package-0", True), ("core", False), ("package-10", True)],
    "node-exporter": [("package-0", True), ("core", False)],
    "procfs": [("package-0", True), ("core", False), ("package-10", True)],
}


@pytest.fixture
def unpack(tmp_path):
    def unpack(name):
        with tarfile.open(shared_data(f"sysfs/{name}.tar.gz")) as archive:
            archive.extractall(tmp_path, filter="data")

    return unpack


def kernel_id(roots, cpu, name):
    return int((roots.cpus / f"cpu{cpu.id}/topology/{name}").read_text())


def heats(cpus):
    return {cpu.id: (cpu.temperature_celsius, cpu.temperature_scope) for cpu in cpus if cpu.temperature_scope}


def test_every_capture_is_covered():
    assert {path.name.removesuffix(".tar.gz") for path in shared_data("sysfs").glob("*.gz")} == set(
        TOPOLOGIES
    )


@pytest.mark.parametrize("name", TOPOLOGIES)
async def test_cpus_siblings_temperatures_and_zones(roots, unpack, name):
    unpack(name)
    online, siblings, packages, numa_nodes, efficient = TOPOLOGIES[name]
    hardware = await read_hardware(roots)
    cpus = reported(hardware).cpus

    assert cpusets.format_cpus(cpu.id for cpu in cpus) == online
    for cpu in cpus:
        assert cpu.siblings == siblings(cpu.id)
        assert cpu.package == kernel_id(roots, cpu, "physical_package_id")
        assert cpu.core == kernel_id(roots, cpu, "core_id")
        assert cpu.utilization is None
    assert {cpu.package for cpu in cpus} == packages
    assert {cpu.numa_node for cpu in cpus} == numa_nodes
    assert cpusets.format_cpus(cpu.id for cpu in cpus if cpu.kind == "efficiency") == efficient
    assert heats(cpus) == TEMPERATURES.get(name, {})
    zones = hardware.host[Rapl].value.zones if hardware.host[Rapl].value else ()
    assert [(zone.name, zone.counted) for zone in zones] == ZONES.get(name, [])
    assert {sensor.health for sensor in hardware.sensors if sensor is not hardware.host[Nvml]} <= {
        "ok",
        "absent",
    }


async def test_thermometers_with_no_topology_are_still_reported(roots, unpack):
    unpack("amd-k10temp-nvme")
    others = reported(await read_hardware(roots)).other_temperatures
    expected = {"k10temp/hwmon2/Tctl": 31.875, "k10temp/hwmon2/Tccd1": 30.75}
    assert {one.name: one.celsius for one in others} == pytest.approx(expected, abs=0.06)


async def test_fans_and_isolated_cpus(roots, unpack):
    unpack("node-exporter")
    hardware = await read_hardware(roots)
    assert [fan.rpm for fan in hardware.host[Fans].value] == [0, 1998, 1098]
    assert [cpu.id for cpu in reported(hardware).cpus if not cpu.pinnable] == [1, 3]


async def test_throttle_counts(roots, unpack):
    unpack("intel-laptop-throttle")
    cpus = reported(await read_hardware(roots)).cpus
    assert [cpu.core_throttles for cpu in cpus] == [49, 0, 99, 8] * 2
    assert {cpu.package_throttles for cpu in cpus} == {156}


@pytest.mark.parametrize("name", ["intel-hybrid-6p8e", "intel-2socket-smt", "intel-2socket-throttle"])
async def test_coretemp_laid_over(roots, unpack, name):
    unpack(name)
    cores = {}
    for folder in roots.cpus.glob("cpu*/topology"):
        package, core = (int((folder / file).read_text()) for file in ("physical_package_id", "core_id"))
        cores.setdefault(package, {})[f"Core {core}"] = 30 + 35 * package + core
    for package, inputs in cores.items():  # The chips' numbers run against the packages'.
        write_chip(roots, 10 - package, "coretemp", {f"Package id {package}": 99, **inputs}, critical=105)

    cpus = reported(await read_hardware(roots)).cpus

    assert heats(cpus) == {cpu.id: (30 + 35 * cpu.package + cpu.core, "core") for cpu in cpus}
    assert {cpu.critical_celsius for cpu in cpus} == {105}


async def test_k10temp_by_socket_prefers_tdie(roots, unpack):
    unpack("amd-epyc-7451")
    for package in (0, 1):  # The capture has no cache files, so the chiplet cannot be placed.
        write_chip(roots, package, "k10temp", {"Tctl": 90, "Tdie": 50 + package, "Tccd1": 70})
    cpus = reported(await read_hardware(roots)).cpus
    assert heats(cpus) == {cpu: (50 + cpu % 48 // 24, "package") for cpu in range(96)}


async def test_k10temp_with_a_chip_for_each_die(roots, unpack):
    unpack("amd-epyc-7451")
    for die in range(8):
        write_chip(roots, die, "k10temp", {"Tctl": 40 + die})
    cpus = reported(await read_hardware(roots)).cpus
    assert heats(cpus) == {cpu: (40 + cpu % 48 // 6, "chiplet") for cpu in range(96)}


@pytest.mark.parametrize("cores_a_cache", [6, 3])
async def test_k10temp_chiplets_with_one_or_two_caches(roots, unpack, cores_a_cache):
    unpack("amd-epyc-7451")
    for cpu in range(96):
        shared = (other for other in range(96) if other % 48 // cores_a_cache == cpu % 48 // cores_a_cache)
        write(roots.cpus, {f"cpu{cpu}/cache/index3/shared_cpu_list": cpusets.format_cpus(shared)})
    for package in (0, 1):
        chiplets = {f"Tccd{number}": 40 + 4 * package + index for index, number in enumerate((1, 3, 5, 7))}
        write_chip(roots, package, "k10temp", {"Tctl": 90, **chiplets})
    cpus = reported(await read_hardware(roots)).cpus
    assert heats(cpus) == {cpu: (40 + cpu % 48 // 6, "chiplet") for cpu in range(96)}
    assert [cpu.chiplet for cpu in cpus] == [cpu % 48 // cores_a_cache for cpu in range(96)]
