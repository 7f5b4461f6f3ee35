"""The processors' and the memory's own energy counters. Their sum is less than the power at the wall."""

import re
import time
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

from green_agent import files
from green_agent.roots import Roots
from green_agent.sensors.probe import AbsentError, PartialError
from green_agent.sensors.survey import Survey
from green_api.readings import Power, PowerZone

_ENTRY = re.compile(r"intel-rapl(-mmio)?(:[0-9a-f]+)+")
_PACKAGE = re.compile(r"package-([0-9]{1,9})(?:-die-[0-9]+)?")

# A fall that would mean more power than this was a reset, not a wrap.
_MOST_WATTS = 5000.0
# A counter that stands still for longer is stuck: no processor draws nothing.
_STUCK_SECONDS = 3.0


class _Zone(NamedTuple):
    folder: Path
    name: str
    package: int | None
    counted: bool


class _Counter:
    """Turns a counter that wraps into joules since we first read it."""

    def __init__(self, folder: Path) -> None:
        self.joules = 0.0
        self.watts: float | None = None
        self.stuck = False
        self._file = files.HeldFile(folder / "energy_uj")
        self._range_path = folder / "max_energy_range_uj"
        self._last: tuple[int, float] | None = None

    def advance(self, now: float) -> float:
        """The joules since the last call."""
        count = self._file.number()
        before, then = self._last or (count, now)
        self.stuck = count == before and now - then >= _STUCK_SECONDS
        if self._last and count == before:
            self.watts = None if self.stuck else self.watts
            return 0.0
        self._last, self.watts = (count, now), None
        joules = (count - before) / 1e6
        if joules < 0:
            joules += (files.number_or_none(self._range_path) or 0) / 1e6
            if not 0 < joules < _MOST_WATTS * max(now - then, 1):
                return 0.0
        if now > then:
            self.watts = round(joules / (now - then), 3)
        self.joules += joules
        return joules


class Rapl:
    def __init__(self, roots: Roots, clock: Callable[[], float] = time.monotonic) -> None:
        self._folder = roots.sys / "class/powercap"
        self._clock = clock
        self._survey = Survey(lambda: _search(self._folder))
        self._counters: dict[Path, _Counter] = {}
        self._joules = 0.0

    def read(self) -> Power:
        zones, fault = [], None
        parts: list[float | None] = []
        for folder, name, package, counted in self._survey.current(files.entries(self._folder)):
            counter = self._counters.get(folder) or self._counters.setdefault(folder, _Counter(folder))
            try:
                joules = counter.advance(self._clock())
            except (OSError, ValueError) as error:
                zones.append(PowerZone(name, counted, package))
                parts += [None] if counted else []
                fault = error
                continue
            # Some boards list a DRAM zone that never counts. It must not hide the packages for ever.
            if counted and not (name == "dram" and counter.stuck and not counter.joules):
                self._joules += joules
                parts.append(counter.watts)
            zones.append(PowerZone(name, counted, package, counter.watts, round(counter.joules, 3)))
        if not zones:
            raise AbsentError(f"there is no RAPL zone in {self._folder}")
        if fault and all(zone.energy_joules is None for zone in zones):
            raise fault
        power = Power(_total_watts(parts), "rapl", round(self._joules, 3), tuple(zones))
        if fault:
            raise PartialError(power, fault)
        return power


def _total_watts(parts: list[float | None]) -> float | None:
    """A sum with a part missing would pass for the whole."""
    return round(sum(filter(None, parts)), 3) if parts and None not in parts else None


def _search(folder: Path) -> list[_Zone]:
    entries = list(filter(_ENTRY.fullmatch, files.entries(folder)))
    if entries and not any((folder / entry).exists() for entry in entries):
        raise PermissionError(f"the zones of {folder} are hidden; mount the host's whole /sys at --sys-root")
    names = {entry: name for entry in entries if (name := files.text_or_none(folder / entry / "name"))}
    counted = _counted(folder, names)
    return [
        _Zone(folder / entry, name, _package(names.get(":".join(entry.split(":")[:2]), "")), entry in counted)
        for entry, name in names.items()
    ]


def _package(name: str) -> int | None:
    return int(match[1]) if (match := _PACKAGE.fullmatch(name)) else None


def _counted(folder: Path, names: dict[str, str]) -> list[str]:
    """Each joule once: core and uncore lie inside the package, MMIO repeats it, and psys overlaps all."""
    own = {entry: name for entry, name in names.items() if "mmio" not in entry} or names
    packages: list[str] = []
    for entry, name in own.items():
        dies = (other for other in packages if _package(own[other]) == _package(name))
        if _package(name) is not None and not any(
            _same_counter(folder / die, folder / entry) for die in dies
        ):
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
