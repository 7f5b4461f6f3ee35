"""How a zone's departure from its usual day moves from one hour to the next.

One ridge regression predicts the next hour, and is then fed its own output. Every horizon shares its
coefficients, so it needs little history and a single solve.
"""

from typing import NamedTuple, Self

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from green_scheduler.core.model.arrays import Floats
from green_scheduler.forecast.hourly import bridged

DAY, WEEK = 24, 168  # in hours
_LAGS = 3 * DAY
_PRIOR_HOURS = 400  # the history that it takes to outweigh the prior


def _mean_of_last(hours: int) -> Floats:
    """Weights on the last `_LAGS` departures, oldest first."""
    return (np.arange(_LAGS) >= _LAGS - hours) / hours


def _change(hours_ago: int) -> Floats:
    lag = np.eye(_LAGS)[::-1]
    change: Floats = lag[hours_ago] - lag[hours_ago + 1]
    return change


def _waves(period: int, cycles: list[int]) -> Floats:
    """A row for each hour of the period: the sine and cosine of each number of cycles."""
    angles = 2 * np.pi * np.outer(np.arange(period), cycles) / period
    return np.hstack([np.sin(angles), np.cos(angles)])


def _inputs() -> Floats:
    """For each hour of the day, the matrix that turns the last departures into the regression's inputs.

    The ridge penalty is the same for all, so an input that is scaled up is trusted sooner.
    """
    trusted = [_mean_of_last(1), *map(_change, (0, 1, DAY - 2, DAY - 1, DAY))]
    levels = [_mean_of_last(hours) for hours in (1, 6, DAY)]
    all_day = [2 * weights for weights in trusted] + [_mean_of_last(hours) for hours in (6, DAY, _LAGS)]
    # A departure at noon is mostly sun and ends at dusk. One at midnight is mostly wind, and lasts.
    return np.array(
        [
            np.column_stack(all_day + [wave / 2 * level for wave in waves for level in levels])
            for waves in _waves(DAY, [1, 2, 3, 4])
        ]
    )


_INPUTS = _inputs()
# Whole days are left out: the usual day has them already.
_WEEKLY_WAVES = _waves(WEEK, [cycles for cycles in range(1, 14) if cycles != 7])
# With nothing learned, a departure keeps some of its momentum and halves in about half a day.
_PRIOR = 0.95 * _mean_of_last(1) + 0.3 * _change(0)


class DepartureModel(NamedTuple):
    """The next departure is `weights[hour of the day] @ the last departures + drift[hour of the week]`."""

    weights: Floats = np.tile(_PRIOR, (DAY, 1))
    drift: Floats = np.zeros(WEEK)

    @classmethod
    def fit(cls, departures: Floats, end_hour: int) -> Self:
        """Learns from whole days of departures, which end at `end_hour`, a midnight in UTC. NaN is a gap."""
        recent = sliding_window_view(_padded(departures), _LAGS)[:-1]
        surprises = departures - recent @ _PRIOR
        rows = 1 + np.flatnonzero(~np.isnan(np.diff(departures)))
        spread = float(np.sqrt(np.mean(surprises[rows] ** 2))) if len(rows) else 0
        if spread < 1e-9:
            return cls()

        by_hour_of_day = recent.reshape(-1, DAY, _LAGS).swapaxes(0, 1) @ _INPUTS
        inputs = by_hour_of_day[rows % DAY, rows // DAY] / spread
        weekly = _WEEKLY_WAVES[(end_hour - len(departures) + rows) % WEEK]
        coefficients = _robust_ridge(np.hstack([inputs, weekly]), surprises[rows] / spread)
        of_inputs, of_week = np.split(coefficients, [inputs.shape[1]])
        return cls(_PRIOR + _INPUTS @ of_inputs, spread * _WEEKLY_WAVES @ of_week)

    def predict(self, departures: Floats, end_hour: int, hours: int) -> Floats:
        """The departures that follow these, which end at `end_hour`."""
        path = np.append(_padded(departures)[-_LAGS:], self.drift[(end_hour + np.arange(hours)) % WEEK])
        for step in range(hours):
            path[step + _LAGS] += self.weights[(end_hour + step) % DAY].dot(path[step : step + _LAGS])
        return path[_LAGS:]


def _padded(departures: Floats) -> Floats:
    return np.append(np.zeros(_LAGS), bridged(departures))


def _robust_ridge(inputs: Floats, targets: Floats) -> Floats:
    """A target beyond 1 counts for less (Huber's weights), so that a power plant's trip teaches little."""
    weighted = inputs.T / np.maximum(1, np.abs(targets))
    penalty = _PRIOR_HOURS * np.eye(inputs.shape[1])
    return np.asarray(np.linalg.solve(weighted @ inputs + penalty, weighted @ targets), np.float64)
