"""Reads RAPL, the energy counters of the processors and memory.

The kernel shows each counter as a zone in /sys/class/powercap. Zones overlap, so only some are added up.
Their sum is less than the power at the wall, which also feeds disks, fans and the supply's losses.
"""

import re
from pathlib import Path
from typing import NamedTuple

from green_agent import files
from green_agent.files import CachedSearch
from green_agent.sensors.sensor import AbsentError, Host, PartialError, Sensor
from green_api.readings import Power, PowerZone, complete_sum

_ENTRY = re.compile(r"intel-rapl(-mmio)?(:[0-9a-f]+)+")
_PACKAGE = re.compile(r"package-([0-9]{1,9})(?:-die-[0-9]+)?")

# No zone draws this much. If a counter falls, and a wrap would imply more power than this, it was reset.
_IMPOSSIBLE_WATTS = 5000.0
# If a processor at this power could have wrapped the counter between two reads, the energy is unknown.
_MAX_PACKAGE_WATTS = 1000.0
# A processor always draws some power, so a counter that stands still for this long is stuck.
_STUCK_SECONDS = 3.0


class _Zone(NamedTuple):
    folder: Path
    name: str
    package: int | None
    counted: bool


class _Counter:
    """Turns one zone's wrapping count of microjoules into watts, and joules since the first read."""

    def __init__(self, folder: Path) -> None:
        self.joules = 0.0
        self.watts: float | None = None
        self.stuck = False
        self._file = files.HeldFile(folder / "energy_uj")
        self._range_path = folder / "max_energy_range_uj"
        self._last: tuple[int, float] | None = None
        self._last_watts = 0.0

    def advance(self, now: float) -> str | None:
        """Reads the counter. If the energy since the last call cannot be known, returns the reason."""
        count = self._file.number()
        if self._last is None:
            self._last = count, now
            return None
        before, then = self._last
        seconds = now - then
        if count == before:
            self.stuck = seconds >= _STUCK_SECONDS
            self.watts = None if self.stuck else self.watts
            return None
        joules = (count - before) / 1e6 + (self._range() if count < before else 0)
        loss = self._loss(joules, seconds)
        self._last, self.watts, self.stuck = (count, now), None, False
        if not loss:
            self.joules += joules
            self.watts = self._last_watts = round(joules / seconds, 3)
        return loss

    def _loss(self, joules: float, seconds: float) -> str | None:
        if not 0 < joules < _IMPOSSIBLE_WATTS * max(seconds, 1):
            return "was reset, or jumped"
        if seconds > _STUCK_SECONDS and 0 < self._range() < _MAX_PACKAGE_WATTS * seconds - joules:
            return "may have wrapped unseen"
        if self.stuck and joules < self._last_watts * seconds / 2:
            return "stood still, and did not catch up"
        return None

    def _range(self) -> float:
        return (files.number_or_none(self._range_path) or 0) / 1e6


class Rapl(Sensor[Power]):
    name = "rapl"

    def __init__(self, host: Host) -> None:
        super().__init__(host)
        self._folder = host.roots.sys / "class/powercap"
        self._zones = CachedSearch(lambda: _search(self._folder))
        self._counters: dict[_Zone, _Counter] = {}

    def read(self) -> Power:
        if (found := self._zones.get(files.entries(self._folder))) != list(self._counters):
            self._counters = {zone: _Counter(zone.folder) for zone in found}
            self.host.epochs.note_loss("RAPL's zones have changed")
        if not self._counters:
            raise AbsentError(f"there is no RAPL zone in {self._folder}")
        zones, parts, faults = [], [], []
        for zone, counter in self._counters.items():
            reading = PowerZone(zone.name, zone.counted, zone.package)
            try:
                if (loss := counter.advance(self.host.clock())) and zone.counted:
                    self.host.epochs.note_loss(f"the counter of {zone.folder.name} {loss}")
                if not counter.stuck:
                    reading.watts, reading.energy_joules = counter.watts, round(counter.joules, 3)
            except (OSError, ValueError) as error:
                faults.append(error)
            zones.append(reading)
            # Some boards list a DRAM zone that never counts. It must not leave the total unknown.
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


def _total(parts: list[float | None]) -> float | None:
    return None if (total := complete_sum(parts)) is None else round(total, 3)


def _search(folder: Path) -> list[_Zone]:
    entries = list(filter(_ENTRY.fullmatch, files.entries(folder)))
    if entries and not any((folder / entry).exists() for entry in entries):
        raise PermissionError(f"the zones of {folder} are hidden; mount the host's whole /sys at --sys-root")
    names = {entry: name for entry in entries if (name := files.text_or_none(folder / entry / "name"))}
    counted = _zones_to_count(folder, names)
    # A subzone such as `intel-rapl:1:0` belongs to the package of its parent, `intel-rapl:1`.
    packages = {entry: _package(names.get(":".join(entry.split(":")[:2]), "")) for entry in names}
    return [_Zone(folder / entry, name, packages[entry], entry in counted) for entry, name in names.items()]


def _package(name: str) -> int | None:
    return int(match[1]) if (match := _PACKAGE.fullmatch(name)) else None


def _zones_to_count(folder: Path, names: dict[str, str]) -> list[str]:
    """Picks the zones that count each joule once, which are normally the packages and DRAM.

    The core and uncore zones lie inside a package, and an MMIO zone repeats one. The platform zone, psys,
    overlaps all the others, so it is used only if no package has a zone.
    """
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
    """Returns whether two zones show one counter, as some AMD processors do for each of their dies."""
    before, between, after = (files.number_or_none(at / "energy_uj") or 0 for at in (first, second, first))
    return 0 < before <= between <= after
