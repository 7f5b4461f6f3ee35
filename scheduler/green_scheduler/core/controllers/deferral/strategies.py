"""Plan, Drop and Threshold: each picks one of every unit's options."""

from collections.abc import Callable
from typing import NamedTuple, TypeVar

import numpy as np
from numpy.typing import NDArray

from green_api.resources.carbon_policy import Strategy
from green_scheduler.core.controllers.deferral.curve import TIE
from green_scheduler.core.controllers.deferral.options import Asks, Options
from green_scheduler.core.model.arrays import Floats, Ints, Mask
from green_scheduler.core.model.reasons import NotDeferred, Reason

S = TypeVar("S", bound=np.generic)

# A plan stands unless another is this much cheaper, or as cheap and this much sooner.
_STEADY_COST = 1.001
_STEADY_WAIT = 1.25
_DROP = 0.2


class Picks(NamedTuple):
    columns: Ints  # where each unit takes its room, also if it is released
    baselines: Floats  # the cost of releasing it now
    reasons: list[Reason | None]  # why it is to be released now; empty if it waits


class _Preference(NamedTuple):
    columns: Ints
    objections: dict[Reason, Mask]  # to waiting, of which the first that holds is given


def pick(asks: Asks, options: Options) -> Picks:
    """A pod waits for carbon, and not for room: but one that already waits is not released into a queue."""
    soonest = _least(options.starts, options.costs, options.has_room, tie=1)
    allowed = options.has_room & options.is_safe
    allowed[np.arange(len(soonest)), soonest] = True  # the margin for queueing gives way if it must
    baselines = np.maximum(_now(asks, options, options.costs), _at(options.costs, soonest))
    preferred, objections = _STRATEGIES[asks.patience.strategy](asks, options, allowed, baselines)
    objections = {NotDeferred.BOOT_TIME(): asks.is_all_boot_time, **objections}
    objections[NotDeferred.BEST_START_IS_NOW()] = _at(options.starts, preferred) <= asks.now
    if grams := asks.patience.min_saving_grams:
        saved = asks.saved_grams(_at(options.starts, preferred), _at(options.costs, preferred), baselines)
        objections[NotDeferred.FEW_GRAMS(grams)] = saved < grams
    objects = np.array(list(objections.values()))
    columns = np.where(any_objects := objects.any(axis=0), soonest, preferred)
    is_released = any_objects & (asks.is_new | (_at(options.starts, columns) <= asks.now))
    words = [*objections, None, NotDeferred.NO_ROOM()]
    positions = np.where(
        _at(options.has_room, soonest), np.where(is_released, objects.argmax(axis=0), -2), -1
    )
    return Picks(columns, baselines, [words[position] for position in positions.tolist()])


def _plan(asks: Asks, options: Options, allowed: Mask, baselines: Floats) -> _Preference:
    """The fewest grams over the whole run."""
    columns, least = _cheapest(asks, options, allowed)
    percent = asks.patience.min_saving_percent
    is_slight = asks.is_new & (least > baselines * (1 - percent / 100) * TIE)
    objections = {
        NotDeferred.NO_CLEANER_START(): least * TIE >= baselines,
        NotDeferred.FEW_PERCENT(percent): is_slight,
    }
    return _Preference(columns, objections)


def _drop(asks: Asks, options: Options, allowed: Mask, baselines: Floats) -> _Preference:
    """CASK's rule: wait for the low, if at submission it is more than 20% below the present."""
    columns, least = _cheapest(asks, options, allowed)
    bar = _now(asks, options, options.levels) * (1 - _DROP)
    is_slight = asks.is_new & (_at(options.levels, columns) * TIE >= bar)
    objections = {
        NotDeferred.NO_CLEANER_START(): least * TIE >= baselines,
        NotDeferred.SMALL_DROP(_DROP): is_slight,
    }
    return _Preference(columns, objections)


def _threshold(asks: Asks, options: Options, allowed: Mask, baselines: Floats) -> _Preference:
    """Compute Gardener's rule: wait while the intensity is above a number, for as long as is allowed."""
    level, starts = asks.patience.threshold, options.starts
    is_low = allowed & (options.levels <= level)
    first_low, last = (
        _least(starts, options.costs, is_low, tie=1),
        _least(-starts, options.costs, allowed, tie=1),
    )
    objections = {NotDeferred.BELOW_THRESHOLD(level): _now(asks, options, options.levels) <= level}
    return _Preference(np.where(is_low.any(axis=1), first_low, last), objections)


_STRATEGIES: dict[Strategy, Callable[[Asks, Options, Mask, Floats], _Preference]] = {
    "Plan": _plan,
    "Drop": _drop,
    "Threshold": _threshold,
}


def _cheapest(asks: Asks, options: Options, allowed: Mask) -> tuple[Ints, Floats]:
    """The cheapest start, or the standing plan if that is nearly as good; and the least cost."""
    waits, costs = options.starts - asks.now, options.costs
    best = _least(costs, waits, allowed)
    least = _at(costs, best)
    is_as_good = (costs <= least[:, None] * _STEADY_COST) & (
        waits <= _at(waits, best)[:, None] * _STEADY_WAIT
    )
    steady = allowed & options.is_standing & (is_as_good | asks.is_inherited[:, None])
    return np.where(steady.any(axis=1), _least(costs, waits, steady), best), least


def _least(first: Floats, then: Floats, among: Mask, tie: float = TIE) -> Ints:
    """For each row, the column with the least of the first, and among equals of the other. Else column 0."""
    first = np.where(among, first, np.inf)
    is_least = among & (first <= first.min(axis=1, keepdims=True) * tie)
    columns: Ints = np.where(is_least, then, np.inf).argmin(axis=1)
    return columns


def _at(values: NDArray[S], columns: Ints) -> NDArray[S]:
    return values[np.arange(len(columns)), columns]


def _now(asks: Asks, options: Options, values: Floats) -> Floats:
    """At the best site."""
    least: Floats = np.where(options.starts <= asks.now, values, np.inf).min(axis=1)
    return least
