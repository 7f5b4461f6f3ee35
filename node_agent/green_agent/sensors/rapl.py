"""The processors' and the memory's own energy counters. Their sum is less than the power at the wall."""

import re
import time
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

from green_agent import files
from green_agent.roots import Roots
from green_agent.sensors.probe import AbsentError, PartialError
from green_agent.sensors.rapl_counter import Counter
from green_agent.sensors.survey import Survey
from green_api.readings import Power, PowerZone

_ENTRY = re.compile(r"intel-rapl(-mmio)?(:[0-9a-f]+)+")
_PACKAGE = re.compile(r"package-([0-9]{1,9})(?:-die-[0-9]+)?")


class _Zone(NamedTuple):
    folder: Path
    name: str
    package: int | None
    counted: bool


class Rapl:
    def __init__(
        self, roots: Roots, note_loss: Callable[[str], None], clock: Callable[[], float] = time.monotonic
    ) -> None:
        self._folder = roots.sys / "class/powercap"
        self._note_loss = note_loss
        self._clock = clock
        self._survey = Survey(lambda: _search(self._folder))
        self._counters: dict[_Zone, Counter] = {}

    def read(self) -> Power:
        self._follow(self._survey.current(files.entries(self._folder)))
        if not self._counters:
            raise AbsentError(f"there is no RAPL zone in {self._folder}")
        zones, parts, faults = [], [], []
        for zone, counter in self._counters.items():
            reading = PowerZone(zone.name, zone.counted, zone.package)
            try:
                if (loss := counter.advance(self._clock())) and zone.counted:
                    self._note_loss(f"the counter of {zone.folder.name} {loss}")
                if not counter.stuck:
                    reading.watts, reading.energy_joules = counter.watts, round(counter.joules, 3)
            except (OSError, ValueError) as error:
                faults.append(error)
            zones.append(reading)
            # Some boards list a DRAM zone that never counts. It must not hide the packages for ever.
            is_dead_dram = zone.name == "dram" and counter.stuck and not counter.joules
            if zone.counted and not is_dead_dram:
                parts.append(reading)
        if len(faults) == len(zones):
            raise faults[0]
        watts, joules = _total([p.watts for p in parts]), _total([p.energy_joules for p in parts])
        power = Power(watts, "rapl", joules, tuple(zones))
        if faults:
            raise PartialError(power, faults[0])
        return power

    def _follow(self, zones: list[_Zone]) -> None:
        if zones != list(self._counters):
            self._counters = {zone: Counter(zone.folder) for zone in zones}
            self._note_loss("RAPL's zones have changed")


def _total(parts: list[float | None]) -> float | None:
    """A sum with a part missing would pass for the whole."""
    return round(sum(filter(None, parts)), 3) if parts and None not in parts else None


def _search(folder: Path) -> list[_Zone]:
    entries = list(filter(_ENTRY.fullmatch, files.entries(folder)))
    if entries and not any((folder / entry).exists() for entry in entries):
        raise PermissionError(f"the zones of {folder} are hidden; mount the host's whole /sys at --sys-root")
    names = {entry: name for entry in entries if (name := files.text_or_none(folder / entry / "name"))}
    counted = _counted(folder, names)
    return [
        _Zone(folder / entry, name, _package(names.get(_top_zone(entry), "")), entry in counted)
        for entry, name in names.items()
    ]


def _top_zone(entry: str) -> str:
    """`intel-rapl:1` for `intel-rapl:1:0`, and for itself."""
    return ":".join(entry.split(":")[:2])


def _package(name: str) -> int | None:
    return int(match[1]) if (match := _PACKAGE.fullmatch(name)) else None


def _counted(folder: Path, names: dict[str, str]) -> list[str]:
    """Each joule once: core and uncore lie inside the package, MMIO repeats it, and psys overlaps all."""
    own = {entry: name for entry, name in names.items() if "mmio" not in entry} or names
    packages: list[str] = []
    for entry, name in own.items():
        if (package := _package(name)) is None:
            continue
        earlier_dies = (other for other in packages if _package(own[other]) == package)
        if not any(_same_counter(folder / die, folder / entry) for die in earlier_dies):
            packages.append(entry)
    if not packages and (platform := [entry for entry, name in own.items() if name.startswith("psys")]):
        return platform
    return packages + [entry for entry, name in own.items() if name == "dram"]


def _same_counter(first: Path, second: Path) -> bool:
    """Some AMD processors show their one counter once for each die."""
    before, between, after = (
        files.number_or_none(zone / "energy_uj") or 0 for zone in (first, second, first)
    )
    return 0 < before <= between <= after
