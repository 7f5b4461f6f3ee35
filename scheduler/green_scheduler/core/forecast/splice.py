"""Cuts and joins series. What comes out neither begins nor ends with a gap."""

import math

import numpy as np

from green_scheduler.core.cluster.columns import Floats
from green_scheduler.core.forecast.series import Series

HOUR = 3600.0
DAY = 24 * HOUR
EMPTY = Series(np.zeros(1), np.zeros(0))


def is_empty(series: Series) -> bool:
    return not len(series.values)


def are_equal(one: Series, other: Series) -> bool:
    return np.array_equal(one.edges, other.edges) and np.array_equal(one.values, other.values, equal_nan=True)


def sample(series: Series, moments: Floats) -> Floats:
    """The value at each moment, or NaN."""
    padded = np.concatenate(([np.nan], series.values, [np.nan]))
    return padded[np.searchsorted(series.edges, moments, side="right")]


def of_spans(starts: Floats, ends: Floats, values: Floats) -> Series:
    """Spans in order of their starts. One that overlaps the next is cut short."""
    ends = np.minimum(ends, np.append(starts[1:], np.inf))
    edges = np.column_stack((starts, ends)).ravel()
    values = np.column_stack((values, np.full(len(values), np.nan))).ravel()
    lasts = np.diff(edges, append=np.inf) > 0
    return _trimmed(edges[lasts], values[lasts][:-1])


def between(series: Series, start: float = -math.inf, end: float = math.inf) -> Series:
    if start >= end:
        return EMPTY
    edges = np.unique(np.clip(series.edges, start, end))
    return _trimmed(edges, sample(series, edges[:-1]))


def step_end(series: Series, moment: float) -> float:
    """The first edge after this moment, or infinity."""
    return float(np.min(series.edges, where=series.edges > moment, initial=np.inf))


def begun(series: Series, now: float) -> Series:
    """The past steps, and the whole of the present one."""
    return between(series, end=step_end(series, now))


def overlay(top: Series, bottom: Series) -> Series:
    """`top`, and `bottom` wherever that has nothing."""
    if is_empty(top) or is_empty(bottom):
        either = bottom if is_empty(top) else top
        return _trimmed(either.edges, either.values)
    edges = np.union1d(top.edges, bottom.edges[np.isnan(sample(top, bottom.edges))])
    above = sample(top, edges[:-1])
    return _trimmed(edges, np.where(np.isnan(above), sample(bottom, edges[:-1]), above))


def known_seconds(series: Series) -> Floats:
    """By step: its length, or zero for a gap."""
    return np.diff(series.edges) * ~np.isnan(series.values)


def hourly(series: Series) -> Series:
    """The mean of what is known of each hour of the clock."""
    start, end = series.edges[[0, -1]]
    edges = np.union1d(np.arange(math.ceil(start / HOUR) * HOUR, end, HOUR), (start, end))
    pieces = np.union1d(edges, series.edges)
    values = sample(series, pieces[:-1])
    seconds = np.diff(pieces) * ~np.isnan(values)
    hour = np.searchsorted(edges, pieces[:-1], side="right") - 1
    with np.errstate(invalid="ignore"):
        means = np.bincount(hour, seconds * np.nan_to_num(values)) / np.bincount(hour, seconds)
    # Rounded, so that taking the means again changes nothing.
    return _trimmed(edges, means.round(3))


def _trimmed(edges: Floats, values: Floats) -> Series:
    known = np.flatnonzero(~np.isnan(values))
    if not len(known):
        return EMPTY
    return Series(edges[known[0] : known[-1] + 2], values[known[0] : known[-1] + 1])
