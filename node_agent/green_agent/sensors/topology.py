"""Finds the online CPUs, and each one's package, core, chiplet, NUMA node and kind of core."""

from collections.abc import Hashable, Mapping
from pathlib import Path

from msgspec import Struct

from green_agent import files
from green_agent.files import CachedSearch, HeldFile, Roots
from green_agent.sensors.sensor import AbsentError, Host, Sensor
from green_agent.sensors.utilization import parse_stat
from green_api.readings import CoreKind, Cpu, Reading

# Files that give a CPU's speed, the most reliable first. Older kernels on Intel have only the last two.
_CAPACITY_FILES = ("cpu_capacity", "acpi_cppc/nominal_perf", "cpufreq/base_frequency")
# A processor is hybrid if its slowest core has less than this share of its fastest core's speed. Cores of one
# kind also differ by a few percent, because the maker clocks the best of them higher.
_EFFICIENCY_RATIO = 0.85


class CpuLocation(Struct, frozen=True):
    """Where one logical CPU sits."""

    cpu: int
    package: int | None
    die: int | None
    core: int | None
    chiplet: int | None
    numa_node: int | None
    siblings: tuple[int, ...]
    kind: CoreKind | None
    isolated: bool


class Topology(Sensor[list[CpuLocation]]):
    """Creates the reading's list of CPUs, which the sensors after it fill in."""

    name = "topology"

    def __init__(self, host: Host) -> None:
        super().__init__(host)
        self._online = HeldFile(host.roots.cpus / "online")
        self._locations = CachedSearch(lambda: _search(host.roots))

    def read(self) -> list[CpuLocation]:
        try:
            online: object = self._online.read()
        except FileNotFoundError:
            online = online_cpus(self.host.roots)
        if not (locations := self._locations.get(online)):
            raise AbsentError(f"there are no CPUs in {self.host.roots.cpus}")
        return locations

    def report(self, value: list[CpuLocation], reading: Reading) -> None:
        reading.cpus = tuple(
            Cpu(at.cpu, at.package, at.core, at.chiplet, at.numa_node, at.siblings, at.kind, not at.isolated)
            for at in value
        )


def online_cpus(roots: Roots) -> frozenset[int]:
    """Returns the online CPUs from sysfs's list, else from its folders, else from /proc/stat."""
    if listed := files.cpu_list(roots.cpus / "online"):
        return listed
    if folders := files.numbered(roots.cpus, "cpu"):
        return frozenset(cpu for cpu, path in folders.items() if files.number_or_none(path / "online") != 0)
    return frozenset(parse_stat((files.text_or_none(roots.proc / "stat") or "").encode()))


def _search(roots: Roots) -> list[CpuLocation]:
    online = online_cpus(roots)
    folders = {cpu: f"{roots.cpus}/cpu{cpu}" for cpu in sorted(online)}
    packages, dies, cores = (_ids(folders, name) for name in ("physical_package_id", "die_id", "core_id"))
    chiplets = _chiplets(folders, packages, dies)
    numa_nodes = _numa_nodes(roots.sys / "devices/system/node")
    kinds = _core_kinds(roots, online)
    isolated = files.cpu_list(roots.cpus / "isolated")
    locations = []
    for cpu, folder in folders.items():
        siblings = tuple(sorted(files.cpu_list(f"{folder}/topology/thread_siblings_list") & online | {cpu}))
        ids = packages[cpu], dies[cpu], cores[cpu], chiplets.get(cpu), numa_nodes.get(cpu)
        locations.append(CpuLocation(cpu, *ids, siblings, kinds.get(cpu), isolated=cpu in isolated))
    return locations


def _ids(folders: Mapping[int, str], name: str) -> dict[int, int | None]:
    """Reads one topology ID of each CPU. The kernel writes -1 for an ID that it does not know."""
    found = {cpu: files.number_or_none(f"{folder}/topology/{name}") for cpu, folder in folders.items()}
    return {cpu: None if number is None or number < 0 else number for cpu, number in found.items()}


def _chiplets(
    folders: Mapping[int, str], packages: Mapping[int, int | None], dies: Mapping[int, int | None]
) -> dict[int, int]:
    """Numbers the chiplets: the CPUs that share a level 3 cache or, failing that, one of several dies."""
    caches = {cpu: files.text_or_none(f"{at}/cache/index3/shared_cpu_list") for cpu, at in folders.items()}
    groups: dict[int, Hashable] = {cpu: shared for cpu, shared in caches.items() if shared}
    if not groups:
        groups = {cpu: (packages[cpu], dies[cpu]) for cpu in folders}
        if len(set(groups.values())) == len(set(packages.values())):
            return {}
    numbers = {group: number for number, group in enumerate(dict.fromkeys(groups.values()))}
    return {cpu: numbers[group] for cpu, group in groups.items()}


def _numa_nodes(folder: Path) -> dict[int, int]:
    return {
        cpu: number
        for number, node in files.numbered(folder, "node").items()
        for cpu in files.cpu_list(node / "cpulist") or _cpu_mask(node / "cpumap")
    }


def _cpu_mask(path: Path) -> frozenset[int]:
    try:
        mask = int(files.read_text(path).replace(",", ""), 16)
    except (OSError, ValueError):
        return frozenset()
    return frozenset(cpu for cpu in range(mask.bit_length()) if mask >> cpu & 1)


def _core_kinds(roots: Roots, cpus: frozenset[int]) -> dict[int, CoreKind]:
    """Tells performance cores from efficiency cores. The result is empty unless the processor is hybrid."""
    efficient = files.cpu_list(roots.sys / "devices/cpu_atom/cpus") or _slowest_cpus(roots, cpus)
    return {cpu: "efficiency" if cpu in efficient else "performance" for cpu in cpus} if efficient else {}


def _slowest_cpus(roots: Roots, cpus: frozenset[int]) -> frozenset[int]:
    for name in _CAPACITY_FILES:
        if not files.number_or_none(f"{roots.cpus}/cpu{min(cpus, default=0)}/{name}"):
            continue
        found = {cpu: files.number_or_none(f"{roots.cpus}/cpu{cpu}/{name}") for cpu in cpus}
        capacities = {cpu: capacity for cpu, capacity in found.items() if capacity}
        least, most = min(capacities.values(), default=0), max(capacities.values(), default=0)
        if least < most * _EFFICIENCY_RATIO:
            # Of three tiers, the middle one goes with the nearer end.
            return frozenset(cpu for cpu, capacity in capacities.items() if capacity < (least + most) / 2)
    return frozenset()
