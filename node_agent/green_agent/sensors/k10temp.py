"""AMD's thermometers: one for the socket and one for each chiplet, but none for a core.

The driver does not say which CPUs an input belongs to. We pair them in order, where the counts agree.
"""

from collections.abc import Callable, Sequence
from pathlib import Path

from green_agent.sensors import hwmon
from green_agent.sensors.thermometers import Thermometer, on_chip
from green_agent.sensors.topology import Place
from green_api.readings import TemperatureScope

# Tctl steers the fans, and reads up to 27 degrees high on the models that also have Tdie.
_WHOLE_CHIP = ("Tdie", "Tctl", "temp1")


def search(folder: Path, places: Sequence[Place]) -> list[Thermometer]:
    chips = [chip for chip in hwmon.chips(folder) if chip.name == "k10temp"]
    chips.sort(key=lambda chip: chip.device)
    scope, shares = _share_out(len(chips), places)
    found = []
    for chip, share in zip(chips, shares, strict=True):
        inputs = chip.inputs("temp")
        if whole := next((label for label in _WHOLE_CHIP if label in inputs), None):
            found.append(on_chip(chip, whole, inputs[whole], scope, share))
        labels = [label for label in inputs if label.startswith("Tccd")]
        for label, chiplet in zip(labels, _chiplets(len(labels), share), strict=True):
            found.append(on_chip(chip, label, inputs[label], "chiplet", chiplet))
    return found


def _share_out(chips: int, places: Sequence[Place]) -> tuple[TemperatureScope, list[list[Place]]]:
    """The CPUs of each chip. The first Zen has a chip for each die, and each die is a NUMA node."""
    packages = _groups(places, lambda place: place.package)
    numa_nodes = _groups(places, lambda place: place.numa_node)
    if chips == len(numa_nodes) > len(packages):
        return "chiplet", numa_nodes
    if packages and chips % len(packages) == 0:
        return "package", [package for package in packages for _ in range(chips // len(packages))]
    return "package", [[]] * chips


def _chiplets(inputs: int, places: Sequence[Place]) -> list[list[Place]]:
    caches = _groups(places, lambda place: place.chiplet)
    if len(caches) == inputs:
        return caches
    if len(caches) == 2 * inputs:  # Zen 2 and Zen 4c have two caches on a chiplet
        return [first + second for first, second in zip(caches[::2], caches[1::2], strict=True)]
    return [[]] * inputs


def _groups(places: Sequence[Place], key: Callable[[Place], int | None]) -> list[list[Place]]:
    numbers = sorted({number for number in map(key, places) if number is not None})
    return [[place for place in places if key(place) == number] for number in numbers]
