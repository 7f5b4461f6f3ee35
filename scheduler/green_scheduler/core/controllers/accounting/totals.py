"""The cluster's energy and carbon by day and by who used it. This is stored."""

from collections.abc import Iterable, Set
from datetime import UTC, datetime
from functools import lru_cache
from typing import NamedTuple

from msgspec import Struct, field

from green_scheduler.core.controllers.accounting.figures import Figures

DAY_SECONDS = 86_400
OTHER = "(other)"

# Today has at most this many rows. A day that has ended is folded to fewer.
MAX_ROWS = 5000
MAX_PAST_ROWS = 750
_MAX_FACTORS = 12
_MAX_NAMESPACES = 2000
_KEPT_UNSTORED_DAYS = 35


class Group(NamedTuple):
    namespace: str
    workload: str
    team: str


# No namespace can have these names.
IDLE = Group("(idle)", "(idle)", "(idle)")  # idle power that no pod's requests claim
SYSTEM = Group("(system)", "(system)", "(system)")  # CPU time outside any pod
UNMETERED = Group("(unmetered)", "(unmetered)", "(unmetered)")  # the part of a node that RAPL does not see
NO_PODS = (IDLE, SYSTEM, UNMETERED)
_REST = Group(OTHER, OTHER, OTHER)
_RESERVED_ROWS = len(NO_PODS) + 1


@lru_cache(maxsize=256)
def _joined(factors: frozenset[str], more: frozenset[str]) -> frozenset[str]:
    """Thousands of rows have the same few factors, and the cache lets them share one set."""
    return factors | (more if len(factors | more) <= _MAX_FACTORS else {OTHER})


class Row(Struct, array_like=True, gc=False):
    figures: Figures = field(default_factory=Figures)
    pods: int = 0  # that ended
    factors: frozenset[str] = frozenset()  # where its watts and intensities came from

    def add(self, figures: Figures, pods: int, factors: frozenset[str] | set[str]) -> None:
        self.figures.add(figures)
        self.pods += pods
        if not factors <= self.factors and OTHER not in self.factors:
            self.factors = _joined(self.factors, frozenset(factors))


class Day(Struct, array_like=True):
    """One day in UTC. Its rows add up to all that the nodes drew in the time that is accounted for."""

    number: int  # since 1970
    rows: dict[Group, Row] = {}
    accounted_seconds: float = 0.0

    @property
    def date(self) -> str:
        return datetime.fromtimestamp(self.number * DAY_SECONDS, UTC).date().isoformat()

    def row(self, group: Group) -> Row:
        """A new workload loses its name once the day is nearly full, and at last its namespace too."""
        if (row := self.rows.get(group)) is None:
            if len(self.rows) >= MAX_ROWS * 0.8 and group not in NO_PODS:
                group = Group(group.namespace, OTHER, group.team)
                if len(self.rows) >= MAX_ROWS - _RESERVED_ROWS and group not in self.rows:
                    group = _REST
            row = self.rows.get(group) or self.rows.setdefault(group, Row())
        return row

    def folded(self, most: int) -> "Day":
        """With the smallest workloads merged within their namespace and team, and if need be those too."""
        if len(self.rows) <= most:
            return self
        by_size = sorted(
            self.rows.keys() - NO_PODS, key=lambda group: (-self.rows[group].figures.joules, group)
        )
        room = max(most - len(self.rows.keys() & NO_PODS) - 1, 0)  # one row is for the rest
        homes = list(dict.fromkeys(group._replace(workload=OTHER) for group in by_size))[:room]
        kept = {*NO_PODS, *homes, *by_size[: room - len(homes)]}
        day = Day(self.number, {}, self.accounted_seconds)
        for group, row in self.rows.items():
            name = next((each for each in (group, group._replace(workload=OTHER)) if each in kept), _REST)
            day.rows.setdefault(name, Row()).add(row.figures, row.pods, row.factors)
        return day


class Week(Struct, array_like=True):
    """Absolute sums, which hold all that was accounted for by the watermark."""

    watermark: float
    days: list[Day]


def week_of(day: int) -> int:
    """The number of its Monday."""
    return day - (day + 3) % 7


class Totals:
    """The days that may still change, and the others of their weeks."""

    def __init__(self) -> None:
        self.days: dict[int, Day] = {}
        self._whole: set[int] = set()
        self.since_start: dict[str, Figures] = {}  # of this process, by namespace

    def restore(self, days: Iterable[Day], partial_weeks: Iterable[int] = ()) -> None:
        self.days = {day.number: day for day in days}
        self._whole = set(map(week_of, self.days)).difference(partial_weeks)

    def partial_weeks(self) -> set[int]:
        """Those of which more may be stored than is here. Storing one now could overwrite that."""
        return set(map(week_of, self.days)) - self._whole

    def complete(self, week: int, stored: Iterable[Day]) -> None:
        self._whole.add(week)
        for old in stored:
            day = self._day(old.number * DAY_SECONDS)
            day.accounted_seconds = min(day.accounted_seconds + old.accounted_seconds, DAY_SECONDS)
            for group, row in old.rows.items():
                day.row(group).add(row.figures, row.pods, row.factors)

    def add(
        self, moment: float, group: Group, figures: Figures, factors: frozenset[str], pods: int = 0
    ) -> None:
        self._day(moment).row(group).add(figures, pods, factors)
        if (sums := self.since_start.get(group.namespace)) is None:
            name = group.namespace if len(self.since_start) < _MAX_NAMESPACES else OTHER
            sums = self.since_start.setdefault(name, Figures())
        sums.add(figures)

    def cover(self, start: float, end: float) -> None:
        """Note that this time is accounted for."""
        while start < end:
            until = min(end, (start // DAY_SECONDS + 1) * DAY_SECONDS)
            self._day(start).accounted_seconds += until - start
            start = until

    def retire(self, now: float, unstored: Set[int] = frozenset()) -> None:
        """Call it only once the days are stored. The `unstored` weeks stay a while, for another chance."""
        yesterday = int(now // DAY_SECONDS) - 1
        kept = {week for week in unstored if week > yesterday - _KEPT_UNSTORED_DAYS}
        kept |= self.partial_weeks() - unstored
        self.days = {
            number: day if number >= yesterday else day.folded(MAX_PAST_ROWS)
            for number, day in self.days.items()
            if number >= week_of(yesterday) or week_of(number) in kept
        }
        self._whole &= set(map(week_of, self.days))

    def _day(self, moment: float) -> Day:
        number = int(moment // DAY_SECONDS)
        if (day := self.days.get(number)) is None:
            day = self.days[number] = Day(number)
        return day
