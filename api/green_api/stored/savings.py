"""The stored form of what scalers and power limits saved, and of what Observe says each lever would have.

Each day of the totals has a table of these beside its rows, so no saving is ever taken off a footprint. What
waiting, placement and switching nodes off really saved is in the rows' own figures.

Fields are stored by position. So a field may be added at the end, with a default, but not moved or removed.
"""

import math
from collections.abc import Mapping
from typing import NamedTuple

from msgspec import Struct

MAX_SAVINGS = 1000  # in one day
_OTHER = "(other)"

DEFER, PLACE, CONSOLIDATE = "defer", "place", "consolidate"
TIERS, BUDGET, DEADLINE, POOL, SLEEP = "tiers", "budget", "deadline", "pool", "sleep"
POWER_LIMITS, DISPATCH = "power-limits", "dispatch"
_OWNERS_SIZE = "the workload left at its owner's size"
_AT_ONCE = "the same work, run at once at its owner's size"
# What each lever's saving is compared with.
BASELINES = {
    DEFER: "the same energy, used from the moment of submission",
    PLACE: "the same work on the node where it really ran",
    CONSOLIDATE: "the same nodes left on and idle",
    TIERS: _OWNERS_SIZE,
    BUDGET: _OWNERS_SIZE,
    DEADLINE: _AT_ONCE,
    POOL: _AT_ONCE,
    SLEEP: "the workloads left running, on nodes that stay on",
    POWER_LIMITS: "the same work with no power limit",
    DISPATCH: "the same run, not held back, in the mean of the worker clusters that could take it",
}


class SavingKey(NamedTuple):
    lever: str  # one of BASELINES
    is_observed: bool  # Nothing was saved: this is what Enforce would have saved.
    namespace: str
    workload: str
    team: str = ""
    zone: str = ""  # the GridZone, if there is one
    currency: str = ""  # of `cost`; empty if no price was known
    unknown: str = ""  # Why there is no figure for this row's seconds. Empty if there is one.


class Saving(Struct, array_like=True, frozen=True, gc=False):
    """A signed estimate."""

    grams: float = 0.0
    joules: float = 0.0  # at the node; work that only moves to another hour saves none
    cost: float = 0.0
    baseline_grams: float = 0.0  # what the same work or nodes emit without the lever
    seconds: float = 0.0  # for how long the lever acted, summed over workloads, pods or nodes
    seconds_without_grams: float = 0.0  # the part of those for which `grams` has no figure
    first: float = math.inf  # These two bound the time that it covers.
    last: float = -math.inf
    by_forecast: int = 0  # how many observed pods still count by the forecast, and not by what the grid did

    def __add__(self, other: "Saving") -> "Saving":
        return Saving(
            self.grams + other.grams,
            self.joules + other.joules,
            self.cost + other.cost,
            self.baseline_grams + other.baseline_grams,
            self.seconds + other.seconds,
            self.seconds_without_grams + other.seconds_without_grams,
            min(self.first, other.first),
            max(self.last, other.last),
            self.by_forecast + other.by_forecast,
        )

    @property
    def has_grams(self) -> bool:
        return self.seconds_without_grams < self.seconds or self.grams != 0


def add_saving(table: dict[SavingKey, Saving], key: SavingKey, saving: Saving) -> None:
    """Once a day's table is nearly full, a new workload loses its name. Once it is full, so does the rest."""
    if key not in table and len(table) >= MAX_SAVINGS * 0.8:
        key = key._replace(workload=_OTHER)
        if key not in table and len(table) >= MAX_SAVINGS:
            key = _nameless(key)
    table[key] = table[key] + saving if key in table else saving


def fold_savings(table: Mapping[SavingKey, Saving], most: int) -> Mapping[SavingKey, Saving]:
    """Returns the same sums by lever in about this many rows. The smallest lose their names, as in a day."""
    if len(table) <= most:
        return table
    by_size = sorted(table, key=lambda key: (-abs(table[key].grams), -abs(table[key].joules), key))
    namespaces = list(dict.fromkeys(key._replace(workload=_OTHER) for key in by_size))[: most // 2]
    kept = {*namespaces, *by_size[: most - len(namespaces)]}
    folded: dict[SavingKey, Saving] = {}
    for key, saving in table.items():
        name = next((each for each in (key, key._replace(workload=_OTHER)) if each in kept), _nameless(key))
        folded[name] = folded.get(name, Saving()) + saving
    return folded


def _nameless(key: SavingKey) -> SavingKey:
    return key._replace(namespace=_OTHER, workload=_OTHER, team=_OTHER, zone="")
