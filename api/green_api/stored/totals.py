"""The stored form of the cluster's energy and carbon, by day and by who used it.

Fields are stored by position. So a field may be added at the end, with a default, but not moved or removed.
"""

from collections.abc import Mapping, Sequence
from datetime import UTC, datetime
from functools import lru_cache
from typing import NamedTuple

from msgspec import Struct

DAY_SECONDS = 86_400
OTHER = "(other)"  # stands for the names that were merged to keep a day within its size
MAX_ROWS = 5000  # in one day
_MAX_SOURCES = 12


class Figures(Struct, array_like=True, frozen=True, gc=False):
    """What some work cost and saved."""

    joules: float = 0.0  # at the node, without the building's overhead
    measured_joules: float = 0.0
    unpriced_joules: float = 0.0  # No intensity at all was known for these, so they are in no grams.
    grams: float = 0.0
    market_grams: float = 0.0  # by the zone's market-based factor, or as `grams` where it states none
    embodied_grams: float = 0.0
    saved_by_time: float = 0.0
    saved_by_place: float = 0.0
    cpu_seconds: float = 0.0
    missing_seconds: float = 0.0  # of the pods' time, in which their grid had no data
    # Only the group OFF has these two. They are against the same nodes left on and idle.
    saved_by_power_off: float = 0.0
    saved_joules: float = 0.0

    def __add__(self, other: "Figures") -> "Figures":
        # This runs for each pod at each reading, and a loop over the fields would take twice as long.
        return Figures(
            self.joules + other.joules,
            self.measured_joules + other.measured_joules,
            self.unpriced_joules + other.unpriced_joules,
            self.grams + other.grams,
            self.market_grams + other.market_grams,
            self.embodied_grams + other.embodied_grams,
            self.saved_by_time + other.saved_by_time,
            self.saved_by_place + other.saved_by_place,
            self.cpu_seconds + other.cpu_seconds,
            self.missing_seconds + other.missing_seconds,
            self.saved_by_power_off + other.saved_by_power_off,
            self.saved_joules + other.saved_joules,
        )

    @property
    def measured_share(self) -> float:
        return self.measured_joules / self.joules if self.joules else 0.0

    @property
    def has_grams(self) -> bool:
        """Whether an intensity was known. A node that is off may draw nothing, and its saving then tells."""
        return self.unpriced_joules < self.joules or (self.saved_by_power_off != 0 and not self.joules)


ZERO = Figures()


class Group(NamedTuple):
    """The names under which a pod's figures are summed."""

    namespace: str
    workload: str
    team: str


# These groups hold the energy that is no pod's. No namespace can have their names.
IDLE = Group("(idle)", "(idle)", "(idle)")  # idle power that no pod's requests claim
SYSTEM = Group("(system)", "(system)", "(system)")  # CPU time outside any pod
UNMETERED = Group("(unmetered)", "(unmetered)", "(unmetered)")  # the part of a node that RAPL does not see
OFF = Group("(off)", "(off)", "(off)")  # the standby power of the nodes that we switched off
NO_PODS = (IDLE, SYSTEM, UNMETERED, OFF)
REST = Group(OTHER, OTHER, OTHER)


class Row(Struct, array_like=True, frozen=True, gc=False):
    figures: Figures = ZERO
    pods: int = 0  # how many ended
    sources: frozenset[str] = frozenset()  # where its watts and intensities came from

    def __add__(self, other: "Row") -> "Row":
        sources = self.sources
        if not (other.sources <= sources or OTHER in sources):
            sources = _union(sources, frozenset(other.sources))
        return Row(self.figures + other.figures, self.pods + other.pods, sources)


@lru_cache(maxsize=256)
def _union(sources: frozenset[str], more: frozenset[str]) -> frozenset[str]:
    """Thousands of rows have the same few sources, and the cache lets them share one set."""
    return sources | (more if len(sources | more) <= _MAX_SOURCES else {OTHER})


class Day(Struct, array_like=True, frozen=True):
    """One day in UTC. Its rows add up to all that the nodes drew in the time that is accounted for."""

    number: int  # since 1970
    rows: Mapping[Group, Row] = {}
    accounted_seconds: float = 0.0

    @property
    def date(self) -> str:
        return datetime.fromtimestamp(self.number * DAY_SECONDS, UTC).date().isoformat()

    def folded(self, most: int) -> "Day":
        """Returns the same sums in at most this many rows.

        The smallest workloads are merged within their namespace and team. If that is not enough, the smallest
        namespaces are merged too.
        """
        if len(self.rows) <= most:
            return self
        by_size = sorted(self.rows.keys() - NO_PODS, key=lambda each: (-self.rows[each].figures.joules, each))
        room = max(most - len(self.rows.keys() & NO_PODS) - 1, 0)  # One row is for the rest.
        namespaces = list(dict.fromkeys(group._replace(workload=OTHER) for group in by_size))[:room]
        kept = {*NO_PODS, *namespaces, *by_size[: room - len(namespaces)]}
        rows: dict[Group, Row] = {}
        for group, row in self.rows.items():
            name = next((each for each in (group, group._replace(workload=OTHER)) if each in kept), REST)
            rows[name] = rows.get(name, Row()) + row
        return Day(self.number, rows, self.accounted_seconds)


class Week(Struct, array_like=True, frozen=True):
    watermark: float  # The days hold all that had been accounted for by this time.
    days: Sequence[Day]


def week_of(day: int) -> int:
    """Returns the number of the Monday of that day's week."""
    return day - (day + 3) % 7
