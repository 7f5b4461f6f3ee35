"""A machine as Linux shows it in /sys and /proc. Each function gives file names and their contents."""

from collections.abc import Sequence

from green_api import cpusets
from green_sim.hardware.files import within
from green_sim.hardware.makes import Make
from green_sim.hardware.physics import Package

Files = dict[str, object]

RAPL_RANGE_MICROJOULES = 65_712_999_613
_TICKS_PER_SECOND = 100
_CPU = "devices/system/cpu"


def topology(make: Make) -> Files:
    every = cpusets.format_cpus(make.cpus)
    files = within(_CPU, {"online": every, "possible": every, "present": every, "isolated": ""})
    files |= within("devices/system/node", {"online": 0, "node0/cpulist": every})
    for chiplet in range(make.chiplets):
        cpus = [cpu for core in make.cores_of(chiplet) for cpu in make.threads_of(core)]
        for cpu in cpus:
            siblings = cpusets.format_cpus(make.threads_of(make.core_of(cpu)))
            place = {
                "physical_package_id": 0,
                "die_id": 0,
                "core_id": make.core_of(cpu),
                "thread_siblings_list": siblings,
                "core_cpus_list": siblings,
                "package_cpus_list": every,
            }
            cache = {"level": 3, "id": chiplet, "shared_cpu_list": cpusets.format_cpus(cpus)}
            files |= within(f"{_CPU}/cpu{cpu}/topology", place)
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
