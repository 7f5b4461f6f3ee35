"""Plan, Drop and Threshold: each picks a start from a unit's options."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from green_api.resources.carbon_policy import Strategy
from green_scheduler.core.cluster.timeline import Timeline
from green_scheduler.core.deferral.curve import TIE
from green_scheduler.core.deferral.options import Ask, Option

# A plan stands unless another is this much better.
_STEADY = 1.001
_DROP = 0.2

NO_ROOM = "no room is expected before its latest start"
_NO_CLEANER = "no cleaner start is forecast within its window"


class Slot(NamedTuple):
    cost: float
    start: float
    option: Option


class Pick(NamedTuple):
    slot: Slot  # where it takes its room, also if it is released
    baseline: float  # the cost of releasing it now
    because: str = ""  # why it should be


def _plan(ask: Ask, options: list[Option], timeline: Timeline, first: float) -> Pick:
    """The fewest grams over the whole run, among the starts that have room."""
    now = _cheapest([Slot(each.cost_now, first, each) for each in options])
    best = _cheapest([Slot(each.best_cost, each.best, each) for each in options])
    standing = [Slot(each.standing_cost, each.standing, each) for each in options]
    standing = [slot for slot in standing if first < slot.start <= slot.option.safe]
    soonest, has_room_now = now, _fits(now, timeline)
    if not (has_room_now and _fits(best, timeline)):
        openings = [found for each in options if (found := _openings(each, timeline, first))]
        exact = [slot for slot in (best, *standing) if _fits(slot, timeline)]
        if not (openings or exact):
            return Pick(now, now.cost, NO_ROOM)
        soonest = min([each[0] for each in openings] + exact, key=lambda slot: (slot.start, slot.cost))
        best = _cheapest([each[1] for each in openings] + exact)
    baseline = max(now.cost, soonest.cost)
    if best.start <= first or best.cost * TIE >= baseline:
        return Pick(soonest, baseline, _NO_CLEANER)
    least = ask.patience.min_saving_percent
    if ask.standing is None and best.cost > baseline * (1 - least / 100) * TIE:
        return Pick(soonest, baseline, f"waiting would save less than {least:g}%")
    steady = (slot for slot in standing if slot.cost <= best.cost * _STEADY and _fits(slot, timeline))
    return Pick(next(steady, best), baseline)


def _drop(ask: Ask, options: list[Option], timeline: Timeline, first: float) -> Pick:
    """CASK's rule: wait for the low, if at submission it is more than 20% below the present."""
    now = _cheapest([Slot(each.cost_now, first, each) for each in options])
    low = _cheapest([Slot(each.best_cost, each.best, each) for each in options])
    if low.cost * TIE >= now.cost * (1 - _DROP * (ask.standing is None)):
        return _blind(now.option, first, options, first, f"the forecast falls by no more than {_DROP:.0%}")
    return _blind(low.option, low.start, options, first)


def _threshold(ask: Ask, options: list[Option], timeline: Timeline, first: float) -> Pick:
    """Compute Gardener's rule: wait while the intensity is above a number."""
    level = ask.patience.threshold
    starts = [(min(each.curve.first_below(first, level), each.safe), each) for each in options]
    start, option = min(starts, key=lambda pair: (pair[0], pair[1].cost_now))
    because = f"the intensity is at most {level:g} g/kWh" if option.safe > first else "its limit is near"
    return _blind(option, start, options, first, because if start <= first else "")


STRATEGIES: dict[Strategy, Callable[[Ask, list[Option], Timeline, float], Pick]] = {
    "Plan": _plan,
    "Drop": _drop,
    "Threshold": _threshold,
}


def soonest_room(options: list[Option], timeline: Timeline, first: float) -> Slot | None:
    openings = (found[0] for each in options if (found := _openings(each, timeline, first)))
    return min(openings, key=lambda slot: (slot.start, slot.cost), default=None)


def _blind(option: Option, start: float, options: list[Option], first: float, because: str = "") -> Pick:
    """A start that was chosen with no regard for room or for the length of the run."""
    baseline = min(float(each.cost(first)) for each in options)
    return Pick(Slot(float(option.cost(start)), start, option), baseline, because)


def _cheapest(slots: list[Slot]) -> Slot:
    best = slots[0]
    for slot in slots[1:]:
        if slot.cost * TIE < best.cost or (slot.cost <= best.cost * TIE and slot.start < best.start):
            best = slot
    return best


def _fits(slot: Slot, timeline: Timeline) -> bool:
    option = slot.option
    return option.pool is None or timeline.fits(option.pool, option.need, slot.start, option.seconds)


def _openings(option: Option, timeline: Timeline, first: float) -> tuple[Slot, Slot] | None:
    """The soonest start with room, and the cheapest. The margin for queueing gives way if it must."""
    if option.pool is None:
        return Slot(option.cost_now, first, option), Slot(option.best_cost, option.best, option)
    starts = timeline.openings(option.pool, option.need, first, option.last, option.seconds)
    if not len(starts):
        return None
    starts = starts[: max(starts.searchsorted(min(option.safe, option.curve.until), "right"), 1)]
    costs = option.cost(starts)
    best = int(np.argmax(costs <= costs.min() * TIE))
    return Slot(costs.item(0), starts.item(0), option), Slot(costs.item(best), starts.item(best), option)
