"""The thermal zones that describe a processor, which on Arm boards are the only thermometers."""

import re
from collections import defaultdict
from collections.abc import Mapping, Sequence
from pathlib import Path

from green_agent import files
from green_agent.sensors.thermometers import Thermometer, critical_celsius
from green_agent.sensors.topology import Place

# Each board names its own zones, and zone 0 may as well be a battery.
_PROCESSOR = re.compile(r"cpu|soc|cluster|core|big|little|x86_pkg|bcm2\d+", re.IGNORECASE)
_ONE_CPU = re.compile(r"cpu([0-9]+)[-_]", re.IGNORECASE)


def search(folder: Path, places: Sequence[Place]) -> list[Thermometer]:
    zones = {
        zone: kind
        for zone in files.numbered(folder, "thermal_zone").values()
        if _PROCESSOR.search(kind := files.text_or_none(zone / "type") or "")
    }
    cpus = tuple(place.cpu for place in places)
    own = {zone: int(match[1]) for zone, kind in zones.items() if (match := _ONE_CPU.match(kind))}
    if not set(own.values()) >= set(cpus):
        own = {}  # With fewer zones than CPUs, the numbers count something else.
    packages = _packages(zones, places)
    return [
        Thermometer(
            name=f"{zone.name}/{kind}",
            file=files.HeldFile(zone / "temp"),
            critical=_critical(zone),
            scope="core" if zone in own else "package",
            cpus=(own[zone],) if zone in own else packages.get(zone, cpus),
        )
        for zone, kind in zones.items()
    ]


def _packages(zones: Mapping[Path, str], places: Sequence[Place]) -> dict[Path, tuple[int, ...]]:
    """Intel's driver adds a zone for each die as its first CPU comes online, and does not say which."""
    dies = defaultdict(list)
    for place in places:
        dies[place.package, place.die].append(place.cpu)
    intel = [zone for zone, kind in zones.items() if kind == "x86_pkg_temp"]
    return dict(zip(intel, map(tuple, dies.values()), strict=True)) if len(intel) == len(dies) else {}


def _critical(zone: Path) -> float | None:
    for number, path in files.numbered(zone, "trip_point_", "_type").items():
        if files.text_or_none(path) == "critical":
            return critical_celsius(zone / f"trip_point_{number}_temp")
    return None
