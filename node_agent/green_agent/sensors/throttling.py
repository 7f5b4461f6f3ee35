"""Counts how often each core and package has been slowed for heat. Only Intel processors report this."""

import os
from collections import defaultdict
from collections.abc import Hashable

from green_agent.files import CachedSearch, HeldFile
from green_agent.sensors.cpus import Topology
from green_agent.sensors.sensor import AbsentError, Host, Sensor
from green_api.readings import Reading

_Counts = dict[tuple[str, int], int]  # by level, which is "core" or "package", and by CPU


class Throttling(Sensor[_Counts]):
    name = "throttling"
    changes_rarely = True

    def __init__(self, host: Host) -> None:
        super().__init__(host)
        self._counters = CachedSearch(self._search)

    def read(self) -> _Counts:
        if not (counters := self._counters.get(self.host[Topology].value)):
            raise AbsentError(f"there are no throttle counters in {self.host.roots.cpus}")
        counts: _Counts = {}
        for file, keys in counters:
            counts |= dict.fromkeys(keys, file.number())
        return counts

    def report(self, value: _Counts, reading: Reading) -> None:
        for cpu in reading.cpus:
            cpu.core_throttles = value.get(("core", cpu.id))
            cpu.package_throttles = value.get(("package", cpu.id))

    def _search(self) -> list[tuple[HeldFile, list[tuple[str, int]]]]:
        """Finds one file for each core and package, since all of its CPUs repeat the same count."""
        groups = defaultdict[Hashable, list[tuple[str, int]]](list)
        for location in self.host[Topology].value or ():
            groups["core", location.siblings].append(("core", location.cpu))
            groups["package", location.package, location.die].append(("package", location.cpu))
        found = []
        for keys in groups.values():
            level, cpu = keys[0]
            path = f"{self.host.roots.cpus}/cpu{cpu}/thermal_throttle/{level}_throttle_count"
            if os.path.exists(path):
                found.append((HeldFile(path), keys))
        return found
