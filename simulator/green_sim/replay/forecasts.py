"""What a policy would have known of a grid at each moment."""

import math

import numpy as np

from green_scheduler.core.model.series import Series, Signal
from green_scheduler.forecast.learned import Forecaster
from green_sim.replay.scenario import Foresight

# A finer series is read this often, as a live source would be.
_POLL_SECONDS = 900.0
_HISTORY_SECONDS = 400 * 86_400.0


class Feed:
    """One zone. `next_news` is when it next has anything to say."""

    def __init__(self, truth: Signal, foresight: Foresight, seed: int) -> None:
        self.next_news = -math.inf
        self._truth = truth
        self._foresight = foresight
        self._seed = seed
        self._forecaster = Forecaster()
        step = float(np.median(np.diff(truth.intensity.edges)))
        # Zero follows the series' own steps: it is coarse, or made up to change within seconds.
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
        self.next_news = float(series.edges[step])
        if self._period:
            self.next_news = max(self.next_news, (now // self._period + 1) * self._period)
        known = _until(series, read_at, self.next_news)
        renewable = truth.renewable and _until(truth.renewable, read_at, self.next_news, history=0)
        return truth._replace(intensity=self._forecaster.extend(known, now), renewable=renewable)


def _until(series: Series, read_at: float, held_until: float, history: float = _HISTORY_SECONDS) -> Series:
    """The steps that had begun, of which the last is taken to hold."""
    first, after = series.edges[:-1].searchsorted((read_at - history, read_at), "right").tolist()
    first, after = max(first - 1, 0), max(after, 1)
    return Series(
        np.append(series.edges[first:after], max(held_until, series.edges[after - 1] + 1)),
        series.values[first:after],
    )


def _noisy(series: Series, share: float, seed: int) -> Series:
    """As in Wiesner et al., "Let's Wait Awhile": independent Gaussian noise."""
    if not share:
        return series
    noise = np.random.default_rng(seed).normal(0, share * np.nanmean(series.values), len(series.values))
    return Series(series.edges, np.maximum(series.values + noise, 0))
