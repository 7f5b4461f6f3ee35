"""What all sources of temperature share: each finds thermometers, and says which CPUs each one speaks for."""

import time
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import NamedTuple

from msgspec import Struct

from green_agent import files
from green_agent.sensors.hwmon import Chip
from green_agent.sensors.probe import AbsentError
from green_agent.sensors.smoothing import Smoother
from green_agent.sensors.survey import Survey
from green_agent.sensors.topology import Place, Topology
from green_api.readings import Temperature, TemperatureScope

# Anything else is a broken sensor.
_COLDEST, _HOTTEST = -40.0, 150.0
_FINENESS = {"package": 0, "chiplet": 1, "core": 2}


class Thermometer(NamedTuple):
    name: str
    file: files.HeldFile
    critical: float | None
    scope: TemperatureScope
    cpus: tuple[int, ...]


class Heat(Struct, frozen=True, gc=False):
    celsius: float
    critical: float | None
    scope: TemperatureScope


class Heats(NamedTuple):
    by_cpu: dict[int, Heat]
    others: tuple[Temperature, ...]


Search = Callable[[Path, Sequence[Place]], list[Thermometer]]


def on_chip(
    chip: Chip, label: str, stem: Path, scope: TemperatureScope, places: Iterable[Place]
) -> Thermometer:
    return Thermometer(
        name=f"{chip.name}/hwmon{chip.number}/{label}",
        file=files.HeldFile(f"{stem}_input"),
        critical=critical_celsius(f"{stem}_crit"),
        scope=scope,
        cpus=tuple(place.cpu for place in places),
    )


def critical_celsius(path: Path | str) -> float | None:
    celsius = (files.number_or_none(path) or 0) / 1000
    return celsius if 0 < celsius <= _HOTTEST else None


class Thermometers:
    """Gives each CPU the finest thermometer that works; of equally fine ones, the hottest."""

    def __init__(self, folder: Path, topology: Topology, *searches: Search) -> None:
        self._folder = folder
        self._topology = topology
        self._survey = Survey(lambda: [one for search in searches for one in search(folder, topology.places)])
        self._smoother = Smoother[str]()

    def read(self) -> Heats:
        found = self._survey.current((files.entries(self._folder), self._topology.places))
        if not found:
            raise AbsentError(f"there is no CPU temperature in {self._folder}")
        celsius = self._smoother.add(_measure(found), time.monotonic())
        working = [one for one in found if one.name in celsius]
        working.sort(key=lambda one: (_FINENESS[one.scope], celsius[one.name]), reverse=True)
        by_cpu: dict[int, Heat] = {}
        others = []
        for one in working:
            heat = Heat(round(celsius[one.name] * 10) / 10, one.critical, one.scope)
            known = len(by_cpu)
            for cpu in one.cpus:
                by_cpu.setdefault(cpu, heat)
            if len(by_cpu) == known:  # no CPU shows this one
                others.append(Temperature(one.name, heat.celsius))
        return Heats(by_cpu, tuple(others))


def _measure(thermometers: list[Thermometer]) -> dict[str, float]:
    """Raises only if none works."""
    samples = {}
    for one in thermometers:
        try:
            celsius = one.file.number() / 1000
            if not _COLDEST <= celsius <= _HOTTEST:
                raise ValueError(f"{one.file.path} holds an impossible temperature")
            samples[one.name] = celsius
        except (OSError, ValueError):
            if not samples and one is thermometers[-1]:
                raise
    return samples
