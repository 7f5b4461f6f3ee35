"""How often each core and package has been slowed for heat. Only Intel counts this."""

import os
from collections import defaultdict
from collections.abc import Callable, Hashable
from typing import NamedTuple

from green_agent.files import HeldFile
from green_agent.roots import Roots
from green_agent.sensors.probe import AbsentError
from green_agent.sensors.survey import Survey
from green_agent.sensors.topology import Place, Topology

_Counters = list[tuple[HeldFile, list[int]]]


class Throttles(NamedTuple):
    """Both by CPU."""

    core: dict[int, int]
    package: dict[int, int]


class Throttling:
    def __init__(self, roots: Roots, topology: Topology) -> None:
        self._folder = roots.cpus
        self._topology = topology
        self._survey = Survey(
            lambda: (
                self._search("core", lambda place: place.siblings),
                self._search("package", lambda place: (place.package, place.die)),
            )
        )

    def read(self) -> Throttles:
        cores, packages = self._survey.current(self._topology.places)
        if not cores and not packages:
            raise AbsentError(f"there are no throttle counters in {self._folder}")
        return Throttles(_counts(cores), _counts(packages))

    def _search(self, level: str, key: Callable[[Place], Hashable]) -> _Counters:
        """Every CPU of a core or package repeats its count, so the first speaks for all."""
        groups = defaultdict(list)
        for place in self._topology.places:
            groups[key(place)].append(place.cpu)
        return [
            (HeldFile(path), cpus)
            for cpus in groups.values()
            if os.path.exists(path := f"{self._folder}/cpu{cpus[0]}/thermal_throttle/{level}_throttle_count")
        ]


def _counts(counters: _Counters) -> dict[int, int]:
    counts: dict[int, int] = {}
    for file, cpus in counters:
        counts |= dict.fromkeys(cpus, file.number())
    return counts
