"""Reads the node's power from the ACPI power meter, which the kernel shows as a hwmon chip."""

from green_agent import files
from green_agent.files import CachedSearch, Roots
from green_agent.sensors import hwmon
from green_agent.sensors.sensor import AbsentError


class Acpi:
    def __init__(self, roots: Roots) -> None:
        self._folder = roots.sys / "class/hwmon"
        self._inputs = CachedSearch(self._search)

    def watts(self) -> float:
        match self._inputs.get(files.entries(self._folder)):
            case []:
                raise AbsentError(f"there is no power_meter in {self._folder}")
            case [microwatts]:
                return microwatts.number() / 1e6
        raise AbsentError("there are several power meters, and none is known to cover the whole node")

    def _search(self) -> list[files.HeldFile]:
        meters = (chip for chip in hwmon.chips(self._folder) if chip.name == "power_meter")
        paths = (chip.folder / home / "power1_average" for chip in meters for home in (".", "device"))
        return [files.HeldFile(path) for path in paths if path.exists()]
