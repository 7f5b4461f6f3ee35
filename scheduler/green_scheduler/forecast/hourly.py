"""Turns steps of any length, with gaps and bad readings, into hours that a model can learn from."""

import numpy as np

from green_scheduler.core.model.arrays import Floats
from green_scheduler.core.model.series import HOUR, Series

_HIGHEST_READING = 1e5  # far above any grid, and low enough to keep running sums exact
_SPIKE = 3  # times the 95th percentile


def hourly_means(series: Series, first_hour: int, end_hour: int) -> Floats:
    """The mean of the known part of each hour, or NaN. Hours count from the epoch."""
    bounds = np.arange(first_hour, end_hour + 1) * HOUR
    first = max(int(np.searchsorted(series.edges, bounds[0], side="right")) - 1, 0)
    edges = series.edges[first:].clip(bounds[0], bounds[-1])
    values = series.values[first:]
    usable = (values >= 0) & (values <= _HIGHEST_READING)
    seconds = np.diff(edges) * usable

    def by_hour(amounts: Floats) -> Floats:
        totals: Floats = np.interp(bounds, edges, np.append(0, np.cumsum(amounts)))
        return np.diff(totals)

    covered = by_hour(seconds)
    area = by_hour(seconds * np.where(usable, values, 0))
    means = area / np.where(covered >= 1, covered, np.nan)
    # Rounding must not put a dip in a flat series, for a planner to wait for.
    readings = values[seconds > 0]
    return means.clip(readings.min(), readings.max()) if len(readings) else means


def without_spikes(hours: Floats) -> Floats:
    """One absurd reading would otherwise come back at the same hour for weeks."""
    positive = np.sort(hours[hours > 0])
    if not len(positive):
        return hours
    return hours.clip(max=_SPIKE * positive[int(0.95 * (len(positive) - 1))])


def bridged(hours: Floats) -> Floats:
    """Gaps filled by straight lines, and at either end by the nearest value."""
    gaps = np.isnan(hours)
    filled = np.where(gaps, 0, hours)
    if gaps.any() and not gaps.all():
        filled[gaps] = np.interp(np.flatnonzero(gaps), np.flatnonzero(~gaps), hours[~gaps])
    return filled
