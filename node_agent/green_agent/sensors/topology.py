"""Which CPUs are online, and where each sits in the machine."""

from collections.abc import Hashable, Mapping
from pathlib import Path

from msgspec import Struct

from green_agent import files
from green_agent.roots import Roots
from green_agent.sensors import cpu_time, hybrid
from green_agent.sensors.probe import AbsentError
from green_agent.sensors.survey import Survey
from green_api.readings import CoreKind


class Place(Struct, frozen=True):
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


class Topology:
    """The other sensors find the CPUs of the last `read` in `places`."""

    def __init__(self, roots: Roots) -> None:
        self.places: tuple[Place, ...] = ()
        self._roots = roots
        self._online = files.HeldFile(roots.cpus / "online")
        self._survey = Survey(lambda: _search(roots))

    def read(self) -> tuple[Place, ...]:
        try:
            sign: object = self._online.read()
        except FileNotFoundError:
            sign = online_cpus(self._roots)
        self.places = self._survey.current(sign)
        if not self.places:
            raise AbsentError(f"there are no CPUs in {self._roots.cpus}")
        return self.places


def online_cpus(roots: Roots) -> frozenset[int]:
    if listed := files.cpu_list(roots.cpus / "online"):
        return listed
    if folders := files.numbered(roots.cpus, "cpu"):
        return frozenset(cpu for cpu, path in folders.items() if files.number_or_none(path / "online") != 0)
    return frozenset(cpu_time.parse((files.text_or_none(roots.proc / "stat") or "").encode()))


def _search(roots: Roots) -> tuple[Place, ...]:
    online = online_cpus(roots)
    folders = {cpu: f"{roots.cpus}/cpu{cpu}" for cpu in sorted(online)}
    packages, dies, cores = (_ids(folders, name) for name in ("physical_package_id", "die_id", "core_id"))
    chiplets = _chiplets(folders, packages, dies)
    numa_nodes = _numa_nodes(roots.sys / "devices/system/node")
    kinds = hybrid.core_kinds(roots, online)
    isolated = files.cpu_list(roots.cpus / "isolated")
    return tuple(
        Place(
            cpu=cpu,
            package=packages[cpu],
            die=dies[cpu],
            core=cores[cpu],
            chiplet=chiplets.get(cpu),
            numa_node=numa_nodes.get(cpu),
            siblings=tuple(
                sorted(files.cpu_list(f"{folder}/topology/thread_siblings_list") & online | {cpu})
            ),
            kind=kinds.get(cpu),
            isolated=cpu in isolated,
        )
        for cpu, folder in folders.items()
    )


def _ids(folders: Mapping[int, str], name: str) -> dict[int, int | None]:
    """The kernel writes -1 for an id that it does not know."""
    found = {cpu: files.number_or_none(f"{folder}/topology/{name}") for cpu, folder in folders.items()}
    return {cpu: None if number is None or number < 0 else number for cpu, number in found.items()}


def _chiplets(
    folders: Mapping[int, str], packages: Mapping[int, int | None], dies: Mapping[int, int | None]
) -> dict[int, int]:
    """A chiplet is the CPUs that share a level 3 cache or, failing that, one of a package's several dies."""
    groups: dict[int, Hashable] = {
        cpu: shared
        for cpu, folder in folders.items()
        if (shared := files.text_or_none(f"{folder}/cache/index3/shared_cpu_list"))
    }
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
