"""What a scheduler would have known of a grid at each moment of a replay."""

import math
from weakref import WeakKeyDictionary

import numpy as np

from green_scheduler.core.model.node import Floats
from green_scheduler.core.model.series import HOUR, Series, Signal
from green_scheduler.forecast.learned import Forecaster
from green_sim.replay.scenario import Foresight, Machines, Scenario

# A series with shorter steps is read this often, as a live source would be.
_POLL_SECONDS = 900.0
_HISTORY_SECONDS = 400 * 86_400.0


class _Predictions:
    """The learned forecasts of one grid. Every policy asks for the same ones, so each is made only once."""

    def __init__(self) -> None:
        self._forecaster = Forecaster()
        self._steps: dict[tuple[float, ...], tuple[Floats, Floats]] = {}

    def extend(self, known: Series, now: float) -> Series:
        # These are all that a forecast depends on. Only its own steps are kept, since `known` is large.
        key = known.edges.item(-2), known.edges.item(-1), now // HOUR, math.ceil(now / HOUR)
        if (steps := self._steps.get(key)) is None:
            whole, count = self._forecaster.extend(known, now), len(known.values)
            self._steps[key] = whole.edges[count + 1 :].copy(), whole.values[count:].copy()
            return whole
        return Series(np.concatenate((known.edges, steps[0])), np.concatenate((known.values, steps[1])))


_predictions = WeakKeyDictionary[Series, _Predictions]()  # By the true intensity, for as long as that lives.


class Feed:
    """One zone's source of data. `next_news` is when `at` will next give something new."""

    def __init__(self, truth: Signal, foresight: Foresight, seed: int = 0) -> None:
        self.next_news = -math.inf
        self._truth = truth
        self._foresight = foresight
        self._seed = seed
        self._predictions = _predictions.setdefault(truth.intensity, _Predictions())
        step = float(np.median(np.diff(truth.intensity.edges)))
        # With no period it follows the series' own steps, which are long, or made up to last only seconds.
        self._period = _POLL_SECONDS if 60 <= step < _POLL_SECONDS else 0.0

    def at(self, now: float) -> Signal:
        truth, series = self._truth, self._truth.intensity
        if not self._foresight.is_learned or len(series.values) == 1:
            self.next_news = math.inf
            return truth._replace(intensity=_noisy(series, self._foresight.noise, self._seed))
        read_at = now // self._period * self._period if self._period else now
        read_at = read_at if read_at >= series.edges[0] else now
        if (step := int(series.edges.searchsorted(read_at, "right"))) == len(series.edges):
            self.next_news = math.inf
            return truth
        self.next_news = series.edges.item(step)
        if self._period:
            self.next_news = max(self.next_news, (now // self._period + 1) * self._period)
        known = _known(series, read_at, self.next_news, _HISTORY_SECONDS)
        renewable = truth.renewable and _known(truth.renewable, read_at, self.next_news, 0)
        return Signal(self._predictions.extend(known, now), renewable, truth.marginal)


def feeds_of(scenario: Scenario, machines: Machines, foresight: Foresight) -> dict[str, Feed]:
    return {
        zone: Feed(scenario.grids.get(zone, Signal(series)), foresight, scenario.seed + number)
        for number, (zone, series) in enumerate(machines.intensities.items())
    }


def _known(series: Series, read_at: float, held_until: float, history_seconds: float) -> Series:
    """Returns the steps that had begun by `read_at`. The last is taken to hold until the next read."""
    first, after = series.edges[:-1].searchsorted((read_at - history_seconds, read_at), "right").tolist()
    first, after = max(first - 1, 0), max(after, 1)
    edges = series.edges[first : after + 1].copy()
    edges[-1] = max(held_until, edges[-2] + 1)
    return Series(edges, series.values[first:after])


def _noisy(series: Series, share: float, seed: int) -> Series:
    """Adds independent Gaussian noise, as Wiesner et al. do in "Let's Wait Awhile"."""
    if not share:
        return series
    noise = np.random.default_rng(seed).normal(0, share * np.nanmean(series.values), len(series.values))
    return Series(series.edges, np.maximum(series.values + noise, 0))
