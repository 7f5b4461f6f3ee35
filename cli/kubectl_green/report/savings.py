"""Sums what each lever saved, and apart from that, what a trial under Observe would have saved."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from typing import Self, TypeVar

from msgspec import Struct

from green_api.money import Money
from green_api.stored import savings as stored
from green_api.stored.savings import Saving, SavingKey
from green_api.times import format_time

K = TypeVar("K")
Entry = tuple[SavingKey, Saving]

TITLES = {
    stored.CONSOLIDATE: "Switching nodes off",
    stored.DEFER: "Waiting for a cleaner hour",
    stored.PLACE: "Choosing a cleaner node",
    stored.SLEEP: "Putting workloads to sleep",
    stored.TIERS: "Scaling by tiers",
    stored.BUDGET: "Scaling within a budget",
    stored.DEADLINE: "Scaling to a deadline",
    stored.POOL: "Scaling a pool of Jobs",
    stored.POWER_LIMITS: "Limiting power",
    stored.DISPATCH: "Choosing the cluster and the hour",
}
NONE_ACTED = "No lever has recorded a saving"
# A pod that we really placed is compared with the average node, and not with another scheduler's choice.
BASELINES = stored.BASELINES | {stored.PLACE: "the same work on the average node that the pod fitted on"}


class Saved(Struct, rename="camel", kw_only=True):
    """A signed estimate. The lever and the workload are None in a sum over several."""

    lever: str | None = None
    baseline: str | None = None
    namespace: str | None = None
    workload: str | None = None
    saved_grams: float | None = None
    saved_joules: float | None = None
    saved_percent: float | None = None  # of the location-based carbon of the period, or of the trial
    saved_cost: float | None = None
    currency: str | None = None
    saved_cost_by_currency: dict[str, float] = {}
    is_partial: bool = False  # Some of the time in which the lever acted has no figure.

    @classmethod
    def of(cls, grams: float | None, joules: float | None, cost: Money, whole: float | None) -> Self:
        return cls(
            saved_grams=grams,
            saved_joules=joules,
            saved_percent=round(100 * grams / whole, 4) if whole and grams is not None else None,
            saved_cost=cost.amount,
            currency=cost.currency,
            saved_cost_by_currency=dict(cost),
        )

    @property
    def title(self) -> str:
        return TITLES.get(self.lever or "", self.lever or "All levers")

    @property
    def has_acted(self) -> bool:
        return bool(self.saved_grams or self.saved_joules or any(self.cost.values()) or self.is_partial)

    @property
    def cost(self) -> Money:
        return Money(self.saved_cost_by_currency)


class Trial(Struct, rename="camel"):
    """What Enforce would have saved where the mode was Observe. None of it was saved."""

    since: str | None
    until: str | None
    carbon_grams: float | None  # what was emitted on those days, which its percentages are of
    total: Saved
    levers: list[Saved]
    workloads: list[Saved]  # one for each lever and workload, the largest saving first
    unknown: list[str]  # why some have no figure
    is_partly_by_forecast: bool


def known_sum(figures: Iterable[float | None]) -> float | None:
    """Adds the figures that are known. With none, the sum is unknown."""
    known = [each for each in figures if each is not None]
    return sum(known) if known else None


def saved(entries: Sequence[Entry], whole: float | None = None) -> Saved:
    """What dispatch saves is emitted in other clusters, so it is no share of the carbon of this one."""
    known = [(key, saving) for key, saving in entries if not key.unknown]
    total = Saved.of(
        known_sum(saving.grams for _, saving in known if saving.has_grams),
        known_sum(saving.joules for _, saving in known),
        Money.total(Money.of(saving.cost, key.currency) for key, saving in known),
        None if any(key.lever == stored.DISPATCH for key, _ in known) else whole,
    )
    total.is_partial = any(key.unknown or saving.seconds_without_grams for key, saving in entries)
    return total


def together(levers: Sequence[Saved], whole: float | None) -> Saved:
    """Each lever has a baseline of its own, and none counts what another does, so they can be added."""
    grams, is_partial = (
        known_sum(each.saved_grams for each in levers),
        any(each.is_partial for each in levers),
    )
    total = Saved.of(
        # The zeros of idle levers are no sum if the only one that acted has no figure.
        grams or None if is_partial else grams,
        known_sum(each.saved_joules for each in levers),
        Money.total(each.cost for each in levers),
        None if any(each.lever == stored.DISPATCH for each in levers) else whole,
    )
    total.is_partial = is_partial
    return total


def by_lever(entries: Sequence[Entry], whole: float | None) -> list[Saved]:
    levers = []
    for lever, same in sorted(_grouped(entries, lambda key: key.lever).items()):
        each = saved(same, whole)
        each.lever, each.baseline = lever, stored.BASELINES.get(lever)
        levers.append(each)
    return levers


def trial_of(entries: Sequence[Entry], grams_of_days: Callable[[float, float], float]) -> Trial | None:
    observed = [entry for entry in entries if entry[0].is_observed]
    if not observed:
        return None
    first, last = min(each.first for _, each in observed), max(each.last for _, each in observed)
    whole = grams_of_days(first, last) or None
    workloads = []
    of_pods = (entry for entry in observed if entry[0].lever != stored.CONSOLIDATE)
    for names, same in sorted(
        _grouped(of_pods, lambda key: (key.lever, key.namespace, key.workload)).items()
    ):
        workloads.append(each := saved(same, whole))
        each.lever, each.namespace, each.workload = names
    return Trial(
        format_time(first) if first <= last else None,
        format_time(last) if first <= last else None,
        whole,
        saved(observed, whole),
        largest_first(by_lever(observed, whole)),
        largest_first(workloads),
        sorted({key.unknown for key, _ in observed if key.unknown}),
        sum(each.by_forecast for _, each in observed) > 0,
    )


def largest_first(savings: Iterable[Saved]) -> list[Saved]:
    return sorted(savings, key=lambda each: (each.saved_grams is None, -(each.saved_grams or 0)))


def _grouped(entries: Iterable[Entry], name_of: Callable[[SavingKey], K]) -> dict[K, list[Entry]]:
    groups = defaultdict(list)
    for entry in entries:
        groups[name_of(entry[0])].append(entry)
    return groups
