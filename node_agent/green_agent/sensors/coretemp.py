"""Intel's thermometers: one chip a die, with an input for the die and one for each core."""

import re
from collections.abc import Sequence
from pathlib import Path

from green_agent.sensors import hwmon
from green_agent.sensors.thermometers import Thermometer, on_chip
from green_agent.sensors.topology import Place

_CORE = re.compile(r"Core ([0-9]+)")  # the number is a core_id, never a CPU's
_DIE = re.compile(r"(?:Package|Physical) id ([0-9]+)")
_DEVICE = re.compile(r"coretemp\.([0-9]+)")


def search(folder: Path, places: Sequence[Place]) -> list[Thermometer]:
    chips = [(chip, chip.inputs("temp")) for chip in hwmon.chips(folder) if chip.name == "coretemp"]
    chips.sort(key=lambda pair: _die_number(*pair))
    dies = _dies([_die_number(*pair) for pair in chips], places)
    found = []
    for (chip, inputs), die in zip(chips, dies, strict=True):
        for label, stem in inputs.items():
            if core := _CORE.fullmatch(label):
                threads = (place for place in die if place.core == int(core[1]))
                found.append(on_chip(chip, label, stem, "core", threads))
            elif _DIE.fullmatch(label):
                found.append(on_chip(chip, label, stem, "package", die))
    return found


def _die_number(chip: hwmon.Chip, inputs: dict[str, Path]) -> int:
    matches = (_DEVICE.fullmatch(chip.device), *map(_DIE.fullmatch, inputs))
    return next((int(match[1]) for match in matches if match), chip.number)


def _dies(numbers: list[int], places: Sequence[Place]) -> list[list[Place]]:
    """The CPUs of each chip. The driver counts dies across the machine, whatever the packages' ids."""
    keys = sorted({_die(place) for place in places})
    dies = [[place for place in places if _die(place) == key] for key in keys]
    if len(dies) == len(numbers):
        return dies
    if len(dies) == len({package for package, _ in keys}):
        return [[place for place in places if place.package == number] for number in numbers]
    return [dies[number] if number < len(dies) else [] for number in numbers]


def _die(place: Place) -> tuple[int, int]:
    return place.package or 0, place.die or 0
