"""Writes a simulated machine as the files that Linux shows in /sys, /proc and the cgroup tree.

The cgroups are laid out as on cgroup v2 with the kubelet's systemd driver.
"""

import os
import shutil
from collections.abc import Mapping, Sequence
from pathlib import Path

from green_api import cpusets
from green_sim.hardware.makes import Make
from green_sim.hardware.physics import Package

Files = dict[str, object]  # contents by path
RAPL_RANGE_MICROJOULES = 65_712_999_613
_TICKS_PER_SECOND = 100
_CPU = "devices/system/cpu"


class Tree:
    """A folder of plain files that behave like the kernel's.

    Each file is rewritten in place, so a reader that keeps it open sees the new value, and never an empty
    file.
    """

    def __init__(self, root: Path) -> None:
        self.root = root
        self._written: dict[str, bytes] = {}

    def write(self, files: Mapping[str, object]) -> None:
        for name, value in files.items():
            content, old = f"{value}\n".encode(), self._written.get(name)
            if content == old:
                continue
            path = self.root / name
            if old is None:
                path.parent.mkdir(parents=True, exist_ok=True)
            with open(os.open(path, os.O_WRONLY | os.O_CREAT, 0o644), "wb", buffering=0) as file:
                # Padded until the truncation, or the old value's tail would show after a shorter one.
                file.write(content.ljust(len(old or b""), b"\n"))
                file.truncate(len(content))
            self._written[name] = content


def within(folder: str, files: Mapping[str, object]) -> dict[str, object]:
    return {f"{folder}/{name}": value for name, value in files.items()}


def topology(make: Make) -> Files:
    every = cpusets.format_cpus(make.cpus)
    files = within(_CPU, {"online": every, "possible": every, "present": every, "isolated": ""})
    files |= within("devices/system/node", {"online": 0, "node0/cpulist": every})
    for chiplet in range(make.chiplets):
        cpus = [cpu for core in make.cores_of(chiplet) for cpu in make.threads_of(core)]
        for cpu in cpus:
            siblings = cpusets.format_cpus(make.threads_of(make.core_of(cpu)))
            ids = {
                "physical_package_id": 0,
                "die_id": 0,
                "core_id": make.core_of(cpu),
                "thread_siblings_list": siblings,
                "core_cpus_list": siblings,
                "package_cpus_list": every,
            }
            cache = {"level": 3, "id": chiplet, "shared_cpu_list": cpusets.format_cpus(cpus)}
            files |= within(f"{_CPU}/cpu{cpu}/topology", ids)
            files |= within(f"{_CPU}/cpu{cpu}/cache/index3", cache)
    return files


def sensors(make: Make, package: Package) -> Files:
    files = _rapl(package) if make.has_rapl else {}
    if make.thermometer:
        thermometer = {"coretemp": _coretemp, "k10temp": _k10temp, "thermal_zone": _thermal_zone}
        files |= thermometer[make.thermometer](make, package)
        files |= within("class/hwmon/hwmon0", {"name": "nct6775", "fan1_input": round(package.fan_rpm)})
    return files


def _coretemp(make: Make, package: Package) -> Files:
    readings = {"Package id 0": package.celsius}
    readings |= {f"Core {number}": core.celsius for number, core in enumerate(package.cores)}
    chip: Files = {"name": "coretemp"}
    for slot, (label, celsius) in enumerate(readings.items(), start=1):
        chip[f"temp{slot}_label"] = label
        chip[f"temp{slot}_input"] = _millidegrees(celsius, step=1000)
        chip[f"temp{slot}_crit"] = _millidegrees(make.critical_celsius)
    files = within("class/hwmon/hwmon1", chip)
    for cpu in make.cpus:
        counts = {
            "core_throttle_count": package.cores[make.core_of(cpu)].throttles,
            "package_throttle_count": max(core.throttles for core in package.cores),
        }
        files |= within(f"{_CPU}/cpu{cpu}/thermal_throttle", counts)
    return files


def _k10temp(make: Make, package: Package) -> Files:
    chip = {"name": "k10temp", "temp1_label": "Tctl", "temp1_input": _millidegrees(package.celsius, step=125)}
    for chiplet in range(make.chiplets):
        hottest = max(package.cores[core].celsius for core in make.cores_of(chiplet))
        chip[f"temp{chiplet + 3}_label"] = f"Tccd{chiplet + 1}"
        chip[f"temp{chiplet + 3}_input"] = _millidegrees(hottest, step=125)
    return within("class/hwmon/hwmon1", chip)


def _thermal_zone(make: Make, package: Package) -> Files:
    zone = {
        "type": "cpu-thermal",
        "temp": _millidegrees(package.celsius, step=100),
        "trip_point_0_type": "critical",
        "trip_point_0_temp": _millidegrees(make.critical_celsius),
    }
    return within("class/thermal/thermal_zone0", zone)


def _rapl(package: Package) -> Files:
    zones = {"0": ("package-0", package.joules), "0:0": ("core", package.core_joules)}
    files: Files = {}
    for number, (name, joules) in zones.items():
        counter = round(joules * 1e6) % RAPL_RANGE_MICROJOULES
        zone = {"name": name, "energy_uj": counter, "max_energy_range_uj": RAPL_RANGE_MICROJOULES}
        files |= within(f"class/powercap/intel-rapl:{number}", zone)
    return files


def _millidegrees(celsius: float, step: int = 1) -> int:
    return round(celsius * 1000 / step) * step


def proc(uptime: float, busy_seconds: Sequence[float]) -> Files:
    def line(name: str, busy: float, total: float) -> str:
        user, idle = (int(seconds * _TICKS_PER_SECOND) for seconds in (busy, total - busy))
        return f"{name} {user} 0 0 {idle} 0 0 0 0 0 0"

    lines = [line("cpu ", sum(busy_seconds), uptime * len(busy_seconds))]
    lines += [line(f"cpu{cpu}", busy, uptime) for cpu, busy in enumerate(busy_seconds)]
    return {"stat": "\n".join(lines)}


def write_kubepods(root: Path, every_cpu: frozenset[int]) -> None:
    group = {
        "cgroup.controllers": "cpuset cpu memory",
        "cgroup.subtree_control": "cpuset cpu memory",
        "cpuset.cpus.effective": cpusets.format_cpus(every_cpu),
    }
    tree = Tree(root)
    for folder in (".", *map(_parent, ("Guaranteed", "Burstable", "BestEffort"))):
        tree.write(within(folder, group))


def _slice(qos_class: str) -> str:
    return "kubepods" if qos_class == "Guaranteed" else f"kubepods-{qos_class.lower()}"


def _parent(qos_class: str) -> str:
    return "kubepods.slice" if qos_class == "Guaranteed" else f"kubepods.slice/{_slice(qos_class)}.slice"


class PodCgroup:
    """One pod's cgroup. The agent writes `cpuset.cpus`, and the other files respond as the kernel's would."""

    def __init__(self, root: Path, uid: str, qos_class: str, demand: float, every_cpu: frozenset[int]):
        self.folder = root / _parent(qos_class) / f"{_slice(qos_class)}-pod{uid.replace('-', '_')}.slice"
        self.demand = demand  # in CPUs
        self.allowed = every_cpu
        self.cpu_seconds = 0.0
        self._stalled_seconds = 0.0
        self._every_cpu = every_cpu
        self._tree = Tree(self.folder)
        self.publish()
        self._tree.write({"cpuset.cpus": ""})

    @property
    def pin(self) -> str:
        """What has been written to `cpuset.cpus`."""
        return (self.folder / "cpuset.cpus").read_text().strip()

    def apply_pin(self) -> None:
        # Empty means that nothing was written yet, or that the writer is between truncating and writing.
        if pin := self.pin:
            self.allowed = cpusets.parse(pin) & self._every_cpu or self._every_cpu

    def charge(self, seconds: float, granted: float) -> None:
        self.cpu_seconds += granted * seconds
        if granted < self.demand:
            self._stalled_seconds += (1 - granted / self.demand) * seconds

    def publish(self) -> None:
        used, stalled = round(self.cpu_seconds * 1e6), round(self._stalled_seconds * 1e6)
        pressure = f"avg10=0.00 avg60=0.00 avg300=0.00 total={stalled}"
        self._tree.write(
            {
                "cpuset.cpus.effective": cpusets.format_cpus(self.allowed),
                "cpu.stat": f"usage_usec {used}\nnr_periods 0\nnr_throttled 0\nthrottled_usec 0",
                "cpu.pressure": f"some {pressure}\nfull {pressure}",
            }
        )

    def remove(self) -> None:
        shutil.rmtree(self.folder)
