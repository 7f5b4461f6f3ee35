"""Plan, Drop and Threshold: each picks one of every unit's options."""

from collections.abc import Callable
from typing import NamedTuple, TypeVar

import numpy as np
from numpy.typing import NDArray

from green_api.resources.carbon_policy import Strategy
from green_scheduler.core.cluster.columns import Floats, Ints, Mask
from green_scheduler.core.deferral.curve import TIE
from green_scheduler.core.deferral.options import Asks, Options

S = TypeVar("S", bound=np.generic)

# A plan stands unless another is this much better.
_STEADY = 1.001
_DROP = 0.2

NO_ROOM = "no room is expected before its latest start"


class Picks(NamedTuple):
    columns: Ints  # where each unit takes its room, also if it is released
    baselines: Floats  # the cost of releasing it now
    releases: dict[str, Mask]  # by the reason, of which the first that holds is given


def _plan(asks: Asks, options: Options) -> Picks:
    """The fewest grams over the whole run, among the starts that have room."""
    starts, costs, has_room = options.starts, options.costs, options.has_room
    soonest = _least(starts, costs, has_room, tie=1)
    allowed = has_room & options.is_safe
    allowed[np.arange(len(soonest)), soonest] = True  # the margin for queueing gives way if it must
    best = _least(costs, starts, allowed)
    least, baselines = _at(costs, best), np.maximum(_cost_now(asks, options, costs), _at(costs, soonest))
    percent = asks.patience.min_saving_percent
    releases = {
        NO_ROOM: ~_at(has_room, soonest),
        "no cleaner start is forecast within its window": least * TIE >= baselines,
        "its cleanest start is now": _at(starts, best) <= asks.now,
        f"waiting would save less than {percent:g}%": asks.is_new
        & (least > baselines * (1 - percent / 100) * TIE),
    }
    steady = (
        allowed & options.is_standing & ((costs <= least[:, None] * _STEADY) | asks.is_inherited[:, None])
    )
    columns = np.where(steady.any(axis=1), _least(costs, starts, steady), best)
    return Picks(np.where(np.any(list(releases.values()), axis=0), soonest, columns), baselines, releases)


def _drop(asks: Asks, options: Options) -> Picks:
    """CASK's rule: wait for the low, if at submission it is more than 20% below the present."""
    low = _least(options.lows, options.starts, options.is_safe)
    is_small = _at(options.lows, low) * TIE >= _cost_now(asks, options, options.lows) * (
        1 - _DROP * asks.is_new
    )
    releases = {f"the forecast falls by no more than {_DROP:.0%}": is_small}
    return Picks(np.where(is_small, 0, low), _cost_now(asks, options, options.costs), releases)


def _threshold(asks: Asks, options: Options) -> Picks:
    """Compute Gardener's rule: wait while the intensity is above a number."""
    is_first_below = np.broadcast_to(np.arange(options.starts.shape[1]) % 3 == 1, options.starts.shape)
    columns = _least(options.starts, options.costs, is_first_below, tie=1)
    because = f"the intensity is at most {asks.patience.threshold:g} g/kWh, or its limit is near"
    return Picks(
        columns, _cost_now(asks, options, options.costs), {because: _at(options.starts, columns) <= asks.now}
    )


STRATEGIES: dict[Strategy, Callable[[Asks, Options], Picks]] = {
    "Plan": _plan,
    "Drop": _drop,
    "Threshold": _threshold,
}


def _least(first: Floats, then: Floats, among: Mask, tie: float = TIE) -> Ints:
    """For each row, the column with the least of the first, and among equals of the other. Else column 0."""
    first = np.where(among, first, np.inf)
    is_least = among & (first <= first.min(axis=1, keepdims=True) * tie)
    columns: Ints = np.where(is_least, then, np.inf).argmin(axis=1)
    return columns


def _at(values: NDArray[S], columns: Ints) -> NDArray[S]:
    return values[np.arange(len(columns)), columns]


def _cost_now(asks: Asks, options: Options, costs: Floats) -> Floats:
    """At the best site."""
    least: Floats = np.where(options.starts <= asks.now, costs, np.inf).min(axis=1)
    return least
