"""A forecast as a picture made of text."""

import math
from collections.abc import Iterator
from datetime import UTC, datetime

import numpy as np
import plotille
from rich.text import Text

from green_api.times import parse_time
from green_scheduler.core.model.series import HOUR, Series, of_spans, sample
from kubectl_green.forecast.gather import Forecast
from kubectl_green.heat import bar

_COLOURS = ("green", "yellow", "red")
_AXIS = 7  # columns left of the curve
_DOTS_ACROSS, _DOTS_DOWN = 2, 4  # in a Braille character
_TICK_SECONDS = (10, 30, 60, 300, 900, 1800, HOUR, 2 * HOUR, 3 * HOUR, 6 * HOUR, 12 * HOUR, 24 * HOUR)
_TICK_COLUMNS = 10


def sparkline(zone: Forecast, now: float) -> Text:
    """A bar an hour, from the zone's own lowest to its highest."""
    series = _series(zone)
    low, high = _range(series)
    hours = (series.known_mean(start, start + HOUR) for start in now + HOUR * np.arange(24))
    shares = ((mean - low) / (high - low) if known else None for mean, known in hours)
    return Text().join(bar(share, _colour(share or 0)) for share in shares)


def plot(zone: Forecast, now: float, width: int, height: int) -> Iterator[Text]:
    series, columns = _series(zone), width - _AXIS - 1
    (low, high), end = _range(series), float(series.edges[-1])
    across, down = columns * _DOTS_ACROSS, (height - 1) * _DOTS_DOWN
    # In dots, with the lowest and the highest value in the middle of their rows, where their labels are.
    canvas = plotille.Canvas(columns, height, xmax=across, ymax=height * _DOTS_DOWN)
    values = sample(series, np.linspace(now, end, across, endpoint=False))
    before = math.nan
    for x, y in enumerate((1 + np.rint((values - low) / (high - low) * down)).tolist()):
        if not math.isnan(y):
            canvas.line(x, y if math.isnan(before) else before, x, y)
            canvas.point(x, y)
        before = y
    for row, dots in enumerate(canvas.plot().splitlines()):
        share = 1 - row / (height - 1)
        label = (
            f"{low + share * (high - low):.{0 if high - low >= height else 1}f} ┤" if row % 2 == 0 else "│"
        )
        yield Text.assemble((label.rjust(_AXIS), "dim"), (dots.replace("\u2800", " "), _colour(share)))
    yield from _time_axis(now, end, columns)


def _time_axis(start: float, end: float, columns: int) -> Iterator[Text]:
    per_column = (end - start) / columns
    every = next((each for each in _TICK_SECONDS if each >= _TICK_COLUMNS * per_column), _TICK_SECONDS[-1])
    rule, labels = ["─"] * columns, "UTC".rjust(_AXIS - 3)
    for tick in np.arange(math.ceil(start / every) * every, end, every).tolist():
        column, moment = int((tick - start) / per_column), datetime.fromtimestamp(tick, UTC)
        label = (
            f"{moment:%a}" if tick % (24 * HOUR) == 0 else f"{moment:%H:%M}" + f":{moment:%S}" * (every < 60)
        )
        rule[column] = "┬"
        if column + len(label) // 2 <= columns:
            labels = f"{labels} ".ljust(_AXIS + column - len(label) // 2) + label
    yield Text("└".rjust(_AXIS) + "".join(rule), "dim")
    yield Text(labels, "dim")


def _series(zone: Forecast) -> Series:
    spans = np.array(
        [(parse_time(step.start), parse_time(step.end), step.grams_per_kwh) for step in zone.steps]
    )
    return of_spans(*spans.T)


def _range(series: Series) -> tuple[float, float]:
    low, high = float(np.nanmin(series.values)), float(np.nanmax(series.values))
    return low, max(high, low + 1)


def _colour(share: float) -> str:
    return _COLOURS[min(max(int(share * len(_COLOURS)), 0), len(_COLOURS) - 1)]
